"""Finds what is due. These reads take no locks, so another tick may still claim what they return."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import sqlalchemy as sa

from tick.store.database import Tx, scanning
from tick.store.lanes import RECURRING_LANES, Lane
from tick.store.tables import task


class Candidate(NamedTuple):
    id: int
    action: str
    options: str | None
    group: str | None
    size: int  # of its parameters


class Suspect(NamedTuple):
    candidate: Candidate
    recurring: bool
    losses: int
    attempts: int


@dataclass
class ClaimFilter:
    """Which tasks one tick may take."""

    host: str
    user: str | None  # None for root, which can become anyone
    runs_conditions: bool  # those that are stored in rows, which are shell lines
    skip_actions: set[str] = field(default_factory=set)
    skip_groups: set[str] = field(default_factory=set)
    skip_ids: set[int] = field(default_factory=set)


class LaneQuery(NamedTuple):
    lane: int
    filter: ClaimFilter
    after: tuple[datetime, int] | None = None  # the rows up to this time and id are known to be of no use


def _passing(tx: Tx, wanted: ClaimFilter) -> list[sa.ColumnElement[bool]]:
    hosts = sa.literal(",").concat(sa.func.replace(sa.func.lower(task.c.hosts), " ", "")).concat(",")
    conditions: list[sa.ColumnElement[bool]] = [
        task.c.hosts.is_(None) | hosts.contains(f",{wanted.host},", autoescape=True)
    ]
    if wanted.user is not None:
        conditions.append(task.c.run_as.is_(None) | (task.c.run_as == wanted.user))
    if not wanted.runs_conditions:
        conditions.append(task.c.options.is_(None) | ~task.c.options.contains('"when":"'))
    if wanted.skip_actions:
        conditions.append(~tx.among(task.c.action, wanted.skip_actions))
    if wanted.skip_groups:
        conditions.append(task.c.limit_group.is_(None) | ~tx.among(task.c.limit_group, wanted.skip_groups))
    if wanted.skip_ids:
        conditions.append(~tx.among(task.c.id, wanted.skip_ids))
    return conditions


def in_order(*columns: sa.ColumnElement[Any]) -> sa.Select[Any]:
    """A query that walks the index of lanes."""
    query = sa.select(*columns).with_hint(task, "FORCE INDEX (tick_task_due)", "mysql")
    return query.order_by(task.c.lane, task.c.next_run_at, task.c.id)


def _due(tx: Tx, lane: int, now: datetime, wanted: ClaimFilter, *more: sa.ColumnElement[Any]) -> sa.Select[Any]:
    size = sa.func.coalesce(tx.dialect.byte_length(task.c.params), 0)
    query = in_order(task.c.id, task.c.action, task.c.options, task.c.limit_group, size, *more)
    return query.where(task.c.lane == lane, task.c.next_run_at <= now, task.c.token.is_(None), *_passing(tx, wanted))


@scanning
def candidates(tx: Tx, queries: Sequence[LaneQuery], now: datetime, limit: int) -> dict[int, list[Candidate]]:
    """The first due tasks of each lane in turn, `limit` in all."""
    found = {}
    for lane, wanted, after in queries:
        query = _due(tx, lane, now, wanted).limit(limit)
        if after:
            query = query.where(tx.dialect.later_than((task.c.next_run_at, task.c.id), after))
        found[lane] = tx.records(Candidate, query)
        if not (limit := limit - len(found[lane])):
            break
    return found


@scanning
def first_due_time(tx: Tx, lane: int, now: datetime, wanted: ClaimFilter) -> datetime | None:
    time: datetime | None = tx.scalar(_due(tx, lane, now, wanted).with_only_columns(task.c.next_run_at).limit(1))
    return time


@scanning
def suspects(tx: Tx, now: datetime, wanted: ClaimFilter, limit: int) -> list[Suspect]:
    """Recurring tasks first, and then those that are the least likely to be the cause."""
    recurring = sa.case(
        (task.c.cron.is_(None) & task.c.every_seconds.is_(None) & task.c.after_tasks.is_(None), 0), else_=1
    )
    query = _due(tx, Lane.SUSPECT, now, wanted, recurring, task.c.losses, task.c.attempts).order_by(None)
    rows = tx.rows(query.order_by(recurring.desc(), task.c.losses, task.c.id).limit(limit))
    return [Suspect(Candidate(*row[:-3]), bool(row[-3]), *row[-2:]) for row in rows]


@scanning
def next_awaited(
    tx: Tx, lanes: Collection[int], wanted: ClaimFilter, now: datetime, early: datetime, horizon: datetime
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
        within = (task.c.lane == lane, task.c.next_run_at.between(since, max(early, horizon)), *_passing(tx, wanted))
        query = in_order(task.c.next_run_at).where(*within, stay if lane > RECURRING_LANES[-1] else slot | stay)
        times.append(tx.scalar(query.limit(1)))
    return min(filter(None, times), default=None)
