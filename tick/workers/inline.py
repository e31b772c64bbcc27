"""Runs jobs in the caller's own process, for users' tests: their mocks apply, and nothing is isolated or timed out."""

import io
import time
from contextlib import redirect_stderr, redirect_stdout

from tick.registry import Registry
from tick.store.database import Database
from tick.workers.capture import clip
from tick.workers.current import Surroundings
from tick.workers.messages import BatchNews, Job, Message, Order, Result, WorkerNews
from tick.workers.perform import Calls, Performer


class InlineLink:
    def __init__(self, registry: Registry, db: Database, calls: Calls) -> None:
        self._progress: dict[int, str] = {}
        around = Surroundings(registry, db, self._progress.__setitem__)
        finish = getattr(registry, "finish_in_test", None)  # Django's ORM must stay on the test's own thread
        self._performer = Performer(around, calls, use_sentry=False, finish=finish)
        self._output_limit = db.settings.output_limit
        self._news: list[BatchNews | WorkerNews] = []

    def start_worker(self, worker: int) -> None:
        self._news.append(WorkerNews(worker, "ready"))

    def retire(self, worker: int) -> None:
        self._news.append(WorkerNews(worker, "gone"))

    def run(self, worker: int, batch: int, order: Order, jobs: list[Message]) -> None:
        results = []
        for job in map(Job._make, jobs):
            with redirect_stdout(io.StringIO()) as printed, redirect_stderr(printed):
                result = Result(*self._performer.perform(job, order))
            output = clip(printed.getvalue(), self._output_limit) or None
            results.append(result._replace(output=output, progress=self._progress.pop(job.task_id, None)))
        self._news.append(BatchNews(batch, results, [], []))

    def wait(self, timeout: float) -> list[BatchNews | WorkerNews]:
        if not self._news:
            time.sleep(timeout)
        news, self._news = self._news, []
        return news

    def close(self) -> list[BatchNews | WorkerNews]:
        self._performer.close()
        return []

    # A batch is over before `run` returns, so there is never anything to stop, take back or keep alive.
    def stop_run(self, batch: int, task_id: int, status: str, reason: str) -> None: ...
    def stop_all(self, status: str, reason: str) -> None: ...
    def recall(self) -> None: ...
    def extend(self, token: str, deadline: float, grace: float) -> None: ...
