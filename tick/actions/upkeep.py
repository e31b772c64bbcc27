"""Reclaims space in tick's own tables and refreshes their statistics."""

from collections.abc import Mapping
from typing import Any

from tick.errors import RunFailed, Unavailable
from tick.store import upkeep
from tick.store.database import Database
from tick.workers.current import current


def run(db: Database, /) -> None:
    """Vacuums and analyses tick's own tables."""
    try:
        for step in upkeep.tidy(db, current().task):
            print(step)
    except Unavailable as error:
        raise RunFailed(str(error)) from None


def check(db: Database, params: Mapping[str, Any]) -> None:
    """It takes no parameters, which its signature already says."""
