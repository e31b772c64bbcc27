"""Sends alerts from a thread while a tick works, so that they wait for no run and no run waits for them."""

import threading
from collections.abc import Callable
from contextlib import suppress

from tick.engine.report import Reporter
from tick.errors import Unavailable
from tick.model import Report

_FIRST_AFTER = 1.0
"""A tick that ends sooner alerts only at its end."""

_AT_MOST_EVERY = 3.0


class Alerting:
    def __init__(self, alert: Callable[[], None], reporter: Reporter) -> None:
        self._alert, self._reporter = alert, reporter
        self._thread: threading.Thread | None = None
        self._not_before = _FIRST_AFTER
        self._told: tuple[int, int] | None = None

    def check(self, report: Report) -> None:
        """Starts a round of alerts if none has been made yet, or something has gone wrong since the last."""
        now = self._reporter.elapsed
        state = report.failed, len(report.problems)
        if state != self._told and now >= self._not_before and not (self._thread and self._thread.is_alive()):
            self._told, self._not_before = state, now + _AT_MOST_EVERY
            self._thread = threading.Thread(target=self._send, daemon=True)
            self._thread.start()

    def _send(self) -> None:
        with suppress(Unavailable):
            self._alert()
            return
        self._told = None  # the next check tries again
