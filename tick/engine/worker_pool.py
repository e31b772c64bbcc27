"""A tick's view of its workers: which are starting, free or busy, and who is told how each batch fares."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count

from tick.engine import worker_setup
from tick.engine.report import Reporter
from tick.engine.timings import Timings
from tick.store import idle_check, workloads
from tick.store.idle_check import Survey
from tick.tasks.context import Context
from tick.tasks.placement import most_workers
from tick.workers.messages import BatchNews, GuardianLost, Message, Order, WorkerNews, clock

_MOST_WASTED = 3
"""How many workers in a row may end before they are given a job, or without finishing one."""

OnNews = Callable[[BatchNews | None], None]
"""Is told of a batch until all its jobs are accounted for. None says that they went down with the guardian."""


@dataclass
class _Worker:
    idle_since: float | None = None  # None until it is ready
    batches: int = 0
    leaving: bool = False
    expected: bool = False  # to leave: it has finished a job, or was retired


@dataclass
class _Batch:
    worker: _Worker
    open_jobs: int
    on_news: OnNews


class WorkerPool:
    def __init__(self, context: Context, reporter: Reporter) -> None:
        """Starts the guardian. That may fork, so make this before any thread."""
        self._context, self._reporter = context, reporter
        self.timings = Timings(context.with_patience(0))
        self.link = worker_setup.start(context)
        self._ids = count()
        self._workers: dict[int, _Worker] = {}
        self._batches: dict[int, _Batch] = {}
        self._wasted = 0
        self._closed = False
        self.changes = 0  # rises whenever a worker comes, goes or becomes free
        self.listened = 0.0  # the seconds spent waiting for news
        self.trouble: str | None = None  # why no more workers can be started

    @property
    def size(self) -> int:
        return len(self._workers)

    @property
    def starting(self) -> int:
        return sum(worker.idle_since is None and not worker.leaving for worker in self._workers.values())

    @property
    def free(self) -> list[int]:
        """The one that was busy last comes last. It is taken first, so that spare ones stay idle and are retired."""
        idle = {id: w.idle_since for id, w in self._workers.items() if w.idle_since and not (w.batches or w.leaving)}
        return sorted(idle, key=idle.__getitem__)

    @property
    def busy(self) -> bool:
        return bool(self._batches)

    def takes_jobs(self, worker: int) -> bool:
        return worker in self._workers and not self._workers[worker].leaving

    def start(self, number: int = 1) -> None:
        for _ in range(0 if self.trouble else number):
            self._workers[id := next(self._ids)] = _Worker()
            self.link.start_worker(id)

    def start_early(self, survey: Survey) -> None:
        """Starts a worker before anything is planned, if it is likely to be needed and the host has room to spare."""
        db, lanes = self._context.db, survey.lanes_due_by(survey.now)
        if lanes and not survey.paused and idle_check.any_unclaimed(db, lanes, survey.now):
            others = sum(other.workers for other in workloads.of_others(db, db.settings.host))
            self.start(others < most_workers(db.settings, recurring=False))

    def retire_idle(self, *, idle_for: float = 0, keep: int = 0) -> None:
        """Lets free workers go. Without `idle_for`, those that are still starting go too."""
        free = self.free
        old = [
            id for id in free[: max(len(free) - keep, 0)] if clock() - (self._workers[id].idle_since or 0) >= idle_for
        ]
        unready = [id for id, w in self._workers.items() if w.idle_since is None and not (w.leaving or idle_for)]
        for id in old + unready:
            self._workers[id].leaving = self._workers[id].expected = True
            self.link.retire(id)

    def run(self, worker: int, order: Order, jobs: list[Message], on_news: OnNews) -> int:
        """Returns the batch's id."""
        self._workers[worker].batches += 1
        self._batches[id := next(self._ids)] = _Batch(self._workers[worker], len(jobs), on_news)
        self.link.run(worker, id, order, jobs)
        return id

    def listen(self, timeout: float) -> None:
        """Waits for news, and passes it on."""
        began = clock()
        try:
            news = self.link.wait(timeout)
        except GuardianLost:
            self._lose_all(timeout)
        else:
            self.listened += clock() - began
            self._hear(news)

    def close(self) -> None:
        """Returns once every process is gone."""
        if self._closed:
            return
        self._closed = True
        self.retire_idle()
        self._hear([news for news in self.link.close() if isinstance(news, WorkerNews) and news.trouble])

    def _hear(self, all_news: list[BatchNews | WorkerNews]) -> None:
        for news in all_news:
            if isinstance(news, WorkerNews):
                self._hear_of_worker(news)
                continue
            batch = self._batches[news.batch]
            batch.open_jobs -= len(news.results) + len(news.unstarted)
            if news.results:
                batch.worker.expected, self._wasted = True, 0
            batch.on_news(news)
            if not batch.open_jobs:
                del self._batches[news.batch]
                batch.worker.batches -= 1
                batch.worker.idle_since = clock()
                self.changes += 1

    def _hear_of_worker(self, news: WorkerNews) -> None:
        worker = self._workers[news.worker]
        self.changes += 1
        if news.state == "ready":
            worker.idle_since = clock()
            self.timings.record_start_up(news.seconds, news.cpu)
        elif news.state == "leaving":
            worker.leaving = True
        else:
            del self._workers[news.worker]
            self._wasted += not worker.expected
            if news.trouble and worker.idle_since:
                self._reporter.problem(news.trouble)
            elif news.trouble or self._wasted >= _MOST_WASTED:
                self._give_up(f"cannot start a worker: {news.trouble or 'each one ends before it has run anything'}")

    def _lose_all(self, timeout: float) -> None:
        self._give_up("the guardian process died, and took this tick's runs with it")
        batches, self._batches, self._workers = self._batches, {}, {}
        for batch in batches.values():
            batch.on_news(None)
        if not batches:
            time.sleep(timeout)

    def _give_up(self, trouble: str) -> None:
        self.trouble = trouble
        self.changes += 1
        self._reporter.problem(trouble)
