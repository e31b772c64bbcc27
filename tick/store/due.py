"""Finds what is due. These reads take no locks, so all that they return is a hint."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import sqlalchemy as sa

from tick.store.database import Tx, scanning
from tick.store.lanes import RECURRING_LANES
from tick.store.tables import task


class Candidate(NamedTuple):
    id: int
    action: str
    options: str | None
    group: str | None
    size: int | None


@dataclass
class Reach:
    """Which tasks one tick may take."""

    host: str
    user: str | None  # None for root, which can become anyone
    actions: set[str] = field(default_factory=set)  # not these
    groups: set[str] = field(default_factory=set)  # nor of these groups
    ids: set[int] = field(default_factory=set)  # nor these


def _within(tx: Tx, reach: Reach) -> list[sa.ColumnElement[bool]]:
    hosts = sa.literal(",").concat(sa.func.replace(sa.func.lower(task.c.hosts), " ", "")).concat(",")
    conditions: list[sa.ColumnElement[bool]] = [
        task.c.hosts.is_(None) | hosts.contains(f",{reach.host},", autoescape=True)
    ]
    if reach.user is not None:
        conditions.append(task.c.run_as.is_(None) | (task.c.run_as == reach.user))
    if reach.actions:
        conditions.append(~tx.among(task.c.action, reach.actions))
    if reach.groups:
        conditions.append(task.c.limit_group.is_(None) | ~tx.among(task.c.limit_group, reach.groups))
    if reach.ids:
        conditions.append(~tx.among(task.c.id, reach.ids))
    return conditions


def in_order(*columns: sa.ColumnElement[Any]) -> sa.Select[Any]:
    """A query that walks the index of lanes."""
    query = sa.select(*columns).with_hint(task, "FORCE INDEX (tick_task_due)", "mysql")
    return query.order_by(task.c.lane, task.c.next_run_at, task.c.id)


@scanning
def candidates(tx: Tx, lane: int, now: datetime, reach: Reach, limit: int) -> list[Candidate]:
    size = sa.func.octet_length if tx.dialect == "postgresql" else sa.func.length
    query = in_order(task.c.id, task.c.action, task.c.options, task.c.limit_group, size(task.c.params))
    query = query.where(task.c.lane == lane, task.c.next_run_at <= now, task.c.token.is_(None), *_within(tx, reach))
    return tx.records(Candidate, query.limit(limit))


@scanning
def next_awaited(
    tx: Tx, lanes: Collection[int], reach: Reach, now: datetime, early: datetime, horizon: datetime
) -> datetime | None:
    """The earliest time worth staying for: a slot up to `early`, or a short interval or retry up to `horizon`."""
    coming = task.c.token.is_(None) & (task.c.next_run_at > now)
    short = task.c.every_seconds.is_not(None) & (task.c.every_seconds < 60)
    stay = (short | (coming & (task.c.attempts > 0))) & (task.c.next_run_at <= horizon)
    slot = coming & ~short & (task.c.next_run_at <= early)
    times = []
    for lane in lanes:
        # A backlog is not walked through: only short intervals matter once due, and none lags by more than a minute.
        since = now if lane > RECURRING_LANES[-1] else now - timedelta(minutes=1)
        within = (task.c.lane == lane, task.c.next_run_at.between(since, max(early, horizon)), *_within(tx, reach))
        query = in_order(task.c.next_run_at).where(*within, stay if lane > RECURRING_LANES[-1] else slot | stay)
        times.append(tx.scalar(query.limit(1)))
    return min(filter(None, times), default=None)
