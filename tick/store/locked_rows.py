"""Reads a task under a lock and changes it. These are steps for `caller`, and so work on any connection."""

from collections.abc import Sequence
from datetime import datetime
from functools import cache
from typing import Any, get_args

from tick.model import Changes, Run, Task
from tick.store import dialects
from tick.store.caller import Statement, Steps
from tick.store.database import Database

_from_text = dialects.named("sqlite").read_time
_TIMES = {name for name, kind in Task.__annotations__.items() if datetime in get_args(kind)}

REQUEUED: Changes = {"hold": None, "held_since": None, "attempts": 0, "retried": 0, "losses": None}
"""What gives a failed one-off all its retries again. It keeps its slot, and so its checkpoints."""


def begin_writing(db: Database) -> Steps[None]:
    """Takes SQLite's one lock. A transaction that has read fails at once, without waiting, if another has it."""
    if not db.dialect.for_update:
        yield Statement("UPDATE tick_task SET version = version WHERE 0")


def now(db: Database) -> Steps[datetime]:
    if db.clock:
        return db.clock()
    reply = yield Statement(f"SELECT {db.dialect.time_as_text.format(db.dialect.now)}")
    return _from_text(reply.rows[0][0])  # type: ignore[no-any-return]


@cache
def _select(time_as_text: str) -> str:
    """Drivers and their settings differ in what they make of a time, and agree on text."""
    columns = (f"{time_as_text.format(name)} AS {name}" if name in _TIMES else name for name in Task._fields)
    return f"SELECT {', '.join(columns)} FROM tick_task"


def _task(row: Sequence[Any]) -> Task:
    return Task._make(_from_text(row[at]) if name in _TIMES else row[at] for at, name in enumerate(Task._fields))


def named(db: Database, name: str) -> Steps[Task | None]:
    """No tick claims or finishes the task until the transaction ends, so none can miss what it commits."""
    yield from begin_writing(db)
    reply = yield Statement(f"{_select(db.dialect.time_as_text)} WHERE name = ?{db.dialect.for_update}", (name,))
    return _task(reply.rows[0]) if reply.rows else None


def names_of_copies(parent: str) -> Steps[list[str]]:
    reply = yield Statement("SELECT name FROM tick_task WHERE parent = ? ORDER BY id", (parent,))
    return [row[0] for row in reply.rows]


def write(task: Task, changes: Changes | None) -> Steps[bool]:
    """None deletes the task. False if it has changed since it was read, as it can where tables have no locks."""
    if changes is None:
        statement = Statement("DELETE FROM tick_task WHERE id = ? AND version = ?", (task.id, task.version))
    else:
        columns = "".join(f"{column} = ?, " for column in changes)
        sql = f"UPDATE tick_task SET {columns}version = version + 1 WHERE id = ? AND version = ?"
        statement = Statement(sql, (*changes.values(), task.id, task.version))
    return (yield statement).matched == 1


def last_run_id(name: str) -> Steps[int | None]:
    reply = yield Statement("SELECT id FROM tick_run WHERE task = ? ORDER BY started_at DESC, id DESC LIMIT 1", (name,))
    return reply.rows[0][0] if reply.rows else None


def add_run(run: Run) -> Steps[None]:
    given = {
        "started_by" if key == "trigger" else key: value for key, value in run._asdict().items() if value is not None
    }
    sql = f"INSERT INTO tick_run ({', '.join(given)}) VALUES ({', '.join('?' * len(given))})"
    yield Statement(sql, tuple(given.values()))
