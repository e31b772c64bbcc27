"""Writes many rows in few statements, each database's quickest way."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeVar

import sqlalchemy as sa

from tick.model import Changes, Task
from tick.store import tables, times
from tick.store.database import Tx
from tick.store.routine import on_conflict_ignore

T = TypeVar("T")
Row = Sequence[Any]

_POSTGRES_TYPES: dict[type, str] = {
    tables.Time: "timestamptz",
    sa.SmallInteger: "int2",
    sa.Integer: "int4",
    sa.BigInteger: "int8",
    sa.Double: "float8",
}
_MYSQL_ROWS = 250
_MYSQL_CHARACTERS = 500_000  # with escapes and four bytes a character, still under the smallest default packet


def chunks(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def insert(tx: Tx, table: sa.Table, keys: Sequence[str], rows: Sequence[Row], *, ignore: bool = False) -> None:
    """Inserts rows. With `ignore`, one whose key is taken is left out; read back to learn which went in."""
    if not rows:
        return
    columns = [table.c[key] for key in keys]
    names = ", ".join(column.name for column in columns)
    into = f"INSERT INTO {table.name} ({names})"
    conflict = on_conflict_ignore(tx, columns[0].name) if ignore else ""
    if tx.dialect == "postgresql" and ignore:
        tx.connection.exec_driver_sql(f"{into} SELECT * FROM {_unnest(columns)}{conflict}", _arrays(rows))
    elif tx.dialect == "postgresql":
        with tx.raw.cursor() as cursor, cursor.copy(f"COPY {table.name} ({names}) FROM STDIN (FORMAT BINARY)") as copy:
            copy.set_types([_postgres_type(column) for column in columns])
            for row in rows:
                copy.write_row(row)
    else:  # PyMySQL joins the rows into statements of bounded size
        marks = ", ".join([tx.db.backend.mark] * len(keys))
        tx.connection.exec_driver_sql(f"{into} VALUES ({marks}){conflict}", _times_as_text(columns, rows))


def insert_mappings(tx: Tx, table: sa.Table, rows: Iterable[Mapping[str, Any]], *, ignore: bool = False) -> None:
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row)].append(tuple(row.values()))
    for keys, group in groups.items():
        for chunk in chunks(group, 5000):
            insert(tx, table, keys, chunk, ignore=ignore)


def update_tasks(tx: Tx, updates: Iterable[tuple[Task, Changes]]) -> bool:
    """Changes each task only if its version is still the one that was read. True if all were changed."""
    groups = defaultdict(list)
    for task, changes in updates:
        news = {key: value for key, value in changes.items() if getattr(task, key) != value}
        groups[tuple(news)].append((task.id, task.version, *news.values()))
    update = _UPDATES[tx.dialect]
    missed = 0
    for keys, rows in groups.items():
        missed += len(rows) - update(tx, [tables.task.c[key] for key in ("id", "version", *keys)], rows)
    return not missed


def by_version(tx: Tx, tasks: Iterable[Task]) -> Iterator[sa.ColumnElement[bool]]:
    """Conditions that together match these tasks, each only at the version that was read."""
    groups = defaultdict(list)
    for task in tasks:
        groups[task.version].append(task.id)
    for version, ids in groups.items():
        for chunk in chunks(ids, 5000):
            yield tx.among(tables.task.c.id, chunk) & (tables.task.c.version == version)


def delete_tasks(tx: Tx, tasks: Sequence[Task]) -> bool:
    return sum(tx.count(tables.task.delete().where(match)) for match in by_version(tx, tasks)) == len(tasks)


Columns = Sequence[sa.Column[Any]]


def _update_postgres(tx: Tx, columns: Columns, rows: Sequence[Row]) -> int:
    sets = "".join(f", {column.name} = v.{column.name}" for column in columns[2:])
    statement = (
        f"UPDATE tick_task t SET version = t.version + 1{sets}"
        f" FROM {_unnest(columns)} AS v({', '.join(column.name for column in columns)})"
        " WHERE t.id = v.id AND t.version = v.version AND t.id = ANY(%s::int8[])"
    )
    arrays = _arrays(rows)
    return tx.connection.exec_driver_sql(statement, (*arrays, arrays[0])).rowcount


def _update_sqlite(tx: Tx, columns: Columns, rows: Sequence[Row]) -> int:
    sets = "".join(f", {column.name} = ?" for column in columns[2:])
    statement = f"UPDATE tick_task SET version = version + 1{sets} WHERE id = ? AND version = ?"
    values = [(*row[2:], *row[:2]) for row in _times_as_text(columns, rows)]
    return tx.connection.exec_driver_sql(statement, values).rowcount


def _update_mysql(tx: Tx, columns: Columns, rows: Sequence[Row]) -> int:
    matched = 0
    sets = "".join(f", t.{column.name} = v.{column.name}" for column in columns[2:])
    head = "SELECT " + ", ".join(f"%s AS {column.name}" for column in columns)
    tail = " UNION ALL SELECT " + ", ".join(["%s"] * len(columns))
    for chunk in _mysql_chunks(_times_as_text(columns, rows)):
        statement = (
            f"UPDATE ({head}{tail * (len(chunk) - 1)}) v STRAIGHT_JOIN tick_task t FORCE INDEX (PRIMARY)"
            f" ON t.id = v.id AND t.version = v.version SET t.version = v.version + 1{sets}"
        )
        matched += tx.connection.exec_driver_sql(statement, tuple(value for row in chunk for value in row)).rowcount
    return matched


_UPDATES: dict[str, Callable[[Tx, Columns, Sequence[Row]], int]] = {
    "postgresql": _update_postgres,
    "sqlite": _update_sqlite,
    "mysql": _update_mysql,
}


def _mysql_chunks(rows: Sequence[Row]) -> Iterator[list[Row]]:
    chunk: list[Row] = []
    size = 0
    for row in rows:
        length = sum(len(value) for value in row if type(value) is str)
        if chunk and (len(chunk) == _MYSQL_ROWS or size + length > _MYSQL_CHARACTERS):
            yield chunk
            chunk, size = [], 0
        chunk.append(row)
        size += length
    yield chunk


def _postgres_type(column: sa.Column[Any]) -> str:
    return _POSTGRES_TYPES.get(type(column.type), "text")


def _unnest(columns: Columns) -> str:
    return f"unnest({', '.join(f'%s::{_postgres_type(column)}[]' for column in columns)})"


def _arrays(rows: Sequence[Row]) -> tuple[list[Any], ...]:
    return tuple(map(list, zip(*rows, strict=True)))


def _times_as_text(columns: Columns, rows: Sequence[Row]) -> list[tuple[Any, ...]]:
    to_text = lru_cache(maxsize=None)(times.to_text)  # the rows of a batch share most of their times
    by_column = [
        map(to_text, values) if isinstance(column.type, tables.Time) else values
        for column, values in zip(columns, zip(*rows, strict=True), strict=True)
    ]
    return list(zip(*by_column, strict=True))
