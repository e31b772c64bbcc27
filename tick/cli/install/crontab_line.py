"""The crontab line that gives a tick, in cron's bare environment, the settings that this command was given."""

import os
import pwd
import shlex
import sys
import sysconfig
from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import blake2b
from pathlib import Path

from tick.cli.common import given_settings
from tick.config.settings import Settings, load_settings
from tick.config.urls import mask_url
from tick.importers.cronfile import escape

_WEB_ONLY = ("TICK_PING_PASSWORD", "TICK_ADMIN_PASSWORD", "TICK_TRUSTED_PROXIES", "TICK_WEB_COMMANDS")
_SECRETS = ("TICK_ALERTS", "TICK_HEARTBEAT_URL", "PGPASSWORD")
_LIBPQ = ("PGHOST", "PGPORT", "PGUSER", "PGPASSWORD", "PGDATABASE", "PGSERVICE", "PGSSLMODE", "PGOPTIONS")
_LIBPQ_FILES = ("PGPASSFILE", "PGSERVICEFILE", "PGSSLCERT", "PGSSLKEY", "PGSSLROOTCERT")


@dataclass(frozen=True)
class Launch:
    """How a shell with no variables of its own starts tick."""

    folder: Path | None
    variables: Mapping[str, str]
    secrets: Mapping[str, str]  # a crontab line shows in `ps`, the system log and mail, so these go in a file
    options: tuple[str, ...]

    @property
    def secrets_file(self) -> Path:
        """One for each set of settings. Its name survives a change of password."""
        urls = {name: mask_url(value) for name, value in self.secrets.items() if "DATABASE" in name}
        key = blake2b(ascii((self.folder, self.options, self.variables, urls)).encode(), digest_size=4)
        return Path.home() / f".config/tick/cron-{key.hexdigest()}.env"

    @property
    def secrets_text(self) -> str:
        return "".join(f"export {name}={shlex.quote(value)}\n" for name, value in self.secrets.items())

    @property
    def secrets_are_saved(self) -> bool:
        try:
            return not self.secrets or self.secrets_file.read_bytes() == os.fsencode(self.secrets_text)
        except OSError:
            return False

    @property
    def advice(self) -> str | None:
        """What must be done before the line works."""
        if self.secrets_are_saved:
            return None
        return (
            f"A secret cannot go in a crontab, so the line reads {' and '.join(self.secrets)} from a private file."
            " `tick install --write`, with the same options and variables, saves that file and adds the line."
        )

    def command(self, *words: str) -> str:
        steps = [f"cd {shlex.quote(str(self.folder))}"] if self.folder else []
        if self.secrets:
            steps.append(f". {shlex.quote(str(self.secrets_file))}")
        assignments = "".join(f"{name}={shlex.quote(value)} " for name, value in self.variables.items())
        return " && ".join([*steps, assignments + shlex.join([*program(), *words, *self.options])])

    def line(self, user: str | None = None) -> str:
        """With `user`, for a system crontab."""
        return " ".join(["* * * * *", *([user] if user else []), escape(self.command("run"))])


def program() -> list[str]:
    script = Path(sysconfig.get_path("scripts"), "tick")
    # Without -P, a file in the home directory could stand in for any module.
    return [str(script)] if os.access(script, os.X_OK) else [sys.executable, "-P", "-m", "tick"]


def account() -> tuple[str, str]:
    """The name and the home that cron gives this user."""
    try:
        entry = pwd.getpwuid(os.geteuid())
    except KeyError:
        return str(os.geteuid()), "/"
    return entry.pw_name, entry.pw_dir


def launch(effective: Settings) -> Launch:
    """`effective` includes what the app's code sets. That needs no carrying, since cron's tick imports it too."""
    given = given_settings()
    settings = load_settings(**given)
    values = settings.environ()
    exported = _exported(settings)
    as_options = {f"TICK_{name.upper()}": f"--{name.replace('_', '-')}" for name in given}
    carried = {
        name: value
        for name, value in values.items()
        if name not in ("TICK_CONFIG", *_WEB_ONLY)
        # An empty variable matters only where it clears a setting.
        and (name in as_options or (name in exported and (exported[name].strip() or not value)))
    }
    if effective.database_url.startswith("postgresql"):
        carried |= {name: exported[name] for name in _LIBPQ if exported.get(name)}
        carried |= {name: os.path.abspath(exported[name]) for name in _LIBPQ_FILES if exported.get(name)}
    if paths := os.environ.get("PYTHONPATH"):
        carried["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, paths.split(os.pathsep)))
    home = str(Path.home())
    if home != account()[1]:
        carried["HOME"] = home

    secrets = {name: value for name, value in carried.items() if _is_secret(name, value)}
    options = ["--config", str(settings.file)] if settings.file else []
    variables = {}
    for name, value in carried.items():
        if name in as_options and name not in secrets:
            options += [as_options[name], value]
        elif name not in secrets:
            variables[name] = value
    # With no settings file, the app and relative paths count from here; and cron's own directory may hold one.
    stay = not settings.file and (settings.app or settings.env_file or os.path.exists(f"{account()[1]}/tick.toml"))
    return Launch(settings.folder if stay else None, variables, secrets, tuple(options))


def _exported(settings: Settings) -> dict[str, str]:
    """The variables that this process has and cron's would lack: not those that `env_file` supplies."""
    from_file = {}
    if settings.env_file:
        from dotenv import dotenv_values

        from_file = dotenv_values(settings.env_file, interpolate=False, encoding="utf-8-sig")
        from_file.pop("TICK_ENV_FILE", None)
    return {name.upper(): value for name, value in os.environ.items() if from_file.get(name) != value}


def _is_secret(name: str, value: str) -> bool:
    return bool(value) and (name in _SECRETS or (name.startswith("TICK_DATABASE") and mask_url(value) != value))


def crontab_line(settings: Settings) -> str:
    """The line and, below it, whatever must be done before it works."""
    found = launch(settings)
    return "\n".join(filter(None, [found.line(), found.advice]))
