"""tick's database: reads, transactions, retries, and one kind of error for every driver."""

import functools
import os
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from datetime import datetime
from itertools import repeat
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Protocol, TypeVar

from tick.config.settings import Settings
from tick.config.unlogged import unlogged
from tick.errors import Busy, Refused, TickError
from tick.model import quick
from tick.store import dialects
from tick.store.dialects.base import Abilities, is_time
from tick.store.pool import Pool

if TYPE_CHECKING:
    import sqlalchemy as sa

P = ParamSpec("P")
T = TypeVar("T")
Record = TypeVar("Record", bound=tuple[Any, ...])


class Database:
    def __init__(self, settings: Settings) -> None:
        url, idle_limit = settings.database_url, min(max(settings.lease, 10), 60)
        self.settings = settings
        self.dialect = dialects.of(url)
        self.file = self.dialect.file(url)
        self.pool = Pool(url, idle_limit)
        self.can = Abilities()
        self.patience = 30.0  # seconds for which a locked database is tried again
        self.clock: Callable[[], datetime] | None = None  # stands in for the database's clock in users' tests
        self._begin = self.dialect.begin.format(idle_limit)
        self._in_use: dict[object, threading.Thread] = {}  # who has a connection at this moment

    @property
    def strategy(self) -> str:
        return "skip-locked" if self.can.row_locks else "lock-table"

    def with_patience(self, seconds: float) -> "Database":
        """The same database and connections."""
        other = copy(self)
        other.patience = seconds
        return other

    def close(self) -> None:
        """Closes every connection. The next use opens one again.

        A SQLite connection that is carried across a fork can corrupt the file, so this first waits for the statements
        that other threads are in the middle of. A caller that is about to fork must keep them from starting more.
        """
        for use, thread in self._in_use.copy().items() if self.file else ():
            while use in self._in_use and thread.is_alive() and thread is not threading.current_thread():
                time.sleep(0.002)
        with unlogged():
            self.pool.close()

    def call(self, work: Callable[["Tx"], T], *, transaction: bool, plain: bool = False) -> T:
        """Runs `work`, again while it meets locks. A write whose connection broke is not repeated: it may stand."""
        give_up = time.monotonic() + self.patience
        reconnected = False
        while True:
            tx, use = None, object()
            self._in_use[use] = threading.current_thread()
            try:
                with unlogged(), self.pool.lend(plain=plain) as (raw, connection):
                    tx = Tx(self, raw, connection)
                    return self._attempt(tx, work, transaction)
            except Exception as error:
                # A driver that is cut off, in a reply or while it connects, may raise anything.
                if isinstance(error, TickError) or (tx and not tx.broken and not self.dialect.is_drivers(error)):
                    raise
                failure = self.dialect.failure(self.settings.database_url, error)
                if not (reconnected or isinstance(failure, Busy | Refused)) and tx and not tx.begun:
                    reconnected = True  # The server may have restarted since the connection was last used.
                    with unlogged():
                        self.pool.close()
                elif not isinstance(failure, Busy) or time.monotonic() >= give_up:
                    raise failure from error
            finally:
                del self._in_use[use]
            time.sleep(0.001 + os.urandom(1)[0] / 12_000)

    def _attempt(self, tx: "Tx", work: Callable[["Tx"], T], transaction: bool) -> T:
        try:
            if not transaction:
                return work(tx)
            tx.sql(self._begin)
            tx.begun = True
            result = work(tx)
            tx.sql("COMMIT")
            return result
        except BaseException as error:
            try:
                tx.raw.rollback()
            except Exception:
                tx.broken = True
            # A connection can stay read-only after its database is writable again, or has failed over.
            outage = self.dialect.is_drivers(error) and not isinstance(self.dialect.failure("", error), Busy | Refused)
            if tx.wrapper and (tx.broken or outage):
                tx.wrapper.invalidate()
            raise


class Tx:
    """One connection, for the length of one store function."""

    def __init__(self, db: Database, raw: Any, connection: "sa.Connection | None") -> None:
        self.db, self.raw, self.wrapper = db, raw, connection
        self.dialect = db.dialect
        self.time = db.dialect.read_time
        self.begun = self.broken = False
        self.matched = 0  # by the last plain statement

    def sql(self, text: str, *values: Any) -> Sequence[Any]:
        """Runs plain SQL, with ? for each value. Pass the times in its rows through `time`."""
        cursor = self.raw.cursor()
        if values:
            cursor.execute(text.replace("?", self.dialect.mark), list(map(self.dialect.for_driver, values)))
        else:
            cursor.execute(text)
        rows: Sequence[Any] = cursor.fetchall() if cursor.description else ()
        self.matched = cursor.rowcount
        return rows

    def now(self) -> datetime:
        now: datetime = self.db.clock() if self.db.clock else self.time(self.sql(f"SELECT {self.dialect.now}")[0][0])
        return now

    # The rest is for SQLAlchemy's statements.

    @property
    def connection(self) -> "sa.Connection":
        assert self.wrapper
        return self.wrapper

    def execute(self, statement: "sa.Executable") -> "sa.CursorResult[Any]":
        return self.connection.execute(self.dialect.keyed(statement))

    def rows(self, query: "sa.Executable") -> Sequence[Any]:
        return self.execute(query).all()

    def tuples(self, query: "sa.Select[Any]") -> Sequence[tuple[Any, ...]]:
        """Like `rows`, for many: it spares each a wrapper, and converts only the times that are there."""
        with self.execute(query) as result:
            rows: Sequence[tuple[Any, ...]] = result.cursor.fetchall()
        timed = [at for at, column in enumerate(query.selected_columns) if is_time(column)]
        if not (rows and timed) or (self.dialect.binds_times and self.begun):
            return rows
        columns: list[Iterable[Any]] = list(zip(*rows, strict=True))
        for at in timed:
            if any(columns[at]):
                columns[at] = map(functools.cache(self.time), columns[at])
        return list(zip(*columns, strict=True))

    def records(self, kind: type[Record], query: "sa.Select[Any]") -> list[Record]:
        return list(map(quick, repeat(kind), self.tuples(query)))

    def column(self, query: "sa.Executable") -> list[Any]:
        return list(self.execute(query).scalars().all())

    def scalar(self, query: "sa.Executable") -> Any:
        return self.execute(query).scalar()

    def count(self, statement: "sa.Executable") -> int:
        """Runs an UPDATE or DELETE, and says how many rows it matched."""
        return self.execute(statement).rowcount

    def among(self, column: "sa.ColumnElement[Any]", values: Iterable[Any]) -> "sa.ColumnElement[bool]":
        """`column IN values`, for any number of them."""
        return self.dialect.among(column, list(values))


class Decorator(Protocol):
    def __call__(self, function: Callable[Concatenate[Tx, P], T], /) -> Callable[Concatenate[Database | Tx, P], T]: ...


def store_function(*, writes: bool = False, scans: bool = False, plain: bool = False) -> Decorator:
    """Makes functions of a `Tx` callable with a `Database`. Given a `Tx` instead, they join it."""

    def decorate(function: Callable[Concatenate[Tx, P], T], /) -> Callable[Concatenate[Database | Tx, P], T]:
        @functools.wraps(function)
        def call(db: Database | Tx, /, *args: P.args, **kwargs: P.kwargs) -> T:
            if isinstance(db, Tx):
                return function(db, *args, **kwargs)
            transaction = writes or (scans and db.dialect.scans_in_transaction)
            return db.call(lambda tx: function(tx, *args, **kwargs), transaction=transaction, plain=plain)

        return call

    return decorate


reading = store_function()
"""For a function that takes no locks."""

scanning = store_function(scans=True)
"""For a read that must walk an index. PostgreSQL can be told so only in a transaction."""

writing = store_function(writes=True)
"""For a function that is one transaction. MyISAM has none, so it must be safe to cut off and repeat."""

plain_reading = store_function(plain=True)
plain_writing = store_function(writes=True, plain=True)
"""Like `reading` and `writing`, for the plain SQL of an idle tick, which does not import SQLAlchemy."""

now = plain_reading(Tx.now)
