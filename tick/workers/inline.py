"""Runs jobs in the caller's own process, for users' tests: their mocks apply, and nothing is isolated or timed out."""

import io
import time
from contextlib import redirect_stderr, redirect_stdout

from tick.workers.capture import clip
from tick.workers.jobs import Job, Order, Progress, Result
from tick.workers.perform import Performer


class InlineCrew:
    def __init__(self, performer: Performer, output_limit: int) -> None:
        self._performer, self._output_limit = performer, output_limit
        self._news: list[Progress] = []

    def start(self, batch: int, order: Order, jobs: list[Job]) -> None:
        perform = self._performer.prepare(order)
        results: list[Result] = []
        for job in jobs:
            with redirect_stdout(io.StringIO()) as output, redirect_stderr(output):
                result = perform(job)
            results.append((*result[:6], clip(output.getvalue(), self._output_limit) or None))
        self._news.append(Progress(batch, results))

    def wait(self, timeout: float) -> list[Progress]:
        if not self._news:
            time.sleep(timeout)
        news, self._news = self._news, []
        return news

    def close(self) -> None:
        self._performer.close()

    # A batch is over before `start` returns, so there is never anything to stop, take back or keep alive.
    def stop(self, batch: int, job: int | None, status: str, reason: str) -> None: ...
    def recall(self) -> None: ...
    def extend(self, token: str, deadline: float, grace: float) -> None: ...
