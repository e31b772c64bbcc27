"""Writes many rows in few statements. Each dialect supplies its quickest way."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any, TypeVar

import sqlalchemy as sa

from tick.model import Changes, Task
from tick.store import tables
from tick.store.database import Tx
from tick.store.dialects.base import Update

T = TypeVar("T")
Row = Sequence[Any]
ByColumn = Mapping[str, Sequence[Any]]


def chunks(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def _by_column(keys: Sequence[str], rows: Iterable[Iterable[Any]]) -> dict[str, Sequence[Any]]:
    return dict(zip(keys, zip(*rows, strict=True), strict=True))


def insert(tx: Tx, table: sa.Table, keys: Sequence[str], rows: Sequence[Row], *, ignore: bool = False) -> None:
    """Inserts rows. With `ignore`, one whose key is taken is left out; read back to learn which went in."""
    if rows:
        # A column that is null in every row is left out: drivers spend their time on each value.
        columns = {
            table.c[key]: values
            for key, values in _by_column(keys, rows).items()
            if values[0] is not None or values.count(None) < len(values)
        }
        tx.dialect.insert(tx, table.name, columns, ignore)


def insert_mappings(tx: Tx, table: sa.Table, rows: Iterable[Mapping[str, Any]], *, ignore: bool = False) -> None:
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row)].append(tuple(row.values()))
    for keys, group in groups.items():
        for chunk in chunks(group, 5000):
            insert(tx, table, keys, chunk, ignore=ignore)


def update(tx: Tx, table: sa.Table, keys: Sequence[str], rows: Sequence[Row], where_sql: str = "") -> int:
    """Changes rows by id, if they meet `where_sql`. Each is its id and a value for each key. Returns how many."""
    if not rows:
        return 0
    new = _by_column(("id", *keys), rows)
    return _update(tx, table, {"id": new.pop("id")}, new, where_sql=[f"({where_sql})"] if where_sql else [])


def update_tasks(tx: Tx, updates: Iterable[tuple[Task, Changes]]) -> bool:
    """Changes each task only if its version is still the one that was read. True if all were changed."""
    groups = defaultdict(list)
    for pair in updates:
        groups[tuple(pair[1])].append(pair)
    missed = 0
    for keys, group in groups.items():
        old = _by_column(Task._fields, (task for task, _ in group))
        new = _by_column(keys, (changes.values() for _, changes in group))
        new = {key: values for key, values in new.items() if values != old[key]}  # The rest need not be sent.
        found_by = {"id": old["id"], "version": old["version"]}
        missed += len(group) - _update(tx, tables.task, found_by, new, set_sql=["version = version + 1"])
    return not missed


def _update(
    tx: Tx, table: sa.Table, keys: ByColumn, new: ByColumn, set_sql: Sequence[str] = (), where_sql: Sequence[str] = ()
) -> int:
    """A value that is the same for all rows is sent once."""
    same, varied = {}, {}
    for key, values in new.items():
        if values.count(values[0]) == len(values):
            same[table.c[key].name] = tx.dialect.for_driver(values[0])
        else:
            varied[table.c[key]] = values
    found_by = {table.c[key]: values for key, values in keys.items()}
    return tx.dialect.update(tx, Update(table.name, found_by, varied, same, set_sql, where_sql))


def by_version(tx: Tx, tasks: Iterable[Task], read_as: sa.ColumnElement[int]) -> Iterator[sa.ColumnElement[bool]]:
    """Conditions that together match these tasks, each only while `read_as` still gives the version that it has."""
    groups: dict[int, list[int]] = defaultdict(list)
    for version, run_of_tasks in groupby(tasks, attrgetter("version")):
        groups[version].extend(map(attrgetter("id"), run_of_tasks))
    for version, ids in groups.items():
        for chunk in chunks(ids, 5000):
            yield tx.among(tables.task.c.id, chunk) & (read_as == version)


def delete_tasks(tx: Tx, tasks: Sequence[Task]) -> bool:
    unchanged = by_version(tx, tasks, tables.task.c.version)
    return sum(tx.count(tables.task.delete().where(same)) for same in unchanged) == len(tasks)
