"""Requeues and deletes failed one-offs, a batch to a transaction."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from tick.model import TaskFilter
from tick.store import bulk, task_search
from tick.store.database import Tx, reading, writing
from tick.store.locked_rows import REQUEUED
from tick.store.tables import run, task

_BATCH = 1000


class Batch(NamedTuple):
    """Tasks that were read with one version. One that has changed since, by a retry above all, is passed over."""

    version: int
    ids: Sequence[int]


@reading
def batches(tx: Tx, wanted: TaskFilter) -> list[Batch]:
    """The failed one-offs that a filter finds, except those that someone is running by hand."""
    conditions = (task_search.FAILED, task.c.token.is_(None), *task_search.matching(tx, wanted))
    by_version = defaultdict(list)
    for version, id in tx.tuples(sa.select(task.c.version, task.c.id).where(*conditions)):
        by_version[version].append(id)
    return [Batch(version, some) for version, ids in by_version.items() for some in bulk.chunks(sorted(ids), _BATCH)]


def _unchanged(tx: Tx, batch: Batch) -> sa.ColumnElement[bool]:
    return tx.among(task.c.id, batch.ids) & (task.c.version == batch.version)


@writing
def requeue(tx: Tx, batch: Batch, operator: str) -> int:
    """Makes tasks due with all their retries. They keep their slots, and so their checkpoints."""
    # The addition keeps a planner from walking all of history backwards in search of the highest id.
    last_run = sa.select(sa.func.max(run.c.id + 0)).where(run.c.task == task.c.name).scalar_subquery()
    asked = {"next_run_at": tx.now(), "retry_of": last_run, "operator": operator, "version": task.c.version + 1}
    return tx.count(task.update().where(_unchanged(tx, batch)).values(REQUEUED | asked))


@writing
def delete(tx: Tx, batch: Batch) -> int:
    return tx.count(task.delete().where(_unchanged(tx, batch)))
