"""How the guardian ends runs early, and what it records for them."""

from dataclasses import dataclass

from tick.schedule.durations import format_duration
from tick.workers.messages import TERMINATED, Result

STOP_GRACE = 5.0
"""Seconds between TERM and KILL."""

RECALL_AFTER = 0.6
"""Jobs that have not started after this many seconds are handed back."""


@dataclass
class Stop:
    """A worker has been told to end. The runs that this cuts off get `status`, with `reason` as their error."""

    status: str
    reason: str
    at: float
    kill_at: float
    groups: set[int]


def timeout_reason(timeout: float) -> str:
    return f"timed out after {format_duration(timeout)}"


def stopped_result(result: Result, status: str, reason: str) -> Result:
    """Only the guardian knows why a run was stopped. The worker knows where in the code that happened."""
    where = (result.error or "").partition("\n")[2] if result.status in (TERMINATED, "cancelled") else ""
    return Result(result.task_id, status, result.started, result.duration, f"{reason}\n{where}".rstrip())
