"""What one tick has while it lasts: its report, its processes, its leases and its observers."""

import logging
import signal
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, Self

from tick.duties.context import Context
from tick.duties.declared import Synced
from tick.duties.keeper import Keeper
from tick.errors import Unavailable
from tick.events import Event, RunFinished, TaskRegistered, TaskRetired
from tick.model import FAILURES, Report, Run, Status
from tick.store import leases
from tick.store.claims import Owner
from tick.work.jobs import Crew, clock

log = logging.getLogger("tick")

_MOST_REPORTED = 100


class Shift:
    def __init__(self, context: Context, trigger: str, *, inline: bool = False) -> None:
        self.context, self.trigger = context, trigger
        self.host = context.settings.host
        self.report = Report()
        self.began = clock()
        self.signals = 0  # how often it has been asked to stop
        self.in_doubt = False  # a task may carry one of its tokens without its knowing
        self.crew: Crew | None = None
        self.keeper: Keeper | None = None
        self._inline = inline
        self._observers: Any = None
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread() and not self._inline:
            for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._stack.callback(signal.signal, number, signal.signal(number, self._note_signal))
        if self.context.registry.observers:
            from tick.duties.observers import Observers

            self.hire()  # the guardian is forked before there are threads
            self._observers = Observers(self.context.registry.observers, self.problem)
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        with self._stack:
            self.in_doubt |= kind is not None
            self.dismiss()
            if self._observers:
                self._observers.close()

    def _note_signal(self, *_: object) -> None:
        self.signals += 1

    def hire(self) -> Crew:
        """Starts the guardian. An idle tick never does, nor imports what it takes."""
        if self.crew is None:
            self.crew = _make_crew(self.context, self._inline)
            self.keeper = Keeper(self.context.db, self.crew, self.trigger)
        return self.crew

    def owner(self, lease: float | None) -> Owner:
        self.hire()
        assert self.keeper
        return Owner(self.keeper.token(lease or self.context.settings.lease), self.host, self.trigger)

    def dismiss(self) -> None:
        """Ends every process, and only then the leases."""
        if self.crew and self.keeper:
            self.keeper.close()
            self.crew.close()
            for token in self.keeper.tokens:
                with suppress(Unavailable):  # it expires by itself
                    (leases.abandon if self.in_doubt else leases.end)(self.context.db.with_patience(5), token)
            self.crew = self.keeper = None

    def problem(self, message: str) -> None:
        if message not in self.report.problems and len(self.report.problems) < _MOST_REPORTED:
            self.report.problems.append(message)
            log.error("%s", message)

    @property
    def observed(self) -> bool:
        return self._observers is not None

    def tell(self, kind: Callable[..., Event], *details: Any) -> None:
        if self._observers:
            self._observers.tell(kind(self.host, *details))

    def synced(self, synced: Synced | None) -> None:
        if synced is None:
            return
        for kind, names in ((TaskRegistered, synced.registered), (TaskRetired, synced.retired)):
            for name in names:
                log.info("%s: %s", name, "registered" if kind is TaskRegistered else "retired")
                self.tell(kind, name)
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
            if self._observers:
                self.tell(RunFinished, run)


def _make_crew(context: Context, inline: bool) -> Crew:
    from tick.work.perform import Performer

    db = context.db

    def command(function: str, /, *args: Any, **kwargs: Any) -> Any:
        from tick.actions import command

        return getattr(command, function)(db, *args, **kwargs)

    performer = Performer(
        context.registry, context.action, partial(command, "run_declared"), partial(command, "objection")
    )
    if inline:
        from tick.work.inline import InlineCrew

        return InlineCrew(performer, db.settings.output_limit)
    from tick.store import forks
    from tick.work.crew import ProcessCrew

    return ProcessCrew(performer, db.settings.output_limit, db.file, forks.reconnector(db))
