"""Writes one-offs, on tick's own connection or inside a transaction of the caller's."""

from collections.abc import Callable, Sequence
from contextlib import closing
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa

from tick.errors import Conflict, Invalid
from tick.model import Changes
from tick.store import bulk, tables, times
from tick.store.database import Database, Tx, writing

Execute = Callable[[str, list[tuple[Any, ...]]], Sequence[Any]]
Item = tuple[str, str | None]  # a name and its parameters

_ONE_OFF = "tick_task.cron IS NULL AND tick_task.every_seconds IS NULL AND tick_task.after_tasks IS NULL"
_AFRESH = {
    "slot_at": "NULL",
    "hold": "NULL",
    "problem": "NULL",
    "attempts": "0",
    "retried": "0",
    "moved": "CASE WHEN tick_task.token IS NULL THEN 0 ELSE 1 END",
    "version": "tick_task.version + 1",
}


def enqueue(
    db: Database, items: Sequence[Item], shared: Changes, when: datetime | float, *, named: bool, connection: Any
) -> None:
    """Adds tasks that are due at `when`, or that many seconds from now. If `named`, a waiting namesake is moved."""
    if db.clock and not isinstance(when, datetime):
        when = db.clock() + timedelta(seconds=when)
    if connection is None:
        _enqueue(db, items, shared, when, named)
    elif not db.can.transactions:
        raise Invalid(
            f"tick's tables ({db.can.server}) cannot roll back, so the task could not follow your transaction;"
            " enqueue after your commit, without connection=",
            "connection",
        )
    else:
        _write(db, *_adapt(db, connection), items, shared, when, named)


@writing
def _enqueue(tx: Tx, items: Sequence[Item], shared: Changes, when: datetime | float, named: bool) -> None:
    if len(items) == 1:
        _write(tx.db, *_adapt(tx.db, tx.connection), items, shared, when, named)
        return
    given = {key: value for key, value in shared.items() if value is not None}
    rest = (*given.values(), when if isinstance(when, datetime) else tx.now() + timedelta(seconds=when))
    for chunk in bulk.chunks(items, 10_000):
        rows = [item + rest for item in chunk]
        bulk.insert(tx, tables.task, ("name", "params", *given, "next_run_at"), rows, ignore=not tx.db.can.transactions)


def _write(
    db: Database,
    execute: Execute,
    mark: str,
    items: Sequence[Item],
    shared: Changes,
    when: datetime | float,
    named: bool,
) -> None:
    time: Any = when
    if isinstance(when, datetime):
        time_sql, time = mark, times.for_driver(db.dialect, when)
    else:
        time_sql = (db.backend.now_plus.replace("%", "%%") if mark == "%s" else db.backend.now_plus).format(mark)
        time = f"{when:.3f}" if db.dialect == "sqlite" else when
    columns = ("name", "params", *shared, "next_run_at")
    marks = f"{mark}, " * (len(columns) - 1)
    statement = f"INSERT INTO tick_task ({', '.join(columns)}) VALUES ({marks}{time_sql})"
    if named:
        statement += _move_if_one_off(db.dialect, [column for column in columns if column != "name"])
    execute(statement, [(*item, *shared.values(), time) for item in items])
    # The write comes first, since SQLite fails a transaction that reads and then meets another writer.
    if named and execute(f"SELECT 1 FROM tick_task WHERE name = {mark} AND NOT ({_ONE_OFF})", [items[0][:1]]):
        raise Conflict(f"{items[0][0]!r} is a recurring task; wake it, or give the one-off another name")


def _move_if_one_off(dialect: str, columns: Sequence[str]) -> str:
    """An upsert, because a failed INSERT would abort the caller's transaction on PostgreSQL."""
    if dialect == "mysql":
        values = {column: f"VALUES({column})" for column in columns} | _AFRESH
        return " ON DUPLICATE KEY UPDATE " + ", ".join(f"{c} = IF({_ONE_OFF}, {v}, {c})" for c, v in values.items())
    values = {column: f"excluded.{column}" for column in columns} | _AFRESH
    return f" ON CONFLICT (name) DO UPDATE SET {', '.join(f'{c} = {v}' for c, v in values.items())} WHERE {_ONE_OFF}"


def _adapt(db: Database, connection: Any) -> tuple[Execute, str]:
    """A way to run SQL on a SQLAlchemy, Django or DB-API connection, and its mark for a parameter."""
    if hasattr(connection, "get_bind"):  # a SQLAlchemy session
        connection = connection.connection()
    mark = "?" if db.dialect == "sqlite" and not hasattr(connection, "vendor") else "%s"
    alchemy = isinstance(connection, sa.Connection)
    if not alchemy and not hasattr(connection, "cursor"):
        kind = type(connection).__name__
        raise Invalid(f"connection must be a SQLAlchemy, Django or DB-API connection, not {kind}", "connection")
    _check_kind(db, connection.dialect.name if alchemy else getattr(connection, "vendor", type(connection).__module__))

    def execute(statement: str, rows: list[tuple[Any, ...]]) -> Sequence[Any]:
        if alchemy:
            result = connection.exec_driver_sql(statement, rows)
            return result.all() if result.returns_rows else []
        with closing(connection.cursor()) as cursor:
            if len(rows) > 1:
                cursor.executemany(statement, rows)
                return []
            cursor.execute(statement, rows[0])
            return cursor.fetchall() if cursor.description else []

    return execute, mark


def _check_kind(db: Database, origin: str) -> None:
    if "async" in origin.lower():
        raise Invalid("connection is asynchronous; pass a synchronous one, as run_sync gives", "connection")
    hints = {"postgresql": ("postgres", "psycopg"), "mysql": ("mysql", "maria"), "sqlite": ("sqlite",)}
    for dialect, words in hints.items():
        if dialect != db.dialect and any(word in origin.lower() for word in words):
            raise Invalid(f"connection is to {dialect}, but tick's database is {db.settings.safe_url}", "connection")
