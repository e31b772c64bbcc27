"""Tells observers of events, in order, on a thread of their own: one that fails or hangs holds up no task."""

import asyncio
import inspect
import queue
import threading
from collections.abc import Callable, Sequence
from typing import Any

from tick import events
from tick.events import Event
from tick.model import Claim, Report, Run

PATIENCE = 10.0
"""Seconds that one call may take before the tick stops waiting for observers."""

_BACKLOG = 10_000


class Observers:
    def __init__(
        self, host: str, observers: Sequence[tuple[type[Event], Callable[[Any], object]]], report: Callable[[str], None]
    ) -> None:
        self._host, self._observers, self._report = host, observers, report
        self._queue: queue.Queue[Event | None] = queue.Queue(_BACKLOG)
        self._calls = 0
        self._calling = ""
        self._hung = False
        self._thread = threading.Thread(target=self._deliver, daemon=True)
        self._thread.start()

    def tick_started(self, trigger: str) -> None:
        self._tell(events.TickStarted(self._host, trigger))

    def tick_stopped(self, report: Report) -> None:
        self._tell(events.TickStopped(self._host, report))

    def run_started(self, claim: Claim) -> None:
        self._tell(events.RunStarted(self._host, claim.task.name, claim.slot.scheduled_for, claim.task.attempt))

    def run_finished(self, run: Run) -> None:
        self._tell(events.RunFinished(self._host, run))

    def synced(self, registered: Sequence[str], retired: Sequence[str]) -> None:
        for kind, names in ((events.TaskRegistered, registered), (events.TaskRetired, retired)):
            for name in names:
                self._tell(kind(self._host, name))

    def _tell(self, event: Event | None) -> None:
        if self._hung or (event and not any(isinstance(event, kind) for kind, _ in self._observers)):
            return
        try:
            self._queue.put(event, timeout=PATIENCE)
        except queue.Full:
            self._give_up()

    def close(self) -> None:
        self._tell(None)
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
