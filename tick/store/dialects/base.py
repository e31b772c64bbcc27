"""What tick asks of a database, with the answers that most of them share.

An idle tick imports a dialect, so SQLAlchemy and the driver are imported only inside the methods that use them.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tick.config.urls import mask_url
from tick.errors import Busy, Invalid, Refused, Unavailable
from tick.store.times import to_text

if TYPE_CHECKING:
    import sqlalchemy as sa

    from tick.store.database import Tx

LOCK_WAIT = 1
"""Seconds that one of tick's statements waits for a lock. Callers try again, so a tick never hangs on someone's."""

CONNECT_TIMEOUT = 10
REPLY_TIMEOUT = 60

Columns = Mapping["sa.Column[Any]", Sequence[Any]]
"""Rows, turned on their side: each column with its value in every row."""


class Update(NamedTuple):
    """A change to many rows of one table."""

    table: str
    keys: Columns  # what finds each row, beginning with its id
    varied: Columns
    same: Mapping[str, Any]  # what every row gets, by column name
    set_sql: Sequence[str]  # further assignments
    where_sql: Sequence[str]  # further conditions

    def clauses(self, place: str, same: Sequence[str]) -> tuple[str, str]:
        """The text after SET and after WHERE. `place`, given a column's number from 1, stands for its value."""
        pairs = [f"{column.name} = {place.format(n)}" for n, column in enumerate([*self.keys, *self.varied], 1)]
        split = len(self.keys)
        return ", ".join([*same, *pairs[split:], *self.set_sql]), " AND ".join([*pairs[:split], *self.where_sql])


class Abilities:
    """What the server and the tables' engine can do. Opening the database fills this in."""

    row_locks = False
    transactions = True
    copy = True  # PostgreSQL's COPY
    engine: str | None = None  # MySQL's
    galera = False
    server = ""
    timezone = "UTC"
    installation = ""  # a random name that tells these tables from any others


class Doubt(NamedTuple):
    """Something about a server's set-up that `tick doctor` should mention."""

    message: str
    fix: str | None = None  # None if tick copes
    fatal: bool = False


class Dialect(ABC):
    name: str
    driver: str
    begin: str  # with a place for the idle limit
    plain_begin = "BEGIN"  # for a transaction that writes, on a connection that is not tick's
    begin_read_only: Sequence[str]
    now: str
    now_plus: str  # with a place for a number of seconds
    time_as_text: str  # with a place for a time; the text is in UTC, as SQLite stores it
    mark = "%s"
    for_update = " FOR UPDATE"  # empty where one lock covers the whole database
    column_types: Mapping[str, str]  # for the types that `tables.py` declares

    binds_times = False  # the driver takes aware times, and returns them in UTC inside one of tick's transactions
    scans_in_transaction = False  # only `begin` can keep a read to its index
    sorts_before_limit = False  # given ORDER BY and LIMIT in a subquery, it sorts every matching row first
    counts_untouched_rows = False  # an upsert counts a row as matched even if it left it alone
    has_claim_key = False  # tick_run has a unique key on the claim

    # Connections and errors

    def file(self, url: str) -> Path | None:
        return None

    @abstractmethod
    def connect(self, url: str, idle_limit: float | None = None) -> Any:
        """A driver's connection, in autocommit mode.

        With `idle_limit` it is one for tick's own statements: with short waits, and dropped by the server if its
        process is frozen for that many seconds in the middle of a transaction.
        """

    def create_engine(self, creator: Callable[[], Any], **options: Any) -> "sa.Engine":
        import sqlalchemy as sa

        options = {"poolclass": sa.QueuePool, "hide_parameters": True} | options
        return sa.create_engine(f"{self.name}+{self.driver}://".replace("+sqlite3", ""), creator=creator, **options)

    def is_drivers(self, error: BaseException) -> bool:
        return isinstance(getattr(error, "orig", error), import_module(self.driver).Error | UnicodeEncodeError)

    def failure(self, url: str, error: BaseException) -> Unavailable:
        """tick's error for whatever the driver raised, which may be anything if it was cut off."""
        cause = getattr(error, "orig", error)
        kind, reason = Unavailable, " ".join(str(cause).split())[:400]
        if not self.is_drivers(cause):
            reason = f"the connection failed ({type(cause).__name__}: {reason})"
        elif self.is_busy(cause):
            kind = Busy
        elif isinstance(cause, UnicodeEncodeError) or self.is_refusal(cause):
            kind = Refused
        return kind(f"database {mask_url(url)}: {reason}")

    @abstractmethod
    def is_busy(self, error: Any) -> bool:
        """Whether someone else was in the way, so that the transaction can be rolled back and tried again."""

    @abstractmethod
    def is_refusal(self, error: Any) -> bool:
        """Whether the database works, and would refuse the same statement again."""

    # Times

    @staticmethod
    @abstractmethod
    def read_time(value: Any) -> Any:
        """An aware time in UTC, or None, for what the driver returned."""

    def for_driver(self, value: Any) -> Any:
        return to_text(value) if isinstance(value, datetime) and not self.binds_times else value

    # Parts of statements

    def on_conflict_ignore(self, column: str) -> str:
        """Ends an INSERT that leaves out rows whose key is taken. `column` is any of the table's."""
        return " ON CONFLICT DO NOTHING"

    def on_conflict_update(self, key: str, values: Mapping[str, str], only_if: str) -> str:
        """Ends an INSERT that changes the row with its key instead, if that row meets a condition.

        MySQL tests the condition again for each column, so a column that it reads must come last in `values`.
        """
        sets = ", ".join(f"{column} = {value}" for column, value in values.items())
        return f" ON CONFLICT ({key}) DO UPDATE SET {sets} WHERE {only_if}"

    def proposed(self, column: str) -> str:
        """In `on_conflict_update`, the value that would have been inserted."""
        return f"excluded.{column}"

    def force_index(self, index: str) -> str:
        """Follows a table's name, in a query that MySQL might otherwise sort."""
        return ""

    def indexed_by(self, index: str) -> str:
        """Follows a table's name, in a query for which MySQL or SQLite might choose the wrong one of two indexes."""
        return self.force_index(index)

    def later_than(self, columns: Sequence["sa.Column[Any]"], values: Sequence[Any]) -> "sa.ColumnElement[bool]":
        """The rows that sort after these values of two columns, in a form that lets an index start there."""
        import sqlalchemy as sa

        return sa.tuple_(*columns) > sa.tuple_(*(sa.literal(v, c.type) for c, v in zip(columns, values, strict=True)))

    def byte_length(self, column: "sa.ColumnElement[Any]") -> "sa.ColumnElement[int]":
        import sqlalchemy as sa

        return sa.func.octet_length(column)

    @abstractmethod
    def among(self, column: "sa.ColumnElement[Any]", values: list[Any]) -> "sa.ColumnElement[bool]":
        """`column IN values`, with a single parameter, so that the statement is compiled only once."""

    def keyed(self, statement: "sa.Executable") -> "sa.Executable":
        """The statement, in a form that locks no row but those that it names."""
        return statement

    # Many rows at once

    def insert(self, tx: "Tx", table: str, columns: Columns, ignore: bool) -> None:
        marks = ", ".join([self.mark] * len(columns))
        conflict = self.on_conflict_ignore(next(iter(columns)).name) if ignore else ""
        statement = f"INSERT INTO {table} ({names(columns)}) VALUES ({marks}){conflict}"
        tx.connection.exec_driver_sql(statement, list(as_rows(columns)))  # PyMySQL joins them, up to 1 MB at a time

    @abstractmethod
    def update(self, tx: "Tx", update: Update) -> int:
        """Returns how many rows matched."""

    # The tables

    @abstractmethod
    def inspect(self, tx: "Tx", tables: Collection[str]) -> dict[str, int]:
        """Fills in `tx.db.can`. Returns, for those of the tables that exist, how many unique keys each has."""

    def doubts(self, tx: "Tx", tables: Collection[str]) -> Iterator[Doubt]:
        return iter(())

    def engine_named(self, engine: str | None) -> str | None:
        """The storage engine that a user asked for, as the server spells it."""
        if engine:
            raise Invalid(f"engine {engine} applies only to MySQL and MariaDB", "engine")
        return None

    def begin_migration(self, tx: "Tx", engine: str | None) -> None:
        """Keeps other migrations out until the transaction ends, where `begin` does not and the server can."""
        return

    def create_table(
        self, table: "sa.Table", text: str, indexes: Sequence["sa.Index"], engine: str | None
    ) -> list[str]:
        """The statements that create a table, given its plain CREATE TABLE."""
        return [text, *map(self.create_index, indexes)]

    def extend_table(self, table: str, columns: Sequence[str], indexes: Sequence["sa.Index"]) -> list[str]:
        """The statements that add columns, given by their definitions, and indexes."""
        return [*(f"ALTER TABLE {table} ADD COLUMN {column}" for column in columns), *map(self.create_index, indexes)]

    def create_index(self, index: "sa.Index") -> str:
        where = f" WHERE {condition}" if (condition := index.info.get(f"where_{self.name}")) else ""
        return f"CREATE INDEX IF NOT EXISTS {index.name} ON {index.table} ({names(index.columns)}){where}"

    @abstractmethod
    def parts_of(self, tx: "Tx", table: str) -> set[str]:
        """The names of a table's columns and indexes. There are none if it does not exist."""

    @abstractmethod
    def upkeep(self, tx: "Tx", tables: Collection[str]) -> list[str]:
        """The statements that reclaim space in these tables and refresh their statistics. Each is safe to cancel."""

    def upkeep_error(self, rows: Sequence[Any]) -> str | None:
        """The failure that the rows of such a statement report, if any."""
        return None

    # Users' statements

    def in_one_transaction(self, statements: Sequence[str]) -> list[str]:
        """The statements, with one that begins their transaction."""
        return ["BEGIN", *statements]

    def one_by_one(self, statements: Sequence[str]) -> list[str]:
        """The statements, such that each is committed when it ends."""
        return list(statements)

    def label_session(self, connection: Any, label: str) -> None:
        """Labels a connection on the server, once any other with that label has been ended there."""
        return

    @abstractmethod
    def cancel(self, connection: Any, url: str, label: str) -> None:
        """Stops the statement that another thread is running on a labelled connection."""


def names(columns: "Collection[sa.Column[Any]] | sa.ColumnCollection[str, sa.Column[Any]]") -> str:
    return ", ".join(column.name for column in columns)


def is_time(column: "sa.ColumnElement[Any]") -> bool:
    return hasattr(column.type, "is_time")


def as_rows(columns: Columns) -> Iterator[tuple[Any, ...]]:
    """Rows for a driver that takes times as text."""
    text = cache(to_text)  # The rows of a batch share many of their times.
    return zip(*(map(text, values) if is_time(column) else values for column, values in columns.items()), strict=True)


def as_range(column: "sa.ColumnElement[Any]", values: list[Any]) -> "sa.ColumnElement[bool] | None":
    """BETWEEN, if the values are whole numbers without a gap, as the ids of tasks that were enqueued together are."""
    import sqlalchemy as sa

    if not (values and isinstance(column.type, sa.Integer)):
        return None
    low, high = min(values), max(values)
    return column.between(low, high) if high - low + 1 == len(set(values)) else None
