"""Reads tasks, and changes them for operators and declarations. Every change is conditional on the version."""

from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from tick.errors import Conflict, NotFound
from tick.model import Changes, Task
from tick.store import bulk
from tick.store.database import Database, Tx, reading, scanning, writing
from tick.store.due import in_order
from tick.store.lanes import Lane
from tick.store.tables import task

TASK_COLUMNS: Sequence[sa.ColumnElement[Any]] = [task.c[name] for name in Task._fields]
PAGE = 1000

ONE_OFF = task.c.cron.is_(None) & task.c.every_seconds.is_(None) & task.c.after_tasks.is_(None)
_ACTIVE = task.c.lane >= Lane.SUSPECT


def _where(tx: Tx, *conditions: sa.ColumnElement[bool]) -> list[Task]:
    return tx.records(Task, sa.select(*TASK_COLUMNS).where(*conditions))


@reading
def named(tx: Tx, names: Collection[str]) -> dict[str, Task]:
    storable = [name for name in names if name.isprintable() or ("\0" not in name and _is_unicode(name))]
    return {t.name: t for chunk in bulk.chunks(storable, PAGE) for t in _where(tx, tx.among(task.c.name, chunk))}


def _is_unicode(text: str) -> bool:
    return text.encode(errors="replace").decode() == text


def get(db: Database, name: str) -> Task:
    if found := named(db, [name.strip()]):
        return next(iter(found.values()))
    from difflib import get_close_matches

    near = get_close_matches(name, _some_names(db), 1)
    raise NotFound(f"there is no task {name!r}" + (f"; did you mean {near[0]!r}?" if near else ""))


@reading
def _some_names(tx: Tx) -> list[str]:
    return tx.column(sa.select(task.c.name).limit(PAGE))


@reading
def by_ids(tx: Tx, ids: Sequence[int]) -> list[Task]:
    found = {t.id: t for t in _where(tx, tx.among(task.c.id, ids))} if ids else {}
    return [found[id] for id in ids if id in found]


@scanning
def in_lane(tx: Tx, lane: Lane, limit: int | None = None) -> list[Task]:
    return tx.records(Task, in_order(*TASK_COLUMNS).where(task.c.lane == lane).limit(limit))


@reading
def owned_by(tx: Tx, owner: str) -> list[Task]:
    return _where(tx, task.c.owner == owner)


@reading
def owners(tx: Tx) -> list[str]:
    return tx.column(sa.select(task.c.owner).where(task.c.owner.is_not(None)).distinct())


@reading
def copies_of(tx: Tx, parents: Collection[str]) -> list[Task]:
    return _where(tx, tx.among(task.c.parent, parents))


@reading
def stray_copies(tx: Tx, hosts: Collection[str], before: datetime) -> list[Task]:
    """Per-host copies whose template is gone, or whose host is none of these and has not run them since `before`."""
    template = task.alias("template")
    has_template = sa.select(template.c.id).where(template.c.name == task.c.parent).exists()
    unused = ~tx.among(task.c.hosts, hosts) & (task.c.last_run_at.is_(None) | (task.c.last_run_at < before))
    return _where(tx, task.c.parent.is_not(None), unused | ~has_template)


@reading
def dependents(tx: Tx) -> list[Task]:
    return _where(tx, task.c.after_tasks.is_not(None), task.c.lane != Lane.RETIRED)


@writing
def insert(tx: Tx, rows: Sequence[Changes], *, ignore: bool = False) -> None:
    """Adds tasks: all of them or, if a name is taken and not to be ignored, none."""
    if not ignore and (taken := named(tx, [row["name"] for row in rows])):
        raise Conflict(f"a task named {min(taken)!r} exists already; edit it, or choose another name")
    bulk.insert_mappings(tx, task, rows, ignore=ignore)


@writing
def update(tx: Tx, updates: Sequence[tuple[Task, Changes]], deletes: Sequence[Task] = ()) -> bool:
    """False if some rows had changed since they were read; those are left alone."""
    return bulk.update_tasks(tx, updates) & bulk.delete_tasks(tx, deletes)


def change(db: Database, name: str, decide: Callable[[Task], Changes | None]) -> Task:
    """Applies `decide` to a task as it stands, however others race. None deletes it. Returns the task as it was."""
    while True:
        row = get(db, name)
        changes = decide(row)
        if changes == {} or (update(db, [], [row]) if changes is None else update(db, [(row, changes)])):
            return row


def is_overdue(late: datetime) -> sa.ColumnElement[bool]:
    return _ACTIVE & task.c.token.is_(None) & (task.c.next_run_at < late)


def stream(db: Database, ids: Sequence[int]) -> Iterator[Task]:
    for chunk in bulk.chunks(ids, PAGE):
        yield from by_ids(db, chunk)


@writing
def add(tx: Tx, row: Changes) -> Task:
    """Adds one task, in place of a retired namesake if there is one."""
    tx.execute(task.delete().where(task.c.name == row["name"], task.c.lane == Lane.RETIRED, task.c.token.is_(None)))
    insert(tx, [row])
    # Without transactions, a tick may have run and removed a one-off by now.
    blank = Task._make(0 if column.server_default is not None else None for column in task.c if column.key != "lane")
    return named(tx, [row["name"]]).get(row["name"]) or blank._replace(**row)
