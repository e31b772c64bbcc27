"""Finds the name under which another process can import an app."""

import sys
from pathlib import Path

from tick.app import Tick
from tick.errors import BadSettings


def import_name(app: Tick) -> str | None:
    """`module:attribute`, or None for an app that has no code to run."""
    if app.source or app.settings.app or not (app.actions or app.declarations or app.suppliers or app.observers):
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
