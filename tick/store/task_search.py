"""Lists and counts tasks for operators."""

from collections.abc import Collection
from datetime import datetime

import sqlalchemy as sa

from tick.model import Hold, TaskFilter
from tick.store.database import Tx, reading
from tick.store.lanes import Lane
from tick.store.tables import task
from tick.store.tasks import ONE_OFF, PAGE, is_overdue


def _needs_attention(late: datetime) -> sa.ColumnElement[bool]:
    held = task.c.hold.in_([Hold.INVALID.value, Hold.GIVEN_UP.value])
    failing = (task.c.streak > 0) & (task.c.mode == "auto") & (task.c.lane != Lane.RETIRED)
    return held | failing | is_overdue(late)


def _matching(tx: Tx, wanted: TaskFilter, late: datetime, also: Collection[str]) -> list[sa.ColumnElement[bool]]:
    states = {
        "attention": _needs_attention(late) | tx.among(task.c.name, also),
        "running": task.c.token.is_not(None),
        "recurring": ~ONE_OFF,
        "one-off": ONE_OFF,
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


@reading
def count(tx: Tx, wanted: TaskFilter, late: datetime, also: Collection[str]) -> int:
    return int(tx.scalar(sa.select(sa.func.count()).select_from(task).where(*_matching(tx, wanted, late, also))))


@reading
def labels(tx: Tx) -> list[tuple[str | None, str | None]]:
    """Each pair of plugin and category in use."""
    labelled = task.c.plugin.is_not(None) | task.c.category.is_not(None)
    return list(map(tuple, tx.rows(sa.select(task.c.plugin, task.c.category).where(labelled).distinct().limit(PAGE))))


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
