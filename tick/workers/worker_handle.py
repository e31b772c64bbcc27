"""The guardian's handle on one worker process: its start, its runs, and the steps of ending it."""

import os
import signal

from tick.workers import process_groups
from tick.workers.channel import Channel
from tick.workers.messages import TERMINATED, BatchNews, Order, WorkerNews, clock
from tick.workers.output import OutputPipe
from tick.workers.serial_runs import SerialRuns
from tick.workers.shared_runs import SharedRuns
from tick.workers.stops import STOP_GRACE, Stop

START_LIMIT = 120.0
"""Seconds that a worker may take to import the app."""

_LEFTOVER_GRACE = 1.0


class WorkerHandle:
    def __init__(
        self, id: int, pid: int, channel: Channel, output: OutputPipe, tickets: tuple[int, int], lifeline: int
    ) -> None:
        self.id, self.pid, self.channel, self.output = id, pid, channel, output
        self._tickets, self._lifeline = tickets, lifeline
        self.runs: SerialRuns | SharedRuns | None = None
        self.stopping: Stop | None = None
        self._started = clock()
        self._ready = False
        self._leaving = False  # it takes no more jobs
        self._exit_by: float | None = None
        self._exit_status: int | None = None
        self._trouble: str | None = None
        self._news: list[WorkerNews] = []

    @property
    def descriptors(self) -> tuple[int, ...]:
        return self.channel.reader, self.channel.writer, self.output.fd, *self._tickets, self._lifeline

    def begin(self, batch: int, order: Order, size: int, jobs: bytes) -> bool:
        """False if the worker takes no more jobs."""
        if self._leaving:
            return False
        if order.queue is None:
            self.runs = SerialRuns(batch, order, size, jobs, self.channel, self._tickets, self.output)
        else:
            shared = self.runs if isinstance(self.runs, SharedRuns) else SharedRuns(self.channel, self.output)
            shared.add(batch, order, jobs)
            self.runs = shared
        return True

    def read(self) -> int:
        """Takes in what the worker has written, and says how many bytes of output that was."""
        messages = self.channel.receive()
        size = self.output.read()
        if self.runs:
            self.runs.hear(messages, self.stopping)
        for kind, _, value in [message for message in messages if type(message[0]) is str]:
            if kind == "ready":
                self.output.take_finished()  # what the import printed belongs to no run
                self._ready = True
                self._news += [WorkerNews(self.id, "ready", clock() - self._started, cpu=value)] * (not self._leaving)
            elif kind == "broken":
                self._trouble = value
            elif kind == "leaving":
                self._leave()
        if isinstance(self.runs, SharedRuns) and not self._leaving:
            self.runs.admit()
        return size

    def _leave(self) -> None:
        if self.runs:
            self.runs.recall()
        if not self._leaving:
            self._leaving = True
            self._news.append(WorkerNews(self.id, "leaving"))

    def retire(self) -> None:
        """Lets a worker that has no runs join its threads, run its exit handlers and go."""
        if not self._ready:
            self.stop("lost", "it was not needed", grace=_LEFTOVER_GRACE)
        self._leave()
        self.channel.send(None)

    def stop_run(self, batch: int, task_id: int, status: str, reason: str) -> None:
        """Stops one run, if it is still going on. One that has the worker to itself takes the worker with it."""
        if isinstance(self.runs, SharedRuns):
            self.runs.cancel(task_id, status, reason)
        elif self.runs and not self.stopping and self.runs.is_running(batch, task_id):
            self.runs.recall(keep_present=True)  # first, so that the signal cannot hit the job that follows
            self.read()
            if self.runs.is_running(batch, task_id):
                self.stop(status, reason, keep_present=True)

    def stop(self, status: str, reason: str, *, grace: float = STOP_GRACE, keep_present: bool = False) -> None:
        """Stops the worker and all that it started."""
        now = clock()
        if self.stopping:
            self.stopping.kill_at = min(self.stopping.kill_at, now + grace)
            return
        if keep_present:  # a job that has not even begun by its timeout must fail, or it would come back for ever
            self._leaving = True
            self._news.append(WorkerNews(self.id, "leaving"))
        else:
            self._leave()
        self.stopping = Stop(status, reason, now, now + grace, {self.pid, *process_groups.descendant_groups(self.pid)})
        for group in self.stopping.groups:
            process_groups.send(group, signal.SIGTERM)
            process_groups.send(group, signal.SIGCONT)
        self.channel.send(None)

    def died(self, wait_status: int) -> None:
        self._exit_status = wait_status
        while self.channel.is_readable():
            self.read()
        if self.stopping:
            return
        code = os.waitstatus_to_exitcode(wait_status)
        how = f"exited with {code}" if code >= 0 else f"was killed by {_signal_name(-code)}"
        reason = f"the worker process {how}" + " (out of memory?)" * (code == -signal.SIGKILL)
        if not (self._ready or self._trouble) and code not in (0, -signal.SIGTERM):
            self._trouble = f"{reason} while it imported the app\n{self.output.take_unfinished() or ''}".rstrip()
        self.stop(TERMINATED if code == -signal.SIGTERM else "failed", reason, grace=_LEFTOVER_GRACE)

    def enforce(self, now: float, exit_grace: float) -> None:
        """Acts on each time limit that has passed."""
        runs, stop = self.runs, self.stopping
        if stop:
            if now >= stop.kill_at:
                self._kill(stop)
        elif isinstance(runs, SerialRuns):
            if timeout := runs.overdue(now):
                self.stop_run(timeout[0], timeout[1], "timeout", timeout[2])
        elif runs:
            if runs.is_stuck(now):
                self.stop("lost", "its worker was stopped", grace=_LEFTOVER_GRACE)
        elif self._leaving:
            self._exit_by = self._exit_by or now + exit_grace
            if now >= self._exit_by:
                self._trouble = (
                    f"a worker was stopped {exit_grace:g}s after its last run: a thread or exit handler hangs"
                )
                self.stop("lost", self._trouble, grace=_LEFTOVER_GRACE)
        elif not self._ready and now - self._started >= START_LIMIT:
            self._trouble = f"importing the app took more than {START_LIMIT:g}s"
            self.stop("lost", self._trouble)

    def _kill(self, stop: Stop) -> None:
        alive = self._exit_status is None
        for group in stop.groups | (process_groups.descendant_groups(self.pid) if alive else set()):
            process_groups.send(group, signal.SIGKILL)
        if alive:
            os.kill(self.pid, signal.SIGKILL)  # it may have stepped out of its group to sweep it
        else:
            stop.groups.clear()

    @property
    def gone(self) -> bool:
        """Whether the worker has ended, with all that it started."""
        if self._exit_status is None or self.stopping is None:
            return False
        return not any(process_groups.send(group, 0) for group in self.stopping.groups)

    def news(self, now: float, *, gone: bool) -> list[WorkerNews | BatchNews]:
        """What the tick should hear now. News of the worker comes first, since a batch's end would free it."""
        news: list[WorkerNews | BatchNews] = [*self._news]
        self._news.clear()
        if self.runs:
            if gone and self.stopping:
                self.runs.account_for_rest(self.stopping, now)
            stopping = bool(self.stopping) and not gone
            news += self.runs.news(now, stopping=stopping)
            if self.runs.over and not stopping:
                self.runs = None
        if gone:
            news.append(WorkerNews(self.id, "gone", trouble=self._trouble))
        return news


def _signal_name(number: int) -> str:
    return signal.Signals(number).name if number in set(signal.Signals) else f"signal {number}"
