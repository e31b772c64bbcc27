"""What differs between SQLite, PostgreSQL and MySQL: connecting, transactions, the clock and error codes."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from tick.errors import BadSettings

LOCK_WAIT = 1
"""Seconds that one statement waits for a lock. Callers try again, so a tick never hangs on someone else's."""

CONNECT_TIMEOUT = 10
REPLY_TIMEOUT = 60
_PING_AFTER = 1.0


@dataclass(frozen=True)
class Backend:
    begin: str
    now: str
    now_plus: str  # with a place for a number of seconds
    busy: Callable[[Any], bool]


def _mysql_code(error: Any) -> object:
    return error.args[0] if error.args else None


def backend(name: str, idle_limit: float) -> Backend:
    """`idle_limit` is how long a frozen process may sit on the locks of an open transaction."""
    if name == "postgresql":
        return Backend(
            # SET LOCAL leaks nothing through PgBouncer. Without the last two, a table whose statistics lag behind
            # a burst of inserts is scanned and sorted whole for each batch.
            begin=f"BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '{LOCK_WAIT}s';"
            f" SET LOCAL idle_in_transaction_session_timeout = '{idle_limit:.0f}s'; SET LOCAL jit = off;"
            " SET LOCAL enable_seqscan = off; SET LOCAL enable_sort = off",
            now="statement_timestamp()",
            now_plus="statement_timestamp() + {} * interval '1 second'",
            busy=lambda error: getattr(error, "sqlstate", None) in ("55P03", "40P01", "40001"),
        )
    if name == "mysql":
        return Backend(
            begin="BEGIN",
            now="UTC_TIMESTAMP(6)",
            now_plus="UTC_TIMESTAMP(6) + INTERVAL ROUND({} * 1000000) MICROSECOND",
            busy=lambda error: _mysql_code(error) in (1020, 1205, 1213),
        )
    return Backend(
        begin="BEGIN IMMEDIATE",
        now="strftime('%Y-%m-%d %H:%M:%f', 'now') || '000'",
        now_plus="strftime('%Y-%m-%d %H:%M:%f', 'now', {} || ' seconds') || '000'",
        busy=lambda error: getattr(error, "sqlite_errorcode", 0) & 0xFF in (5, 6),
    )


def create_engine(url: sa.URL, idle_limit: float) -> sa.Engine:
    """An engine in autocommit mode: reads cost no transaction, and writes begin their own."""
    name = url.get_backend_name()
    options: dict[str, Any] = {}
    arguments: dict[str, Any]
    if name == "postgresql":
        options = {"use_native_hstore": False, "client_encoding": "utf8"}
        arguments = {
            "connect_timeout": CONNECT_TIMEOUT,
            "application_name": "tick",
            "prepare_threshold": None,
            "keepalives_idle": REPLY_TIMEOUT // 2,
            "keepalives_interval": 10,
            "tcp_user_timeout": REPLY_TIMEOUT * 1000,
        }
    elif name == "mysql":
        url = url.update_query_dict({"charset": "utf8mb4"})
        arguments = {"connect_timeout": CONNECT_TIMEOUT, "read_timeout": REPLY_TIMEOUT, "write_timeout": REPLY_TIMEOUT}
        arguments["autocommit"] = True
    else:
        arguments = {"timeout": LOCK_WAIT}
    engine = sa.create_engine(
        url,
        connect_args={key: value for key, value in arguments.items() if key not in url.query},
        isolation_level="AUTOCOMMIT",
        skip_autocommit_rollback=True,
        max_overflow=-1,
        hide_parameters=True,
        **options,
    )
    if name == "sqlite":
        sa.event.listen(engine, "connect", _prepare_sqlite)
        return engine
    if name == "mysql":
        sa.event.listen(engine, "connect", lambda connection, _: _prepare_mysql(connection, idle_limit))
    sa.event.listen(engine, "checkin", lambda _, record: record.info.update(used=time.monotonic()))
    sa.event.listen(engine, "checkout", lambda connection, record, _: _ping_if_idle(engine, connection, record))
    return engine


def _prepare_sqlite(connection: Any, _: object) -> None:
    # Another program may have stored text that is not UTF-8; that must spoil one row, not the whole read.
    connection.text_factory = lambda raw: raw.decode(errors="replace")


def _prepare_mysql(connection: Any, idle_limit: float) -> None:
    with connection.cursor() as cursor:
        cursor.execute(
            f"SET SESSION innodb_lock_wait_timeout = {LOCK_WAIT}, lock_wait_timeout = {LOCK_WAIT},"
            f" wait_timeout = {idle_limit:.0f}, sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION'"
        )
        cursor.execute("SELECT @@log_bin AND @@binlog_format = 'STATEMENT'")
        if not cursor.fetchone()[0]:  # such a log cannot record writes made under READ COMMITTED
            cursor.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")


def _ping_if_idle(engine: sa.Engine, connection: Any, record: Any) -> None:
    """Finds a connection that the server has dropped before a write can leave its outcome in doubt."""
    if time.monotonic() - record.info.get("used", time.monotonic()) > _PING_AFTER:
        try:
            engine.dialect.do_ping(connection)
        except engine.dialect.loaded_dbapi.Error as error:
            raise sa.exc.DisconnectionError from error


def create_file(path: Path, *, folders: bool) -> None:
    """Creates a SQLite file for its owner alone: whoever can write to it can run commands."""
    try:
        if folders:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
    except FileExistsError:
        pass
    except OSError as error:
        raise BadSettings(f"cannot create the database {path}: {error.strerror}") from None
