"""What each tick is running. It keeps this in its leases, so that the ticks of a host can share that host's limits."""

import json
from collections.abc import Collection, Mapping
from datetime import timedelta
from typing import NamedTuple

from tick.store.database import Tx, plain_reading, plain_writing

_SILENT_AFTER = 20.0
"""Seconds without a renewal after which a tick is taken for dead here. Its lease may stand for much longer."""


class Workload(NamedTuple):
    tick: str
    app: str
    began: float  # seconds since 1970, by the database's clock
    stays: int  # a `Stay`
    stays_until: float
    workers: int
    holds_claims: bool
    places: Mapping[str, int]  # in use, by function


@plain_writing
def publish(tx: Tx, tokens: Collection[str], workload: Workload) -> None:
    text = json.dumps(workload, separators=(",", ":"))
    for token in sorted(tokens):
        tx.sql("UPDATE tick_lease SET workload = ? WHERE token = ?", text, token)


@plain_reading
def of_others(tx: Tx, host: str, own_tick: str | None = None) -> list[Workload]:
    """The workloads of the host's other ticks."""
    query = "SELECT workload, expires_at, seconds FROM tick_lease WHERE host = ? AND dead = 0 AND workload IS NOT NULL"
    rows = tx.sql(f"{query} AND token NOT LIKE ?", host, f"%{own_tick}" if own_tick else "")
    if not rows:
        return []
    now, found = tx.now(), {}
    for text, expires_at, seconds in rows:
        if tx.time(expires_at) > now + timedelta(seconds=max(seconds - _SILENT_AFTER, 0)):
            workload = Workload(*json.loads(text))
            found[workload.tick] = workload
    return list(found.values())


@plain_reading
def any_claims_held(tx: Tx) -> bool:
    """Whether any tick that is alive, on any host, may be running something."""
    rows = tx.sql("SELECT workload FROM tick_lease WHERE dead = 0 AND expires_at > ?", tx.now())
    return any(text is None or Workload(*json.loads(text)).holds_claims for (text,) in rows)
