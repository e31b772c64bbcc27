"""Sets Django up for `manage.py tick`, and for the processes that it and the web side start."""

import runpy
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import django
from django.apps import apps

from tick.app import Tick
from tick.errors import BadSettings

ONLY_SET_UP = "--only-set-up"
"""Makes `manage.py tick` return as soon as Django is set up."""


def load_app(config: str | Path | None = None, **overrides: Any) -> tuple[Tick, BadSettings | None]:
    """As `tick.loading.load_app`: the project's app and, if a tasks.py fails to import, the error."""
    if not apps.ready:
        _set_up(None)
    if not apps.is_installed("tick.django"):
        raise BadSettings('add "tick.django" to INSTALLED_APPS')
    from tick.django import project, test_mode

    app = project.app
    if test_mode.is_on():
        return app, None
    overrides.pop("app", None)
    app.configure(config, **overrides)
    app.source = project.source(config=config, **overrides)
    if app.import_error:
        app.discover()  # It may only have needed an app that was not ready yet.
    return app, BadSettings(app.import_error) if app.import_error else None


def load(manage_py: str | None = None, **given: Any) -> Tick:
    """For a new process."""
    if not apps.ready:
        _set_up(manage_py)
    return load_app(**given)[0]


def _set_up(manage_py: str | None) -> None:
    """Projects read .env files and install drivers in manage.py, so a new process goes through it too."""
    if manage_py:
        before, sys.argv = sys.argv, [manage_py, "tick", ONLY_SET_UP]
        try:
            with suppress(SystemExit):
                runpy.run_path(manage_py, run_name="__main__")
        finally:
            sys.argv = before
    if not apps.ready:
        try:
            django.setup()
        except Exception as error:
            raise BadSettings(f"Django could not be set up: {type(error).__name__}: {error}") from error
