"""Reclaims space in tick's own tables and refreshes their statistics."""

from collections.abc import Mapping
from typing import Any

from tick.store import upkeep
from tick.store.database import Database


def run(db: Database, /) -> None:
    """Vacuums and analyses tick's own tables."""
    for step in upkeep.tidy(db):
        print(step)


def check(db: Database, params: Mapping[str, Any]) -> None:
    """It takes no parameters, which its signature already says."""
