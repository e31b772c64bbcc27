"""What is due soon, for the backoffice's timeline. Only the index of due tasks is searched."""

from collections.abc import Sequence
from datetime import datetime
from itertools import pairwise

import sqlalchemy as sa

from tick.model import Task
from tick.store.database import Tx, reading
from tick.store.tables import task

_WIDE = ("params", "declared", "description", "last_error", "checkpoints")


def _due(lanes: Sequence[int], start: datetime | None, end: datetime) -> sa.ColumnElement[bool]:
    return sa.and_(task.c.lane.in_(lanes), task.c.next_run_at < end, *([task.c.next_run_at >= start] if start else []))


@reading
def due_before(tx: Tx, lanes: Sequence[int], end: datetime, limit: int) -> list[Task] | None:
    """The tasks of these lanes that are due before `end`, without their long texts. None if there are over `limit`."""
    ids = tx.column(sa.select(task.c.id).where(_due(lanes, None, end)).limit(limit + 1))
    if len(ids) > limit:
        return None
    columns = [sa.null().label(name) if name in _WIDE else task.c[name] for name in Task._fields]
    return tx.records(Task, sa.select(*columns).where(tx.among(task.c.id, ids)))


@reading
def counts(tx: Tx, lanes: Sequence[int], ends: Sequence[datetime]) -> list[int]:
    """How many tasks are due before the first of these times, and between each one and the next."""
    count = sa.select(sa.func.count()).select_from(task)
    spans = pairwise([None, *ends])
    return list(
        tx.rows(sa.select(*(count.where(_due(lanes, start, end)).scalar_subquery() for start, end in spans if end)))[0]
    )
