"""Paths and database URLs, as people write them.

No message here repeats a URL: where it cannot be read, neither can its password be found.
"""

import os
import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

from tick.config.accounts import own_account
from tick.errors import BadSettings

_POSTGRESQL, _MYSQL = "postgresql+psycopg", "mysql+pymysql"
_DRIVERS = {"postgres": _POSTGRESQL, "postgresql": _POSTGRESQL, "mysql": _MYSQL, "mariadb": _MYSQL}
_URL_FORMS = "write postgresql://user:password@host/name, mysql://user:password@host/name or a file's path"
_ENCODE = "percent-encode the password (@ is %40, % is %25, / is %2F, # is %23, ? is %3F)"
_HOST = r"(?:\[[\w:.%]+\]|%2[fF][\w.%-]*|[\w.-]*)(?::[0-9]{1,5})?"  # A socket's path is percent-encoded.
_ADDRESS = rf"(?P<hosts>{_HOST}(?:, ?{_HOST})*)(?P<rest>(?P<name>/[^@/?#]*)?(?:\?(?:[\w.-]+=[^&]*(?:&|$))*)?)"
_ESCAPE = r"%[0-9a-fA-F]{2}"


class ServerURL(NamedTuple):
    user: str
    password: str
    hosts: list[tuple[str, int | None]]  # each a name, an address or a socket's path, with its port
    database: str
    query: str


def normalise_url(text: str, folder: Path) -> str:
    """A database URL or file path, as pasted, in the form that SQLAlchemy reads. Paths count from `folder`."""
    text = parse_text(text)
    scheme = re.match(r"([A-Za-z][A-Za-z0-9]*)(?:\+\w+)?://", text)
    if not scheme:
        if not text or "://" in text or (text != ":memory:" and re.match(r"[^/]*[:=@]", text)):
            raise BadSettings(f"this is neither a database URL nor a path; {_URL_FORMS}")
        return _sqlite_url(text, "", folder)
    kind, rest = scheme[1].lower(), text[scheme.end() :]
    if kind in ("sqlite", "sqlite3"):
        if rest and not rest.startswith(("/", ":memory:")):
            raise BadSettings("a SQLite URL has no host; write sqlite:///relative.db or sqlite:////absolute.db")
        path, _, query = rest.removeprefix("/").partition("?")
        return _sqlite_url(unquote(path), query, folder)
    if kind not in _DRIVERS:
        raise BadSettings(f"{kind}:// is not a database that tick supports; {_URL_FORMS}")
    address, _, query = _server_part(rest).partition("?")
    options = [option for option in query.split("&") if option]
    if _DRIVERS[kind] == _POSTGRESQL:
        address, options = _with_hosts_listed(address, _for_libpq(options))
    return f"{_DRIVERS[kind]}://{address}?{'&'.join(options)}".removesuffix("?")


def _sqlite_url(path: str, query: str, folder: Path) -> str:
    if not path or path.startswith((":memory:", "file::memory:")) or "mode=memory" in query:
        raise BadSettings("an in-memory SQLite database is gone when each tick exits; give a file's path")
    if path.startswith("file:"):
        raise BadSettings("SQLite's file: form is not supported; give the file's path alone")
    file = str(parse_path(path, folder))
    if re.search(rf"\?|{_ESCAPE}", file):
        raise BadSettings("the SQLite file's path holds ? or a %XX sequence, which a URL would misread; rename it")
    return f"sqlite:///{file}?{query}" if query else f"sqlite:///{file}"


def _server_part(text: str) -> str:
    """`user:password@host/name?options`, encoded. A raw password may hold any delimiter, so each @ is tried."""
    readings = []
    for cut in (-1, *(at.start() for at in re.finditer("@", text))):
        login, address = text[: max(cut, 0)], re.fullmatch(_ADDRESS, text[cut + 1 :])
        ports = [port for _, port in _hosts(address["hosts"]) if port is not None] if address else []
        if address and all(0 < port < 65536 for port in ports) and not re.match(r"[^:]*[/?]", login):
            readings.append((login, address))
    readings = [reading for reading in readings if reading[1]["name"]] or readings
    if not readings:
        raise BadSettings(f"the URL's host, port, database name or options cannot be read; {_URL_FORMS}")
    if len(readings) > 1:
        raise BadSettings(f"the URL is ambiguous: its password could end at more than one @; {_ENCODE}")
    login, address = readings[0]
    encoded = ":".join(_encoded(part) for part in login.split(":", 1))
    return (f"{encoded}@" if login else "") + address["hosts"].replace(" ", "") + address["rest"].replace("@", "%40")


def _for_libpq(options: list[str]) -> list[str]:
    """An app on asyncpg passes its own URL, whose options are spelt differently or mean nothing to libpq."""
    kept = []
    for name, _, value in (option.partition("=") for option in options):
        if name == "ssl":
            name, value = "sslmode", {"true": "require", "false": "disable"}.get(value.lower(), value)
        if name not in ("prepared_statement_cache_size", "statement_cache_size", "async_fallback"):
            # libpq would refuse a stray %, with an error that quotes the value, which may be a password.
            kept.append(f"{name}={re.sub(f'(?!{_ESCAPE})%', '%25', value)}")
    return kept


def _with_hosts_listed(address: str, options: list[str]) -> tuple[str, list[str]]:
    """SQLAlchemy spells several hosts as `?host=a:5432&host=b:5432`, of which libpq would take only the last."""
    hosts = [quote(unquote(option[5:]), safe=":[]") for option in options if option.startswith("host=")]
    login, at, rest = address.rpartition("@")
    if len(hosts) < 2 or rest.partition("/")[0]:
        return address, options
    return f"{login}{at}{','.join(hosts)}{rest}", [option for option in options if not option.startswith("host=")]


def _hosts(text: str) -> list[tuple[str, int | None]]:
    found = (re.split(r":(?=[0-9]+$)", each.strip()) for each in text.split(","))
    return [(unquote(host.strip("[]")), int(port[0]) if port else None) for host, *port in found]


def split_server_url(url: str) -> ServerURL:
    """The parts of a URL that `normalise_url` returned, decoded."""
    login, _, rest = url.partition("://")[2].rpartition("@")
    user, _, password = login.partition(":")
    address, _, query = rest.partition("?")
    hosts, _, database = address.partition("/")
    return ServerURL(unquote(user), unquote(password), _hosts(hosts), unquote(database), query)


def _encoded(text: str) -> str:
    """A user name or password, percent-encoded once whether or not it came so."""
    try:
        decoded = unquote(text, errors="strict")
    except UnicodeDecodeError:
        decoded = text
    if decoded != text and re.search(r"[@/#?%]", re.sub(_ESCAPE, "", text)):
        raise BadSettings(f"the URL is ambiguous: its password mixes %XX escapes with raw delimiters; {_ENCODE}")
    return quote(decoded, safe="")


def mask_url(url: str) -> str:
    """The URL with its password hidden, also where that is an option. In doubt it hides more."""
    option = r"(?i)([?&;][\w.-]*(?:pass|pwd|secret|token|key)[\w.-]*=)[^&]*"
    login = re.match(r"(?s)((?:[^:/]*://)?+[^:/]*:)(.*)@", url)
    if not login:
        return re.sub(option, r"\1***", url)
    if re.search(option, login[2]):
        return f"{login[1]}***"
    return f"{login[1]}***@" + re.sub(option, r"\1***", url[login.end() :])


def parse_text(value: object) -> str:
    if not isinstance(value, str | Path):
        raise BadSettings(f"must be text in quotes, not {type(value).__name__}")
    text = str(value).strip()
    if re.search("[\x00-\x1f\x7f\ud800-\udfff]", text):
        raise BadSettings("holds a control character or is not UTF-8; type it again")
    return text


def home() -> Path:
    return Path(os.environ.get("HOME") or own_account().home)


def parse_path(value: object, folder: Path) -> Path:
    text = parse_text(value)
    path = home() / text[2:] if text.partition("/")[0] == "~" else os.path.expanduser(text)
    return Path(os.path.abspath(folder / path))
