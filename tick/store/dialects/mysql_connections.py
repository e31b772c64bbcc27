"""Connects to MySQL or MariaDB: the URL's hosts and options, TLS, and the settings of tick's sessions."""

import ssl
from typing import Any
from urllib.parse import parse_qsl

import pymysql

from tick.config.scalars import parse_flag
from tick.config.urls import split_server_url
from tick.errors import BadSettings, Invalid
from tick.store.dialects.base import CONNECT_TIMEOUT, LOCK_WAIT, REPLY_TIMEOUT

_TLS_MODES = ("disabled", "preferred", "required", "verify_ca", "verify_identity")
_VARIABLES = (
    "binlog_format",
    "in_predicate_conversion_threshold",
    "log_bin",
    "max_allowed_packet",
    "read_only",
    "wsrep_on",
)


class Connection(pymysql.Connection):  # type: ignore[type-arg,unused-ignore]
    variables: dict[str, str]  # those of _VARIABLES that the server has
    packet_limit = 2**30

    @property
    def is_galera(self) -> bool:
        return self.variables.get("wsrep_on") == "ON"

    def _create_ssl_ctx(self, options: Any) -> Any:
        """The driver's default verifies nothing, yet spends 30 ms on loading the system's certificates."""
        return options or _tls_context("preferred", {})

    def query(self, sql: Any, unbuffered: bool = False) -> Any:
        """A server that is sent too much hangs up, often before its error is read, which would pass for an outage."""
        if len(sql) * 4 >= self.packet_limit:
            size = len(sql.encode(errors="replace") if isinstance(sql, str) else sql)
            if size + 2 > self.packet_limit:
                message = f"a statement of {size} bytes is over the server's max_allowed_packet of {self.packet_limit}"
                raise pymysql.OperationalError(pymysql.constants.ER.NET_PACKET_TOO_LARGE, message)
        return super().query(sql, unbuffered)

    def rows(self, statement: str, *values: Any) -> Any:
        with self.cursor() as cursor:
            cursor.execute(statement, values or None)
            return cursor.fetchall()


def connect(url: str, idle_limit: float | None) -> Connection:
    """Of several hosts, it takes the first that accepts writes."""
    parts = split_server_url(url)
    options: dict[str, Any] = {"connect_timeout": CONNECT_TIMEOUT, "client_flag": pymysql.constants.CLIENT.FOUND_ROWS}
    options |= {"user": parts.user, "password": parts.password.encode(), "database": parts.database or None}
    options |= {"charset": "utf8mb4", "autocommit": True}
    if idle_limit is not None:
        options |= {"read_timeout": REPLY_TIMEOUT, "write_timeout": REPLY_TIMEOUT}
    options |= _options(dict(parse_qsl(parts.query)))
    errors = []
    for host, port in parts.hosts:
        address = {"unix_socket": host} if host.startswith("/") else {"host": host or None, "port": port or 3306}
        try:
            return _connect_to(options | address, idle_limit, writable=len(parts.hosts) > 1)
        except pymysql.Error as error:
            if len(parts.hosts) == 1:
                raise
            errors.append(f"{host}:{port or 3306} {error}")
    raise pymysql.OperationalError(f"no host accepts writes: {'; '.join(errors)}")


def _connect_to(options: dict[str, Any], idle_limit: float | None, *, writable: bool) -> Connection:
    connection = Connection(**options)
    try:
        connection.variables = dict(connection.rows("SHOW VARIABLES WHERE Variable_name IN %s", _VARIABLES))
        connection.packet_limit = int(connection.variables["max_allowed_packet"])
        if writable and not _is_writable(connection):
            raise pymysql.OperationalError("is read-only, or cut off from its cluster")
        if idle_limit is not None:
            _set_up_session(connection, idle_limit)
    except BaseException:
        connection._force_close()  # type: ignore[attr-defined]
        raise
    return connection


def _is_writable(connection: Connection) -> bool:
    cut_off = connection.is_galera and connection.rows("SHOW STATUS LIKE 'wsrep_ready'")[0][1] != "ON"
    return connection.variables["read_only"] == "OFF" and not cut_off


def _set_up_session(connection: Connection, idle_limit: float) -> None:
    variables = connection.variables
    settings = [f"innodb_lock_wait_timeout = {LOCK_WAIT}", f"lock_wait_timeout = {LOCK_WAIT}"]
    settings += [f"wait_timeout = {idle_limit:.0f}", "sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION'"]
    if "in_predicate_conversion_threshold" in variables:  # MariaDB would make a long list of ids into a join.
        settings.append("in_predicate_conversion_threshold = 0")
    if connection.is_galera:
        # Each statement first waits for what other nodes have committed, and fails on a node that is cut off.
        # An owner must never read its lease as standing once another node has marked it.
        settings += ["wsrep_sync_wait = 7", "wsrep_dirty_reads = OFF"]
    connection.rows(f"SET SESSION {', '.join(settings)}")
    # A log of statements cannot record writes that are made under READ COMMITTED.
    if (variables["log_bin"], variables["binlog_format"]) != ("ON", "STATEMENT"):
        connection.rows("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")


def _options(query: dict[str, str]) -> dict[str, Any]:
    """The options of a URL, as hosting services and SQLAlchemy spell them."""
    given = {key.lower().replace("-", "_").replace("sslmode", "ssl_mode"): value for key, value in query.items()}
    files = {key: given.pop(f"ssl_{key}") for key in ("ca", "cert", "key") if f"ssl_{key}" in given}
    mode = "verify_identity" if "ca" in files else "required" if files else "preferred"
    flags = {"disabled": "disabled", "verify_cert": "verify_ca", "verify_identity": "verify_identity"}
    for flag, meaning in flags.items():
        try:
            mode = meaning if parse_flag(given.pop(f"ssl_{flag}", False)) else mode
        except Invalid as error:
            raise BadSettings(f"the MySQL URL's option ssl_{flag}: {error}") from None
    mode = given.pop("ssl_mode", mode).lower().replace("-", "_")
    if mode not in _TLS_MODES:
        raise BadSettings(f"the MySQL URL's ssl-mode {mode!r} is not one of {', '.join(_TLS_MODES)}")
    waits = [key for key in ("connect_timeout", "read_timeout", "write_timeout") if given.get(key, "").isdecimal()]
    options: dict[str, Any] = {key: int(given.pop(key)) or REPLY_TIMEOUT for key in waits}
    options["unix_socket"] = given.pop("unix_socket", None)
    if unknown := given.keys() - {"charset", "reconnect"}:  # tick always speaks utf8mb4, and always reconnects.
        raise BadSettings(f"the MySQL URL's option {min(unknown)} is not one that tick knows; remove it")
    if mode == "disabled":
        options["ssl_disabled"] = True
    elif mode != "preferred":  # Given a context, the driver refuses a server that has no TLS.
        options["ssl"] = _tls_context(mode, files)
    return options


def _tls_context(mode: str, files: dict[str, str]) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = mode == "verify_identity"
    try:
        if not mode.startswith("verify"):
            context.verify_mode = ssl.CERT_NONE
        elif "ca" in files:
            context.load_verify_locations(files["ca"])
        else:
            context.load_default_certs()
        if "cert" in files:
            context.load_cert_chain(files["cert"], files.get("key"))
    except OSError as error:
        raise BadSettings(f"cannot use the MySQL URL's TLS files ({', '.join(files.values())}): {error}") from None
    return context
