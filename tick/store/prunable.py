"""Finds the rows that are old enough to go. Every tick asks, so it is plain SQL."""

from collections.abc import Collection
from datetime import datetime

from tick.model import FAILURES, Hold, Status
from tick.store.database import Tx, plain_reading, plain_writing
from tick.store.idle_check import read_meta, upsert
from tick.store.lanes import Lane


@plain_reading
def old_runs(tx: Tx, good_before: datetime, bad_before: datetime, keep: int, limit: int) -> list[int]:
    """Runs past their age or beyond the newest `keep`. Failures count twice as far."""
    edges = ", ".join(f"(SELECT {edge} FROM tick_run)" for edge in ("MIN(id)", "MAX(id)", "MIN(started_at)"))
    low, high, oldest = tx.sql(f"SELECT {edges}")[0]
    if low is None or (tx.time(oldest) >= good_before and high - low < keep):
        return []
    good = set(Status) - FAILURES - {Status.RUNNING}
    last_good, last_bad = _last_ids(tx, keep, high) if high - low >= keep else (0, 0)
    ids = _older(tx, good, good_before, last_good, limit)
    return ids + _older(tx, FAILURES, bad_before, last_bad, limit - len(ids))


def _last_ids(tx: Tx, keep: int, high: int) -> list[int]:
    """The ids behind the newest `keep` runs, and twice as many. Ids have gaps, and counting is slow, so the answer
    is stored and serves until history has grown by a hundredth."""
    for_keep, for_high, *ids = map(int, read_meta(tx).get("counted", "-1 0").split())
    if for_keep != keep or not 0 <= high - for_high <= keep // 100:
        query = "SELECT COALESCE((SELECT id FROM tick_run ORDER BY id DESC LIMIT 1 OFFSET {:d}), 0)"
        ids = [int(tx.sql(query.format(count))[0][0]) for count in (keep, 2 * keep)]
        upsert(tx, "tick_meta", {"name": "counted"}, {"value": " ".join(map(str, (keep, high, *ids)))})
    return ids


def _older(tx: Tx, statuses: Collection[str], before: datetime, last_id: int, limit: int) -> list[int]:
    edge = tx.sql("SELECT started_at FROM tick_run WHERE id <= ? ORDER BY id DESC LIMIT 1", last_id)
    old, values = "started_at < ?", [before]
    if edge and tx.time(edge[0][0]) >= before:
        old, values = f"started_at <= ? AND id <= {last_id:d}", [tx.time(edge[0][0])]
    # Each is kept to the index its own way. Given an order, MariaDB would sort every old run first.
    index = tx.dialect.force_index("tick_run_status")
    order = "" if tx.dialect.sorts_before_limit else " ORDER BY started_at"
    oldest = f"FROM tick_run{index} WHERE status = '{{}}' AND {old}{order} LIMIT {limit:d}"
    union = " UNION ALL ".join(f"SELECT id FROM (SELECT id {oldest.format(each)}) of_{each}" for each in statuses)
    return [id for (id,) in tx.sql(f"{union} LIMIT {limit:d}", *values * len(statuses))]


@plain_reading
def old_failed(tx: Tx, before: datetime, limit: int) -> list[int]:
    """One-offs that failed for good before then."""
    old = f"lane = {Lane.RESTING:d} AND next_run_at < ? AND hold = '{Hold.FAILED}' AND token IS NULL"
    table = f"tick_task{tx.dialect.indexed_by('tick_task_due')}"
    query = f"SELECT id FROM {table} WHERE {old} ORDER BY lane, next_run_at LIMIT {limit:d}"
    return [id for (id,) in tx.sql(query, before)]


@plain_reading
def expired_keys(tx: Tx, now: datetime, limit: int) -> list[tuple[str, str]]:
    """By kind and name."""
    query = f"SELECT kind, name FROM tick_key WHERE expires_at < ? ORDER BY expires_at LIMIT {limit:d}"
    return list(map(tuple, tx.sql(query, now)))


@plain_reading
def last_housekeeping(tx: Tx) -> datetime | None:
    rows = tx.sql("SELECT value FROM tick_meta WHERE name = 'housekeeping'")
    return datetime.fromisoformat(rows[0][0]) if rows else None


@plain_writing
def note_housekeeping(tx: Tx, now: datetime) -> None:
    upsert(tx, "tick_meta", {"name": "housekeeping"}, {"value": now.isoformat()})
