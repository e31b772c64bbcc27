"""Writes history."""

from collections.abc import Collection, Sequence
from datetime import datetime
from functools import lru_cache
from operator import itemgetter

import sqlalchemy as sa

from tick.config import options
from tick.model import Claim, Outcome, Owner, Run, Status, quick
from tick.store import bulk
from tick.store.database import Tx, writing
from tick.store.tables import run

_RUNNING = run.c.status == Status.RUNNING.value
RUN_COLUMNS = [run.c[name] for name in Run._fields]
_WITHOUT_ID = itemgetter(slice(1, None))


def of(owner: Owner, claim: Claim, outcome: Outcome, passed: int = 0, retry_at: datetime | None = None) -> Run:
    """The history row of a claim."""
    token, host, trigger = owner
    task, spec, slot = claim
    status, started_at, duration, error, output, result, _, crashed, _ = outcome
    kept = _kept(task.options, task.priority, task.hosts, task.run_as, task.limit_group) if spec.one_off else None
    status, running = str(status), status == "running"
    # fmt: off
    return quick(Run, (
        None, task.name, task.id, task.claim, token if running else None, task.action, task.params, kept,
        status, task.by_hand or trigger, host, 1 if task.by_hand else task.attempts + 1,
        slot.scheduled_for, started_at, None if running or crashed else duration, slot.merged, passed, retry_at,
        output, error, result, task.retry_of, task.operator, None,
    ))
    # fmt: on


@lru_cache(maxsize=256)
def _kept(text: str | None, priority: int, hosts: str | None, user: str | None, group: str | None) -> str:
    columns = {"priority": priority, "hosts": hosts, "user": user, "group": group}
    try:
        values = options.load_values(text)
    except ValueError:
        values = {}
    return options.dump_json(values | {name: value for name, value in columns.items() if value})


def _running_ids(tx: Tx, rows: Sequence[Run]) -> dict[tuple[int | None, int | None], int]:
    query = sa.select(run.c.task_id, run.c.claim, run.c.id)
    found = tx.rows(query.where(_RUNNING, tx.among(run.c.claim, {row.claim for row in rows})))
    return {(task_id, claim): id for task_id, claim, id in found}


def _insert(tx: Tx, rows: Sequence[Run]) -> None:
    bulk.insert(tx, run, Run._fields[1:], list(map(_WITHOUT_ID, rows)), ignore=tx.dialect == "mysql")


def show_running(tx: Tx, rows: Sequence[Run]) -> dict[int, int]:
    ids = _running_ids(tx, rows) if rows else {}
    for row in rows:
        if id := ids.get((row.task_id, row.claim)):
            tx.execute(run.update().where(run.c.id == id, _RUNNING).values(output=row.output))
    if new := [row for row in rows if (row.task_id, row.claim) not in ids]:
        _insert(tx, new)
        ids = _running_ids(tx, rows)
    return {task_id: id for (task_id, _), id in ids.items() if task_id}


def record(tx: Tx, rows: Sequence[Run], *, keep_progress: bool = False) -> None:
    """Writes outcomes, over their running rows where they have one. With `keep_progress`, what those show stays."""
    ids = _running_ids(tx, rows) if rows else {}
    if ids:
        keys = ("status", "token", "error", "retry_at") if keep_progress else Run._fields[1:]
        for row in rows:
            if id := ids.get((row.task_id, row.claim)):
                tx.execute(run.update().where(run.c.id == id, _RUNNING).values({k: getattr(row, k) for k in keys}))
        rows = [row for row in rows if (row.task_id, row.claim) not in ids]
    _insert(tx, rows)


def outcomes(tx: Tx, rows: Sequence[Run]) -> list[Run]:
    """The outcomes that are recorded for the claims of these rows."""
    if not rows:
        return []
    claims = {(row.task_id, row.claim) for row in rows}
    same = (tx.among(run.c.task, {row.task for row in rows}), tx.among(run.c.claim, {row.claim for row in rows}))
    found = map(Run._make, tx.rows(sa.select(*RUN_COLUMNS).where(*same, ~_RUNNING)))
    return [row for row in found if (row.task_id, row.claim) in claims]


def unrecorded(tx: Tx, rows: Sequence[Run]) -> list[Run]:
    recorded = {(row.task_id, row.claim) for row in outcomes(tx, rows)}
    return [row for row in rows if (row.task_id, row.claim) not in recorded]


@writing
def add(tx: Tx, rows: Sequence[Run]) -> None:
    """Adds runs that no claim stands behind: imported ones, or a one-off that was cancelled while it waited."""
    for chunk in bulk.chunks(rows, 5000):
        _insert(tx, chunk)


@writing
def close_as_lost(tx: Tx, ids: Collection[int], error: str) -> None:
    values = {"status": Status.LOST.value, "token": None, "error": error}
    tx.execute(run.update().where(tx.among(run.c.id, ids), _RUNNING).values(values))


@writing
def delete(tx: Tx, ids: Collection[int]) -> None:
    tx.execute(run.delete().where(tx.among(run.c.id, ids)))
