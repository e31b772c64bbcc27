"""Reads one task's latest slot, with each attempt at it, on tick's connection or a caller's."""

from datetime import datetime
from typing import Any, NamedTuple

from tick.model import Status
from tick.store import caller
from tick.store.caller import Statement, Steps
from tick.store.database import Database


class Attempt(NamedTuple):
    status: str
    host: str
    scheduled_for: datetime
    started_at: datetime
    duration: float | None = None
    retry_at: datetime | None = None
    error: str | None = None
    result: str | None = None


class History(NamedTuple):
    action: str
    params: str | None
    waiting: bool  # the task's row still stands for this slot
    hold: str | None
    attempts: list[Attempt]  # oldest first


_TASK = (
    "SELECT action, params, hold, attempts, token, claim, claimed_at, COALESCE(slot_at, next_run_at) AS slot,"
    " (SELECT host FROM tick_lease WHERE tick_lease.token = tick_task.token) AS host,"
    " (cron IS NOT NULL OR every_seconds IS NOT NULL OR after_tasks IS NOT NULL OR hold = 'manual') AS recurring"
    " FROM tick_task WHERE name = ?"
)
_RUNS = f"SELECT action, params, claim, {', '.join(Attempt._fields)} FROM tick_run WHERE task = ?"
_LATEST_SLOT = (
    " AND scheduled_for = (SELECT scheduled_for FROM tick_run WHERE task = ? ORDER BY started_at DESC, id DESC LIMIT 1)"
)


def read(db: Database, connection: Any, name: str) -> History | None:
    if connection is None:  # A transaction would take SQLite's write lock.
        return db.call(lambda tx: read(db, tx, name), transaction=False, plain=True)
    return caller.run(db, connection, lambda: _read(db, name), together=False)


def _read(db: Database, name: str) -> Steps[History | None]:
    """The row comes first: if it has gone by then, its last run has been written."""
    time = db.dialect.read_time
    tasks = (yield Statement(_TASK, (name,))).rows
    action, params, hold, tried, token, claim, claimed_at, slot, holder, recurring = tasks[0] if tasks else [None] * 10
    query = Statement(f"{_RUNS}{_LATEST_SLOT * bool(recurring)} ORDER BY id", (name,) * (1 + bool(recurring)))
    runs = (yield query).rows
    if not (tasks or runs):
        return None
    attempts = [
        Attempt(status, host, time(scheduled_for), time(started_at), duration, time(retry_at), error, result)
        for *_, status, host, scheduled_for, started_at, duration, retry_at, error, result in runs
    ]
    ended = bool(token) and any(run[2] == claim and run[3] != Status.RUNNING for run in runs)
    if token and not any(run[2] == claim for run in runs):  # A quick run is written only when it has ended.
        attempts.append(Attempt(Status.RUNNING, holder or "", time(slot or claimed_at), time(claimed_at)))
    waiting = bool(attempts[-1].retry_at) if ended else bool(tasks and (tried or not recurring))
    return History(*((action, params) if tasks else runs[-1][:2]), waiting, hold, attempts)  # type: ignore[call-arg]
