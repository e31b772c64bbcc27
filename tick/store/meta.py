"""The small tables: switches, each host's latest tick, the fingerprints seen, and the alerts sent."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import sqlalchemy as sa

from tick.model import Host
from tick.store import bulk, tables
from tick.store.database import Database, Tx, reading, writing
from tick.store.tables import alert, host, meta, version_seen

PAUSED = sa.select(meta.c.name).where(meta.c.name == "paused").exists()
CONTEST = timedelta(minutes=10)
"""How long a fingerprint counts as in use after a tick last had it."""


class Alert(NamedTuple):
    channel: str
    problem: str
    kind: str
    message: str
    sent_at: datetime
    sent_count: int


def _upsert(tx: Tx, table: sa.Table, row: Mapping[str, Any], keep: Collection[str] = ()) -> None:
    key = [column == row[column.key] for column in table.primary_key]
    values = {name: value for name, value in row.items() if name not in keep and not table.c[name].primary_key}
    update = table.update().where(*key).values(values)
    if not tx.count(update):
        bulk.insert_mappings(tx, table, [row], ignore=True)


@reading
def read(tx: Tx) -> dict[str, str]:
    return dict(tx.rows(sa.select(meta)))


@writing
def put(tx: Tx, name: str, value: str | None) -> None:
    if value is None:
        tx.execute(meta.delete().where(meta.c.name == name))
    else:
        _upsert(tx, meta, {"name": name, "value": value})


@reading
def _passed(tx: Tx, name: str) -> tuple[str | None, datetime]:
    return tx.scalar(sa.select(meta.c.value).where(meta.c.name == name)), tx.now()


@writing
def _swap(tx: Tx, name: str, old: str | None, new: str) -> bool:
    if old is None:
        bulk.insert(tx, meta, ("name", "value"), [(name, "")], ignore=True)
    return bool(tx.count(meta.update().where(meta.c.name == name, meta.c.value == (old or "")).values(value=new)))


def throttle(db: Database, name: str, seconds: float, burst: int = 1, *, spend: bool = True) -> bool:
    """Lets `burst` callers through at once and then one every `seconds`, across all hosts. A refusal writes nothing."""
    while True:
        old, now = _passed(db, f"throttle:{name}")
        free_at = float(old or 0)
        if free_at > now.timestamp() + seconds * (burst + 1):  # the clock was set back
            free_at = 0
        if free_at - now.timestamp() > seconds * (burst - 1):
            return False
        if not spend or _swap(db, f"throttle:{name}", old, repr(max(free_at, now.timestamp()) + seconds)):
            return True


@writing
def keep_first(tx: Tx, name: str, value: str) -> str:
    """Stores a value unless there is one, and returns the one that stands."""
    bulk.insert(tx, meta, ("name", "value"), [(name, value)], ignore=True)
    return str(tx.scalar(sa.select(meta.c.value).where(meta.c.name == name)))


@reading
def hosts(tx: Tx) -> list[Host]:
    return [Host(*row) for row in tx.rows(sa.select(host).order_by(host.c.last_tick_at.desc()))]


@writing
def check_in(tx: Tx, name: str, app: str, trigger: str, fingerprint: str | None) -> tuple[Host, str | None]:
    """Records a tick. Returns its row, and the fingerprint of the app that wins among those in use."""
    now = tx.now()
    rows = tx.rows(sa.select(host).where(host.c.host == name, host.c.app == app, host.c.trigger == trigger))
    row = Host(name, app, trigger, now)
    if rows:
        before = Host(*rows[0])
        row = before._replace(last_tick_at=now, gap=(now - before.last_tick_at).total_seconds())
    _upsert(tx, host, row._asdict(), keep=("behind_since", "unknown"))
    return row, see_fingerprint(tx, app, fingerprint) if fingerprint else None


@writing
def see_fingerprint(tx: Tx, app: str, fingerprint: str, *, as_newest: bool = False) -> str:
    now = tx.now()
    row = {"app": app, "fingerprint": fingerprint, "first_seen_at": now, "last_seen_at": now}
    _upsert(tx, version_seen, row, keep=() if as_newest else ("first_seen_at",))
    in_use = (version_seen.c.app == app, version_seen.c.last_seen_at > now - CONTEST)
    seen = tx.rows(sa.select(version_seen.c.first_seen_at, version_seen.c.fingerprint).where(*in_use))
    return str(max(map(tuple, seen))[1])


@reading
def apps_in_use(tx: Tx) -> set[str]:
    return set(tx.column(sa.select(version_seen.c.app).where(version_seen.c.last_seen_at > tx.now() - CONTEST)))


@writing
def check_out(tx: Tx, row: Host) -> None:
    _upsert(tx, host, row._asdict(), keep=("last_tick_at", "gap"))


@writing
def forget(tx: Tx, hosts_before: datetime, fingerprints_before: datetime) -> None:
    tx.execute(host.delete().where(host.c.last_tick_at < hosts_before))
    tx.execute(version_seen.delete().where(version_seen.c.last_seen_at < fingerprints_before))


@reading
def alerts(tx: Tx) -> list[Alert]:
    return [Alert(*row) for row in tx.rows(sa.select(tables.alert))]


@writing
def mark_alerts(tx: Tx, sent: Sequence[Alert], over: Sequence[Alert]) -> None:
    for row in sent:
        _upsert(tx, alert, row._asdict())
    for row in over:
        tx.execute(alert.delete().where(alert.c.channel == row.channel, alert.c.problem == row.problem))
