"""Sends a task's exception to Sentry, if the app has set Sentry up. tick never imports it."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from tick.workers.messages import Job


def active_sdk() -> Any:
    sdk = sys.modules.get("sentry_sdk")
    return sdk if sdk and sdk.get_client().is_active() else None


def enter_scope(sdk: Any, job: Job) -> ExitStack:
    """Until it is closed, tags whatever is sent, and keeps the run's own tags and breadcrumbs from the next."""
    stack = ExitStack()
    scope = stack.enter_context(sdk.isolation_scope())
    scope.set_tags({"task": job.task, "action": job.action, "attempt": job.attempt})
    scope.set_transaction_name(job.action)
    return stack


@contextmanager
def muted() -> Iterator[None]:
    """Keeps log lines from becoming events, for a failure that Sentry has already."""
    if sdk := active_sdk():
        with sdk.new_scope() as scope:
            scope.add_event_processor(lambda *_: None)
            yield
    else:
        yield
