"""What a tick tells the outside. Most ticks have nothing to tell, so the rest is imported late."""

import threading
import time
from collections.abc import Callable

from tick.model import Report
from tick.store import problems
from tick.store.sent_alerts import key_of
from tick.tasks.context import Context

_RETRY_AFTER = 60.0


class _Alerter:
    def __init__(self, context: Context, report: Callable[[str], None]) -> None:
        self._context, self._report = context, report
        self._urls = {key_of(url): url for url in context.settings.alerts}
        self._retry_at: dict[str, float] = {}  # for the channels that have refused
        self._noted = False
        self._lock = threading.Lock()

    def __call__(self) -> None:
        with self._lock:
            if not self._noted:
                self._update_notes()
                self._noted = True
            if urls := {key: url for key, url in self._urls.items() if self._retry_at.get(key, 0) <= time.monotonic()}:
                from tick.maintenance import alerts

                for key, failure in alerts.tell(self._context, urls).items():
                    self._retry_at[key] = time.monotonic() + _RETRY_AFTER
                    self._report(failure)

    def _update_notes(self) -> None:
        """Notes whether the app imports, and forgets the refusals of channels that it no longer has."""
        context = self._context
        notes = [note for note in problems.noted(context.db) if note.origin == problems.origin(context.settings)]
        if notes or context.import_error:
            from tick.maintenance import app_import

            app_import.note(context, notes)
        for note in notes:
            if note.kind == "channel" and note.subject not in self._urls:
                problems.put(context.db, note.kind, note.subject, None)


def alerter(context: Context, report: Callable[[str], None]) -> Callable[[], None]:
    """For one tick: a function that sends the alerts that are due, as often as it is called and from any thread.

    `report` is told of a channel that refuses, which is then left alone for a minute.
    """
    return _Alerter(context, report)


def beat(context: Context, tick: Report, report: Callable[[str], None]) -> None:
    """Calls the heartbeat URL after a tick in which nothing failed."""
    if (url := context.settings.heartbeat_url) and tick.ok and not context.import_error:
        from tick.maintenance import channels

        if failure := channels.beat(url):
            report(failure)
