"""What passes between a tick, its guardian and the workers, and the clock that they share.

Records travel as plain tuples, which `marshal` needs, and get their names back on arrival.
"""

import functools
import time
from typing import Any, NamedTuple, Protocol

# A suspended machine must wake to find its deadlines gone. macOS's monotonic clock counts sleep already.
clock = functools.partial(time.clock_gettime, getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))

Message = tuple[Any, ...]

TERMINATED = "terminated"
"""The status of a run that a SIGTERM ended. Only the guardian or the tick knows why that was sent."""

CRASHED = "crashed"
"""The status of runs that shared a worker which died. Any one of them may have been the cause."""

UNFIT = "unfit"
"""The status of a job that did not start, because its parameters do not fit the worker's code."""


class Job(NamedTuple):
    """All that a worker needs to know for one run."""

    task_id: int
    task: str
    action: str
    params: str | None = None
    slot: float = 0.0  # seconds since 1970
    attempt: int = 1
    merged: int = 0
    has_retries: bool = False  # a failure of this attempt would be retried
    checkpoint_key: str = ""
    checkpoints: str | None = None
    timeout: float | None = None
    when: str | None = None
    user: str | None = None
    zone: str | None = None


class Order(NamedTuple):
    """What the jobs of one batch have in common."""

    trigger: str
    token: str | None = None  # the runs are stopped when this lease's deadline passes
    claim: int | None = None
    timed: bool = False  # some of the jobs have a timeout
    slow_after: float = 0.0  # once a job has taken this long, those behind it are handed back
    queue: str | None = None  # jobs of one queue share an event loop, `width` of them at once
    width: int = 1
    stream: bool = False  # pass output on as it comes
    supplier: bool = False  # the job's action names a supplier


class Result(NamedTuple):
    """How a job ended."""

    task_id: int
    status: str
    started: float  # on `clock`
    duration: float
    error: str | None = None
    value: str | None = None
    later: float | None = None  # the task asked to run again after this many seconds
    final: bool = False  # the failure must not be retried
    in_sentry: bool = False  # the worker has sent the exception there
    output: str | None = None
    progress: str | None = None


STATUS = Result._fields.index("status")


class Running(NamedTuple):
    """A job that is taking long enough to be shown in history."""

    task_id: int
    started: float
    output: str | None
    progress: str | None


class BatchNews(NamedTuple):
    batch: int
    results: list[Any]  # Result
    unstarted: list[int]  # the tasks that are handed back
    running: list[Any]  # Running
    streamed: bytes = b""


class WorkerNews(NamedTuple):
    worker: int
    state: str  # ready, leaving or gone
    seconds: float = 0.0  # that it took to get ready
    trouble: str | None = None
    cpu: float = 0.0  # the seconds of processor time that getting ready took


class Link(Protocol):
    """How a tick has jobs run: by a guardian's workers, or in its own process for users' tests."""

    def start_worker(self, worker: int) -> None: ...
    def retire(self, worker: int) -> None: ...
    def run(self, worker: int, batch: int, order: Order, jobs: list[Message]) -> None: ...
    def stop_run(self, batch: int, task_id: int, status: str, reason: str) -> None: ...
    def stop_all(self, status: str, reason: str) -> None: ...
    def recall(self) -> None: ...
    def extend(self, token: str, deadline: float, grace: float) -> None: ...
    def wait(self, timeout: float) -> list[BatchNews | WorkerNews]: ...
    def close(self) -> list[BatchNews | WorkerNews]: ...


class GuardianLost(Exception):
    """The guardian died, and its workers with it."""
