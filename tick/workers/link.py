"""The tick's side of its guardian: starting it, and speaking to it."""

import marshal
import os
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress

from tick.config.program import python
from tick.errors import Unavailable
from tick.workers.channel import Channel
from tick.workers.messages import BatchNews, GuardianLost, Message, Order, WorkerNews

_PACKAGE_FOLDER = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))


@contextmanager
def _new_channel() -> Iterator[tuple[Channel, Channel]]:
    try:
        ours, theirs = Channel.pair()
        with closing(theirs):
            yield ours, theirs
    except OSError as error:
        raise Unavailable(f"cannot start the guardian process: {error}") from None


def spawn(module: str, environ: Mapping[str, str], setup: Message) -> "GuardianLink":
    """Starts a new Python process, which calls `main` of that module with two descriptors, and reads `setup`."""
    with _new_channel() as (ours, theirs):
        fds = theirs.reader, theirs.writer
        code = f"import sys; sys.path.append({_PACKAGE_FOLDER!r}); from {module} import main; main{fds}"
        command = [python(), *subprocess._args_from_interpreter_flags(), "-P", "-c", code]  # type: ignore[attr-defined]
        quiet = subprocess.DEVNULL
        process = subprocess.Popen(
            command, env=environ, pass_fds=fds, stdin=quiet, stdout=quiet, start_new_session=True
        )
    ours.send(setup)
    return GuardianLink(ours, process.wait)


def fork(main: Callable[[Channel], object]) -> "GuardianLink":
    """Makes a copy of this process, which calls `main` and never returns into the code that forked it."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, OSError, ValueError):
            stream.flush()  # or each worker would print it again
    with _new_channel() as (ours, theirs):
        if not (pid := os.fork()):
            try:
                os.setsid()
                ours.close()
                main(theirs)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
    return GuardianLink(ours, lambda: os.waitpid(pid, 0))


class GuardianLink:
    def __init__(self, channel: Channel, join: Callable[[], object]) -> None:
        self._channel, self._join = channel, join

    def start_worker(self, worker: int) -> None:
        self._channel.send(("start_worker", worker))

    def retire(self, worker: int) -> None:
        self._channel.send(("retire", worker))

    def run(self, worker: int, batch: int, order: Order, jobs: list[Message]) -> None:
        self._channel.send(("run", worker, batch, tuple(order), len(jobs), marshal.dumps(jobs)))

    def stop_run(self, batch: int, task_id: int, status: str, reason: str) -> None:
        self._channel.send(("stop_run", batch, task_id, status, reason))

    def stop_all(self, status: str, reason: str) -> None:
        self._channel.send(("stop_all", status, reason))

    def recall(self) -> None:
        self._channel.send(("recall",))

    def extend(self, token: str, deadline: float, grace: float) -> None:
        self._channel.send(("extend", token, deadline, grace))

    def wait(self, timeout: float) -> list[BatchNews | WorkerNews]:
        news: list[BatchNews | WorkerNews] = []
        while len(news) < 100 and self._channel.is_readable(0 if news else timeout):
            news += [(BatchNews if is_batch else WorkerNews)(*rest) for is_batch, *rest in self._channel.receive()]
        if self._channel.ended and not news:
            raise GuardianLost
        return news

    def close(self) -> list[BatchNews | WorkerNews]:
        """Returns once every process is gone, with the last news of them."""
        self._channel.send(("end",))
        news = []
        with suppress(GuardianLost):
            while True:
                news += self.wait(1)
        self._channel.close()
        with suppress(ChildProcessError):
            self._join()
        return news
