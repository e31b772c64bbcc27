"""What every tick asks and writes, busy or idle. It is plain SQL, so that an idle one need not import SQLAlchemy."""

from collections.abc import Collection, Mapping
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from tick.model import FAILURES, Host, Status
from tick.store.backends import BACKENDS
from tick.store.database import Tx, store_function

CONTEST = timedelta(minutes=10)
"""How long a fingerprint counts as in use after a tick last had it."""

_reading = store_function(plain=True)
_writing = store_function(*BACKENDS, plain=True)


class Survey(NamedTuple):
    now: datetime
    paused: bool
    leftovers: bool  # a dead tick may have left something to recover
    lanes: dict[int, datetime | None]  # each lane in use, in order, with its earliest time


def upsert(tx: Tx, table: str, key: Mapping[str, Any], values: Mapping[str, Any], **if_new: Any) -> None:
    sets, where = (joint.join(f"{name} = ?" for name in names) for joint, names in ((", ", values), (" AND ", key)))
    tx.sql(f"UPDATE {table} SET {sets} WHERE {where}", *values.values(), *key.values())
    if not tx.matched:
        row = {**key, **values, **if_new}
        insert = f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
        tx.sql(insert + on_conflict_ignore(tx, next(iter(key))), *row.values())


def on_conflict_ignore(tx: Tx, column: str) -> str:
    return f" ON DUPLICATE KEY UPDATE {column} = {column}" if tx.dialect == "mysql" else " ON CONFLICT DO NOTHING"


@_reading
def read_meta(tx: Tx) -> dict[str, str]:
    return dict(tx.sql("SELECT name, value FROM tick_meta"))


def _host_key(row: Host) -> dict[str, str]:
    return {"host": row.host, "app": row.app, "started_by": row.trigger}


@_writing
def check_in(tx: Tx, name: str, app: str, trigger: str, fingerprint: str | None) -> tuple[Host, str | None]:
    """Records a tick. Returns its row, and the fingerprint of the app that wins among those in use."""
    row = Host(name, app, trigger, tx.now())
    query = "SELECT last_tick_at, behind_since, unknown_actions FROM tick_host WHERE host = ? AND app = ?"
    for last, behind_since, unknown in tx.sql(f"{query} AND started_by = ?", name, app, trigger):
        gap = (row.last_tick_at - tx.time(last)).total_seconds()
        row = row._replace(gap=gap, behind_since=tx.time(behind_since), unknown=unknown)
    upsert(tx, "tick_host", _host_key(row), {"last_tick_at": row.last_tick_at, "gap": row.gap})
    return row, see_fingerprint(tx, app, fingerprint, row.last_tick_at) if fingerprint else None


@_writing
def check_out(tx: Tx, row: Host) -> None:
    left = {"behind_since": row.behind_since, "unknown_actions": row.unknown}
    upsert(tx, "tick_host", _host_key(row), left, last_tick_at=row.last_tick_at)


@_writing
def see_fingerprint(tx: Tx, app: str, fingerprint: str, now: datetime, *, as_newest: bool = False) -> str:
    """Returns the newest of the app's fingerprints in use."""
    seen = {"last_seen_at": now} | ({"first_seen_at": now} if as_newest else {})
    upsert(tx, "tick_fingerprint", {"app": app, "fingerprint": fingerprint}, seen, first_seen_at=now)
    query = "SELECT first_seen_at, fingerprint FROM tick_fingerprint WHERE app = ? AND last_seen_at > ?"
    return str(max(tx.sql(query, app, now - CONTEST))[1])


@_reading
def survey(tx: Tx) -> Survey:
    """It is only a hint."""
    now = tx.now()
    no_lease = "NOT EXISTS (SELECT 1 FROM tick_lease WHERE tick_lease.token = held.token)"
    paused, leftovers = tx.sql(
        "SELECT EXISTS (SELECT 1 FROM tick_meta WHERE name = 'paused'),"
        " EXISTS (SELECT 1 FROM tick_lease WHERE dead = 1 OR expires_at <= ?)"
        f" OR EXISTS (SELECT 1 FROM (SELECT DISTINCT token FROM tick_lock) held WHERE {no_lease})"
        f" OR EXISTS (SELECT 1 FROM (SELECT token FROM tick_run WHERE status = 'running'"
        f" ORDER BY started_at LIMIT 1000) held WHERE {no_lease})",
        now,
    )[0]
    return Survey(now, bool(paused), bool(leftovers), heads(tx))


def heads(tx: Tx) -> dict[int, datetime | None]:
    """Hops from lane to lane, so that its cost does not grow with the number of tasks."""
    index = " FORCE INDEX (tick_task_due)" if tx.dialect == "mysql" else ""
    query = f"SELECT lane, next_run_at FROM tick_task{index} WHERE lane > ? ORDER BY lane, next_run_at LIMIT 1"
    lanes: dict[int, datetime | None] = {}
    while head := tx.sql(query, max(lanes, default=0)):
        lanes[head[0][0]] = tx.time(head[0][1])
    return lanes


@_reading
def prunable(tx: Tx, good_before: datetime, bad_before: datetime, keep: int, limit: int) -> list[int]:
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
    index, order = (" FORCE INDEX (tick_run_status)", "") if tx.dialect == "mysql" else ("", " ORDER BY started_at")
    oldest = f"FROM tick_run{index} WHERE status = '{{}}' AND {old}{order} LIMIT {limit:d}"
    union = " UNION ALL ".join(f"SELECT id FROM (SELECT id {oldest.format(each)}) of_{each}" for each in statuses)
    return [id for (id,) in tx.sql(f"{union} LIMIT {limit:d}", *values * len(statuses))]
