"""Keeps the libraries that tick calls out of the app's logs, since they log URLs, headers and rows with secrets."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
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
        yield
    finally:
        _dropping.reset(token)


@contextmanager
def untraced() -> Iterator[None]:
    """Like `unlogged`, for requests: Sentry notes their URLs as breadcrumbs and spans, without any logging."""
    with unlogged(), ExitStack() as stack:
        if scopes := sys.modules.get("sentry_sdk.scope"):
            stack.enter_context(scopes.use_isolation_scope(scopes.Scope()))
            stack.enter_context(scopes.use_scope(scopes.Scope()))
        yield
