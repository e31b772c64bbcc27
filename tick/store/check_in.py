"""Records that a tick came, and with which code. Every tick does, so it is plain SQL."""

import json
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from zlib import crc32

from tick.model import Host
from tick.store.database import Tx, plain_writing
from tick.store.idle_check import upsert

CONTEST = timedelta(minutes=10)
"""How long a fingerprint counts as in use after a tick last had it."""

_MOST_TURNS = 12


class Turn(NamedTuple):
    """A stretch of time in which an app's ticks on one host all came from one file."""

    file: str
    fingerprint: str
    since: float


def _host_key(row: Host) -> dict[str, str]:
    return {"host": row.host, "app": row.app, "started_by": row.trigger}


@plain_writing
def check_in(tx: Tx, name: str, app: str, trigger: str, fingerprint: str | None) -> tuple[Host, str | None]:
    """Records a tick. Returns its row, and the fingerprint of the app that wins among those in use."""
    row = Host(name, app, trigger, tx.now())
    query = "SELECT last_tick_at, behind_since, unknown_actions FROM tick_host WHERE host = ? AND app = ?"
    for last, behind_since, unknown in tx.sql(f"{query} AND started_by = ?", name, app, trigger):
        gap = (row.last_tick_at - tx.time(last)).total_seconds()
        row = row._replace(gap=gap, behind_since=tx.time(behind_since), unknown=unknown)
    upsert(tx, "tick_host", _host_key(row), {"last_tick_at": row.last_tick_at, "gap": row.gap})
    return row, see_fingerprint(tx, app, fingerprint, row.last_tick_at) if fingerprint else None


@plain_writing
def check_out(tx: Tx, row: Host) -> None:
    left = {"behind_since": row.behind_since, "unknown_actions": row.unknown}
    upsert(tx, "tick_host", _host_key(row), left, last_tick_at=row.last_tick_at)


@plain_writing
def see_fingerprint(tx: Tx, app: str, fingerprint: str, now: datetime, *, as_newest: bool = False) -> str:
    """Returns the newest of the app's fingerprints in use."""
    seen = {"last_seen_at": now} | ({"first_seen_at": now} if as_newest else {})
    upsert(tx, "tick_fingerprint", {"app": app, "fingerprint": fingerprint}, seen, first_seen_at=now)
    query = "SELECT first_seen_at, fingerprint FROM tick_fingerprint WHERE app = ? AND last_seen_at > ?"
    return str(max(tx.sql(query, app, now - CONTEST))[1])


@plain_writing
def take_turn(tx: Tx, app: str, host: str, turn: Turn, keep: timedelta) -> list[Turn]:
    """Records the file that a tick has its app from. Returns the latest turns on that host, the tick's own last."""
    key = {"kind": "origin", "name": f"{app}@{host[:60]}:{crc32(host.encode()):08x}"}
    found = tx.sql("SELECT value, expires_at FROM tick_key WHERE kind = ? AND name = ?", *key.values())
    before = list(map(Turn._make, json.loads(found[0][0]))) if found else []
    if before and before[-1].file == turn.file:
        turns = [*before[:-1], turn._replace(since=before[-1].since)]
    else:
        turns = [*before, turn][-_MOST_TURNS:]
    now = datetime.fromtimestamp(turn.since, UTC)
    if turns != before or tx.time(found[0][1]) < now + keep / 2:
        upsert(tx, "tick_key", key, {"value": json.dumps(turns), "expires_at": now + keep})
    return turns
