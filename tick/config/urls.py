"""Paths and database URLs, as people write them.

No message here repeats a URL: where it cannot be read, neither can its password be found.
"""

import os
import re
from pathlib import Path
from urllib.parse import quote, unquote

from tick.errors import BadSettings

_POSTGRESQL, _MYSQL = "postgresql+psycopg", "mysql+pymysql"
_DRIVERS = {"postgres": _POSTGRESQL, "postgresql": _POSTGRESQL, "mysql": _MYSQL, "mariadb": _MYSQL}
_URL_FORMS = "write postgresql://user:password@host/name, mysql://user:password@host/name or a file's path"
_ENCODE = "percent-encode the password (@ is %40, % is %25, / is %2F, # is %23, ? is %3F)"
_ADDRESS = r"(?:\[[\w:.%]+\]|[\w.-]*)(?::(?P<port>[0-9]{1,5}))?(?P<name>/[^@/?#]*)?(?:\?(?:[\w.-]+=[^&]*(?:&|$))*)?"
_ESCAPE = r"%[0-9a-fA-F]{2}"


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
    return f"{_DRIVERS[kind]}://{_server_part(rest)}"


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
        if address and 0 < int(address["port"] or 1) < 65536 and not re.match(r"[^:]*[/?]", login):
            readings.append((login, address))
    readings = [reading for reading in readings if reading[1]["name"]] or readings
    if not readings:
        raise BadSettings(f"the URL's host, port, database name or options cannot be read; {_URL_FORMS}")
    if len(readings) > 1:
        raise BadSettings(f"the URL is ambiguous: its password could end at more than one @; {_ENCODE}")
    login, address = readings[0]
    encoded = ":".join(_encoded(part) for part in login.split(":", 1))
    return (f"{encoded}@" if login else "") + address[0].replace("@", "%40")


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
    if home := os.environ.get("HOME"):
        return Path(home)
    import pwd

    try:
        return Path(pwd.getpwuid(os.geteuid()).pw_dir)
    except KeyError:
        return Path("/nonexistent")  # a container's anonymous user, which still works given a database_url


def parse_path(value: object, folder: Path) -> Path:
    text = parse_text(value)
    path = home() / text[2:] if text.partition("/")[0] == "~" else os.path.expanduser(text)
    return Path(os.path.abspath(folder / path))
