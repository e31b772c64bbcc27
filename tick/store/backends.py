"""What differs between SQLite, PostgreSQL and MySQL: connecting, transactions, the clock and error codes."""

import os
from collections.abc import Callable
from importlib import import_module
from operator import methodcaller
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from tick.config.scalars import parse_flag
from tick.errors import BadSettings, Invalid, Unavailable

if TYPE_CHECKING:
    import sqlalchemy as sa

LOCK_WAIT = 1
"""Seconds that one of tick's statements waits for a lock. Callers try again, so a tick never hangs on someone's."""

CONNECT_TIMEOUT = 10
REPLY_TIMEOUT = 60


class Backend(NamedTuple):
    driver: str
    begin: str  # with a place for the idle limit
    now: str
    now_plus: str  # with a place for a number of seconds
    mark: str
    busy: Callable[[Any], bool]

    @property
    def error(self) -> type[Exception]:
        error: type[Exception] = import_module(self.driver).Error
        return error


BACKENDS = {
    "postgresql": Backend(
        driver="psycopg",
        # SET LOCAL leaks nothing through PgBouncer. Without the last two, a table whose statistics lag behind
        # a burst of inserts is scanned and sorted whole for each batch.
        begin=f"BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '{LOCK_WAIT}s';"
        " SET LOCAL idle_in_transaction_session_timeout = '{:.0f}s'; SET LOCAL jit = off;"
        " SET LOCAL timezone = 'UTC'; SET LOCAL enable_seqscan = off; SET LOCAL enable_sort = off",
        now="statement_timestamp()",
        now_plus="statement_timestamp() + {} * interval '1 second'",
        mark="%s",
        busy=lambda error: getattr(error, "sqlstate", None) in ("55P03", "40P01", "40001"),
    ),
    "mysql": Backend(
        driver="pymysql",
        begin="BEGIN",
        now="UTC_TIMESTAMP(6)",
        now_plus="UTC_TIMESTAMP(6) + INTERVAL ROUND({} * 1000000) MICROSECOND",
        mark="%s",
        busy=lambda error: error.args[:1] in ((1020,), (1205,), (1213,)),
    ),
    "sqlite": Backend(
        driver="sqlite3",
        begin="BEGIN IMMEDIATE",
        now="strftime('%Y-%m-%d %H:%M:%f', 'now') || '000'",
        now_plus="strftime('%Y-%m-%d %H:%M:%f', 'now', {} || ' seconds') || '000'",
        mark="?",
        busy=lambda error: getattr(error, "sqlite_errorcode", 0) & 0xFF in (5, 6),
    ),
}


def dialect_of(url: str) -> str:
    return url.partition(":")[0].partition("+")[0]


def file_of(url: str) -> Path | None:
    return Path(url.removeprefix("sqlite:///").partition("?")[0]) if dialect_of(url) == "sqlite" else None


def connect(url: str, idle_limit: float | None = None) -> Any:
    """A driver's connection. It never creates a SQLite file.

    With `idle_limit` it is one for tick's own statements: in autocommit mode, with short waits, and dropped by the
    server if its process is frozen for that many seconds in the middle of a transaction.
    """
    ours = idle_limit is not None
    if file := file_of(url):
        return _connect_sqlite(file, ours)
    if dialect_of(url) == "mysql":
        return _connect_mysql(url, idle_limit)
    import psycopg

    given = dict(parse_qsl(urlsplit(url).query))
    defaults = {"connect_timeout": CONNECT_TIMEOUT, "application_name": "tick", "keepalives_idle": REPLY_TIMEOUT // 2}
    defaults |= {"keepalives_interval": 10, "tcp_user_timeout": REPLY_TIMEOUT * 1000}
    options: dict[str, Any] = {key: value for key, value in defaults.items() if key not in given}
    address = f"postgresql:{url.partition(':')[2]}"
    return psycopg.connect(address, autocommit=ours, prepare_threshold=None, client_encoding="utf8", **options)


def _connect_sqlite(file: Path, ours: bool) -> Any:
    import sqlite3

    options: dict[str, Any] = {"timeout": LOCK_WAIT, "isolation_level": None} if ours else {"timeout": REPLY_TIMEOUT}
    connection = sqlite3.connect(f"file:{quote(bytes(file))}?mode=rw", uri=True, check_same_thread=False, **options)
    # Another program may have stored text that is not UTF-8; that must spoil one row, not the whole read.
    connection.text_factory = methodcaller("decode", "utf-8", "replace")
    connection.execute("PRAGMA cache_size = -16000")  # in KB: a batch should fit
    return connection


def _connect_mysql(url: str, idle_limit: float | None) -> Any:
    import ssl

    import pymysql

    class Connection(pymysql.Connection):  # type: ignore[type-arg,unused-ignore]
        def _create_ssl_ctx(self, options: Any) -> Any:
            """The driver's default verifies nothing, yet spends 30 ms on loading the system's certificates."""
            if options:
                return super()._create_ssl_ctx(options)  # type: ignore[misc]
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            return context

    parts = urlsplit(url)
    options: dict[str, Any] = {"connect_timeout": CONNECT_TIMEOUT, "client_flag": pymysql.constants.CLIENT.FOUND_ROWS}
    if idle_limit is not None:
        options |= {"read_timeout": REPLY_TIMEOUT, "write_timeout": REPLY_TIMEOUT, "autocommit": True}
    connection = Connection(
        host=parts.hostname,
        port=parts.port or 3306,
        user=unquote(parts.username or ""),
        password=unquote(parts.password or "").encode(),
        database=unquote(parts.path[1:]) or None,
        charset="utf8mb4",
        **options | _mysql_options(dict(parse_qsl(parts.query))),
    )
    if idle_limit is not None:
        with connection.cursor() as cursor:
            cursor.execute(
                f"SET SESSION innodb_lock_wait_timeout = {LOCK_WAIT}, lock_wait_timeout = {LOCK_WAIT},"
                f" wait_timeout = {idle_limit:.0f}, sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION'"
            )
            cursor.execute("SELECT @@log_bin AND @@binlog_format = 'STATEMENT'")
            if cursor.fetchone() == (0,):  # such a log cannot record writes made under READ COMMITTED
                cursor.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
    return connection


def _mysql_options(query: dict[str, str]) -> dict[str, Any]:
    """The options of a URL, as hosting services and SQLAlchemy spell them."""
    given = {key.lower().replace("-", "_").replace("sslmode", "ssl_mode"): value for key, value in query.items()}
    files = {key: given.pop(f"ssl_{key}") for key in ("ca", "cert", "key") if f"ssl_{key}" in given}
    mode = "verify_identity" if "ca" in files else "required" if files else "preferred"
    for flag, meaning in (
        ("disabled", "disabled"),
        ("verify_cert", "verify_ca"),
        ("verify_identity", "verify_identity"),
    ):
        try:
            mode = meaning if parse_flag(given.pop(f"ssl_{flag}", False)) else mode
        except Invalid as error:
            raise BadSettings(f"the MySQL URL's option ssl_{flag}: {error}") from None
    mode = given.pop("ssl_mode", mode).lower()
    modes: dict[str, dict[str, Any]] = {
        "disabled": {"ssl_disabled": True},
        "preferred": {},
        "required": {"ssl": files | {"verify_mode": False, "check_hostname": False}},
        "verify_ca": {"ssl": files | {"verify_mode": True, "check_hostname": False}},
        # Given neither `ca` nor `capath`, the driver would not check the name.
        "verify_identity": {
            "ssl": files | {"verify_mode": True} | ({} if "ca" in files else {"capath": "/etc/ssl/certs"})
        },
    }
    if mode not in modes:
        raise BadSettings(f"the MySQL URL's ssl-mode {mode!r} is not one of {', '.join(modes)}")
    waits = [key for key in ("connect_timeout", "read_timeout", "write_timeout") if given.get(key, "").isdecimal()]
    options = modes[mode] | {key: int(given.pop(key)) or REPLY_TIMEOUT for key in waits}
    options["unix_socket"] = given.pop("unix_socket", None)
    if unknown := given.keys() - {"charset", "reconnect"}:  # tick always speaks utf8mb4, and always reconnects
        raise BadSettings(f"the MySQL URL's option {min(unknown)} is not one that tick knows; remove it")
    return options


def create_engine(url: str, creator: Callable[[], Any] | None = None, **options: Any) -> "sa.Engine":
    """An engine on `creator`'s connections or, by default, on ordinary ones that are closed after each use."""
    import sqlalchemy as sa

    if dialect_of(url) == "postgresql":
        options["use_native_hstore"] = False
    return sa.create_engine(
        f"{url.partition(':')[0]}://",
        creator=creator or (lambda: connect(url)),
        poolclass=sa.QueuePool if creator else sa.NullPool,
        hide_parameters=True,
        **options,
    )


def create_file(path: Path, *, folders: bool) -> None:
    """Creates a SQLite file for its owner alone: whoever can write to it can run commands."""
    try:
        if folders:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
    except FileExistsError:
        pass
    except OSError as error:
        raise Unavailable(f"cannot create the database {path}: {error.strerror}") from None
