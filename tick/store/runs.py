"""History: writing runs, reading them and pruning them."""

from collections.abc import Collection, Sequence
from datetime import datetime
from functools import lru_cache
from operator import itemgetter
from typing import Any

import sqlalchemy as sa

from tick import options
from tick.errors import NotFound
from tick.model import FAILURES, Claim, Outcome, Owner, Run, RunFilter, Status, quick
from tick.store import bulk
from tick.store.database import Tx, reading, writing
from tick.store.tables import run

_RUNNING = run.c.status == Status.RUNNING.value
_COLUMNS = [run.c[name] for name in Run._fields]
_WITHOUT_ID = itemgetter(slice(1, None))
_BAD = sorted(status.value for status in FAILURES)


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
        output, error, result,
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
    found = map(Run._make, tx.rows(sa.select(*_COLUMNS).where(*same, ~_RUNNING)))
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
def note_retry(tx: Tx, id: int) -> None:
    tx.execute(run.update().where(run.c.id == id, run.c.retry_at.is_(None)).values(retry_at=tx.now()))


@reading
def get(tx: Tx, id: int) -> Run:
    rows = tx.rows(sa.select(*_COLUMNS).where(run.c.id == id)) if 0 < id < 2**63 else []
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
    rows = tx.rows(sa.select(*(_brief() if brief else _COLUMNS)).where(tx.among(run.c.id, ids)))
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


@reading
def abandoned(tx: Tx, since: datetime) -> list[tuple[str, int, int]]:
    """For each action with one-offs that failed for good: how many, and the id of the latest."""
    query = sa.select(run.c.action, sa.func.count(), sa.func.max(run.c.id)).group_by(run.c.action).limit(100)
    final = (run.c.options.is_not(None), run.c.retry_at.is_(None))
    return list(map(tuple, tx.rows(query.where(run.c.status.in_(_BAD), run.c.started_at >= since, *final))))


@writing
def delete(tx: Tx, ids: Collection[int]) -> None:
    tx.execute(run.delete().where(tx.among(run.c.id, ids)))
