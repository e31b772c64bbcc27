"""Reads tasks, and changes them for operators and declarations. Every change is conditional on the version.

A row with a token is never deleted here, or a new task of the same name could run beside the old one. It is marked as
removed instead, and is hidden until its run ends or its name is used again.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from tick.errors import Conflict, NotFound
from tick.model import PARAMS_LIMIT, Changes, Hold, Task
from tick.store import bulk, plain_tasks
from tick.store.database import Database, Tx, reading, scanning, writing
from tick.store.due import in_order
from tick.store.lanes import Lane
from tick.store.tables import run, task

TASK_COLUMNS: Sequence[sa.ColumnElement[Any]] = [task.c[name] for name in Task._fields]
PAGE = 1000

ONE_OFF = task.c.cron.is_(None) & task.c.every_seconds.is_(None) & task.c.after_tasks.is_(None)
_ACTIVE = task.c.lane >= Lane.SUSPECT
_NOT_REMOVED = task.c.hold.is_(None) | (task.c.hold != Hold.REMOVED.value)

_BLANK = Task._make(0 if task.c[name].server_default else None for name in Task._fields)._replace(mode="auto")
_OF_THE_RUN = ("id", "version", "token", "claim", "claimed_at", "by_hand", "cancelled", "completed")


def _where(tx: Tx, *conditions: sa.ColumnElement[bool]) -> list[Task]:
    return tx.records(Task, sa.select(*TASK_COLUMNS).where(*conditions))


def _by_name(tx: Tx, names: Collection[str], *conditions: sa.ColumnElement[bool]) -> dict[str, Task]:
    chunks = bulk.chunks(plain_tasks.storable(names), PAGE)
    return {t.name: t for chunk in chunks for t in _where(tx, tx.among(task.c.name, chunk), *conditions)}


@reading
def named(tx: Tx, names: Collection[str]) -> dict[str, Task]:
    return _by_name(tx, names, _NOT_REMOVED)


def get(db: Database, name: str) -> Task:
    if found := named(db, [name.strip()]):
        return next(iter(found.values()))
    from difflib import get_close_matches

    near = get_close_matches(name, _some_names(db), 1)
    raise NotFound(f"there is no task {name!r}" + (f"; did you mean {near[0]!r}?" if near else ""))


@reading
def _some_names(tx: Tx) -> list[str]:
    return tx.column(sa.select(task.c.name).where(_NOT_REMOVED).limit(PAGE))


@reading
def by_ids(tx: Tx, ids: Sequence[int]) -> list[Task]:
    found = {t.id: t for t in _where(tx, tx.among(task.c.id, ids))} if ids else {}
    return [found[id] for id in ids if id in found]


@scanning
def in_lane(tx: Tx, lane: Lane, limit: int | None = None) -> list[Task]:
    return tx.records(Task, in_order(*TASK_COLUMNS).where(task.c.lane == lane).limit(limit))


@scanning
def sizes_in_lane(tx: Tx, lane: Lane, limit: int | None = None) -> list[tuple[int, int]]:
    """The id of each task in a lane, and the size of its parameters."""
    size = sa.func.coalesce(tx.dialect.byte_length(task.c.params), 0)
    return list(map(tuple, tx.tuples(in_order(task.c.id, size).where(task.c.lane == lane).limit(limit))))


@reading
def to_plan(tx: Tx, ids: Sequence[int]) -> list[Task]:
    """Tasks with no more of their parameters than it takes to tell that those are too large."""
    params = sa.func.substr(task.c.params, 1, PARAMS_LIMIT + 1)
    columns = (params if column is task.c.params else column for column in TASK_COLUMNS)
    return tx.records(Task, sa.select(*columns).where(tx.among(task.c.id, ids)))


@reading
def active_names(tx: Tx, owner: str) -> list[str]:
    return tx.column(sa.select(task.c.name).where(task.c.owner == owner, task.c.lane != Lane.RETIRED, _NOT_REMOVED))


@reading
def renamed(tx: Tx, owner: str) -> list[Task]:
    """An owner's tasks whose declarations may have a `renamed_from`."""
    return _where(tx, task.c.owner == owner, task.c.declared.like('%"renamed_from"%'), _NOT_REMOVED)


@reading
def last_runs(tx: Tx, names: Collection[str]) -> dict[str, datetime]:
    """When each of these names last ran, as far as history knows."""
    query = sa.select(run.c.task, sa.func.max(run.c.started_at)).where(tx.among(run.c.task, names))
    return dict(map(tuple, tx.rows(query.group_by(run.c.task))))


@reading
def owners(tx: Tx) -> list[str]:
    return tx.column(sa.select(task.c.owner).where(task.c.owner.is_not(None)).distinct())


@reading
def copies_of(tx: Tx, parents: Collection[str]) -> list[Task]:
    return _where(tx, tx.among(task.c.parent, parents), _NOT_REMOVED)


@reading
def stray_copies(tx: Tx, hosts: Collection[str], before: datetime) -> list[Task]:
    """Per-host copies whose template is gone, or whose host is none of these and has not run them since `before`."""
    template = task.alias("template")
    has_template = sa.select(template.c.id).where(template.c.name == task.c.parent).exists()
    unused = ~tx.among(task.c.hosts, hosts) & (task.c.last_run_at.is_(None) | (task.c.last_run_at < before))
    return _where(tx, task.c.parent.is_not(None), unused | ~has_template)


@reading
def dependents(tx: Tx) -> list[Task]:
    return _where(tx, task.c.after_tasks.is_not(None), task.c.lane != Lane.RETIRED, _NOT_REMOVED)


@writing
def insert(tx: Tx, rows: Sequence[Changes], *, ignore: bool = False) -> None:
    """Adds tasks: all of them or, if a name is taken and not to be ignored, none."""
    by_name = {row["name"]: row for row in rows}
    if not ignore and (taken := named(tx, by_name)):
        raise Conflict(f"a task named {min(taken)!r} exists already; edit it, or choose another name")
    reused: set[str] = set()
    while running := still_running(tx, by_name.keys() - reused):
        reused |= {t.name for t in running if update(tx, [(t, _in_place_of_a_run(by_name[t.name]))])}
    bulk.insert_mappings(tx, task, (row for row in rows if row["name"] not in reused), ignore=ignore)


def _in_place_of_a_run(row: Changes) -> Changes:
    """A new task in the row of a removed one. It keeps the claim, whose end then leaves its timing alone."""
    return {key: value for key, value in _BLANK._asdict().items() if key not in _OF_THE_RUN} | row | {"moved": 1}


@writing
def still_running(tx: Tx, names: Collection[str]) -> list[Task]:
    """The removed tasks that still hold one of these names. Any whose run is over is deleted."""
    removed = _by_name(tx, names, task.c.hold == Hold.REMOVED.value).values()
    bulk.delete_tasks(tx, [t for t in removed if not t.token])
    return [t for t in removed if t.token]


@writing
def update(tx: Tx, updates: Sequence[tuple[Task, Changes]], deletes: Sequence[Task] = ()) -> bool:
    """False if some rows had changed since they were read; those are left alone."""
    removals = [(t, {"hold": Hold.REMOVED.value}) for t in deletes if t.token]
    return bulk.update_tasks(tx, [*updates, *removals]) & bulk.delete_tasks(tx, [t for t in deletes if not t.token])


@writing
def update_unlocked(tx: Tx, updates: Sequence[tuple[Task, Changes]]) -> Sequence[tuple[Task, Changes]]:
    """Leaves out the rows that someone else has locked, so that they hold up no other. Returns the rest."""
    if tx.db.can.row_locks:
        query = sa.select(task.c.id).where(tx.among(task.c.id, [t.id for t, _ in updates]))
        free = set(tx.column(query.with_for_update(skip_locked=True)))
        updates = [each for each in updates if each[0].id in free]
    update(tx, updates)
    return updates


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
    update(tx, [], list(_by_name(tx, [row["name"]], task.c.lane == Lane.RETIRED).values()))
    insert(tx, [row])
    # Without transactions, a tick may have run and removed a one-off by now.
    return named(tx, [row["name"]]).get(row["name"]) or _BLANK._replace(**row)
