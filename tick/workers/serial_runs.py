"""In the guardian: a batch whose jobs a worker runs one after another."""

import marshal
import os
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import groupby

from tick.model import quick
from tick.workers.channel import Channel
from tick.workers.messages import TERMINATED, BatchNews, Job, Message, Order, Result, clock
from tick.workers.output import SHOW_AFTER, LiveView, OutputPipe
from tick.workers.stops import RECALL_AFTER, Stop, stopped_result, timeout_reason


class SerialRuns:
    def __init__(
        self,
        id: int,
        order: Order,
        size: int,
        jobs: bytes,
        channel: Channel,
        tickets: tuple[int, int],
        output: OutputPipe,
    ) -> None:
        self._id, self._order, self._encoded_jobs, self._tickets, self._output = id, order, jobs, tickets[0], output
        self._size = size  # less the jobs that were taken back, which are always the last
        self._done = 0
        self._began = self._job_began = self._told_at = clock()
        self._results: list[Message] = []
        self._unstarted: list[int] = []
        self._view = LiveView()
        self._is_slow = False  # the present job has held others up
        self._worker_idle = False
        output.streamed = bytearray() if order.stream else None
        os.write(tickets[1], bytes(size))
        channel.send(("batch", tuple(order), jobs))

    @cached_property
    def _jobs(self) -> list[Message]:
        """Decoded only when one of them needs attention, which most quick batches never do."""
        return marshal.loads(self._encoded_jobs)  # type: ignore[no-any-return]

    @property
    def _job(self) -> Job:
        return quick(Job, self._jobs[self._done])

    @property
    def over(self) -> bool:
        """The worker has stopped taking jobs, and every job is accounted for."""
        return self._worker_idle and self._done == self._size

    def holds(self, token: str) -> bool:
        return self._order.token == token

    def hear(self, messages: list[Message], stop: Stop | None) -> None:
        for kind, group in groupby(messages, lambda message: type(message[0])):
            (self._hear_results if kind is int else self._hear_notices)(list(group), stop)

    def _hear_notices(self, notices: list[Message], stop: Stop | None) -> None:
        for notice, _, value in notices:
            if notice == "progress":
                self._view.progress = value
            elif notice in ("idle", "leaving"):
                self._worker_idle = True

    def _hear_results(self, results: list[Message], stop: Stop | None) -> None:
        if stop or self._view.progress or not self._output.skip_silent(len(results)):
            results = [self._completed(quick(Result, result), stop) for result in results]
        last = quick(Result, results[-1])
        self._job_began, self._view, self._is_slow = last.started + last.duration, LiveView(), False
        self._results += results
        self._done += len(results)

    def _completed(self, result: Result, stop: Stop | None) -> Message:
        """A result with what only the guardian knows: the run's output and progress, and why it was stopped."""
        output, progress, self._view.progress = self._output.take_finished(), self._view.progress, None
        if stop and result.started + result.duration >= stop.at:
            result = stopped_result(result, stop.status, stop.reason)
        return tuple(result._replace(output=output, progress=progress) if output or progress else result)

    def recall(self, *, keep_present: bool = False) -> None:
        """Takes back the jobs not yet started. The pipe of tickets gives each one to either the worker or us."""
        # A job that history shows as running must come to an outcome.
        most = self._size - self._done - (keep_present or self._view.shown)
        with suppress(BlockingIOError):
            if most > 0 and (taken := len(os.read(self._tickets, most))):
                self._unstarted += [job[0] for job in self._jobs[self._size - taken : self._size]]
                self._size -= taken

    def is_running(self, batch: int, task_id: int) -> bool:
        return batch == self._id and self._done < self._size and self._job.task_id == task_id

    def overdue(self, now: float) -> tuple[int, int, str] | None:
        """Hands back the jobs that have waited too long. Returns the batch, task and reason of a timeout."""
        if self._done == self._size:
            return None
        slow = now - self._job_began >= self._order.slow_after
        if self._size - self._done > 1 and (slow or now - self._began >= RECALL_AFTER):
            self.recall(keep_present=True)
            self._is_slow = slow
        if self._order.timed and (job := self._job).timeout and now - self._job_began >= job.timeout:
            return self._id, job.task_id, timeout_reason(job.timeout)
        return None

    def account_for_rest(self, stop: Stop, now: float) -> None:
        """Once the worker is gone: the job that it was running ends as the stop says."""
        self._worker_idle = True
        if self._done < self._size:
            result = Result(self._job.task_id, TERMINATED, self._job_began, now - self._job_began)
            self._hear_results([result], replace(stop, at=0))
        self._unstarted += [job[0] for job in self._jobs[self._done : self._size]]
        self._size = self._done

    def news(self, now: float, *, stopping: bool) -> list[BatchNews]:
        """Nothing is told of a run that is being stopped until its processes are gone, except streamed output."""
        streamed = bytes(self._output.streamed or b"")
        if streamed:
            self._output.streamed = bytearray()
        # The tick counts the worker as free once every job is accounted for, so the last result waits for that.
        if stopping or (self._done == self._size and not self.over):
            return [BatchNews(self._id, [], [], [], streamed)] if streamed else []
        view = None
        if not self.over and (self._is_slow or now - self._job_began >= SHOW_AFTER):
            view = self._view.update(self._job.task_id, self._job_began, self._output.capture, now)
        waited = self._results and now - self._told_at >= SHOW_AFTER
        if not (self.over or view or waited or self._unstarted or streamed):
            return []
        news = BatchNews(self._id, self._results, self._unstarted, [view] if view else [], streamed)
        self._results, self._unstarted, self._told_at = [], [], now
        return [news]
