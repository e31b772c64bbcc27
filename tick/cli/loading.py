"""Finds the app for a command."""

import atexit
import gc
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tick.app import Tick, load_app, without_app
from tick.errors import BadSettings
from tick.settings import load_settings


def load(given: Mapping[str, Any]) -> tuple[Tick, BadSettings | None]:
    """If the app cannot be imported but the settings name the database, returns a stand-in and the error.

    A broken deploy must not keep stored commands from running, nor an operator from looking and pausing.
    """
    settings = load_settings(**given)
    try:
        app, error = load_app(**given), None
    except BadSettings as failure:
        if settings.default_database:
            raise
        app, error = without_app(replace(settings, heartbeat_url=None)), failure
    atexit.register(app.close)  # servers log a connection that ends without a goodbye
    return app, error


def imports_done() -> None:
    """What has been imported lives to the end: never scanning it again also keeps forked workers' pages shared."""
    gc.freeze()
    gc.enable()
    gc.set_threshold(20_000)
