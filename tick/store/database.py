"""tick's database: reads, transactions, retries, and one kind of error for every driver."""

import functools
import json
import os
import time
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from datetime import datetime
from itertools import repeat
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Protocol, TypeVar

from tick.config.settings import Settings
from tick.errors import Busy, Refused, TickError, Unavailable
from tick.model import quick
from tick.store import backends, times
from tick.store.pool import Pool

if TYPE_CHECKING:
    import sqlalchemy as sa

P = ParamSpec("P")
T = TypeVar("T")
Record = TypeVar("Record", bound=tuple[Any, ...])


class Abilities:
    """What the server and the tables' engine can do. Opening the database fills this in."""

    row_locks = False
    transactions = True
    server = ""
    timezone = "UTC"


class Database:
    def __init__(self, settings: Settings) -> None:
        url, idle_limit = settings.database_url, min(max(settings.lease, 10), 60)
        self.settings = settings
        self.dialect = backends.dialect_of(url)
        self.file = backends.file_of(url)
        self.backend = backends.BACKENDS[self.dialect]
        self.pool = Pool(url, idle_limit)
        self.can = Abilities()
        self.patience = 30.0  # seconds for which a locked database is tried again
        self.clock: Callable[[], datetime] | None = None  # stands in for the database's clock in users' tests
        self._begin = self.backend.begin.format(idle_limit)

    @property
    def strategy(self) -> str:
        return "skip-locked" if self.can.row_locks else "lock-table"

    def with_patience(self, seconds: float) -> "Database":
        """The same database and connections."""
        other = copy(self)
        other.patience = seconds
        return other

    def close(self) -> None:
        self.pool.close()

    def call(self, work: Callable[["Tx"], T], *, transaction: bool, plain: bool = False) -> T:
        """Runs `work`, again while it meets locks. A write whose connection broke is not repeated: it may stand."""
        give_up = time.monotonic() + self.patience
        reconnected = False
        while True:
            tx = None
            try:
                with self.pool.lend(plain=plain) as (raw, connection):
                    tx = Tx(self, raw, connection)
                    return self._attempt(tx, work, transaction)
            except Exception as error:
                cause = getattr(error, "orig", error)
                if not isinstance(cause, self.backend.error):
                    # A driver that is cut off, in a reply or while it connects, may raise anything.
                    if isinstance(error, TickError) or (tx and not tx.broken):
                        raise
                    cause = self.backend.error(f"the connection failed ({error!r})")
                busy = self.backend.busy(cause)
                if not (busy or reconnected) and tx and not tx.begun:  # as after a restart of the server
                    reconnected = True
                    self.pool.close()
                elif not busy or time.monotonic() >= give_up:
                    reason = " ".join(str(cause).split())[:400]
                    refused = type(cause).__name__ in ("IntegrityError", "DataError") or str(
                        getattr(cause, "sqlstate", "")
                    )[:2] in ("22", "23", "P0")
                    raise (Busy if busy else Refused if refused else Unavailable)(
                        f"database {self.settings.safe_url}: {reason}"
                    ) from error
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
            cause = getattr(error, "orig", error)
            # A connection can stay read-only after its database is writable again, or has failed over.
            usable = not isinstance(cause, self.backend.error) or self.backend.busy(cause)
            try:
                tx.raw.rollback()
            except Exception:
                tx.broken = True
            if tx.wrapper and (tx.broken or not usable):
                tx.wrapper.invalidate()
            raise


class Tx:
    """One connection, for the length of one store function."""

    def __init__(self, db: Database, raw: Any, connection: "sa.Connection | None") -> None:
        self.db, self.raw, self.wrapper = db, raw, connection
        self.dialect = db.dialect
        self.time = times.READERS[db.dialect]
        self.begun = self.broken = False
        self.matched = 0  # by the last plain statement

    def sql(self, text: str, *values: Any) -> Sequence[Any]:
        """Runs plain SQL, with ? for each value. Pass the times in its rows through `time`."""
        cursor = self.raw.cursor()
        if values:
            cursor.execute(text.replace("?", self.db.backend.mark), [times.for_driver(self.dialect, v) for v in values])
        else:
            cursor.execute(text)
        rows: Sequence[Any] = cursor.fetchall() if cursor.description else ()
        self.matched = cursor.rowcount
        return rows

    def now(self) -> datetime:
        now: datetime = self.db.clock() if self.db.clock else self.time(self.sql(f"SELECT {self.db.backend.now}")[0][0])
        return now

    # The rest is for SQLAlchemy's statements.

    @property
    def connection(self) -> "sa.Connection":
        assert self.wrapper
        return self.wrapper

    def execute(self, statement: "sa.Executable") -> "sa.CursorResult[Any]":
        return self.connection.execute(statement)

    def rows(self, query: "sa.Executable") -> Sequence[Any]:
        return self.execute(query).all()

    def tuples(self, query: "sa.Select[Any]") -> Sequence[tuple[Any, ...]]:
        """Like `rows`, for many: it spares each a wrapper, and converts only the times that are there."""
        with self.execute(query) as result:
            rows: Sequence[tuple[Any, ...]] = result.cursor.fetchall()
        timed = [at for at, column in enumerate(query.selected_columns) if hasattr(column.type, "is_time")]
        if not (rows and timed) or (self.dialect == "postgresql" and self.begun):  # `begin` sets the zone to UTC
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
        """`column IN values`, as a single parameter where the database can take one."""
        import sqlalchemy as sa

        values = list(values)
        numbers = isinstance(column.type, sa.Integer)
        # Tasks that were enqueued together have ids without gaps.
        if numbers and values and (high := max(values)) - (low := min(values)) + 1 == len(set(values)):
            return column.between(low, high)
        if self.dialect == "postgresql":
            if numbers:  # far quicker than having the driver adapt a list
                return column == sa.any_(sa.cast(sa.literal(f"{{{str(values)[1:-1]}}}"), sa.ARRAY(sa.BigInteger)))
            return column == sa.any_(sa.literal(values, sa.ARRAY(sa.Text)))
        if self.dialect == "sqlite":
            return column.in_(sa.select(sa.column("value")).select_from(sa.func.json_each(json.dumps(values))))
        return column.in_(values)


class Decorator(Protocol):
    def __call__(self, function: Callable[Concatenate[Tx, P], T], /) -> Callable[Concatenate[Database | Tx, P], T]: ...


def store_function(*transaction_on: str, plain: bool = False) -> Decorator:
    """Makes functions of a `Tx` callable with a `Database`. Given a `Tx` instead, they join it."""

    def decorate(function: Callable[Concatenate[Tx, P], T], /) -> Callable[Concatenate[Database | Tx, P], T]:
        @functools.wraps(function)
        def call(db: Database | Tx, /, *args: P.args, **kwargs: P.kwargs) -> T:
            if isinstance(db, Tx):
                return function(db, *args, **kwargs)
            transaction = db.dialect in transaction_on
            return db.call(lambda tx: function(tx, *args, **kwargs), transaction=transaction, plain=plain)

        return call

    return decorate


reading = store_function()
"""For a function that takes no locks."""

scanning = store_function("postgresql")
"""For a read that must walk an index. PostgreSQL can be told so only in a transaction."""

writing = store_function(*backends.BACKENDS)
"""For a function that is one transaction. MyISAM has none, so it must be safe to cut off and repeat."""

plain_reading = store_function(plain=True)
plain_writing = store_function(*backends.BACKENDS, plain=True)
"""Like `reading` and `writing`, for the plain SQL of an idle tick, which does not import SQLAlchemy."""

now = plain_reading(Tx.now)
