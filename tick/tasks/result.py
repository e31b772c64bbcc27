"""What has become of a task, for a page that polls."""

import json
from dataclasses import dataclass
from typing import Any

from tick.config import options
from tick.errors import Invalid, NotFound
from tick.model import Hold, Run, Status, Task
from tick.store import database, results
from tick.tasks.context import Context

_STUCK = (Hold.INVALID, Hold.GIVEN_UP, Hold.SET_ASIDE)


@dataclass(frozen=True)
class Result:
    name: str
    status: str  # waiting, running, or how it ended
    value: Any = None  # what it returned, as JSON gives it back
    error: str | None = None  # without the traceback
    attempts: int = 0  # how many have started
    progress: dict[str, Any] | None = None  # done, total and message

    @property
    def done(self) -> bool:
        return self.status not in ("waiting", "running")


def result(context: Context, name: str) -> Result:
    try:
        task, run = results.latest(context.db, name := options.parse_option("name", name))
    except Invalid:
        task, run = None, None
    if task and task.token:
        progress = _progress(run) if run and run.claim == task.claim else None
        return Result(name, "running", attempts=task.attempts + 1, progress=progress)
    if task and task.hold in _STUCK:  # Nothing more happens until an operator steps in.
        return Result(name, Status.FAILED.value, error=task.problem, attempts=task.attempts)
    if task and task.hold == Hold.FAILED and not run:  # Its history has been pruned.
        return Result(name, task.last_status or Status.FAILED.value, error=task.last_error, attempts=task.attempts or 1)
    if task and (not run or _has_a_run_coming(context, task)):
        before = run if task.attempts else None
        return Result(name, "waiting", None, _error(before), task.attempts, _progress(before))
    if not run:
        raise NotFound(f"there is no task {name!r}, and history has no run of it")
    value = json.loads(run.result or "null")
    error = _error(run)
    if isinstance(value, dict) and value.get("too_large") is True and "bytes" in value:
        error = error or f"the return value is too large to keep ({value['bytes']} bytes); store it, and return its id"
    attempts = run.attempt - (run.status == Status.CANCELLED and run.claim is None)
    return Result(name, run.status, value, error, attempts, _progress(run))


def _has_a_run_coming(context: Context, task: Task) -> bool:
    """Between its slots, a recurring task shows how its last run ended."""
    if task.one_off:
        return task.hold != Hold.FAILED
    if task.hold or task.mode != "auto" or not task.next_run_at:
        return False
    return bool(task.attempts) or task.next_run_at <= database.now(context.db)


def _error(run: Run | None) -> str | None:
    return run.error.partition("\n\n")[0] if run and run.error else None


def _progress(run: Run | None) -> dict[str, Any] | None:
    return json.loads(run.progress) if run and run.progress else None
