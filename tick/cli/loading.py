"""Finds the app for a command."""

import atexit
import gc
from collections.abc import Mapping
from typing import Any

from tick.app import Tick
from tick.errors import BadSettings
from tick.loading import load_app


def load(given: Mapping[str, Any]) -> tuple[Tick, BadSettings | None]:
    app, error = load_app(**given)
    atexit.register(app.close)  # servers log a connection that ends without a goodbye
    return app, error


def imports_done() -> None:
    """What has been imported lives to the end: the garbage collector need never scan it again."""
    gc.freeze()
    gc.enable()
    gc.set_threshold(40_000)  # late imports and batches make many objects, and hardly any cycles
