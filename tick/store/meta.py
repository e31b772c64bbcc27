"""The small tables: switches, throttles, revoked logins, and the fingerprints seen."""

from datetime import datetime

import sqlalchemy as sa

from tick.store import bulk
from tick.store.check_in import CONTEST
from tick.store.database import Database, Tx, reading, writing
from tick.store.idle_check import read_meta, upsert
from tick.store.tables import meta, version_seen

PAUSED = sa.select(meta.c.name).where(meta.c.name == "paused").exists()


@writing
def put(tx: Tx, name: str, value: str | None) -> None:
    if value is None:
        tx.execute(meta.delete().where(meta.c.name == name))
    else:
        upsert(tx, "tick_meta", {"name": name}, {"value": value})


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
def revoke(tx: Tx, session: str, seconds: float) -> None:
    now = tx.now().timestamp()
    for name, until in read_meta(tx).items():
        if name.startswith("revoked:") and float(until) < now:
            put(tx, name, None)
    put(tx, f"revoked:{session}", repr(now + seconds))


@reading
def is_revoked(tx: Tx, session: str) -> bool:
    return bool(tx.rows(sa.select(meta.c.name).where(meta.c.name == f"revoked:{session}")))


@writing
def keep_first(tx: Tx, name: str, value: str) -> str:
    """Stores a value unless there is one, and returns the one that stands."""
    bulk.insert(tx, meta, ("name", "value"), [(name, value)], ignore=True)
    return str(tx.scalar(sa.select(meta.c.value).where(meta.c.name == name)))


@reading
def apps_in_use(tx: Tx) -> set[str]:
    return set(tx.column(sa.select(version_seen.c.app).where(version_seen.c.last_seen_at > tx.now() - CONTEST)))
