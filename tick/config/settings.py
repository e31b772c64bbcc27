"""Settings: an option wins over `TICK_<NAME>`, which wins over the settings file."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

from tick.config.files import read_env_file, read_text
from tick.config.scalars import parse_flag, parse_whole
from tick.config.urls import home, mask_url, normalise_url, parse_path, parse_text
from tick.errors import BadSettings, Invalid
from tick.schedule.durations import format_duration, parse_duration
from tick.schedule.times import parse_zone

SYSTEM_FILE = Path("/etc/tick/tick.toml")
_PASSWORD_HOLDERS = {
    "ping_password": "a third party holds it",
    "viewer_password": "viewers must not be able to change anything",
    "admin_password": "it opens everything",
}


# Parsers. Those that secrets go through never repeat the value.


def _program(value: object, folder: Path) -> str:
    return str(parse_path(value, folder)) if "/" in parse_text(value) else parse_text(value)


def _matching(pattern: str, form: str) -> Callable[[object], str]:
    def parse(value: object) -> str:
        if not re.fullmatch(pattern, text := parse_text(value)):
            raise BadSettings(f"must be {form}")
        return text

    return parse


def _host(value: object) -> str:
    name = parse_text(value).lower()
    if not re.fullmatch(r"[^\s,]{1,100}", name) or name == "*":
        raise BadSettings(f"{name!r:.120} must be a name of at most 100 characters, with no commas or spaces")
    return name


def _whole(low: int, high: int) -> Callable[[object], int]:
    return lambda value: parse_whole(value, low, high)


def _duration(least: float = 0) -> Callable[[Any], float]:
    def parse(value: Any) -> float:
        if (seconds := parse_duration(value)) < least:
            raise BadSettings(f"{value!r} must be at least {format_duration(least)}")
        return seconds

    return parse


def _size(value: object) -> int:
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) *(?:([km])i?)?b?", str(value).strip().lower())
    size = int(float(match[1]) * {"k": 1024, "m": 1024**2}.get(match[2], 1)) if match else 0
    if not 1024 <= size <= 1024**2:
        raise BadSettings(f"{value!r} must be a size from 1KB to 1MB, such as 64KB")
    return size


def _alerts(value: object) -> tuple[str, ...]:
    entries = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(entry, str) for entry in entries):
        raise BadSettings("must be a URL or a list of URLs, in quotes")
    one = _matching(r"\w+://.*", "Apprise URLs such as mailto://..., with %20 for any space inside one")
    return tuple(one(url) for entry in entries for url in str(entry).split())


def _setting(parse: Callable[..., object], *, secret: bool = False, relative: bool = False, **default: Any) -> Any:
    """Declares a setting. A `relative` one's parser also gets the folder that its paths count from."""
    return field(repr=not secret, metadata={"parse": parse, "relative": relative}, **default)


@dataclass(frozen=True)
class Settings:
    """What `load_settings` found. Durations are in seconds."""

    database_url: str = _setting(normalise_url, default="", secret=True, relative=True)
    app: str | None = _setting(_matching(r"[\w.-]+(:[\w.]+)?", "module:attribute, such as jobs:app"), default=None)
    env_file: Path | None = _setting(parse_path, default=None, relative=True)
    host: str = _setting(_host, default_factory=lambda: re.sub(r"[\s,]", "-", os.uname().nodename.lower())[:100])
    workers: int = _setting(_whole(1, 256), default=8)
    host_workers: int | None = _setting(_whole(1, 4096), default=None)  # None is four times `workers`
    stay: bool = _setting(parse_flag, default=False)
    budget: float = _setting(_duration(), default=55.0)
    lease: float = _setting(_duration(least=1), default=120.0)
    timezone: str | None = _setting(parse_zone, default=None)
    allow_commands: bool = _setting(parse_flag, default=False)  # loading turns it on for SQLite
    web_commands: bool = _setting(parse_flag, default=False)
    ping_password: str | None = _setting(parse_text, default=None, secret=True)
    admin_password: str | None = _setting(parse_text, default=None, secret=True)
    viewer_password: str | None = _setting(parse_text, default=None, secret=True)
    trusted_proxies: int = _setting(_whole(0, 16), default=0)
    output_limit: int = _setting(_size, default=65536)
    keep_runs: float = _setting(_duration(), default=30 * 86400.0)
    keep_failures: float = _setting(_duration(), default=90 * 86400.0)
    keep_count: int = _setting(_whole(0, 10**12), default=1_000_000)
    forget_hosts: float = _setting(_duration(), default=7 * 86400.0)
    late_after: float = _setting(_duration(), default=600.0)
    shutdown_grace: float = _setting(_duration(), default=30.0)
    supplier_timeout: float = _setting(_duration(least=0.001), default=30.0)
    alerts: tuple[str, ...] = _setting(_alerts, default=(), secret=True)
    heartbeat_url: str | None = _setting(_matching(r"(?i)https?://\S+", "an http(s):// URL"), default=None, secret=True)
    sendmail: str = _setting(_program, default="/usr/sbin/sendmail", relative=True)

    # Gathered name by name from every source, each URL read like `database_url`.
    databases: Mapping[str, str] = field(default_factory=dict, repr=False, hash=False)

    # Facts about the loading, which nobody can set.
    default_database: bool = False
    file: Path | None = None
    folder: Path = field(default_factory=Path.cwd)
    looked: tuple[str, ...] = field(default=(), compare=False)

    @property
    def safe_url(self) -> str:
        return mask_url(self.database_url)

    def environ(self) -> dict[str, str]:
        """The variables that give these settings, secrets included, to a `tick` started in `folder`."""
        values = {name: getattr(self, name) for name in _DECLARED} | {"config": self.file}
        values |= {f"databases_{name}": url for name, url in self.databases.items()}
        if self.default_database:
            values["database_url"] = None
        return {f"TICK_{name.upper()}": _written(value) for name, value in values.items()}


_DECLARED = {each.name: each for each in fields(Settings) if each.metadata}
SECRETS = tuple(name for name, each in _DECLARED.items() if not each.repr)


def _written(value: object) -> str:
    if isinstance(value, float):
        return format_duration(value)
    if isinstance(value, tuple):
        return " ".join(value)
    return "" if value is None else str(value)


# Loading


class _Given(NamedTuple):
    value: object
    label: str  # how to name it in an error
    folder: Path


def load_settings(config: str | Path | None = None, **overrides: object) -> Settings:
    """Reads every source, and adds the variables of `env_file` to the environment. Overrides of None are ignored."""
    try:
        here = Path.cwd()
    except OSError:
        raise BadSettings("the current directory no longer exists; change to one that does") from None
    file, looked = _find_file(config or os.environ.get("TICK_CONFIG", "").strip(), here)
    folder = file.parent if file else here
    from_file = _from_table(_read_toml(file), f" in {file}", folder) if file else {}
    options = _from_options(overrides, here)

    given = from_file | _from_environment(here, folder, {}) | options
    if "env_file" in given and (env_file := _parse("env_file", given["env_file"])):
        given = from_file | _from_environment(here, folder, _load_env_file(env_file)) | options
    return _build(given, here, file=file, folder=folder, looked=looked)


def parse_settings(folder: Path, **given: object) -> Settings:
    """Settings from these values and the defaults alone: no file and no variable is read. None is ignored."""
    return _build(_from_options(given, folder), folder, folder=folder)


def _from_options(given: Mapping[str, object], folder: Path) -> dict[str, _Given]:
    return _from_table({key: value for key, value in given.items() if value is not None}, "", folder)


def _build(given: Mapping[str, _Given], here: Path, **facts: Any) -> Settings:
    parsed = {name: _parse(name, each) for name, each in given.items()}
    values = {name: value for name, value in parsed.items() if name in _DECLARED}
    databases = {name.removeprefix("databases_"): url for name, url in parsed.items() if name not in _DECLARED}

    default_database = "database_url" not in values
    if default_database:
        values["database_url"] = normalise_url("~/.local/share/tick/tick.db", here)
    values.setdefault("allow_commands", values["database_url"].startswith("sqlite:"))
    keep_runs = values.get("keep_runs", Settings.keep_runs)
    if values.setdefault("keep_failures", max(keep_runs, Settings.keep_failures)) < keep_runs:
        raise BadSettings(
            f"{given['keep_failures'].label} is shorter than keep_runs ({format_duration(keep_runs)}), "
            "but failures are kept at least as long as other runs; raise it, or lower keep_runs"
        )
    for weaker, stronger in combinations(_PASSWORD_HOLDERS, 2):
        if values.get(weaker) and values[weaker] == values.get(stronger):
            raise BadSettings(f"{weaker} is the same as {stronger}, but {_PASSWORD_HOLDERS[weaker]}; choose another")
    return Settings(**values, databases=databases, default_database=default_database, **facts)


def _parse(name: str, given: _Given) -> Any:
    declared = _DECLARED.get(name, _DECLARED["database_url"])
    parse, relative = declared.metadata["parse"], declared.metadata["relative"]
    if declared.default is None and isinstance(given.value, str) and not given.value.strip():
        return None
    try:
        return parse(given.value, given.folder) if relative else parse(given.value)
    except (BadSettings, Invalid) as error:
        raise BadSettings(f"{given.label}: {error}") from None


def _find_file(named: str | Path, here: Path) -> tuple[Path | None, tuple[str, ...]]:
    if named:
        file = _parse("env_file", _Given(named, "the settings file's path", here))
        return file, (str(file),)
    local = here / "tick.toml"
    looked = []
    for file in (local, home() / ".config/tick/tick.toml", SYSTEM_FILE):
        try:
            owners = {file.lstat().st_uid, file.stat().st_uid}
        except OSError as error:
            looked.append(f"{file} (permission denied)" if isinstance(error, PermissionError) else str(file))
            continue
        # Settings name code to run, so a file that another user left in a shared folder must not be obeyed.
        if file is local and owners != {os.geteuid()}:
            looked.append(f"{file} (ignored: another user owns it)")
            continue
        return file, (*looked, str(file))
    return None, tuple(looked)


def _read_toml(file: Path) -> dict[str, Any]:
    import tomllib

    try:
        return tomllib.loads(read_text(file, "settings file"))
    except ValueError as error:
        raise BadSettings(f'{file} is not valid TOML: {error}; write lines like lease = "2m"') from None


def _load_env_file(file: Path) -> dict[str, str]:
    """Adds the file's variables to the environment, where they are not set already, and returns them."""
    # The two that led to this file are settled; exporting them would send the next load elsewhere.
    settled = ("TICK_CONFIG", "TICK_ENV_FILE")
    variables = {name: value for name, value in read_env_file(file).items() if name.upper() not in settled}
    for name, value in variables.items():
        os.environ.setdefault(name, value)
    return variables


def _from_table(table: Mapping[str, object], where: str, folder: Path) -> dict[str, _Given]:
    entries = []
    for key, value in table.items():
        name = key.strip().lower().replace("-", "_")
        if name in _DECLARED:
            entries.append((name, value))
        elif name != "databases":
            near = _nearest(name, [*_DECLARED, "databases"], 0.6)
            way_out = f"did you mean {near}?" if near else f"the settings are {', '.join(_DECLARED)} and databases"
            raise BadSettings(f"unknown setting {key!r}{where}; {way_out}")
        elif not isinstance(value, Mapping):
            raise BadSettings(f"databases{where} must be a table of names and URLs; tick's own is database_url")
        else:
            entries += [(_database_key(each, where), url) for each, url in value.items()]
    given: dict[str, _Given] = {}
    for name, value in entries:
        label = name.replace("databases_", "databases.", 1) + where
        if name in given:
            raise BadSettings(f"{label} is set twice; keep one")
        given[name] = _Given(value, label, folder)
    return given


def _database_key(name: str, where: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]+", name):
        raise BadSettings(f"database name {name!r}{where} may hold only letters, digits, - and _")
    # A line added at the end of a file lands in its last table, where it would pass for a SQLite path.
    if name.lower() in _DECLARED and name.lower() != "app":
        raise BadSettings(f"the setting {name}{where} is among the named databases; move it above [databases]")
    return f"databases_{name.lower()}"


def _from_environment(here: Path, folder: Path, from_env_file: Mapping[str, str]) -> dict[str, _Given]:
    given = {}
    for key in sorted((key for key in os.environ if key.upper().startswith("TICK_")), reverse=True):
        name, value = key[5:].lower(), os.environ[key]
        if name.startswith("databases_"):
            name = _database_key(name.removeprefix("databases_"), f" in {key}")
        elif name not in _DECLARED:
            # Kubernetes adds variables like TICK_PORT and TICK_DATABASE_SERVICE_HOST for each service.
            foreign = name == "config" or re.search(r"^test_|(^|_)(port|service)(_|$)", name)
            if not foreign and (near := _nearest(name, [*_DECLARED, "config"], 0.8)):
                raise BadSettings(f"unknown variable {key!r}; did you mean TICK_{near.upper()}?")
            continue
        # An empty variable clears a setting that can be empty, and says nothing about any other.
        if value.strip() or (name in _DECLARED and _DECLARED[name].default in (None, ())):
            given[name] = _Given(value, key, folder if from_env_file.get(key) == value else here)
    return given


def _nearest(name: str, names: Iterable[str], cutoff: float) -> str | None:
    from difflib import get_close_matches

    return "database_url" if name == "database" else next(iter(get_close_matches(name, names, 1, cutoff)), None)
