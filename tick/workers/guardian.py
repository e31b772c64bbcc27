"""The guardian: a process in a session of its own that forks the workers and is sure to stop them.

It runs no user code, never touches the database and never waits on anyone. So whatever becomes of its tick,
a run is stopped when the pipe from the tick closes or the deadline of the run's lease passes. If the guardian
itself is frozen past that deadline, the kernel kills it, and the workers with it.
"""

import marshal
import os
import select
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tick.workers import process_groups
from tick.workers.alive_file import AliveFile
from tick.workers.channel import READ_SIZE, Channel
from tick.workers.messages import BatchNews, Message, Order, WorkerNews, clock
from tick.workers.output import OutputPipe
from tick.workers.stops import STOP_GRACE
from tick.workers.worker import Pipes
from tick.workers.worker_handle import WorkerHandle

_CHECK_EVERY = 0.02
_GATHER_FOR = 0.001
_MOST_UNSENT = 4 * 1024 * 1024


class Limits(NamedTuple):
    output: int  # bytes kept of each run
    exit_grace: float  # seconds that a worker may take to exit
    sqlite_file: str | None


class _Deadline(NamedTuple):
    stop_at: float
    grace: float  # how long KILL may wait after that


class _Forked(BaseException):
    """Takes a new worker out of the guardian's loop, so that it runs the app from a short stack and exits normally."""

    def __init__(self, pipes: Pipes) -> None:
        self.pipes = pipes


def serve(tick: Channel, limits: Limits) -> Pipes | None:
    """Returns None in the guardian once all is over, and at once in each worker, with that worker's pipes."""
    try:
        _Guardian(tick, limits).serve()
    except _Forked as forked:
        return forked.pipes
    return None


class _Guardian:
    def __init__(self, tick: Channel, limits: Limits) -> None:
        self._tick, self._limits = tick, limits
        self._alive_file = AliveFile(Path(limits.sqlite_file)) if limits.sqlite_file else None
        self._workers: dict[int, WorkerHandle] = {}
        self._deadlines: dict[str, _Deadline] = {}  # by token
        self._lapsed: set[str] = set()
        self._ending = False
        self._boundary = os.urandom(16)
        self._wakeup = os.pipe()
        self._kill_timer = process_groups.KillTimer()

    def serve(self) -> None:
        self._set_up()
        while self._workers or not self._ending:
            self._wait()
            now = clock()  # taken before reading, so that a deadline is never acted on with its extension unread
            self._listen()
            self._reap()
            heard = sum(worker.read() for worker in self._workers.values() if self._wants_output(worker))
            self._enforce_deadlines(now)
            if not self._report(clock()) and 0 < heard < READ_SIZE // 4:
                time.sleep(_GATHER_FOR)  # waking for each result costs more than a quick task does
            self._tick.flush()

    def _set_up(self) -> None:
        """Whatever started the tick, such as a web server, may have left signals blocked or ignored."""
        process_groups.adopt_orphans()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        self._tick.never_wait()
        for end in self._wakeup:
            os.set_blocking(end, False)
        signal.set_wakeup_fd(self._wakeup[1], warn_on_full_buffer=False)
        for number in set(signal.Signals) - {signal.SIGKILL, signal.SIGSTOP, signal.SIGPIPE, signal.SIGXFSZ}:
            signal.signal(number, signal.SIG_DFL)
        for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: None)  # when to stop is the tick's decision
        signal.pthread_sigmask(signal.SIG_SETMASK, [])

    def _wants_output(self, worker: WorkerHandle) -> bool:
        """Streamed output waits in its pipe while the tick lags behind."""
        return worker.output.streamed is None or len(self._tick.unsent) <= _MOST_UNSENT

    def _wait(self) -> None:
        poll = select.poll()
        poll.register(self._wakeup[0], select.POLLIN)
        workers = [worker for worker in self._workers.values() if self._wants_output(worker)]
        for channel in (self._tick, *(worker.channel for worker in workers)):
            if not channel.ended:
                poll.register(channel.reader, select.POLLIN)
            if channel.unsent:
                poll.register(channel.writer, select.POLLOUT)
        for worker in workers:
            if not worker.output.ended:
                poll.register(worker.output.fd, select.POLLIN)
        active = any(worker.stopping or worker.runs for worker in self._workers.values())
        poll.poll(1000 * (_CHECK_EVERY if active else 10 * _CHECK_EVERY))
        for worker in workers:
            worker.channel.flush()

    def _listen(self) -> None:
        while self._tick.is_readable():
            for message in self._tick.receive():
                self._obey(message)
        if self._tick.ended:
            self._end()

    def _end(self) -> None:
        if self._ending:
            return
        self._ending = True
        grace = min((deadline.grace for deadline in self._deadlines.values()), default=STOP_GRACE)
        for worker in self._workers.values():
            if worker.runs:
                worker.stop("lost", "its tick ended", grace=grace)
            else:
                worker.retire()

    def _obey(self, message: Message) -> None:
        match message:
            case ("start_worker", id):
                self._start_worker(id)
            case ("retire", id) if id in self._workers:
                self._workers[id].retire()
            case ("run", id, batch, order, size, jobs):
                self._run(self._workers.get(id), batch, Order(*order), size, jobs)
            case ("extend", token, deadline, grace) if token not in self._lapsed:
                if self._alive_file and token not in self._deadlines:
                    self._alive_file.hold(token)
                self._deadlines[token] = _Deadline(deadline, min(grace, STOP_GRACE))
                self._set_kill_timer()
            case ("recall",):
                for worker in self._workers.values():
                    if worker.runs:
                        worker.runs.recall()
            case ("stop_run", batch, task_id, status, reason):
                for worker in self._workers.values():
                    worker.stop_run(batch, task_id, status, reason)
            case ("stop_all", status, reason):
                for worker in self._workers.values():
                    if worker.runs:
                        worker.stop(status, reason)
            case ("end",):  # the pipe would stay open if the tick had forked something else
                self._end()

    def _run(self, worker: WorkerHandle | None, batch: int, order: Order, size: int, jobs: bytes) -> None:
        safe = not order.token or (order.token in self._deadlines and clock() < self._deadlines[order.token].stop_at)
        if not (safe and worker and worker.begin(batch, order, size, jobs)):
            self._tell(BatchNews(batch, [], [job[0] for job in marshal.loads(jobs)], []))

    def _start_worker(self, id: int) -> None:
        try:
            self._workers[id] = self._fork_worker(id)
        except OSError as error:
            self._tell(WorkerNews(id, "gone", trouble=error.strerror))

    def _fork_worker(self, id: int) -> WorkerHandle:
        ours, theirs = Channel.pair()
        output, tickets, lifeline = os.pipe(), os.pipe(), os.pipe()
        os.set_blocking(output[0], False)
        os.set_blocking(tickets[0], False)
        ours.never_wait()
        # A TERM that comes before the worker has its own handler must wait for it.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        pid = -1
        try:
            pid = os.fork()
        finally:
            if pid:
                signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        if not pid:
            others = [fd for worker in self._workers.values() for fd in worker.descriptors]
            for fd in (*others, output[0], tickets[1], lifeline[1], *self._wakeup):
                os.close(fd)
            for each in (ours, self._tick, self._alive_file):
                if each:
                    each.close()
            raise _Forked(Pipes(theirs, output[1], tickets[0], lifeline[0], self._boundary))
        theirs.close()
        os.close(output[1])
        os.close(lifeline[0])
        with suppress(OSError):
            os.setpgid(pid, pid)
        return WorkerHandle(
            id, pid, ours, OutputPipe(output[0], self._boundary, self._limits.output), tickets, lifeline[1]
        )

    def _reap(self) -> None:
        with suppress(BlockingIOError, ChildProcessError):
            os.read(self._wakeup[0], READ_SIZE)
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                for worker in self._workers.values():
                    if worker.pid == child[0]:
                        worker.died(child[1])

    def _enforce_deadlines(self, now: float) -> None:
        for token, (stop_at, grace) in list(self._deadlines.items()):
            if now < stop_at:
                continue
            self._lapsed.add(token)
            holders = [worker for worker in self._workers.values() if worker.runs and worker.runs.holds(token)]
            for worker in holders:
                worker.stop("lost", "stopped because its tick could not renew its lease", grace=grace)
            if not holders:
                del self._deadlines[token]
                self._set_kill_timer()
                if self._alive_file:
                    self._alive_file.release(token)

    def _set_kill_timer(self) -> None:
        """It goes off after this process would have killed the runs, and before their lease can be taken."""
        times = [max(stop_at, clock()) + 1.75 * grace for stop_at, grace in self._deadlines.values()]
        self._kill_timer.set(min(times) - clock() if times else None)

    def _report(self, now: float) -> bool:
        told = False
        for worker in list(self._workers.values()):
            worker.enforce(now, self._limits.exit_grace)
            gone = worker.gone
            for news in worker.news(now, gone=gone):
                self._tell(news)
                told = True
            if gone:
                del self._workers[worker.id]
                for fd in worker.descriptors:
                    os.close(fd)
        return told

    def _tell(self, news: BatchNews | WorkerNews) -> None:
        self._tick.send((isinstance(news, BatchNews), *news))
