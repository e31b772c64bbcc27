"""What every tick asks and writes, busy or idle. It is plain SQL, so that an idle one need not import SQLAlchemy."""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from tick.store.database import Tx, plain_reading
from tick.store.lanes import Lane

_BEYOND_ALL_LANES = 2**31 - 1


class Survey(NamedTuple):
    now: datetime
    paused: bool
    leftovers: bool  # a dead tick may have left something to recover
    lanes: dict[int, datetime | None]  # each lane in use, in order, with its earliest time

    def lanes_due_by(self, time: datetime) -> list[int]:
        """The lanes of runnable tasks in which one is due by then. It may be claimed already."""
        return [lane for lane, head in self.lanes.items() if lane >= Lane.SUSPECT and head and head <= time]


def upsert(tx: Tx, table: str, key: Mapping[str, Any], values: Mapping[str, Any], **if_new: Any) -> None:
    sets, where = (joint.join(f"{name} = ?" for name in names) for joint, names in ((", ", values), (" AND ", key)))
    tx.sql(f"UPDATE {table} SET {sets} WHERE {where}", *values.values(), *key.values())
    if not tx.matched:
        row = {**key, **values, **if_new}
        insert = f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
        tx.sql(insert + tx.dialect.on_conflict_ignore(next(iter(key))), *row.values())


@plain_reading
def read_meta(tx: Tx) -> dict[str, str]:
    return dict(tx.sql("SELECT name, value FROM tick_meta"))


@plain_reading
def survey(tx: Tx, known: Mapping[int, datetime] | None = None) -> Survey:
    """What a tick needs to see whether it has work. It takes no locks, so all of it may change at once."""
    now = tx.now()
    no_lease = "NOT EXISTS (SELECT 1 FROM tick_lease WHERE tick_lease.token = held.token)"
    paused, leftovers = tx.sql(
        "SELECT EXISTS (SELECT 1 FROM tick_meta WHERE name = 'paused'),"
        " EXISTS (SELECT 1 FROM tick_lease WHERE dead = 1 OR expires_at <= ?)"
        f" OR EXISTS (SELECT 1 FROM (SELECT DISTINCT token FROM tick_lock) held WHERE {no_lease})"
        f" OR EXISTS (SELECT 1 FROM (SELECT token FROM tick_run WHERE status = 'running'"
        f" ORDER BY started_at LIMIT 100000) held WHERE {no_lease})",
        now,
    )[0]
    return Survey(now, bool(paused), bool(leftovers), heads(tx, known))


@plain_reading
def heads(tx: Tx, known: Mapping[int, datetime] | None = None) -> dict[int, datetime | None]:
    """Hops from lane to lane, so that its cost does not grow with the number of tasks. It hops over `known` ones."""
    known, index = known or {}, tx.dialect.force_index("tick_task_due")
    query = (
        f"SELECT lane, next_run_at FROM tick_task{index} WHERE lane > ? AND lane < ? ORDER BY lane, next_run_at LIMIT 1"
    )
    lanes: dict[int, datetime | None] = {}
    for bound in (*sorted(known), _BEYOND_ALL_LANES):
        while head := tx.sql(query, max(lanes, default=0), bound):
            lanes[head[0][0]] = tx.time(head[0][1])
        if bound in known:
            lanes[bound] = known[bound]
    return lanes


@plain_reading
def any_unclaimed(tx: Tx, lanes: Collection[int], now: datetime) -> bool:
    """Whether any of these lanes has a task that is due and that no tick holds."""
    due = f"FROM tick_task{tx.dialect.force_index('tick_task_due')} WHERE lane = ? AND next_run_at <= ?"
    return any(
        tx.sql(f"SELECT 1 {due} AND token IS NULL ORDER BY lane, next_run_at LIMIT 1", lane, now) for lane in lanes
    )
