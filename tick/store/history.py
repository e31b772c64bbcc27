"""Reads history."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from tick.errors import NotFound
from tick.model import Run, RunFilter, Status
from tick.store import bulk
from tick.store.database import Tx, reading, writing
from tick.store.runs import RUN_COLUMNS
from tick.store.tables import run


@writing
def note_retry(tx: Tx, id: int) -> None:
    tx.execute(run.update().where(run.c.id == id, run.c.retry_at.is_(None)).values(retry_at=tx.now()))


@reading
def get(tx: Tx, id: int) -> Run:
    rows = tx.rows(sa.select(*RUN_COLUMNS).where(run.c.id == id)) if 0 < id < 2**63 else []
    if not rows:
        raise NotFound(f"there is no run {id}")
    return Run._make(rows[0])


def _brief() -> list[Any]:
    heavy = {
        "params": sa.null(),
        "output": sa.null(),
        "result": sa.null(),
        "error": sa.func.substr(run.c.error, 1, 300),
    }
    return [heavy[name].label(name) if name in heavy else run.c[name] for name in Run._fields]


@reading
def find(tx: Tx, wanted: RunFilter, limit: int, *, brief: bool = False) -> list[Run]:
    """Runs, newest first. `brief` leaves out parameters, output and result, and all but the start of the error."""
    conditions = [run.c[key] == value for key in ("task", "status", "host") if (value := getattr(wanted, key))]
    if wanted.since:
        conditions.append(run.c.started_at >= wanted.since)
    if wanted.until:
        conditions.append(run.c.started_at <= wanted.until)
    if wanted.before:
        edge = get(tx, wanted.before).started_at
        conditions += [run.c.started_at <= edge, (run.c.started_at < edge) | (run.c.id < wanted.before)]
    # Left to choose, SQLite and MySQL may walk a host's million runs in search of one task's ten.
    rare = "task" if wanted.task else "status" if wanted.status and wanted.status != Status.OK else None
    index = rare or ("host" if wanted.host else "status" if wanted.status else "time")
    source = {
        "sqlite": f"tick_run INDEXED BY tick_run_{index}",
        "mysql": f"tick_run FORCE INDEX (tick_run_{index})",
    }.get(tx.dialect, "tick_run")
    ids = _newest_ids(tx, source, conditions, limit)
    rows = tx.rows(sa.select(*(_brief() if brief else RUN_COLUMNS)).where(tx.among(run.c.id, ids)))
    return sorted(map(Run._make, rows), key=lambda row: (row.started_at, row.id), reverse=True)


def _newest_ids(tx: Tx, source: str, conditions: Sequence[sa.ColumnElement[bool]], limit: int) -> list[int]:
    def unbound(element: Any, **_: Any) -> Any:
        return sa.column(element.name, element.type) if isinstance(element, sa.Column) else None

    where = [sa.sql.visitors.replacement_traverse(condition, {}, unbound) for condition in conditions]
    query: sa.Select[Any] = sa.select(sa.column("id")).select_from(sa.text(source)).where(*where)
    return tx.column(query.order_by(sa.column("started_at").desc(), sa.column("id").desc()).limit(limit))


@reading
def recent(tx: Tx, names: Sequence[str], count: int) -> dict[str, list[Run]]:
    """The latest runs of each task, newest first and brief."""
    found: dict[str, list[Run]] = {name: [] for name in names}
    ids: list[int] = []
    for chunk in bulk.chunks(names, 100):
        latest = f"SELECT id FROM tick_run WHERE task = ? ORDER BY started_at DESC LIMIT {count:d}"
        union = " UNION ALL ".join(f"SELECT id FROM ({latest}) r{number}" for number in range(len(chunk)))
        ids += (id for (id,) in tx.sql(union, *chunk))
    for some in bulk.chunks(ids, 5000):
        for row in map(Run._make, tx.rows(sa.select(*_brief()).where(tx.among(run.c.id, some)))):
            found[row.task].append(row)
    return {name: sorted(rows, key=lambda row: row.started_at, reverse=True) for name, rows in found.items()}


@reading
def counts_since(tx: Tx, since: datetime) -> dict[str, int]:
    count = sa.select(sa.func.count()).select_from(run).where(run.c.started_at >= since)
    counts = tx.rows(sa.select(*(count.where(run.c.status == status.value).scalar_subquery() for status in Status)))
    return dict(zip(map(str, Status), counts[0], strict=True))
