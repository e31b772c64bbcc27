"""tick for Django projects: a backend for django.tasks, `manage.py tick`, and the backoffice behind Django's login."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tick.django.backend import Backend
    from tick.django.project import app

__all__ = ["Backend", "app"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        # On demand, since the backend needs django.tasks, which Django 5.2 lacks.
        if name not in __all__:
            raise AttributeError(f"module 'tick.django' has no attribute {name!r}")
        return getattr(import_module(f"tick.django.{'project' if name == 'app' else 'backend'}"), name)
