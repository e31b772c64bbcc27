"""Reads tasks, and changes them for operators and declarations. Every change is conditional on the version."""

from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from tick.errors import Conflict, NotFound
from tick.model import Changes, Hold, Task, TaskFilter
from tick.store import bulk, routine
from tick.store.database import Database, Tx, reading, scanning, writing
from tick.store.due import in_order
from tick.store.lanes import RECURRING_LANES, Lane
from tick.store.tables import task

TASK_COLUMNS: Sequence[sa.ColumnElement[Any]] = [task.c[name] for name in Task._fields]
PAGE = 1000

_ONE_OFF = task.c.cron.is_(None) & task.c.every_seconds.is_(None) & task.c.after_tasks.is_(None)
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


def _needs_attention(late: datetime) -> sa.ColumnElement[bool]:
    held = task.c.hold.in_([Hold.INVALID.value, Hold.GIVEN_UP.value])
    failing = (task.c.streak > 0) & (task.c.mode == "auto") & (task.c.lane != Lane.RETIRED)
    return held | failing | _overdue(late)


def _overdue(late: datetime) -> sa.ColumnElement[bool]:
    return _ACTIVE & task.c.token.is_(None) & (task.c.next_run_at < late)


def _matching(tx: Tx, wanted: TaskFilter, late: datetime, also: Collection[str]) -> list[sa.ColumnElement[bool]]:
    states = {
        "attention": _needs_attention(late) | tx.among(task.c.name, also),
        "running": task.c.token.is_not(None),
        "recurring": ~_ONE_OFF,
        "one-off": _ONE_OFF,
        "paused": task.c.mode == "paused",
        "disabled": task.c.mode == "disabled",
    }
    retired = sa.func.coalesce(task.c.hold, "") == Hold.RETIRED.value
    conditions = [retired if wanted.state == "retired" else ~retired, states.get(wanted.state or "", sa.true())]
    conditions += [task.c[key] == value for key in ("plugin", "category") if (value := getattr(wanted, key))]
    if wanted.search:
        texts = (task.c.name, task.c.action, task.c.description)
        found = (sa.type_coerce(text, sa.Text).icontains(wanted.search, autoescape=True) for text in texts)
        conditions.append(sa.or_(*found))
    return conditions


@reading
def find_ids(
    tx: Tx, wanted: TaskFilter, late: datetime, also: Collection[str], limit: int | None, offset: int
) -> list[int]:
    """Matching tasks, the next to run first. Only ids are sorted, since whole rows are wide."""
    resting = task.c.next_run_at.is_(None) | (task.c.mode != "auto") | task.c.hold.is_not(None)
    query = sa.select(task.c.id).where(*_matching(tx, wanted, late, also))
    return tx.column(query.order_by(resting, task.c.next_run_at, task.c.id).limit(limit).offset(offset))


def stream(db: Database, ids: Sequence[int]) -> Iterator[Task]:
    for chunk in bulk.chunks(ids, PAGE):
        yield from by_ids(db, chunk)


@reading
def count(tx: Tx, wanted: TaskFilter, late: datetime, also: Collection[str]) -> int:
    return int(tx.scalar(sa.select(sa.func.count()).select_from(task).where(*_matching(tx, wanted, late, also))))


@reading
def labels(tx: Tx) -> list[tuple[str | None, str | None]]:
    """Each pair of plugin and category in use."""
    labelled = task.c.plugin.is_not(None) | task.c.category.is_not(None)
    return list(map(tuple, tx.rows(sa.select(task.c.plugin, task.c.category).where(labelled).distinct().limit(PAGE))))


@reading
def troubled(tx: Tx, claimed_before: datetime) -> list[Task]:
    """Tasks that are invalid, given up, failing or running, or that depend on others: a thousand of each at most."""
    kinds = {
        "held": task.c.hold.in_([Hold.INVALID.value, Hold.GIVEN_UP.value]),
        "running": task.c.claimed_at < claimed_before,
        "failing": (task.c.streak > 0) & (task.c.mode == "auto") & (task.c.lane != Lane.RETIRED),
        "waiting": task.c.hold == Hold.WAITING.value,
    }
    kind = sa.case(*((condition, name) for name, condition in kinds.items()))
    ids: dict[str, list[int]] = {name: [] for name in kinds}
    for id, name in tx.rows(sa.select(task.c.id, kind).where(sa.or_(*kinds.values()))):
        ids[name].append(id)
    return [t for group in ids.values() for t in by_ids(tx, sorted(group)[:PAGE])]


@reading
def due_by_action(tx: Tx, actions: Collection[str], now: datetime) -> list[tuple[str, int, str]]:
    """For each of these actions that has due tasks: how many, and the name of one."""
    query = sa.select(task.c.action, sa.func.count(), sa.func.min(task.c.name))
    query = query.where(_overdue(now), tx.among(task.c.action, actions)).group_by(task.c.action)
    return list(map(tuple, tx.rows(query)))


@reading
def overdue(tx: Tx, late: datetime, except_actions: Collection[str], limit: int) -> tuple[int, list[Task]]:
    # With its lanes named, the index leads to the overdue rows alone.
    lanes = [lane for lane, head in routine.heads(tx).items() if head and head < late]
    conditions = (task.c.lane.in_(lanes), _overdue(late), ~tx.among(task.c.action, except_actions))
    first = tx.column(sa.select(task.c.id).where(*conditions).order_by(task.c.lane, task.c.next_run_at).limit(limit))
    total = len(first) if len(first) < limit else tx.scalar(sa.select(sa.func.count()).where(*conditions))
    return total, by_ids(tx, first)


@reading
def schedules(tx: Tx) -> list[tuple[str | None, int | None, int, str]]:
    """Each cron expression and interval of the active tasks: how many have it, and the name of one."""
    query = sa.select(task.c.cron, task.c.every_seconds, sa.func.count(), sa.func.min(task.c.name))
    query = query.where(task.c.lane.between(Lane.SUSPECT, RECURRING_LANES[-1]), ~_ONE_OFF)
    return list(map(tuple, tx.rows(query.group_by(task.c.cron, task.c.every_seconds).limit(2 * PAGE))))


@reading
def census(tx: Tx, now: datetime) -> dict[str, int]:
    """How many tasks there are in each state. Every task counts in exactly one."""
    state = sa.case(
        (task.c.token.is_not(None), "running"),
        (task.c.hold.is_not(None) & (task.c.hold != Hold.WAITING.value), task.c.hold),
        (task.c.mode != "auto", task.c.mode),
        (task.c.next_run_at <= now, "due"),
        else_="waiting",
    ).label("state")
    states = sa.select(state).subquery()
    return dict(tx.rows(sa.select(states.c.state, sa.func.count()).group_by(states.c.state)))


@writing
def add(tx: Tx, row: Changes) -> Task:
    """Adds one task, in place of a retired namesake if there is one."""
    tx.execute(task.delete().where(task.c.name == row["name"], task.c.lane == Lane.RETIRED, task.c.token.is_(None)))
    insert(tx, [row])
    # Without transactions, a tick may have run and removed a one-off by now.
    blank = Task._make(0 if column.server_default is not None else None for column in task.c if column.key != "lane")
    return named(tx, [row["name"]]).get(row["name"]) or blank._replace(**row)
