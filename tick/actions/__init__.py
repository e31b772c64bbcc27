"""The built-in actions. Each is imported when it is first needed."""

from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from typing import Any

from tick.registry import Action
from tick.store.database import Database


def built_in(name: str, db: Database) -> Action:
    run: Callable[..., Any] = import_module(f"tick.actions.{name}").run
    return Action(name, partial(run, db))


def check(name: str, db: Database, params: Mapping[str, Any] | None) -> None:
    """Raises Invalid unless a built-in action could run with these parameters."""
    built_in(name, db).check(params)
    import_module(f"tick.actions.{name}").check(db, params or {})
