"""Whether Django's test runner or pytest-django is at work, and on which database."""

import sys
from typing import Any

from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper

from tick.django.settings import is_in_memory
from tick.errors import TickError

_real_names: dict[str, Any] = {}
_connections: dict[str, Any] = {}  # those of the thread that runs the tests, which is the first to ask


def is_on() -> bool:
    # pytest-django sets the test environment up only after collection, but blocks connections from the start.
    state = getattr(sys.modules.get("django.test.utils"), "_TestState", None)
    return hasattr(state, "saved_data") or BaseDatabaseWrapper.ensure_connection.__module__.startswith("pytest_django")


def note_real_databases() -> None:
    """Django renames its databases for tests in place, so their real names must be read at start-up."""
    for alias, values in connections.settings.items():
        _real_names.setdefault(alias, values["NAME"])


def connection(alias: str) -> Any:
    """The connection of the thread that runs the tests. It must lead to a test database."""
    found = _connections.get(alias) or connections[alias]
    name = found.settings_dict["NAME"]
    if name == _real_names.get(alias, name) != found.settings_dict["TEST"]["NAME"] and not is_in_memory(found):
        raise TickError(
            f"this test has no test database for {alias!r}, and tick will not use the real one; make it a"
            " django.test.TestCase, or mark it with pytest.mark.django_db"
        )
    return _connections.setdefault(alias, found)
