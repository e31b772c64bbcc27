"""The guardian's view of one worker: its batch, its output, its timeout, and the steps of stopping it."""

import os
import select
import signal
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field

from tick.schedule.durations import format_duration
from tick.workers import groups
from tick.workers.capture import Capture
from tick.workers.channel import READ_SIZE, Channel
from tick.workers.jobs import TERMINATED, Order, Progress, Result, clock

STOP_GRACE = 5.0
"""Seconds between TERM and KILL."""

SHOW_AFTER = 0.25
"""A run is shown as running, and results are passed on in mid-batch, after this many seconds."""

RECALL_AFTER = 0.6
"""A batch that takes this long gives back the jobs that it has not started."""

OUTPUT_EVERY = 1.0


@dataclass
class Stop:
    status: str
    reason: str
    at: float
    kill_at: float
    groups: set[int]


@dataclass
class Batch:
    id: int
    order: Order
    size: int  # less what has been taken back
    began: float
    job_began: float
    done: int = 0
    unstarted: int = 0
    results: list[Result] = field(default_factory=list)
    streamed: bytearray = field(default_factory=bytearray)
    told_at: float = 0.0
    shown: tuple[int, int, float] = (-1, 0, 0.0)  # job, size of its output, and when


class Watch:
    def __init__(
        self,
        pid: int,
        channel: Channel,
        output: int,
        tickets: tuple[int, int],
        lifeline: int,
        boundary: bytes,
        limit: int,
    ) -> None:
        self.pid, self.channel, self.output = pid, channel, output
        self.batch: Batch | None = None
        self.stopping: Stop | None = None
        self.exit: int | None = None  # its wait status
        self.output_ended = False
        self._tickets, self._lifeline, self._boundary, self._limit = tickets, lifeline, boundary, limit
        self._capture = Capture(limit)
        self._outputs: deque[str | None] = deque()
        self._idle = True

    @property
    def free(self) -> bool:
        return self.batch is None and self.stopping is None

    @property
    def descriptors(self) -> tuple[int, ...]:
        return self.channel.reader, self.channel.writer, self.output, *self._tickets, self._lifeline

    def begin(self, id: int, order: Order, size: int, payload: bytes) -> None:
        now = clock()
        self.batch, self._idle = Batch(id, order, size, now, now, told_at=now), False
        os.write(self._tickets[1], bytes(size))
        self.channel.send((tuple(order), payload))

    def recall(self, keep_first: bool = False) -> None:
        """Takes back the jobs not yet started. The pipe decides each one for either the worker or us."""
        batch = self.batch
        if batch is None:
            return
        with suppress(BlockingIOError):
            most = batch.size - 1 if keep_first else batch.size
            if batch.shown[0] == batch.done:  # history shows it as running, so it must come to an outcome
                most = batch.size - batch.done - 1
            taken = len(os.read(self._tickets[0], most)) if most > 0 else 0
            batch.size -= taken
            batch.unstarted += taken

    def read(self) -> int:
        """Takes in what the worker has written, and says how many bytes of output that was."""
        results = self.channel.receive()  # first: a job's boundary is written before its result
        size = self._read_output()
        batch = self.batch
        for result in results:
            if batch is None:
                break
            if result is None:
                self._idle = True
                continue
            while not self._outputs and self._read_output():
                pass
            output = self._outputs.popleft() if self._outputs else None
            ended = batch.job_began = result[1] + result[2]
            if self.stopping and ended >= self.stopping.at:
                where = (result[3] or "").partition("\n")[2] if result[0] == TERMINATED else ""
                error = f"{self.stopping.reason}\n{where}".rstrip()
                result = (self.stopping.status, result[1], result[2], error, None, None, None)
            if output:
                result = (*result[:6], output)
            batch.results.append(result)
            batch.done += 1
        return size

    def _read_output(self) -> int:
        try:
            data = os.read(self.output, 16 * READ_SIZE)  # all that a pipe can hold, so no boundary is cut in two
        except BlockingIOError:
            return 0
        self.output_ended = not data
        *finished, rest = pieces = data.split(self._boundary)
        if self.batch and self.batch.order.stream:
            self.batch.streamed += b"".join(pieces)
        for piece in finished:
            if piece or self._capture.size:
                self._capture.add(piece)
                self._outputs.append(self._capture.text())
                self._capture = Capture(self._limit)
            else:
                self._outputs.append(None)
        if rest:
            self._capture.add(rest)
        return len(data)

    def stop(self, status: str, reason: str, *, job: int | None = None, grace: float = STOP_GRACE) -> None:
        """Stops the worker and all that it started. With `job`, only if that job is still the one running."""
        now = clock()
        if self.stopping:
            self.stopping.kill_at = min(self.stopping.kill_at, now + grace)
            return
        # A job that has not even begun by its timeout or its worker's death must fail, or it would come back for ever.
        self.recall(keep_first=status in ("timeout", "failed"))
        if job is not None:
            self.read()
            if self.batch is None or not self.batch.done == job < self.batch.size:
                return
        self.stopping = Stop(status, reason, now, now + grace, {self.pid, *groups.offshoots(self.pid)})
        for group in self.stopping.groups:
            groups.send(group, signal.SIGTERM)
            groups.send(group, signal.SIGCONT)
        self.channel.send(None)

    def dismiss(self) -> None:
        """Lets an idle worker run its exit handlers and go."""
        if not self.stopping:
            self.stopping = Stop("lost", "dismissed", clock(), clock() + STOP_GRACE, {self.pid})
            self.channel.send(None)

    def died(self, wait_status: int) -> None:
        self.exit = wait_status
        while not self.channel.ended and self._readable():
            self.read()
        if self.stopping and not self.batch:
            groups.send(self.pid, signal.SIGTERM)  # whatever its tasks left running
        code = os.waitstatus_to_exitcode(wait_status)
        how = f"exited with {code}" if code >= 0 else f"was killed by {_signal_name(-code)}"
        hint = " (out of memory?)" if code == -signal.SIGKILL else ""
        if not self.stopping:
            self.stop(TERMINATED if code == -signal.SIGTERM else "failed", f"the worker process {how}{hint}", grace=1)

    def _readable(self) -> bool:
        poll = select.poll()
        poll.register(self.channel.reader, select.POLLIN)
        return bool(poll.poll(0))

    def check(self, now: float) -> bool:
        """Acts on whatever time has come. True once the worker is gone, with all that it started."""
        batch, stop = self.batch, self.stopping
        if batch and not stop and not self._idle:
            timeout = batch.order.timeout
            if timeout and batch.done < batch.size and now - batch.job_began >= timeout:
                self.stop("timeout", f"timed out after {format_duration(timeout)}", job=batch.done)
            elif now - batch.began >= RECALL_AFTER and batch.size - batch.done > 1:
                self.recall(keep_first=True)
        if stop is None:
            return False
        if now >= stop.kill_at:
            for group in stop.groups | (groups.offshoots(self.pid) if self.exit is None else set()):
                groups.send(group, signal.SIGKILL)
            if self.exit is None:
                os.kill(self.pid, signal.SIGKILL)  # it may have stepped out of its group to sweep it
            return self.exit is not None
        return self.exit is not None and not any(groups.send(group, 0) for group in stop.groups)

    def news(self, now: float, gone: bool) -> Progress | None:
        """What the tick should hear now. Nothing of a stopped run is told until its processes are gone."""
        batch = self.batch
        if batch is None or (self.stopping and not gone and not batch.streamed):
            return None
        if self.stopping and not gone:
            streamed, batch.streamed = bytes(batch.streamed), bytearray()
            return Progress(batch.id, [], streamed=streamed)
        if gone and self.stopping and batch.done < batch.size:
            self._read_output()
            output = self._outputs.popleft() if self._outputs else self._capture.text()
            status, reason = self.stopping.status, self.stopping.reason
            batch.results.append((status, batch.job_began, now - batch.job_began, reason, None, None, output))
            batch.done += 1
            batch.unstarted += batch.size - batch.done
        over = gone or self._idle
        running = None if over else self._running(batch, now)
        waited = batch.results and now - batch.told_at >= SHOW_AFTER
        # The tick counts a batch's worker as free once every job is accounted for, so the last result waits for that.
        if not over and (batch.done == batch.size or not (waited or running or batch.unstarted or batch.streamed)):
            return None
        progress = Progress(batch.id, batch.results, batch.unstarted, running, bytes(batch.streamed))
        batch.results, batch.unstarted, batch.streamed, batch.told_at = [], 0, bytearray(), now
        if over:
            self.batch = None
        return progress

    def _running(self, batch: Batch, now: float) -> tuple[float, str | None] | None:
        job, size, at = batch.shown
        first = job != batch.done and now - batch.job_began >= SHOW_AFTER
        if first or (job == batch.done and size != self._capture.size and now - at >= OUTPUT_EVERY):
            batch.shown = (batch.done, self._capture.size, now)
            return batch.job_began, self._capture.text()
        return None


def _signal_name(number: int) -> str:
    return signal.Signals(number).name if number in set(signal.Signals) else f"signal {number}"
