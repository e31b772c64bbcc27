"""Looks after Django's connections round each run, as Django does round each request."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from asgiref.sync import sync_to_async
from django.db import connections
from django.utils import timezone, translation


def _close_old(*, only_broken: bool = False) -> None:
    for connection in connections.all(initialized_only=True):
        connection.queries_log.clear()
        if connection.errors_occurred or not only_broken:
            connection.close_if_unusable_or_obsolete()


class AroundRun:
    """An `around_run` hook, with one form for plain functions and one for coroutines."""

    _async_runs = 0

    def __enter__(self) -> None:
        _close_old()

    def __exit__(self, *_: object) -> None:
        _close_old()
        timezone.deactivate()
        translation.deactivate()

    # The ORM works on one thread for all the runs of a loop, so one run must not close what another is reading from.

    async def __aenter__(self) -> None:
        await sync_to_async(_close_old)(only_broken=AroundRun._async_runs > 0)
        AroundRun._async_runs += 1

    async def __aexit__(self, *_: object) -> None:
        AroundRun._async_runs -= 1
        await sync_to_async(_close_old)(only_broken=AroundRun._async_runs > 0)


class AroundTestRun:
    """Its counterpart for runs in a test's own process. They use the test's connections, and close none."""

    def __init__(self, owned: Sequence[Any]) -> None:
        self._owned = owned
        self._stack = ExitStack()

    def __enter__(self) -> None:
        from tick.django.testing import run_in_test_transaction

        self._stack.enter_context(run_in_test_transaction())

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _enter_on_orm_thread(self) -> None:
        for connection in self._owned:
            connection.inc_thread_sharing()
            self._stack.callback(connection.dec_thread_sharing)
            self._stack.callback(connections.__setitem__, connection.alias, connections[connection.alias])
            connections[connection.alias] = connection
        self.__enter__()

    async def __aenter__(self) -> None:
        await sync_to_async(self._enter_on_orm_thread)()

    async def __aexit__(self, *_: object) -> None:
        await sync_to_async(self._stack.close)()
