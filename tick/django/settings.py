"""tick's settings, as Django's give them."""

import os
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlencode

from django.conf import settings
from django.db import DEFAULT_DB_ALIAS, connections

from tick.errors import BadSettings

# Django or psycopg reads these itself. The others go to libpq.
_NOT_FOR_LIBPQ = {
    *("assume_role", "isolation_level", "pool", "server_side_binding", "client_encoding"),
    *("autocommit", "context", "cursor_factory", "prepare_threshold", "row_factory"),
}
_MYSQL_NAMES = {"passwd": "password", "db": "database", "socket": "unix_socket"}
_MYSQL_OPTIONS = (
    *("unix_socket", "connect_timeout", "ssl_mode", "ssl_ca", "ssl_cert", "ssl_key"),
    *("ssl_disabled", "ssl_verify_cert", "ssl_verify_identity"),
)


def _table() -> dict[str, Any]:
    table = getattr(settings, "TICK", {})
    if not isinstance(table, Mapping):
        raise BadSettings(f'TICK must be a dictionary such as {{"workers": 4}}, not {type(table).__name__}')
    return {str(key).strip().lower(): value for key, value in table.items() if value is not None}


def alias() -> str:
    """The database of Django's that holds tick's tables."""
    name = str(_table().get("database", DEFAULT_DB_ALIAS))
    if name not in settings.DATABASES and name != DEFAULT_DB_ALIAS:
        known = ", ".join(settings.DATABASES)
        raise BadSettings(f'TICK["database"] must be one of the aliases in DATABASES ({known}); a URL is database_url')
    return name


def given() -> dict[str, Any]:
    """What TICK sets, and the time zone."""
    return {"timezone": settings.TIME_ZONE} | {key: value for key, value in _table().items() if key != "database"}


def is_in_memory(connection: Any) -> bool:
    return bool(connection.vendor == "sqlite" and connection.is_in_memory_db())


def database_url() -> str:
    """The URL, or the path, of that database as Django has it now."""
    connection = connections[alias()]
    values = connection.settings_dict
    if connection.vendor == "postgresql":
        return _postgresql_url(values)
    if connection.vendor == "mysql":
        return _mysql_url(values)
    if connection.vendor == "sqlite":
        name = os.fspath(values["NAME"])
        if is_in_memory(connection) or not name:
            raise BadSettings(f"DATABASES[{alias()!r}] is in memory, where no tick can see it; give NAME a file's path")
        return f"sqlite:///{name[5:]}" if name.startswith("file:") else os.path.abspath(name)
    raise BadSettings(
        f"DATABASES[{alias()!r}] has the engine {values['ENGINE']}, and tick needs PostgreSQL, MySQL, MariaDB or"
        ' SQLite; name another alias in TICK["database"]'
    )


def _postgresql_url(values: Mapping[str, Any]) -> str:
    options = {key: value for key, value in values["OPTIONS"].items() if key not in _NOT_FOR_LIBPQ}
    options |= {key.lower(): values[key] for key in ("USER", "PASSWORD", "HOST", "PORT") if values[key]}
    if role := values["OPTIONS"].get("assume_role"):
        escaped = role.replace("\\", "\\\\").replace(" ", "\\ ")
        options["options"] = f"{options.get('options', '')} -c role={escaped}".strip()
    name = options.pop("dbname", values["NAME"])
    if not (host := str(options.get("host", ""))) or any(mark in host for mark in "/,@"):  # a socket, or several hosts
        return _url("postgresql", None, None, name, options)
    return _url("postgresql", options.pop("host"), options.pop("port", None), name, options)


def _mysql_url(values: Mapping[str, Any]) -> str:
    """Django's own values go before those of an option file, and OPTIONS before both."""
    options = {_MYSQL_NAMES.get(key, key): value for key, value in values["OPTIONS"].items()}
    own = {key.lower(): values[key] for key in ("USER", "PASSWORD", "PORT")} | {"database": values["NAME"]}
    own["unix_socket" if values["HOST"].startswith("/") else "host"] = values["HOST"]
    options = _option_file(options) | {key: value for key, value in own.items() if value} | options
    if tls := options.get("ssl"):
        if not isinstance(tls, Mapping):
            raise BadSettings("tick cannot read OPTIONS['ssl']; write it as a dictionary with ca, cert and key")
        options = {f"ssl_{key}": tls[key] for key in ("ca", "cert", "key") if tls.get(key)} | options
        options.setdefault("ssl_mode", _mysql_tls_mode(options, tls))
    kept = {key: options[key] for key in ("user", "password", *_MYSQL_OPTIONS) if options.get(key)}
    return _url("mysql", options.get("host") or "localhost", options.get("port"), options.get("database"), kept)


def _mysql_tls_mode(options: Mapping[str, Any], tls: Mapping[str, Any]) -> str:
    if not (options.get("ssl_ca") or tls.get("capath")):
        return "required"
    return "verify_identity" if tls.get("check_hostname", True) else "verify_ca"


def _option_file(options: Mapping[str, Any]) -> dict[str, Any]:
    if not (path := options.get("read_default_file")):
        return {}
    from pymysql.optionfile import Parser

    parser = Parser()  # type: ignore[no-untyped-call,unused-ignore]
    parser.read(os.path.expanduser(path))
    groups = (group for group in ("client", options.get("read_default_group")) if group and parser.has_section(group))
    names = ((group, key) for group in groups for key, value in parser.items(group, raw=True) if value)
    return {_MYSQL_NAMES.get(key, key).replace("-", "_"): parser.get(group, key) for group, key in names}


def _url(scheme: str, host: object, port: object, name: object, options: dict[str, Any]) -> str:
    user, password = (quote(str(options.pop(key, "")), safe="") for key in ("user", "password"))
    login = f"{user}:{password}@" if password else f"{user}@" if user else ""
    address = (f"[{host}]" if ":" in str(host) else str(host or "")) + (f":{port}" if port else "")
    query = urlencode({key: value for key, value in options.items() if value is not None}, quote_via=quote)
    return f"{scheme}://{login}{address}/{quote(str(name or ''), safe='')}" + (f"?{query}" if query else "")
