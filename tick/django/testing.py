"""What takes the place of the real database, and of the clock, while Django's tests run."""

import atexit
import tempfile
from collections.abc import Awaitable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, tzinfo
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock
from weakref import WeakKeyDictionary

from asgiref.sync import async_to_sync
from django.db import DatabaseError, connections, transaction
from django.test import TestCase
from django.utils import timezone

from tick.app import Tick
from tick.config.settings import Settings, parse_settings
from tick.django import settings, test_mode
from tick.store.borrowed import BorrowedDatabase
from tick.store.database import Database
from tick.tasks.context import Context
from tick.testing import Clock, inline_context, throwaway_database

_contexts: WeakKeyDictionary[Tick, Context | None] = WeakKeyDictionary()
_throwaways = ExitStack()
atexit.register(_throwaways.close)


def context_for(app: Tick) -> Context | None:
    """For a `Tick` that the project made itself: a throw-away database, which lasts as long as the process."""
    if not test_mode.is_on():
        return None
    if app not in _contexts:
        app.run_hooks.insert(0, run_in_test_transaction)
        _contexts[app] = None if _is_temporary(app) else context_on(app, _throwaway())
    return _contexts[app]


def _throwaway() -> Database:
    return _throwaways.enter_context(throwaway_database({}))


def _is_temporary(app: Tick) -> bool:
    """Whether the app's own code names a file that is yet to be made in the temporary folder, as a test would."""
    file = Path(str(app._overrides.get("database_url")).removeprefix("sqlite:///"))
    return file.is_relative_to(tempfile.gettempdir()) and not file.exists()


def context_on(app: Tick, db: Database) -> Context:
    keep_queries_on_this_thread(app)
    return inline_context(app, db, lambda: datetime.now(UTC))


def keep_queries_on_this_thread(app: Tick) -> None:
    """Under `async_to_sync`, a coroutine's queries come back to the test's thread, and so to its connection."""

    async def finish(awaitable: Awaitable[Any]) -> Any:
        return await awaitable

    vars(app)["finish_in_test"] = lambda awaitable: async_to_sync(finish)(awaitable)


def settings_for(values: Mapping[str, Any]) -> Settings:
    """Settings whose URL names the test database. No file stands behind that of one in memory."""
    in_memory = settings.is_in_memory(connections[settings.alias()])
    url = "/nonexistent/in-memory.db" if in_memory else settings.database_url()
    return parse_settings(Path.cwd(), **{**values, "database_url": url})


def borrow_database(values: Mapping[str, Any]) -> Database:
    """tick's tables in the test database, as the test's own transaction sees them."""
    return BorrowedDatabase(settings_for(values), partial(_lend, settings.alias()))


def _lend(alias: str) -> tuple[Any, bool]:
    connection = test_mode.connection(alias)
    if connection is connections[alias]:
        connection.cursor().close()  # This connects, or is refused in a test that may not use the database.
    return connection.connection, not connection.autocommit


@contextmanager
def following(clock: Clock) -> Iterator[None]:
    """Has `timezone.now()` follow the clock, under whichever name it was imported."""

    class AnyDatetime(type):
        def __instancecheck__(cls, value: object) -> bool:
            return isinstance(value, datetime)

    class Simulated(metaclass=AnyDatetime):
        @staticmethod
        def now(tz: tzinfo | None = None) -> datetime:
            return clock().astimezone(tz).replace(tzinfo=tz)

    with mock.patch.object(timezone, "datetime", Simulated):
        yield


@contextmanager
def run_in_test_transaction() -> Iterator[None]:
    """Inside a TestCase, a run's `on_commit` callbacks are called, and its failed query spoils nothing after it."""
    with ExitStack() as stack:
        for connection in connections.all(initialized_only=True):
            if connection.in_atomic_block:
                stack.enter_context(TestCase.captureOnCommitCallbacks(using=connection.alias, execute=True))
                # `close_old_connections` would take the test's transaction for one that a run has left open.
                stack.enter_context(mock.patch.object(connection, "close_if_unusable_or_obsolete"))
                block = transaction.atomic(connection.alias)
                block._from_testcase = True  # This lets the run use atomic(durable=True).
                block.__enter__()
                stack.callback(_leave, block)
        yield


def _leave(block: Any) -> None:
    """Outside a test, a run's writes would stand though it raised. So they do here, unless the database objects."""
    with suppress(DatabaseError):
        block.__exit__(None, None, None)
