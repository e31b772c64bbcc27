"""The connection to tick's database: reads, transactions, retries, and one kind of error for every driver."""

import functools
import os
import random
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import sqlalchemy as sa

from tick.errors import BadSettings, Busy, Unavailable
from tick.settings import Settings
from tick.store import backends, tables

P = ParamSpec("P")
T = TypeVar("T")


@dataclass
class Abilities:
    """What the server and the tables' engine can do. Opening the schema fills this in."""

    row_locks: bool = False
    transactions: bool = True
    server: str = ""
    timezone: str = "UTC"


@dataclass
class _Pool:
    engine: sa.Engine
    pid: int = field(default_factory=os.getpid)


@dataclass(frozen=True)
class Database:
    """Safe to share between threads, and to carry across a fork."""

    settings: Settings
    backend: backends.Backend
    pool: _Pool
    can: Abilities
    patience: float = 30.0  # seconds for which a locked database is tried again
    clock: Callable[[], datetime] | None = None  # stands in for the database's clock in users' tests

    @classmethod
    def of(cls, settings: Settings) -> "Database":
        idle_limit = min(max(settings.lease, 10), 60)
        try:
            engine = backends.create_engine(sa.make_url(settings.database_url), idle_limit)
        except (sa.exc.ArgumentError, ValueError, TypeError) as error:
            raise BadSettings(f"database_url {settings.safe_url} cannot be used: {error}") from None
        return cls(settings, backends.backend(engine.name, idle_limit), _Pool(engine), Abilities())

    @property
    def engine(self) -> sa.Engine:
        if self.pool.pid != os.getpid():
            self.pool.pid = os.getpid()
            self.pool.engine.dispose(close=False)  # the connections are the parent's
        return self.pool.engine

    @property
    def dialect(self) -> str:
        return self.pool.engine.name

    @property
    def file(self) -> Path | None:
        return Path(self.pool.engine.url.database or "") if self.dialect == "sqlite" else None

    @property
    def strategy(self) -> str:
        return "skip-locked" if self.can.row_locks else "lock-table"

    def with_patience(self, seconds: float) -> "Database":
        return replace(self, patience=seconds)

    def close(self) -> None:
        self.engine.dispose()

    def call(self, work: Callable[["Tx"], T], *, transaction: bool) -> T:
        """Runs `work`, again while it meets locks. A write whose connection broke is not repeated: it may stand."""
        give_up = time.monotonic() + self.patience
        while True:
            try:
                return self._attempt(work, transaction)
            except (sa.exc.DBAPIError, self.pool.engine.dialect.loaded_dbapi.Error) as error:
                cause = getattr(error, "orig", error)
                busy = self.backend.busy(cause)
                if not busy or time.monotonic() >= give_up:
                    reason = " ".join(str(cause).split())[:400]
                    raise (Busy if busy else Unavailable)(f"database {self.settings.safe_url}: {reason}") from error
            time.sleep(random.uniform(0.001, 0.02))

    def _attempt(self, work: Callable[["Tx"], T], transaction: bool) -> T:
        with self.engine.connect() as connection:
            if not transaction:
                return work(Tx(self, connection))
            raw: Any = connection.connection.driver_connection
            try:
                connection.exec_driver_sql(self.backend.begin)
                result = work(Tx(self, connection))
                connection.exec_driver_sql("COMMIT")
            except BaseException as error:
                try:
                    raw.rollback()
                except Exception:
                    connection.invalidate()
                # A connection can stay read-only after its database is writable again, or has failed over.
                if isinstance(error, sa.exc.DBAPIError) and not self.backend.busy(error.orig):
                    connection.invalidate()
                raise
            return result


class Tx:
    """One connection, for the length of one store function."""

    def __init__(self, db: Database, connection: sa.Connection) -> None:
        self.db = db
        self.connection = connection
        self.dialect = db.dialect
        self.execute = connection.execute

    def rows(self, query: sa.Executable) -> Sequence[Any]:
        return self.execute(query).all()

    def column(self, query: sa.Executable) -> list[Any]:
        return list(self.execute(query).scalars().all())

    def scalar(self, query: sa.Executable) -> Any:
        return self.execute(query).scalar()

    def count(self, statement: sa.Executable) -> int:
        """Runs an UPDATE or DELETE, and says how many rows it matched."""
        return self.execute(statement).rowcount

    @property
    def clock(self) -> sa.ColumnElement[datetime]:
        if self.db.clock:
            time = sa.literal(self.db.clock(), tables.Time())
            return sa.func.timestamp(time, type_=time.type) if self.dialect == "mysql" else time
        return sa.literal_column(self.db.backend.now, tables.Time())

    def now(self) -> datetime:
        now: datetime = self.scalar(sa.select(self.clock))
        return now

    def among(self, column: sa.ColumnElement[Any], values: Iterable[Any]) -> sa.ColumnElement[bool]:
        """`column IN values`, as a single parameter where the database can take one."""
        values = list(values)
        if self.dialect == "postgresql":
            if isinstance(column.type, sa.Integer):  # far quicker than having the driver adapt a list
                return column == sa.any_(sa.cast(sa.literal(f"{{{str(values)[1:-1]}}}"), sa.ARRAY(sa.BigInteger)))
            return column == sa.any_(sa.literal(values, sa.ARRAY(sa.Text)))
        if self.dialect == "sqlite":
            import json

            return column.in_(sa.select(sa.column("value")).select_from(sa.func.json_each(json.dumps(values))))
        return column.in_(values)


def _store_function(function: Callable[Concatenate[Tx, P], T], transaction: Callable[[Database], bool]) -> Any:
    @functools.wraps(function)
    def call(db: Database | Tx, /, *args: P.args, **kwargs: P.kwargs) -> T:
        if isinstance(db, Tx):
            return function(db, *args, **kwargs)
        return db.call(lambda tx: function(tx, *args, **kwargs), transaction=transaction(db))

    return call


def reading(function: Callable[Concatenate[Tx, P], T]) -> Callable[Concatenate[Database | Tx, P], T]:
    """Makes a store function that takes no locks. Given a `Tx` in place of the database, it joins that."""
    return _store_function(function, lambda db: False)  # type: ignore[no-any-return]


def scanning(function: Callable[Concatenate[Tx, P], T]) -> Callable[Concatenate[Database | Tx, P], T]:
    """Like `reading`, for a read that must walk an index. PostgreSQL can be told so only in a transaction."""
    return _store_function(function, lambda db: db.dialect == "postgresql")  # type: ignore[no-any-return]


def writing(function: Callable[Concatenate[Tx, P], T]) -> Callable[Concatenate[Database | Tx, P], T]:
    """Makes a store function that is one transaction. MyISAM has none, so it must be safe to cut off and repeat."""
    return _store_function(function, lambda db: True)  # type: ignore[no-any-return]


@reading
def now(tx: Tx) -> datetime:
    return tx.now()
