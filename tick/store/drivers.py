"""Runs one statement on an application's connection. Kinds are told apart by their classes, so none is imported."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import cache, lru_cache
from typing import Any, NamedTuple, TypeVar

from tick.errors import Invalid
from tick.store import dialects

T = TypeVar("T")


class Statement(NamedTuple):
    """SQL with a ? for each value. The columns that it selects need distinct names."""

    sql: str
    values: Sequence[Any] = ()
    many: bool = False  # `values` holds a row of values for each execution, and the reply is empty


class Reply(NamedTuple):
    rows: Sequence[Sequence[Any]]
    matched: int  # Some MySQL connections count only the rows that an UPDATE really changed.


class Driver(NamedTuple):
    dialect: str
    style: str  # as DB-API's `paramstyle`
    commits_each_statement: Callable[[Any], bool]  # now: it is in autocommit mode, and nobody has said BEGIN


def _sqlite_commits(raw: Any) -> bool:
    return not raw.in_transaction and (raw.isolation_level is None or getattr(raw, "autocommit", None) is True)


_PSYCOPG = Driver("postgresql", "format", lambda raw: raw.autocommit and not raw.info.transaction_status)
_PYMYSQL = Driver("mysql", "format", lambda raw: raw.get_autocommit() and not raw.server_status & 1)
_SQLITE = Driver("sqlite", "qmark", _sqlite_commits)
# A driver that cannot say whether a transaction is open is taken to have one, so that tick never commits it.
_DRIVERS = {
    "psycopg": _PSYCOPG,
    "psycopg2": _PSYCOPG,
    "asyncpg": Driver("postgresql", "numeric_dollar", lambda raw: not raw.is_in_transaction()),
    "pg8000": Driver("postgresql", "format", lambda raw: False),
    "pymysql": _PYMYSQL,
    "aiomysql": _PYMYSQL,
    "asyncmy": Driver("mysql", "format", lambda raw: False),
    "MySQLdb": Driver("mysql", "format", lambda raw: False),
    "mysql": Driver("mysql", "format", lambda raw: False),
    "mariadb": Driver("mysql", "qmark", lambda raw: False),
    "sqlite3": _SQLITE,
    "pysqlite3": _SQLITE,
    "aiosqlite": _SQLITE,
}


@cache
def _driver_of(kind: type) -> Driver | None:
    packages = (base.__module__.partition(".")[0] for base in kind.__mro__)
    return next((_DRIVERS[package] for package in packages if package in _DRIVERS), None)


@lru_cache(maxsize=512)
def _with_marks(sql: str, style: str) -> str:
    if style == "qmark":
        return sql
    if style == "numeric_dollar":
        first, *rest = sql.split("?")
        return first + "".join(f"${number}{part}" for number, part in enumerate(rest, 1))
    return sql.replace("%", "%%").replace("?", "%s")


def _reply(rows: Sequence[Any], matched: int) -> Reply:
    if rows and isinstance(rows[0], Mapping):  # The application has asked its driver for dictionaries.
        rows = [tuple(row.values()) for row in rows]
    return Reply(rows, matched)


_dialect = cache(dialects.named)


class Adapter:
    """A DB-API connection, and the base of the other kinds."""

    is_async = False

    def __init__(self, connection: Any, dialect: str, style: str) -> None:
        self.connection, self.style = connection, style
        self.dialect = "mysql" if dialect == "mariadb" else dialect

    def commits_each_statement(self) -> bool:
        return _commits(self.connection)

    def execute(self, statement: Statement) -> Any:
        with closing(self.connection.cursor()) as cursor:
            (cursor.executemany if statement.many else cursor.execute)(*self._spelled(statement))
            return _reply(cursor.fetchall() if cursor.description else (), cursor.rowcount)

    def _spelled(self, statement: Statement) -> tuple[str, Any]:
        sql, values, many = statement
        return _with_marks(sql, self.style), [self._row(row) for row in values] if many else self._row(values)

    def _row(self, values: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(map(_dialect(self.dialect).for_driver, values))


def _commits(raw: Any) -> bool:
    driver = _driver_of(type(raw))  # type: ignore[arg-type,unused-ignore]
    return bool(driver and driver.commits_each_statement(raw))


class Django(Adapter):
    def commits_each_statement(self) -> bool:
        return bool(self.connection.get_autocommit())


class Alchemy(Adapter):
    def commits_each_statement(self) -> bool:
        if not self.connection.in_transaction():
            self.connection.begin()  # The first statement would do this, and a listener may say BEGIN then.
        pooled, dialect = self.connection.connection, self.connection.dialect
        return _commits(pooled.driver_connection) and dialect.detect_autocommit_setting(pooled.dbapi_connection)

    def execute(self, statement: Statement) -> Reply:
        result = self.connection.exec_driver_sql(*self._spelled(statement))
        matched = result.rowcount
        return Reply(result.all() if result.returns_rows else (), matched)


class AsyncAlchemy(Adapter):
    is_async = True

    async def run_sync(self, work: Callable[[Any], T]) -> T:
        """Calls `work` with a connection that looks synchronous, and that gives way to the loop while it waits."""
        connection = await self.connection.connection() if hasattr(self.connection, "get_bind") else self.connection
        return await connection.run_sync(work)  # type: ignore[no-any-return]


class AsyncCursors(Adapter):
    """DB-API with awaits, as psycopg, aiosqlite and aiomysql have it."""

    is_async = True

    async def execute(self, statement: Statement) -> Reply:
        async with self.connection.cursor() as cursor:
            await (cursor.executemany if statement.many else cursor.execute)(*self._spelled(statement))
            return _reply(await cursor.fetchall() if cursor.description else (), cursor.rowcount)


class Asyncpg(Adapter):
    is_async = True

    async def execute(self, statement: Statement) -> Reply:
        sql, values = self._spelled(statement)
        if statement.many:
            await self.connection.executemany(sql, values)
            return Reply((), 0)
        if sql.startswith(("SELECT", "WITH")) or " RETURNING " in sql:
            rows = await self.connection.fetch(sql, *values)
            return Reply(rows, len(rows))
        last_word = (await self.connection.execute(sql, *values)).rpartition(" ")[2]  # such as "UPDATE 1"
        return Reply((), int(last_word) if last_word.isdecimal() else 0)


def adapt(connection: Any) -> Adapter:
    kind: Any = type(connection)
    if (driver := _driver_of(kind)) and hasattr(kind, "cursor"):  # A pool or a cursor has no such method.
        adapter = Asyncpg if hasattr(kind, "fetch") else AsyncCursors if hasattr(kind, "__aenter__") else Adapter
        return adapter(connection, driver.dialect, driver.style)
    if hasattr(connection, "vendor"):
        return Django(connection, connection.vendor, "format")
    if hasattr(kind, "stream"):  # Only SQLAlchemy's asynchronous sessions and connections have this.
        return AsyncAlchemy(connection, "", "")
    if hasattr(kind, "get_bind"):
        connection = connection.connection()
    if hasattr(connection, "exec_driver_sql"):
        return Alchemy(connection, connection.dialect.name, connection.dialect.paramstyle)
    for name in ("driver_connection", "__wrapped__"):  # SQLAlchemy's pool and tracing libraries hand out proxies.
        if inner := getattr(connection, name, None):
            return adapt(inner)
    raise Invalid(
        f"connection must be a SQLAlchemy, Django, asyncpg or DB-API connection, or a session, not {kind.__name__};"
        " from an engine or a pool, pass the connection that holds your transaction",
        "connection",
    )
