"""The tick's side of its guardian and workers."""

import marshal
import os
import select
import socket
import stat
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tick.config.settings import Settings
from tick.errors import Unavailable
from tick.workers import guardian, proof
from tick.workers.channel import Channel
from tick.workers.jobs import CrewLost, Job, Message, Order, Progress
from tick.workers.perform import Performer


class ProcessCrew:
    def __init__(
        self, performer: Performer, settings: Settings, database_file: Path | None, reconnect: Callable[[int], None]
    ) -> None:
        """Forks the guardian, so make this before any thread. `reconnect` is told how many sockets were cut."""
        try:
            holder = proof.Holder(database_file) if database_file else None
            self._channel, theirs = Channel.pair()

            def life() -> None:
                self._channel.close()
                os.chdir(settings.folder if os.access(settings.folder, os.X_OK) else "/")  # wherever cron started us
                reconnect(_cut_sockets())
                guardian.Guardian(theirs, performer, settings.output_limit, holder).serve()

            for stream in (sys.stdout, sys.stderr):
                with suppress(AttributeError, OSError, ValueError):
                    stream.flush()  # or each worker would print it again
            self._pid = guardian.fork(life)
        except OSError as error:
            raise Unavailable(f"cannot start the guardian process: {error}") from None
        theirs.close()
        if holder:
            holder.close()
        self._sending = threading.Lock()
        self._poll = select.poll()
        self._poll.register(self._channel.reader, select.POLLIN)

    def start(self, batch: int, order: Order, jobs: list[Job]) -> None:
        self._send(("start", batch, tuple(order), len(jobs), marshal.dumps(jobs)))

    def stop(self, batch: int, job: int | None, status: str, reason: str) -> None:
        self._send(("stop", batch, job, status, reason))

    def recall(self) -> None:
        self._send(("recall",))

    def extend(self, token: str, deadline: float, grace: float) -> None:
        self._send(("extend", token, deadline, grace))

    def wait(self, timeout: float) -> list[Progress]:
        news: list[Progress] = []
        while not self._channel.ended and len(news) < 100 and self._poll.poll(0 if news else timeout * 1000):
            news += map(Progress._make, self._channel.receive())
        if self._channel.ended and not news:
            raise CrewLost
        return news

    def close(self) -> None:
        """Returns once every process is gone."""
        self._send(("end",))
        self._channel.close()
        with suppress(ChildProcessError):
            os.waitpid(self._pid, 0)

    def _send(self, message: Message) -> None:
        with self._sending:
            self._channel.send(message)


def _cut_sockets() -> int:
    """Makes each inherited connection look closed by its server, so that no two processes ever speak on one."""
    inherited = [fd for fd in map(int, os.listdir("/dev/fd")) if fd > 2 and _is_stream_socket(fd)]
    dead, other = socket.socketpair()
    other.close()
    with dead:
        for fd in inherited:
            os.dup2(dead.fileno(), fd, inheritable=False)
    return len(inherited)


def _is_stream_socket(fd: int) -> bool:
    try:
        if not stat.S_ISSOCK(os.fstat(fd).st_mode):
            return False
        with socket.socket(fileno=os.dup(fd)) as duplicate:
            return duplicate.type == socket.SOCK_STREAM
    except OSError:
        return False
