"""Calls the app's suppliers in workers, and writes the tasks that they return."""

from collections.abc import Collection
from functools import partial

from tick.engine.report import Reporter
from tick.engine.worker_pool import WorkerPool
from tick.tasks import reconcile
from tick.tasks.context import Context
from tick.workers.messages import BatchNews, Job, Order, Result, clock

_SECOND_WORKER_AFTER = 1.0


class Suppliers:
    def __init__(
        self, context: Context, names: Collection[str], trigger: str, pool: WorkerPool, reporter: Reporter
    ) -> None:
        self._context, self._trigger, self._pool, self._reporter = context, trigger, pool, reporter
        self._waiting = list(names)[::-1]
        self._answers: list[tuple[str, Result]] = []
        self._running = 0
        self._last_start = clock()

    @property
    def unfinished(self) -> bool:
        return bool(self._waiting or self._running or self._answers)

    def advance(self, room: int) -> bool:
        """`room` is how many more workers the host has room for. True if a supplier's tasks were written."""
        pool = self._pool
        while self._waiting and pool.free:
            name = self._waiting.pop()
            job = Job(0, name, name, timeout=self._context.settings.supplier_timeout)
            pool.run(
                pool.free[-1], Order(self._trigger, timed=True, supplier=True), [tuple(job)], partial(self._hear, name)
            )
            self._running, self._last_start = self._running + 1, clock()
        if self._waiting and not pool.starting:
            if not pool.size and (room <= 0 or pool.trouble):
                self._waiting.clear()  # their tasks stay as they are until the next tick
            elif room > 0 and (not pool.size or clock() - self._last_start > _SECOND_WORKER_AFTER):
                pool.start()
        written = bool(self._answers)
        while self._answers:
            name, result = self._answers[-1]
            error = None if result.status == "ok" else result.error or result.status
            patient = self._context.with_patience(30)
            self._reporter.synced(reconcile.sync_supplied(patient, name, result.value, error))
            self._answers.pop()
        return written

    def _hear(self, name: str, news: BatchNews | None) -> None:
        if news is None or news.results or news.unstarted:
            self._running -= 1
        if news:
            self._answers += [(name, Result(*result)) for result in news.results]
            self._waiting += [name] * len(news.unstarted)
