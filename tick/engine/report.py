"""Tells what a tick does: to its report, to the `tick` logger and to the app's observers."""

import logging
import time
from collections.abc import Collection, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING

from tick.model import FAILURES, Claim, Report, Run, Status, Synced
from tick.tasks.context import Context

if TYPE_CHECKING:  # an idle tick does without
    from tick.engine.observers import Observers

log = logging.getLogger("tick")

MOST_REPORTED = 100
_UNSUCCESSFUL = FAILURES | {Status.CANCELLED}


class Reporter:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._began = time.monotonic()
        self.report = Report()
        self.observers: Observers | None = None

    def start_observers(self) -> None:
        """They get a thread, so call this after any fork."""
        if observers := self._context.registry.observers:
            from tick.engine.observers import Observers

            self.observers = Observers(self._context.settings.host, observers, self.problem)

    def close(self) -> None:
        if self.observers:
            self.observers.close()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._began

    def tick_started(self, trigger: str) -> None:
        if self.observers:
            self.observers.tick_started(trigger)

    def tick_stopped(self) -> None:
        self.report.duration = self.elapsed
        if (unnamed := self.report.failed - len(self.report.failures)) > 0:
            log.error("%s runs failed in all, %s more than those above", f"{self.report.failed:,}", f"{unnamed:,}")
        if self.observers:
            self.observers.tick_stopped(self.report)

    def problem(self, message: str) -> None:
        problems = self.report.problems
        if len(problems) >= MOST_REPORTED:
            message = "there were further problems; `tick status` has those that last"
        if message not in problems:
            problems.append(message)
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

    def run_started(self, claim: Claim) -> None:
        if self.observers:
            self.observers.run_started(claim)

    def runs_saved(self, runs: Sequence[Run], in_sentry: Collection[int] = ()) -> None:
        """`in_sentry` holds the tasks whose failure a worker has already sent there."""
        counts, verbose, observers = self.report.counts, log.isEnabledFor(logging.INFO), self.observers
        for run in runs:
            status = run.status
            counts[status] = counts.get(status, 0) + 1
            if status != "ok" and status in _UNSUCCESSFUL:
                self._failed(run, run.task_id in in_sentry)
            elif verbose:
                log.info("%s: %s in %.3fs", run.task, status, run.duration or 0, extra={"run": run})
            if observers:
                observers.run_finished(run)

    def _failed(self, run: Run, in_sentry: bool) -> None:
        from tick.workers import sentry

        if run.retry_at:
            self.report.retried += 1
            cause = (run.error or "").partition("\n")[0]
            log.info("%s: %s, and will run again: %s", run.task, run.status, cause, extra={"run": run})
            return
        self.report.failed += 1
        if len(self.report.failures) < MOST_REPORTED:
            self.report.failures.append(run)
            with sentry.muted() if in_sentry else nullcontext():
                log.error("%s: %s: %s", run.task, run.status, run.error, extra={"run": run})
