"""A worker process: it runs batches of jobs, one job at a time, until its guardian sends None."""

import atexit
import ctypes
import logging
import marshal
import os
import signal
import sys
from contextlib import suppress
from typing import NamedTuple, TextIO

from tick.workers import groups
from tick.workers.channel import Channel, frame
from tick.workers.jobs import TERMINATED, Order
from tick.workers.perform import Performer, Stopped


class Ends(NamedTuple):
    """A worker's ends of its pipes."""

    channel: Channel
    output: int
    tickets: int  # a byte for each job that it may start; the guardian takes jobs back by reading them first
    lifeline: int


def serve(ends: Ends, performer: Performer, boundary: bytes) -> None:
    _settle_in(ends)
    pid, channel, folder = os.getpid(), ends.channel, os.open(".", getattr(os, "O_PATH", os.O_RDONLY))
    stdout, stderr, flush_c = sys.stdout, sys.stderr, ctypes.CDLL(None).fflush
    with suppress(Stopped):
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        while not channel.ended:
            for message in channel.receive():
                if message is None:
                    raise Stopped
                order, payload = message
                perform = performer.prepare(Order(*order))
                for job in marshal.loads(payload):
                    try:
                        os.read(ends.tickets, 1)
                    except BlockingIOError:
                        break
                    os.fchdir(folder)
                    result = perform(job)
                    if os.getpid() != pid:  # the task forked, and this is its child
                        os._exit(0)
                    try:
                        stdout.flush()
                        stderr.flush()
                    except (OSError, ValueError):
                        stdout, stderr = _open_streams(ends.output)
                    flush_c(None)
                    os.write(ends.output, boundary)
                    channel.unsent += frame(result)
                    channel.flush()
                    if result[0] == TERMINATED:
                        raise Stopped
                channel.send(None)
    performer.close()
    atexit._run_exitfuncs()
    logging.shutdown()


def _settle_in(ends: Ends) -> None:
    os.setpgid(0, 0)
    groups.tie_to(ends.lifeline)
    signal.set_wakeup_fd(-1)
    for number in (signal.SIGCHLD, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGTERM, _stop)
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))  # for multiprocessing
    atexit._clear()  # the app's own handlers are the tick's to run, once
    _open_streams(ends.output)


def _open_streams(output: int) -> tuple[TextIO, TextIO]:
    os.dup2(output, 1)
    os.dup2(output, 2)
    sys.stdout, sys.stderr = (
        open(fd, "w", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False)  # noqa: SIM115
        for fd in (1, 2)
    )
    return sys.stdout, sys.stderr


def _stop(number: int, _: object) -> None:
    signal.signal(number, lambda *_: None)  # cleaning up gets its time; KILL follows
    raise Stopped
