"""Leases, and the locks that are held under them. `claims.py` explains how they fit together."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from typing import NamedTuple

import sqlalchemy as sa

from tick.errors import Unavailable
from tick.store import bulk
from tick.store.database import Database, Tx, reading, writing
from tick.store.tables import lease, lock


class Lease(NamedTuple):
    token: str
    host: str
    trigger: str
    seconds: float
    expires_at: datetime
    mark: int | None
    take_at: datetime | None
    dead: int


_TICK_ID_LENGTH = 16
_COLUMNS = [lease.c[name] for name in Lease._fields]


def grace(seconds: float) -> float:
    """How long an expired lease stays marked before it may be taken."""
    return min(max(seconds / 2, 4.0), 45.0)


def random_number() -> int:
    return int.from_bytes(os.urandom(8)) >> 1


def alive(tx: Tx, token: str) -> sa.ColumnElement[bool]:
    """True while the lease stands. The row lock keeps it standing until the transaction ends."""
    query = sa.select(lease.c.token).where(lease.c.token == token, lease.c.dead == 0)
    return (query.with_for_update() if tx.db.can.transactions else query).exists()


@writing
def begin(tx: Tx, token: str, host: str, trigger: str, seconds: float) -> None:
    row = Lease(token, host, trigger, seconds, tx.now() + timedelta(seconds=seconds), None, None, 0)
    bulk.insert(tx, lease, Lease._fields, [row], ignore=True)


@writing
def renew(tx: Tx, token: str, seconds: float) -> bool:
    values = {"expires_at": tx.now() + timedelta(seconds=seconds), "mark": None, "take_at": None}
    return bool(tx.count(lease.update().where(lease.c.token == token, lease.c.dead == 0).values(values)))


@reading
def unmarked(tx: Tx, token: str) -> bool:
    # On MyISAM a plain read would queue behind the writers that a backup is holding up.
    query = sa.select(lease.c.token).prefix_with("HIGH_PRIORITY", dialect="mysql")
    return bool(tx.rows(query.where(lease.c.token == token, lease.c.dead == 0, lease.c.mark.is_(None))))


@writing
def end(tx: Tx, token: str) -> None:
    """Ends a lease that no task carries any more."""
    if tx.scalar(sa.select(lock.c.name).where(lock.c.token == token).limit(1)):
        tx.execute(lock.delete().where(lock.c.token == token))
    tx.execute(lease.delete().where(lease.c.token == token))


@writing
def abandon(tx: Tx, token: str) -> None:
    """Leaves a lease to recovery, because tasks may still carry it. Nothing runs under it any more."""
    tx.execute(lease.update().where(lease.c.token == token).values(dead=1))


@reading
def expired(tx: Tx) -> list[Lease]:
    return list(
        map(Lease._make, tx.rows(sa.select(*_COLUMNS).where((lease.c.dead == 1) | (lease.c.expires_at <= tx.now()))))
    )


@reading
def standing(tx: Tx) -> list[Lease]:
    return list(map(Lease._make, tx.rows(sa.select(*_COLUMNS).where(lease.c.dead == 0, lease.c.expires_at > tx.now()))))


@writing
def mark(tx: Tx, token: str) -> int | None:
    number = random_number()
    expired = (lease.c.token == token, lease.c.mark.is_(None), lease.c.expires_at <= tx.now())
    return number if tx.count(lease.update().where(*expired).values(mark=number)) else None


@writing
def start_grace(tx: Tx, token: str, number: int, seconds: float) -> datetime | None:
    """A step of its own, so that the grace counts from a time at which the owner could already see the mark."""
    take_at = tx.now() + timedelta(seconds=grace(seconds))
    marked = (lease.c.token == token, lease.c.mark == number, lease.c.take_at.is_(None))
    return take_at if tx.count(lease.update().where(*marked).values(take_at=take_at)) else None


@writing
def kill(tx: Tx, token: str, *, graced: bool) -> bool:
    """Declares a lease dead, for good, if its grace (or, without `graced`, the lease itself) has run out."""
    over = (lease.c.take_at if graced else lease.c.expires_at) <= tx.now()
    return bool(tx.count(lease.update().where(lease.c.token == token, over).values(dead=1)))


@writing
def acquire(tx: Tx, token: str, names: Sequence[str]) -> set[str]:
    """Inserts locks, and returns those of them that this token now holds."""
    bulk.insert(tx, lock, ("name", "token"), [(name, token) for name in sorted(names)], ignore=True)
    return set(tx.column(sa.select(lock.c.name).where(tx.among(lock.c.name, names), lock.c.token == token)))


@reading
def group_locks(tx: Tx) -> list[str]:
    """The names of the groups' locks that are held."""
    return tx.column(sa.select(lock.c.name).where(lock.c.name > "limit:", lock.c.name < "limit;"))


def same_tick(column: sa.ColumnElement[str], token: str) -> sa.ColumnElement[bool]:
    return column.like(f"%{token[-_TICK_ID_LENGTH:]}")


@reading
def is_shared(tx: Tx, token: str) -> bool:
    return bool(tx.scalar(sa.select(lease.c.shared).where(lease.c.token == token)))


@writing
def note_shared(tx: Tx, token: str) -> None:
    """Tells whoever recovers the other leases of the same tick that their runs were not alone in it."""
    if others := tx.column(sa.select(lease.c.token).where(same_tick(lease.c.token, token), lease.c.token != token)):
        tx.execute(lease.update().where(tx.among(lease.c.token, others)).values(shared=1))


@writing
def release(tx: Tx, token: str, names: Collection[str]) -> None:
    if names:
        tx.execute(lock.delete().where(tx.among(lock.c.name, names), lock.c.token == token))


def gone(token: sa.ColumnElement[str]) -> sa.ColumnElement[bool]:
    return ~sa.select(lease.c.token).where(lease.c.token == token).exists()


def new_tick_id() -> str:
    return os.urandom(_TICK_ID_LENGTH // 2).hex()


def new_token(tick: str) -> str:
    """A tick has a lease for each length that its tasks ask for. Their tokens all end in the tick's id."""
    return os.urandom(8).hex() + tick


@contextmanager
def temporary(db: Database, seconds: float, successor_of: Lease | None = None) -> Iterator[str]:
    """A lease for a short piece of database work. If that fails, recovery takes over whatever it held.

    A successor carries the dead lease's host and trigger, so that history still says where its runs were lost.
    """
    token = new_token(new_tick_id())
    host, trigger = (successor_of.host, successor_of.trigger) if successor_of else (db.settings.host, "errand")
    begin(db, token, host, trigger, seconds)
    try:
        yield token
    except BaseException:
        with suppress(Unavailable):
            abandon(db.with_patience(0), token)
        raise
    end(db, token)
