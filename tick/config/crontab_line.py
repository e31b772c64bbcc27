"""The crontab line that gives a tick, in cron's bare environment, the settings that this process was given."""

import os
import re
import shlex
import sysconfig
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from pathlib import Path

from tick.config.accounts import own_account
from tick.config.files import read_env_file
from tick.config.program import find_manage_py, import_folder, program, python
from tick.config.settings import Settings, load_settings
from tick.config.urls import home, mask_url
from tick.model import AppSource

WEB_ONLY = ("ping_password", "admin_password", "viewer_password", "trusted_proxies", "web_commands")
_DJANGO_APP = "tick.django:app"
_SECRETS = ("TICK_ALERTS", "TICK_HEARTBEAT_URL", "PGPASSWORD")
_LIBPQ = ("PGHOST", "PGPORT", "PGUSER", "PGPASSWORD", "PGDATABASE", "PGSERVICE", "PGSSLMODE", "PGOPTIONS")
_LIBPQ_FILES = ("PGPASSFILE", "PGSERVICEFILE", "PGSSLCERT", "PGSSLKEY", "PGSSLROOTCERT")


@dataclass(frozen=True)
class Launch:
    """How a shell with no variables of its own starts tick."""

    program: tuple[str, ...]
    folder: Path | None
    variables: Mapping[str, str]
    secrets: Mapping[str, str]  # a crontab line shows in `ps`, the system log and mail, so these go in a file
    options: tuple[str, ...]

    @property
    def secrets_file(self) -> Path:
        """One for each set of settings. Its name survives a change of password."""
        urls = {name: mask_url(value) for name, value in self.secrets.items() if "DATABASE" in name}
        key = blake2b(ascii((self.folder, self.options, self.variables, urls)).encode(), digest_size=4)
        return home() / f".config/tick/cron-{key.hexdigest()}.env"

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
        return " && ".join([*steps, assignments + shlex.join([*self.program, *words, *self.options])])

    def line(self, user: str | None = None) -> str:
        """With `user`, for a system crontab."""
        return " ".join(["* * * * *", *([user] if user else []), escape(self.command("run"))])


def escape(command: str) -> str:
    """A shell line as a crontab spells it. Crons disagree on doubled backslashes, so it doubles only what it must."""
    return re.sub(r"%|\\(?=[\\%])", r"\\\g<0>", command)


def launch(effective: Settings, source: AppSource | None) -> Launch:
    """How cron starts the app that has these settings and this source.

    `effective` includes what the app's code sets. That needs no carrying, since cron's tick imports it too.
    """
    if effective.app == _DJANGO_APP:
        return _through_django(effective)
    given = dict(source.arguments) if source else {"config": effective.file, "app": effective.app}
    settings = load_settings(**given)
    exported = _exported(settings)
    as_options = {f"TICK_{name.upper()}": f"--{name.replace('_', '-')}" for name, value in given.items() if value}
    carried = {
        name: value
        for name, value in _carried_settings(settings).items()
        # An empty variable matters only where it clears a setting.
        if name in as_options or (name in exported and (exported[name].strip() or not value))
    }
    carried |= _beside_settings(effective, exported, _folder_to_add(settings))
    # With no settings file, the app and relative paths count from here; and cron's own directory may hold one.
    other_file = Path(own_account().home, "tick.toml")
    needs_folder = not settings.file and (settings.app or settings.env_file or os.path.exists(other_file))
    options = ["--config", str(settings.file)] if settings.file else []
    return _launch(program(), settings.folder if needs_folder else None, carried, as_options, options)


def _through_django(settings: Settings) -> Launch:
    """The project holds the settings, and its manage.py finds the project."""
    exported = _exported(settings)
    names = [name for name in ("DJANGO_SETTINGS_MODULE", *_carried_settings(settings)) if name != "TICK_APP"]
    carried = {name: exported[name] for name in names if exported.get(name)} | _beside_settings(settings, exported)
    if script := find_manage_py():
        return _launch([python(), str(script), "tick"], script.parent, carried, {}, [])
    project = import_folder(exported.get("DJANGO_SETTINGS_MODULE")) or settings.folder
    return _launch([python(), "-m", "django", "tick"], project, carried, {}, [])


def _launch(
    words: Sequence[str],
    folder: Path | None,
    carried: Mapping[str, str],
    as_options: Mapping[str, str],
    options: list[str],
) -> Launch:
    """Sorts what must reach cron's tick into options, variables and secrets."""
    variables, secrets = {}, {}
    for name, value in carried.items():
        if _is_secret(name, value):
            secrets[name] = value
        elif name in as_options:
            options = [*options, as_options[name], value]
        else:
            variables[name] = value
    return Launch(tuple(words), folder, variables, secrets, tuple(options))


def _carried_settings(settings: Settings) -> dict[str, str]:
    left_out = {f"TICK_{name.upper()}" for name in ("config", *WEB_ONLY)}
    return {name: value for name, value in settings.environ().items() if name not in left_out}


def _beside_settings(settings: Settings, exported: Mapping[str, str], app_folder: str | None = None) -> dict[str, str]:
    """The variables by which libpq finds the database, and Python the app."""
    carried: dict[str, str] = {}
    if settings.database_url.startswith("postgresql"):
        carried |= {name: exported[name] for name in _LIBPQ if exported.get(name)}
        carried |= {name: os.path.abspath(exported[name]) for name in _LIBPQ_FILES if exported.get(name)}
    paths = os.environ["PYTHONPATH"].split(os.pathsep) if os.environ.get("PYTHONPATH") else []
    if paths := paths + ([app_folder] if app_folder else []):
        carried["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(map(os.path.abspath, paths)))
    if str(home()) != own_account().home:
        carried["HOME"] = str(home())
    return carried


def _folder_to_add(settings: Settings) -> str | None:
    """The folder that the app was imported from, if cron's tick would not look there. Web servers add such folders."""
    folder = import_folder(settings.app)
    return None if folder in (None, settings.folder, Path(sysconfig.get_path("purelib"))) else str(folder)


def _exported(settings: Settings) -> dict[str, str]:
    """The variables that this process has and cron's would lack: not those that `env_file` supplies."""
    from_file = read_env_file(settings.env_file) if settings.env_file else {}
    from_file.pop("TICK_ENV_FILE", None)
    return {name.upper(): value for name, value in os.environ.items() if from_file.get(name) != value}


def _is_secret(name: str, value: str) -> bool:
    return bool(value) and (name in _SECRETS or (name.startswith("TICK_DATABASE") and mask_url(value) != value))


def crontab_line(settings: Settings, source: AppSource | None) -> str:
    """The line and, below it, whatever must be done before it works."""
    found = launch(settings, source)
    return "\n".join(filter(None, [found.line(), found.advice]))
