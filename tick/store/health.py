"""The queries behind the judgement of health."""

from collections.abc import Collection
from datetime import datetime

import sqlalchemy as sa

from tick.model import FAILURES, Hold, Task
from tick.store import idle_check
from tick.store.database import Tx, reading
from tick.store.lanes import RECURRING_LANES, Lane
from tick.store.tables import run, task
from tick.store.tasks import ONE_OFF, PAGE, by_ids, is_overdue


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
    query = query.where(is_overdue(now), tx.among(task.c.action, actions)).group_by(task.c.action)
    return list(map(tuple, tx.rows(query)))


@reading
def overdue(tx: Tx, late: datetime, except_actions: Collection[str], limit: int) -> tuple[int, list[Task]]:
    # With its lanes named, the index leads to the overdue rows alone.
    lanes = [lane for lane, head in idle_check.heads(tx).items() if head and head < late]
    conditions = (task.c.lane.in_(lanes), is_overdue(late), ~tx.among(task.c.action, except_actions))
    first = tx.column(sa.select(task.c.id).where(*conditions).order_by(task.c.lane, task.c.next_run_at).limit(limit))
    total = len(first) if len(first) < limit else tx.scalar(sa.select(sa.func.count()).where(*conditions))
    return total, by_ids(tx, first)


@reading
def schedules(tx: Tx) -> list[tuple[str | None, int | None, int, str]]:
    """Each cron expression and interval of the active tasks: how many have it, and the name of one."""
    query = sa.select(task.c.cron, task.c.every_seconds, sa.func.count(), sa.func.min(task.c.name))
    query = query.where(task.c.lane.between(Lane.SUSPECT, RECURRING_LANES[-1]), ~ONE_OFF)
    return list(map(tuple, tx.rows(query.group_by(task.c.cron, task.c.every_seconds).limit(2 * PAGE))))


_BAD = sorted(status.value for status in FAILURES)


@reading
def abandoned(tx: Tx, since: datetime) -> list[tuple[str, int, int]]:
    """For each action with one-offs that failed for good: how many, and the id of the latest."""
    query = sa.select(run.c.action, sa.func.count(), sa.func.max(run.c.id)).group_by(run.c.action).limit(100)
    final = (run.c.options.is_not(None), run.c.retry_at.is_(None))
    return list(map(tuple, tx.rows(query.where(run.c.status.in_(_BAD), run.c.started_at >= since, *final))))
