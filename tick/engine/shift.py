"""What one tick has while it lasts: its report, its processes, its leases and its observers."""

import logging
import signal
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Self

from tick.model import FAILURES, Owner, Report, Run, Status, Synced
from tick.tasks.context import Context

if TYPE_CHECKING:  # an idle tick needs none of these
    from tick.engine.lease_renewal import Keeper
    from tick.engine.observers import Observers
    from tick.workers.jobs import Crew

log = logging.getLogger("tick")

_MOST_REPORTED = 100


class Shift:
    def __init__(self, context: Context, trigger: str, *, inline: bool = False) -> None:
        self.context, self.trigger = context, trigger
        self.host = context.settings.host
        self.report = Report()
        self._began = time.monotonic()
        self.signals = 0  # how often it has been asked to stop
        self.in_doubt = False  # a task may carry one of its tokens without its knowing
        self.crew: Crew | None = None
        self.keeper: Keeper | None = None
        self._inline = inline
        self.observers: Observers | None = None
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread() and not self._inline:
            for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._stack.callback(signal.signal, number, signal.signal(number, self._note_signal))
        if self.context.registry.observers:
            from tick.engine.observers import Observers

            self.hire()  # the guardian is forked before there are threads
            self.observers = Observers(self.host, self.context.registry.observers, self.problem)
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        with self._stack:
            self.in_doubt |= kind is not None
            self.dismiss()
            if self.observers:
                self.observers.close()

    def _note_signal(self, *_: object) -> None:
        self.signals += 1

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._began

    def hire(self) -> "Crew":
        """Starts the guardian, the first time that there is something to run."""
        if self.crew is None:
            from tick.engine.hiring import make_crew
            from tick.engine.lease_renewal import Keeper

            self.crew = make_crew(self.context, inline=self._inline)
            self.keeper = Keeper(self.context.db, self.crew, self.trigger)
        return self.crew

    def owner(self, lease: float | None) -> Owner:
        self.hire()
        assert self.keeper
        return Owner(self.keeper.token(lease or self.context.settings.lease), self.host, self.trigger)

    def dismiss(self) -> None:
        """Ends every process, and only then the leases."""
        if self.crew and self.keeper:
            self.keeper.stop()
            self.crew.close()
            self.keeper.release(in_doubt=self.in_doubt)
            self.crew = self.keeper = None

    def problem(self, message: str) -> None:
        if message not in self.report.problems and len(self.report.problems) < _MOST_REPORTED:
            self.report.problems.append(message)
            log.error("%s", message)

    def synced(self, synced: Synced | None) -> None:
        if synced is None:
            return
        for verb, names in (("registered", synced.registered), ("retired", synced.retired)):
            for name in names:
                log.info("%s: %s", name, verb)
        if self.observers:
            self.observers.synced(synced.registered, synced.retired)
        for message in synced.problems:
            self.problem(message)

    def finished(self, runs: Sequence[Run]) -> None:
        counts, failures = self.report.counts, self.report.failures
        verbose = log.isEnabledFor(logging.INFO)
        for run in runs:
            counts[run.status] = counts.get(run.status, 0) + 1
            if run.status != "ok" and (run.status in FAILURES or run.status == Status.CANCELLED):
                if len(failures) < _MOST_REPORTED:
                    failures.append(run)
                    log.error("%s: %s: %s", run.task, run.status, run.error, extra={"run": run})
            elif verbose:
                log.info("%s: %s in %.3fs", run.task, run.status, run.duration or 0, extra={"run": run})
            if self.observers:
                self.observers.run_finished(run)
