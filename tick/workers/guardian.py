"""The guardian: a process in a session of its own that forks the workers and is sure to stop them.

It runs no user code, never touches the database and never waits on anyone. So whatever becomes of its tick,
a run is stopped when the pipe from the tick closes or the deadline of the run's lease passes.
"""

import os
import select
import signal
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from tick.workers import groups, proof, worker
from tick.workers.channel import READ_SIZE, Channel
from tick.workers.jobs import Message, Order, Progress, clock
from tick.workers.perform import Performer
from tick.workers.watch import STOP_GRACE, Watch

_CHECK_EVERY = 0.02
_BREATHER = 0.001
_MOST_UNSENT = 4 * 1024 * 1024


def fork(life: Callable[[], None]) -> int:
    """Runs `life` in a child process, which never returns into the code that it was forked from."""
    return os.fork() or _live(life)


def _live(life: Callable[[], None]) -> NoReturn:
    code = 1
    try:
        life()
        code = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(code)


class Guardian:
    def __init__(self, tick: Channel, performer: Performer, output_limit: int, holder: proof.Holder | None) -> None:
        self._tick, self._performer, self._output_limit = tick, performer, output_limit
        self._proof = holder
        self._watches: dict[int, Watch] = {}
        self._deadlines: dict[str, tuple[float, float]] = {}  # by token: when to stop, and how long KILL may wait
        self._lapsed: set[str] = set()
        self._boundary = os.urandom(16)
        self._wakeup = os.pipe()

    def serve(self) -> None:
        self._settle_in()
        while self._watches or not self._tick.ended:
            self._wait()
            now = clock()  # taken before reading, so that a deadline is never acted on with its extension unread
            self._listen()
            self._reap()
            heard = sum(watch.read() for watch in self._watches.values() if self._wanted(watch))
            self._enforce(now)
            if not self._report(clock()) and 0 < heard < READ_SIZE // 4:
                time.sleep(_BREATHER)  # lets results gather; waking for each costs more than a quick task does
            self._tick.flush()

    def _settle_in(self) -> None:
        os.setsid()
        groups.adopt_orphans()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        self._tick.never_wait()
        for end in self._wakeup:
            os.set_blocking(end, False)
        signal.set_wakeup_fd(self._wakeup[1], warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: None)  # when to stop is the tick's decision

    def _wanted(self, watch: Watch) -> bool:
        """Streamed output waits in its pipe while the tick lags behind."""
        return not (watch.batch and watch.batch.order.stream and len(self._tick.unsent) > _MOST_UNSENT)

    def _wait(self) -> None:
        poll = select.poll()
        poll.register(self._wakeup[0], select.POLLIN)
        watches = [watch for watch in self._watches.values() if self._wanted(watch)]
        for channel in (self._tick, *(watch.channel for watch in watches)):
            if not channel.ended:
                poll.register(channel.reader, select.POLLIN)
            if channel.unsent:
                poll.register(channel.writer, select.POLLOUT)
        for watch in watches:
            if not watch.output_ended:
                poll.register(watch.output, select.POLLIN)
        young = any(w.stopping or (w.batch and clock() - w.batch.began < 2) for w in self._watches.values())
        poll.poll(1000 * (_CHECK_EVERY if young else 5 * _CHECK_EVERY))
        for watch in watches:
            watch.channel.flush()

    def _listen(self) -> None:
        if self._tick.ended:
            return
        for message in self._tick.receive():
            self._obey(message)
        if self._tick.ended:
            grace = min((grace for _, grace in self._deadlines.values()), default=STOP_GRACE)
            for watch in self._watches.values():
                if watch.batch:
                    watch.stop("lost", "its tick ended", grace=grace)
                else:
                    watch.dismiss()

    def _obey(self, message: Message) -> None:
        match message:
            case ("start", batch, order, size, payload):
                self._start(batch, Order(*order), size, payload)
            case ("extend", token, deadline, grace) if token not in self._lapsed:
                if self._proof and token not in self._deadlines:
                    self._proof.hold(token)
                self._deadlines[token] = (deadline, min(grace, STOP_GRACE))
            case ("end",):  # the pipe would stay open if the tick had forked something else
                self._tick.ended = True
            case ("recall",):
                for watch in self._watches.values():
                    watch.recall()
            case ("stop", batch, job, status, reason):
                for watch in self._watches.values():
                    if watch.batch and watch.batch.id == batch:
                        watch.stop(status, reason, job=job)

    def _start(self, batch: int, order: Order, size: int, payload: bytes) -> None:
        if order.token and clock() >= self._deadlines.get(order.token, (0, 0))[0]:
            self._tick.send(tuple(Progress(batch, [], size)))
            return
        try:
            watch = next((watch for watch in self._watches.values() if watch.free), None) or self._hire()
        except OSError as error:
            self._tick.send(tuple(Progress(batch, [], size, trouble=f"cannot start a worker: {error.strerror}")))
        else:
            watch.begin(batch, order, size, payload)

    def _hire(self) -> Watch:
        ours, theirs = Channel.pair()
        output, tickets, lifeline = os.pipe(), os.pipe(), os.pipe()
        os.set_blocking(output[0], False)
        os.set_blocking(tickets[0], False)
        ours.never_wait()

        def life() -> None:
            others = [fd for watch in self._watches.values() for fd in watch.descriptors]
            mine = (ours.reader, ours.writer, output[0], tickets[1], lifeline[1])
            for fd in (*others, *mine, *self._wakeup, self._tick.reader, self._tick.writer):
                os.close(fd)
            worker.serve(worker.Ends(theirs, output[1], tickets[0], lifeline[0]), self._performer, self._boundary)

        # A TERM that comes before the worker has its own handler must wait for it.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        try:
            pid = fork(life)
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
            theirs.close()
            os.close(output[1])
            os.close(lifeline[0])
        with suppress(OSError):
            os.setpgid(pid, pid)
        watch = Watch(pid, ours, output[0], tickets, lifeline[1], self._boundary, self._output_limit)
        self._watches[pid] = watch
        return watch

    def _reap(self) -> None:
        with suppress(BlockingIOError, ChildProcessError):
            os.read(self._wakeup[0], READ_SIZE)
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                if child[0] in self._watches:
                    self._watches[child[0]].died(child[1])

    def _enforce(self, now: float) -> None:
        for token, (deadline, grace) in list(self._deadlines.items()):
            if now < deadline:
                continue
            self._lapsed.add(token)
            holders = [watch for watch in self._watches.values() if watch.batch and watch.batch.order.token == token]
            for watch in holders:
                watch.stop("lost", "stopped because its tick could not renew its lease", grace=grace)
            if not holders:
                del self._deadlines[token]
                if self._proof:
                    self._proof.release(token)

    def _report(self, now: float) -> bool:
        told = False
        for watch in list(self._watches.values()):
            gone = watch.check(now)
            if progress := watch.news(now, gone):
                self._tick.send(tuple(progress))
                told = True
            if gone:
                del self._watches[watch.pid]
                for fd in watch.descriptors:
                    os.close(fd)
        return told
