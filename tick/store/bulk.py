"""Writes many rows in few statements, each database's quickest way."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain
from typing import Any, TypeVar

import sqlalchemy as sa

from tick.model import Changes, Task
from tick.store import tables, times
from tick.store.database import Tx
from tick.store.idle_check import on_conflict_ignore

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
    if tx.dialect == "postgresql" and not ignore:
        _copy(tx, table, [table.c[key] for key in keys], rows)
        return
    # A column that is null in every row is left out: these drivers spend their time on each value.
    by_column = {table.c[key]: values for key, values in zip(keys, zip(*rows, strict=True), strict=True)}
    by_column = {column: values for column, values in by_column.items() if values.count(None) < len(values)}
    columns = list(by_column)
    into = f"INSERT INTO {table.name} ({', '.join(column.name for column in columns)})"
    conflict = on_conflict_ignore(tx, columns[0].name) if ignore else ""
    if tx.dialect == "postgresql":
        arrays = tuple(_arrays(columns, by_column.values()))
        tx.connection.exec_driver_sql(f"{into} SELECT * FROM {_unnest(columns)}{conflict}", arrays)
    else:  # PyMySQL joins the rows into statements of bounded size
        marks = ", ".join([tx.db.backend.mark] * len(columns))
        tx.connection.exec_driver_sql(f"{into} VALUES ({marks}){conflict}", _rows(columns, by_column.values()))


def _copy(tx: Tx, table: sa.Table, columns: Sequence[sa.Column[Any]], rows: Sequence[Row]) -> None:
    names = ", ".join(column.name for column in columns)
    with tx.raw.cursor() as cursor, cursor.copy(f"COPY {table.name} ({names}) FROM STDIN (FORMAT BINARY)") as copy:
        copy.set_types([_postgres_type(column) for column in columns])
        for row in rows:
            copy.write_row(row)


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
    for update in updates:
        groups[tuple(update[1])].append(update)
    missed = 0
    for keys, group in groups.items():
        old = dict(zip(Task._fields, zip(*(task for task, _ in group), strict=True), strict=True))
        new = dict(zip(keys, zip(*(changes.values() for _, changes in group), strict=True), strict=True))
        # What changes for no row is not sent, and what is the same for all is sent once.
        new = {key: values for key, values in new.items() if values != old[key]}
        same = {key: values[0] for key, values in new.items() if values.count(values[0]) == len(values)}
        varied = {"id": old["id"], "version": old["version"]} | {k: v for k, v in new.items() if k not in same}
        same = {key: times.for_driver(tx.dialect, value) for key, value in same.items()}
        missed += len(group) - _UPDATES[tx.dialect](tx, same, varied)
    return not missed


def by_version(tx: Tx, tasks: Iterable[Task], read_as: sa.ColumnElement[int]) -> Iterator[sa.ColumnElement[bool]]:
    """Conditions that together match these tasks, each only while `read_as` still gives the version that it has."""
    groups = defaultdict(list)
    for task in tasks:
        groups[task.version].append(task.id)
    for version, ids in groups.items():
        for chunk in chunks(ids, 5000):
            yield tx.among(tables.task.c.id, chunk) & (read_as == version)


def delete_tasks(tx: Tx, tasks: Sequence[Task]) -> bool:
    unchanged = by_version(tx, tasks, tables.task.c.version)
    return sum(tx.count(tables.task.delete().where(same)) for same in unchanged) == len(tasks)


Columns = Sequence[sa.Column[Any]]
Varied = Mapping[str, Sequence[Any]]  # by column, beginning with id and version


def _update_postgres(tx: Tx, same: Changes, varied: Varied) -> int:
    columns = [tables.task.c[key] for key in varied]
    sets = "".join([*(f", {key} = %s" for key in same), *(f", {key} = v.{key}" for key in list(varied)[2:])])
    statement = (
        f"UPDATE tick_task t SET version = t.version + 1{sets} FROM {_unnest(columns)} AS v({', '.join(varied)})"
        " WHERE t.id = v.id AND t.version = v.version AND t.id = ANY(%s::int8[])"
    )
    arrays = _arrays(columns, varied.values())
    return tx.connection.exec_driver_sql(statement, (*same.values(), *arrays, arrays[0])).rowcount


def _update_sqlite(tx: Tx, same: Changes, varied: Varied) -> int:
    columns = [tables.task.c[key] for key in varied]
    given = {key: value for key, value in same.items() if value is not None}  # the driver is slow to bind None
    sets = "".join(f", {key} = ?{number}" for number, key in enumerate([*varied, *given], 1) if number > 2)
    sets += "".join(f", {key} = NULL" for key in same if key not in given)
    statement = f"UPDATE tick_task SET version = version + 1{sets} WHERE id = ?1 AND version = ?2"
    rest = tuple(given.values())
    return tx.connection.exec_driver_sql(statement, [row + rest for row in _rows(columns, varied.values())]).rowcount


def _update_mysql(tx: Tx, same: Changes, varied: Varied) -> int:
    matched = 0
    sets = "".join([*(f", t.{key} = %s" for key in same), *(f", t.{key} = v.{key}" for key in list(varied)[2:])])
    head = "SELECT " + ", ".join(f"%s AS {key}" for key in varied)
    tail = " UNION ALL SELECT " + ", ".join(["%s"] * len(varied))
    for chunk in _mysql_chunks(_rows([tables.task.c[key] for key in varied], varied.values())):
        statement = (
            f"UPDATE ({head}{tail * (len(chunk) - 1)}) v STRAIGHT_JOIN tick_task t FORCE INDEX (PRIMARY)"
            f" ON t.id = v.id AND t.version = v.version SET t.version = v.version + 1{sets}"
        )
        matched += tx.connection.exec_driver_sql(statement, (*chain(*chunk), *same.values())).rowcount
    return matched


_UPDATES = {"postgresql": _update_postgres, "sqlite": _update_sqlite, "mysql": _update_mysql}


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


def _arrays(columns: Columns, by_column: Iterable[Sequence[Any]]) -> list[Any]:
    """Numbers and times are written out here, which is far quicker than having the driver adapt a list."""
    arrays: list[Any] = []
    for column, values in zip(columns, by_column, strict=True):
        if _postgres_type(column) == "text":
            arrays.append(list(values))
        else:
            texts = map(_text_of_time() if isinstance(column.type, tables.Time) else str, values)
            arrays.append("{" + ",".join(map(str, texts)).replace("None", "NULL") + "}")
    return arrays


def _text_of_time() -> Callable[[Any], str | None]:
    return cache(times.to_text)  # the rows of a batch share many of their times


def _rows(columns: Columns, by_column: Iterable[Sequence[Any]]) -> list[tuple[Any, ...]]:
    """Rows for a driver that takes times as text."""
    converted = [
        map(_text_of_time(), values) if isinstance(column.type, tables.Time) else values
        for column, values in zip(columns, by_column, strict=True)
    ]
    return list(zip(*converted, strict=True))
