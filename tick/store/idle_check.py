"""What every tick asks and writes, busy or idle. It is plain SQL, so that an idle one need not import SQLAlchemy."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple

from tick.store.database import Tx, plain_reading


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


@plain_reading
def read_meta(tx: Tx) -> dict[str, str]:
    return dict(tx.sql("SELECT name, value FROM tick_meta"))


@plain_reading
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
