"""Looks after Django's connections round each run, as Django does round each request."""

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
