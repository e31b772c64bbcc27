"""Reads history."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from tick.errors import NotFound
from tick.model import Run, Status
from tick.store import bulk
from tick.store.database import Tx, reading, writing
from tick.store.runs import RUN_COLUMNS
from tick.store.tables import run

_BRIEF = {
    "params": sa.case((sa.func.length(run.c.params) < 2000, run.c.params)),
    "output": sa.null().label("output"),
    "result": sa.null().label("result"),
    "error": sa.func.substr(run.c.error, 1, 300),
}


@writing
def note_retry(tx: Tx, id: int) -> None:
    tx.execute(run.update().where(run.c.id == id, run.c.retry_at.is_(None)).values(retry_at=tx.now()))


@reading
def get(tx: Tx, id: int) -> Run:
    rows = tx.rows(sa.select(*RUN_COLUMNS).where(run.c.id == id)) if 0 < id < 2**63 else []
    if not rows:
        raise NotFound(f"there is no run {id}")
    return Run._make(rows[0])


@reading
def by_ids(tx: Tx, ids: Sequence[int], *, brief: bool) -> list[Run]:
    """Runs, newest first. `brief` leaves out output, result and long parameters, and all but the start of the error."""
    columns = [_BRIEF.get(column.key, column) for column in RUN_COLUMNS] if brief else RUN_COLUMNS
    queries = (sa.select(*columns).where(tx.among(run.c.id, some)) for some in bulk.chunks(ids, 5000))
    found = (Run._make(row) for query in queries for row in tx.rows(query))
    return sorted(found, key=lambda row: (row.started_at, row.id), reverse=True)


@reading
def recent(tx: Tx, names: Sequence[str], count: int) -> dict[str, list[Run]]:
    """The latest runs of each task, newest first and brief."""
    found: dict[str, list[Run]] = {name: [] for name in names}
    ids: list[int] = []
    for chunk in bulk.chunks(names, 100):
        latest = f"SELECT id FROM tick_run WHERE task = ? ORDER BY started_at DESC LIMIT {count:d}"
        union = " UNION ALL ".join(f"SELECT id FROM ({latest}) r{number}" for number in range(len(chunk)))
        ids += (id for (id,) in tx.sql(union, *chunk))
    for row in by_ids(tx, ids, brief=True):
        found[row.task].append(row)
    return found


@reading
def retries_of(tx: Tx, originals: Sequence[Run]) -> dict[int | None, int]:
    """For each of these runs that an operator had run again, the id of the latest such run."""
    found: dict[int | None, int] = {}
    for some in bulk.chunks([row for row in originals if row.retry_at or row.options is not None], 1000):
        later = tx.among(run.c.task, {row.task for row in some}), run.c.started_at >= min(r.started_at for r in some)
        query = _by_task(run.c.retry_of, run.c.id).where(*later, tx.among(run.c.retry_of, {row.id for row in some}))
        found.update(sorted(map(tuple, tx.rows(query))))
    return found


@reading
def later_success(tx: Tx, original: Run) -> int | None:
    """The id of a run that has since done the same work: the same slot or, of a one-off, the same parameters."""
    if original.options is None:
        same = run.c.scheduled_for == original.scheduled_for
    else:
        same = (run.c.action == original.action) & (run.c.params == original.params)
    later = run.c.task == original.task, run.c.started_at >= original.started_at, run.c.status == Status.OK.value
    query = _by_task(run.c.id).where(*later, run.c.id > original.id, same | (run.c.retry_of == original.id))
    return next(iter(tx.column(query.order_by(run.c.started_at).limit(1))), None)


def _by_task(*columns: sa.Column[Any]) -> sa.Select[Any]:
    return sa.select(*columns).with_hint(run, "FORCE INDEX (tick_run_task)", "mysql")


@reading
def counts_since(tx: Tx, since: datetime) -> dict[str, int]:
    count = sa.select(sa.func.count()).select_from(run).where(run.c.started_at >= since)
    counts = tx.rows(sa.select(*(count.where(run.c.status == status.value).scalar_subquery() for status in Status)))
    return dict(zip(map(str, Status), counts[0], strict=True))
