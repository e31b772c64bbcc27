"""Keeps the libraries that tick calls out of the app's logs, since they log URLs, headers and rows with secrets."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_dropping = ContextVar("tick_drops_log_records", default=False)


class _RecordFactory:
    """Every logger makes its records through the factory, whatever filters and handlers the app has set up."""

    def __init__(self, make: Callable[..., logging.LogRecord]) -> None:
        self._make = make

    def __call__(self, *args: Any, **kwargs: Any) -> logging.LogRecord:
        record = self._make(*args, **kwargs)
        if _dropping.get():
            # No handler takes a level below NOTSET. Filters still see the record, so it is emptied too.
            record.levelno, record.msg, record.args, record.exc_info = logging.NOTSET - 1, "", (), None
        return record


@contextmanager
def unlogged() -> Iterator[None]:
    """Drops what this thread or coroutine logs meanwhile. The app's other threads log as before."""
    if not isinstance(factory := logging.getLogRecordFactory(), _RecordFactory):
        logging.setLogRecordFactory(_RecordFactory(factory))
    token = _dropping.set(True)
    try:
        # Sentry notes URLs and the values of statements without any logging, so it gets scopes that are thrown away.
        if (sentry := sys.modules.get("sentry_sdk.scope")) and hasattr(sentry, "use_isolation_scope"):  # from 2.0
            with sentry.use_isolation_scope(sentry.Scope()), sentry.use_scope(sentry.Scope()):
                yield
        else:
            yield
    finally:
        _dropping.reset(token)
