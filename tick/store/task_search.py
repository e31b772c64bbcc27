"""Lists, counts and groups tasks for operators."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa

from tick.model import Hold, TaskFilter
from tick.store import text_search
from tick.store.database import Tx, reading
from tick.store.lanes import RECURRING_LANES, Lane
from tick.store.tables import Time, task
from tick.store.tasks import ONE_OFF, PAGE, is_overdue
from tick.store.text_search import Condition


class Attention(NamedTuple):
    """What the state `attention` depends on, besides the rows themselves."""

    late: datetime
    names: Collection[str]  # of the tasks that have a problem


class FailureGroup(NamedTuple):
    """Failed one-offs, or failing recurring tasks, of one action and with one error."""

    action: str
    error: str
    one_off: bool
    count: int  # type: ignore[assignment]
    last_at: datetime | None
    example: str  # the name of one of them


_HOLD = sa.func.coalesce(task.c.hold, "")
_IN_USE = _HOLD.not_in([Hold.RETIRED.value, Hold.REMOVED.value])
_ERROR = sa.func.coalesce(task.c.last_error, sa.literal_column("''"))
_LAST_AT = sa.case((task.c.hold == Hold.FAILED.value, task.c.next_run_at), else_=task.c.last_run_at)

# Naming the lanes lets the index lead past a backlog of waiting one-offs.
FAILED = (task.c.lane == Lane.RESTING) & (task.c.hold == Hold.FAILED.value)
FAILING = (task.c.lane < RECURRING_LANES.stop) & (task.c.streak > 0) & (task.c.mode == "auto") & ~ONE_OFF & _IN_USE
_IN_STATE = {
    "running": task.c.token.is_not(None),
    "recurring": ~ONE_OFF,
    "one-off": ONE_OFF,
    "failed": FAILED,
    "failing": FAILING,
    "paused": task.c.mode == "paused",
    "disabled": task.c.mode == "disabled",
    "retired": task.c.lane == Lane.RETIRED,
}


def _needs_attention(tx: Tx, attention: Attention) -> Condition:
    held = task.c.hold.in_([hold.value for hold in (Hold.INVALID, Hold.GIVEN_UP, Hold.SET_ASIDE, Hold.FAILED)])
    return held | FAILING | is_overdue(attention.late) | tx.among(task.c.name, attention.names)


def matching(tx: Tx, wanted: TaskFilter, attention: Attention | None = None) -> list[Condition]:
    conditions: list[Condition] = [] if wanted.state == "retired" else [_IN_USE]
    if attention:
        conditions.append(_needs_attention(tx, attention))
    elif wanted.state:
        conditions.append(_IN_STATE[wanted.state])
    conditions += [task.c[key] == value for key in ("plugin", "category", "action") if (value := getattr(wanted, key))]
    if wanted.error is not None:
        conditions.append(_ERROR.in_([wanted.error]))
    if wanted.names is not None:
        conditions.append(tx.among(task.c.name, wanted.names))
    if wanted.since:
        conditions.append(sa.literal(wanted.since, Time()) <= _LAST_AT)
    if wanted.until:
        conditions.append(sa.literal(wanted.until, Time()) >= _LAST_AT)
    if not wanted.search:
        return conditions

    def read(columns: Sequence[sa.Column[Any]], condition: Condition) -> Sequence[Any]:
        return tx.rows(sa.select(*columns).where(*conditions, condition))

    texts = [task.c[key] for key in ("action", "description", "category", "last_error", "problem")]
    return [*conditions, text_search.matches(tx, wanted.search, task.c.name, texts, read)]


@reading
def find_ids(tx: Tx, wanted: TaskFilter, attention: Attention | None, limit: int | None, offset: int) -> list[int]:
    """Matching tasks, the next to run first. Only ids are sorted, since whole rows are wide."""
    resting = task.c.next_run_at.is_(None) | (task.c.mode != "auto") | task.c.hold.is_not(None)
    query = sa.select(task.c.id).where(*matching(tx, wanted, attention))
    return tx.column(query.order_by(resting, task.c.next_run_at, task.c.id).limit(limit).offset(offset))


@reading
def all_ids(tx: Tx) -> list[int]:
    """Every task, retired ones too, in the order in which they were added."""
    return tx.column(sa.select(task.c.id).where(_HOLD.not_in([Hold.REMOVED.value])).order_by(task.c.id))


@reading
def count(tx: Tx, wanted: TaskFilter, attention: Attention | None = None) -> int:
    return int(tx.scalar(sa.select(sa.func.count()).select_from(task).where(*matching(tx, wanted, attention))))


@reading
def failure_groups(tx: Tx, wanted: TaskFilter, limit: int) -> list[FailureGroup]:
    """The largest groups among the tasks in the state `failed`, or in the state `failing`."""
    size, last_at = sa.func.count(), sa.type_coerce(sa.func.max(_LAST_AT), Time())
    query = sa.select(task.c.action, _ERROR, size, last_at, sa.func.min(task.c.name)).where(*matching(tx, wanted))
    rows = tx.rows(query.group_by(task.c.action, _ERROR).order_by(size.desc(), last_at.desc()).limit(limit))
    return [FailureGroup(action, error, wanted.state == "failed", *rest) for action, error, *rest in rows]


@reading
def labels(tx: Tx) -> tuple[list[str], list[str]]:
    """The plugins and the categories in use."""

    def in_use(label: sa.Column[str]) -> list[str]:
        return tx.column(sa.select(label).where(label.is_not(None)).distinct().order_by(label).limit(PAGE))

    return in_use(task.c.plugin), in_use(task.c.category)


@reading
def census(tx: Tx, state_sql: str, now: datetime) -> list[tuple[str, bool, int]]:
    """How many tasks there are in each state, apart for those whose time has come."""
    is_due = sa.case((task.c.next_run_at <= now, 1), else_=0)
    rows = sa.select(sa.literal_column(state_sql).label("state"), is_due.label("due")).subquery()
    return list(map(tuple, tx.rows(sa.select(rows, sa.func.count()).group_by(rows.c.state, rows.c.due))))
