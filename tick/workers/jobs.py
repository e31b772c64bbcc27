"""What passes between a tick, its guardian and the workers, and the clock that they share."""

import functools
import time
from typing import Any, NamedTuple, Protocol

# A suspended machine must wake to find its deadlines gone. macOS's monotonic clock counts sleep already.
clock = functools.partial(time.clock_gettime, getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))

Job = tuple[str, str | None, float, int, int, str, str | None]
"""Task name, parameters, slot as a timestamp, attempt, merged slots, trigger and user. Plain, for speed."""

Result = tuple[str, float, float, str | None, str | None, float | None, str | None]
"""Status, start on `clock`, duration, error, return value, delay asked for, and output."""

TERMINATED = "terminated"
"""The status of a run that someone else's SIGTERM ended. The tick knows whether that was a shutdown."""


class Order(NamedTuple):
    """What the jobs of one batch have in common."""

    action: str
    token: str | None = None  # the runs are stopped when this lease's deadline passes
    timeout: float | None = None
    when: str | None = None
    stream: bool = False  # pass output on as it comes
    supplier: bool = False  # `action` names a supplier


class Progress(NamedTuple):
    """News of one batch. Results are for its first jobs; `unstarted` counts its last, which it gives back."""

    batch: int
    results: list[Result]
    unstarted: int = 0
    running: tuple[float, str | None] | None = None  # the present job's start, and its output so far
    streamed: bytes = b""
    trouble: str | None = None  # no worker could be started


class Crew(Protocol):
    """Runs batches: in processes, or inline for users' tests."""

    def start(self, batch: int, order: Order, jobs: list[Job]) -> None: ...
    def stop(self, batch: int, job: int | None, status: str, reason: str) -> None: ...
    def recall(self) -> None: ...
    def extend(self, token: str, deadline: float, grace: float) -> None: ...
    def wait(self, timeout: float) -> list[Progress]: ...
    def close(self) -> None: ...


class CrewLost(Exception):
    """The guardian died, and its runs with it."""


Message = tuple[Any, ...]
