"""Finds the app: from the settings, and the other way round, as a name that another process can import."""

import sys
from pathlib import Path
from typing import Any

from tick.app import Tick, load_app, without_app
from tick.errors import BadSettings
from tick.settings import load_settings


def load(**given: Any) -> tuple[Tick, BadSettings | None]:
    """If the app cannot be imported but the settings name the database, returns a stand-in and the error."""
    settings = load_settings(**given)
    try:
        return load_app(**given), None
    except BadSettings as error:
        if settings.default_database:
            raise
        return without_app(settings), error


def import_name(app: Tick) -> str | None:
    """`module:attribute`, or None for an app that has no code to run."""
    if app.settings.app or not (app.actions or app.declarations or app.suppliers or app.observers):
        return app.settings.app
    for name in sorted(sys.modules, key=lambda name: (name != app.name, name == "__main__")):
        namespace = dict(getattr(sys.modules.get(name), "__dict__", {}))
        if attribute := next((key for key, value in namespace.items() if value is app), None):
            if name != "__main__":
                return f"{name}:{attribute}"
            if spec := namespace.get("__spec__"):
                return f"{spec.name}:{attribute}"
            if str(namespace.get("__file__")).endswith(".py"):
                return f"{Path(namespace['__file__']).stem}:{attribute}"
    raise BadSettings(
        f"tasks run in processes of their own, which cannot import the app {app.name}; "
        "keep it in a variable at the top of a module, or set `app` to module:attribute"
    )
