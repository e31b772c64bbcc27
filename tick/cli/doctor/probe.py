"""A tick's start-up, short of running anything: in this process, or in another with cron's bare environment."""

import json
import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from tick.app import Tick
from tick.cli.common import given_settings
from tick.config.accounts import own_account
from tick.config.crontab_line import WEB_ONLY
from tick.config.fingerprints import fingerprint
from tick.config.settings import Settings
from tick.config.urls import mask_url
from tick.errors import TickError
from tick.importers.crontab import CRON_PATH
from tick.loading import load_app
from tick.store import dialects

DEPTHS = ("app", "database")
_PATIENCE = 60
_HIDDEN = ("alerts", "heartbeat_url", "declarations")


@dataclass(frozen=True)
class StartUp:
    facts: dict[str, str] = field(default_factory=dict)  # secrets included: these only ever cross a pipe
    error: str | None = None


def missing_file(settings: Settings) -> Path | None:
    file = sqlite_file(settings)
    return file if file and not os.path.exists(file) else None


def sqlite_file(settings: Settings) -> Path | None:
    return dialects.of(settings.database_url).file(settings.database_url)


def facts_of(app: Tick) -> dict[str, str]:
    facts = {name.removeprefix("TICK_").lower(): value for name, value in app.settings.environ().items()}
    facts["database_url"] = app.settings.database_url
    facts["declarations"] = fingerprint(app.declarations, sorted(app.actions))
    return {name: value for name, value in facts.items() if name not in WEB_ONLY}


def start_up(depth: str) -> StartUp:
    try:
        app, error = load_app(**given_settings())
        if error:
            raise error
        if depth == "database" and not missing_file(app.settings):
            app.open()
            app.close()
    except TickError as failure:
        return StartUp(error=str(failure))
    return StartUp(facts_of(app))


def under_cron(command: str, home: str) -> StartUp:
    """Runs a shell line that ends in `tick doctor --probe`."""
    env = {"SHELL": "/bin/sh", "PATH": CRON_PATH, "HOME": home, "LOGNAME": own_account().name}
    try:
        done = subprocess.run(
            ["/bin/sh", "-c", command],
            cwd=home if os.access(home, os.X_OK) else "/",
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PATIENCE,
        )
    except subprocess.TimeoutExpired:
        return StartUp(error=f"it had not started up after {_PATIENCE} seconds")
    # The app may print too, as it is imported and as it exits.
    for line in done.stdout.splitlines():
        if line.startswith(b'{"facts": '):
            return StartUp(**json.loads(line))
    return StartUp(error=done.stderr.decode(errors="replace").strip()[-2000:] or f"exit {done.returncode}")


def differences(here: dict[str, str], there: StartUp) -> list[str]:
    if there.error:
        return [there.error]
    found = []
    for name in sorted({*here, *there.facts}):
        ours, theirs = (facts.get(name) or "unset" for facts in (here, there.facts))
        if ours != theirs and name in _HIDDEN:
            found.append(f"{name}: not the same as here")
        elif ours != theirs:
            show = mask_url if name.startswith("database") else str
            found.append(f"{name}: {show(theirs)}, but here {show(ours)}")
    return found
