"""Tells observers of events, in order, on a thread of their own: one that fails or hangs holds up no task."""

import asyncio
import inspect
import queue
import threading
from collections.abc import Callable, Sequence
from typing import Any

from tick.events import Event

PATIENCE = 10.0
"""Seconds that one call may take before the tick stops waiting for observers."""

_BACKLOG = 10_000


class Observers:
    def __init__(
        self, observers: Sequence[tuple[type[Event], Callable[[Any], object]]], report: Callable[[str], None]
    ) -> None:
        self._observers, self._report = observers, report
        self._queue: queue.Queue[Event | None] = queue.Queue(_BACKLOG)
        self._calls = 0
        self._calling = ""
        self._hung = False
        self._thread = threading.Thread(target=self._deliver, daemon=True)
        self._thread.start()

    def tell(self, event: Event | None) -> None:
        if self._hung or (event and not any(isinstance(event, kind) for kind, _ in self._observers)):
            return
        try:
            self._queue.put(event, timeout=PATIENCE)
        except queue.Full:
            self._give_up()

    def close(self) -> None:
        self.tell(None)
        while self._thread.is_alive() and not self._hung:
            calls = self._calls
            self._thread.join(PATIENCE)
            if self._thread.is_alive() and self._calls == calls:
                self._give_up()

    def _give_up(self) -> None:
        self._hung = True
        self._report(f"observer {self._calling} did not return within {PATIENCE:.0f}s; later events were dropped")

    def _deliver(self) -> None:
        while event := self._queue.get():
            for kind, observer in self._observers:
                if isinstance(event, kind):
                    self._calling = getattr(observer, "__name__", repr(observer))
                    try:
                        if inspect.iscoroutine(returned := observer(event)):
                            asyncio.run(returned)
                    except BaseException as error:
                        self._report(f"observer {self._calling} failed: {type(error).__name__}: {error}"[:500])
                    self._calls += 1
