"""Writes one-offs. These are steps for `caller`, so they run on tick's own connection or on the caller's."""

import os
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any, NamedTuple

from tick.errors import Conflict
from tick.model import Changes, Hold
from tick.store import locked_rows
from tick.store.caller import Statement, Steps
from tick.store.database import Database, Tx, writing
from tick.store.dialects.base import Dialect

When = datetime | float
"""A time, or the seconds from now on the database's clock."""

_CHUNK = 1000  # rows to a statement, so that an event loop gets its turn between them


class OneOff(NamedTuple):
    name: str
    params: str | None
    next_run_at: When


_REPLACEABLE = (
    "(tick_task.cron IS NULL AND tick_task.every_seconds IS NULL AND tick_task.after_tasks IS NULL"
    f" OR COALESCE(tick_task.hold, '') = '{Hold.REMOVED}')"
)
_IDLE, _ON_HOLD = "tick_task.token IS NULL", "tick_task.hold IS NOT NULL"
# MySQL assigns from left to right, so `hold` comes after all that depends on it.
_AFRESH = {
    "checkpoints": f"CASE WHEN {_IDLE} OR {_ON_HOLD} THEN NULL ELSE tick_task.checkpoints END",
    "completed": f"CASE WHEN {_IDLE} THEN NULL ELSE tick_task.completed END",
    "losses": f"CASE WHEN {_ON_HOLD} THEN NULL ELSE tick_task.losses END",
    "streak": f"CASE WHEN {_ON_HOLD} THEN 0 ELSE tick_task.streak END",
    "moved": f"CASE WHEN {_IDLE} THEN 0 ELSE 1 END",
    "version": "tick_task.version + 1",
    **dict.fromkeys(("attempts", "retried"), "0"),
    **dict.fromkeys(("slot_at", "slot_local", "held_since", "retry_of", "operator", "problem"), "NULL"),
    **dict.fromkeys(("owner", "declared", "parent", "hold"), "NULL"),
}


class Columns:
    """What the one-offs of an enqueue have in common, and the SQL that writes them."""

    def __init__(self, shared: Changes) -> None:
        self.given = {column: value for column, value in shared.items() if value is not None}
        self.names = ("name", "params", "next_run_at", *self.given)
        self.all_names = ("params", "next_run_at", *shared)


@lru_cache(maxsize=256)
def _insert(columns: tuple[str, ...], time_sql: str) -> str:
    return f"INSERT INTO tick_task ({', '.join(columns)}) VALUES (?, ?, {time_sql}{', ?' * (len(columns) - 3)})"


@lru_cache(maxsize=8)
def _or_replace(dialect: Dialect, columns: tuple[str, ...]) -> str:
    return _on_conflict(dialect, "name", columns, _AFRESH, _REPLACEABLE)


def _on_conflict(dialect: Dialect, key: str, new: Iterable[str], others: Mapping[str, str], condition: str) -> str:
    """Makes an INSERT an upsert, because a failed INSERT would abort the caller's transaction on PostgreSQL."""
    return dialect.on_conflict_update(
        key, {column: dialect.proposed(column) for column in new} | dict(others), condition
    )


def _time(db: Database, when: When) -> tuple[str, Any]:
    """SQL with one mark, and the value for it."""
    if isinstance(when, datetime):
        return "?", when
    if db.clock:
        return "?", db.clock() + timedelta(seconds=when)
    return db.dialect.now_plus.format("?"), float(when)


def add(db: Database, task: OneOff, columns: Columns, on_conflict: str = "") -> Steps[int]:
    time_sql, time = _time(db, task.next_run_at)
    sql = _insert(columns.names, time_sql) + on_conflict
    return (yield Statement(sql, (task.name, task.params, time, *columns.given.values()))).matched


def add_many(tasks: Sequence[OneOff], columns: Columns) -> Steps[None]:
    """Their times must be absolute, or PyMySQL would send each row by itself."""
    rest = tuple(columns.given.values())
    for start in range(0, len(tasks), _CHUNK):
        yield Statement(_insert(columns.names, "?"), [task + rest for task in tasks[start : start + _CHUNK]], many=True)


@writing
def load_many(tx: Tx, tasks: Sequence[OneOff], columns: Columns) -> None:
    """`add_many` on tick's own connection, where each database's quickest way is at hand."""
    from tick.store import bulk, tables

    rest = tuple(columns.given.values())
    for chunk in bulk.chunks(tasks, 10_000):
        bulk.insert(tx, tables.task, columns.names, [task + rest for task in chunk], ignore=not tx.db.can.transactions)


def add_named(db: Database, task: OneOff, columns: Columns, unique_for: float | None) -> Steps[bool]:
    """Adds a one-off, or replaces its namesake. False if an earlier `unique_for` still holds the name."""
    if not (yield from (_take_key(db, task.name, unique_for) if unique_for else _key_is_free(db, task.name))):
        return False
    try:
        matched = yield from add(db, task, columns, _or_replace(db.dialect, columns.all_names))
        if db.dialect.counts_untouched_rows:
            sql = f"SELECT 1 FROM tick_task WHERE name = ? AND NOT {_REPLACEABLE} FOR UPDATE"
            matched = not (yield Statement(sql, (task.name,))).rows
        if not matched:
            raise Conflict(f"{task.name!r} is a recurring task; wake it, or give the one-off another name")
    except Exception as error:
        # The caller may commit after a Conflict, and MyISAM undoes nothing.
        if unique_for and (isinstance(error, Conflict) or not db.can.transactions):
            yield Statement(f"DELETE FROM tick_key WHERE {_KEY}", (task.name,))
        raise
    return True


_KEY = "kind = 'unique' AND name = ?"


def _take_key(db: Database, name: str, seconds: float) -> Steps[bool]:
    """Of those who race for a name, the others wait here until the first has committed or rolled back."""
    (now_sql, now), (expiry_sql, expiry), mine = _time(db, 0), _time(db, seconds), os.urandom(16).hex()
    on_conflict = _on_conflict(
        db.dialect, "kind, name", ("value", "expires_at"), {}, f"tick_key.expires_at <= {now_sql}"
    )
    insert = f"INSERT INTO tick_key (kind, name, value, expires_at) VALUES ('unique', ?, ?, {expiry_sql})"
    yield Statement(insert + on_conflict, (name, mine, expiry, *[now] * on_conflict.count("?")))
    reply = yield Statement(f"SELECT value FROM tick_key WHERE {_KEY}{db.dialect.for_update}", (name,))
    return [row[0] for row in reply.rows] == [mine]


def _key_is_free(db: Database, name: str) -> Steps[bool]:
    yield from locked_rows.begin_writing(db)
    now_sql, now = _time(db, 0)
    return not (yield Statement(f"SELECT 1 FROM tick_key WHERE {_KEY} AND expires_at > {now_sql}", (name, now))).rows
