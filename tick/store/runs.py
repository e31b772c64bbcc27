"""Writes history."""

from collections.abc import Collection, Sequence
from datetime import datetime
from functools import lru_cache
from operator import attrgetter

import sqlalchemy as sa

from tick.config import options
from tick.model import PARAMS_LIMIT, Claim, Outcome, Owner, Run, Status, quick
from tick.store import bulk
from tick.store.database import Tx, writing
from tick.store.tables import run

_RUNNING = run.c.status == Status.RUNNING.value
RUN_COLUMNS = [run.c[name] for name in Run._fields]


def of(owner: Owner, claim: Claim, outcome: Outcome, passed: int = 0, retry_at: datetime | None = None) -> Run:
    """The history row of a claim."""
    token, host, trigger = owner
    task, _, slot = claim
    status, started_at, duration, error, output, result, _, _, progress, crashed_among = outcome
    kept = _kept(task.options, task.priority, task.hosts, task.run_as, task.limit_group) if task.one_off else None
    params = task.params if task.params is None or len(task.params) <= PARAMS_LIMIT else None
    status, running = str(status), status == "running"
    # fmt: off
    return quick(Run, (
        None, task.name, task.id, task.claim, token if running else None, task.action, params, kept,
        status, task.by_hand or trigger, host, task.attempt, slot.scheduled_for, started_at,
        None if running or crashed_among else duration, slot.merged, passed, retry_at,
        output, error, result, task.retry_of, task.operator, progress,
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
    found = tx.rows(query.where(_RUNNING, tx.among(run.c.claim, set(map(attrgetter("claim"), rows)))))
    return {(task_id, claim): id for task_id, claim, id in found}


def _insert(tx: Tx, rows: Sequence[Run]) -> None:
    """New runs have no id, so that column is left to the database."""
    bulk.insert(tx, run, Run._fields, rows, ignore=tx.dialect.has_claim_key)


def _write(tx: Tx, rows: Sequence[Run], changing: Sequence[str]) -> None:
    """Inserts runs, except where history shows them as running already: there it changes those fields."""
    ids = _running_ids(tx, rows) if rows else {}
    if ids:
        values = attrgetter(*changing)
        updates = [(id, *values(row)) for row in rows if (id := ids.get((row.task_id, row.claim)))]
        bulk.update(tx, run, changing, updates, "status = 'running'")
        rows = [row for row in rows if (row.task_id, row.claim) not in ids]
    _insert(tx, rows)


def show_running(tx: Tx, rows: Sequence[Run]) -> dict[int, int]:
    """Returns the runs' ids, by task id."""
    _write(tx, rows, ("output", "progress"))
    return {task_id: id for (task_id, _), id in _running_ids(tx, rows).items() if task_id}


def record(tx: Tx, rows: Sequence[Run], *, keep_shown: bool = False) -> None:
    """Writes outcomes. With `keep_shown`, what history has shown of the runs so far stays."""
    ending = ("status", "token", "error", "retry_at")
    _write(
        tx,
        rows,
        ending if keep_shown else (*ending, "started_at", "duration", "passed", "output", "result", "progress"),
    )


def with_ids(tx: Tx, rows: list[Run], wanted: Sequence[Run]) -> list[Run]:
    """The rows, with the ids that those of them that are `wanted` got when they were recorded."""
    if not wanted:
        return rows
    query = sa.select(run.c.task_id, run.c.claim, run.c.id).where(
        tx.among(run.c.task, {row.task for row in wanted}), run.c.started_at >= min(row.started_at for row in wanted)
    )
    ids = {(task_id, claim): id for task_id, claim, id in tx.rows(query)}
    return [row._replace(id=ids[key]) if (key := (row.task_id, row.claim)) in ids else row for row in rows]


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
