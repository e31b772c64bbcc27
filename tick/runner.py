"""One tick, top to bottom: check in, then claim, run and save until nothing is due, then alert and prune.

Most ticks find nothing to do, so the engine is imported only once there is work.
"""

from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from typing import TYPE_CHECKING, Any, Protocol

from tick.engine.leftovers import note_leftovers
from tick.engine.report import Reporter
from tick.engine.shutdown import Shutdown
from tick.engine.staying import has_work, staying_for
from tick.errors import Busy
from tick.maintenance import notify, prune
from tick.model import Report, Run, Synced, Task
from tick.store import idle_check
from tick.store.idle_check import Survey
from tick.tasks import reconcile
from tick.tasks.context import Context

if TYPE_CHECKING:
    from tick.engine.held_claims import HeldClaims
    from tick.engine.worker_pool import WorkerPool


class Work(Protocol):
    """What the loop claims: all that is due (`DueWork`), or one task by hand (`OneRun`)."""

    @property
    def in_backlog(self) -> bool: ...
    def claim(self) -> None: ...
    def wait(self) -> float | None: ...
    def stop(self) -> None: ...


def run_tick(
    context: Context,
    trigger: str,
    *,
    once: bool = False,
    on_progress: Callable[[Report], object] | None = None,
) -> Report:
    with closing(Reporter(context)) as reporter, Shutdown(context) as shutdown, ExitStack() as processes:
        survey = idle_check.survey(context.db)
        pool = _start_workers(context, reporter, survey, processes) if survey.lanes_due_by(survey.now) else None
        checked_in = reconcile.check_in_and_sync(context, trigger)
        survey = idle_check.survey(context.db) if checked_in.synced else survey
        staying = staying_for(context.settings, checked_in.host.last_tick_at, once=once, inline=context.inline)
        if not pool and (
            checked_in.suppliers or has_work(survey, staying) or reconcile.needs_preparing(context, survey)
        ):
            pool = _start_workers(context, reporter, survey, processes)

        alert = notify.alerter(context, reporter.problem)
        reporter.report.paused = survey.paused
        reporter.start_observers()
        reporter.tick_started(trigger)
        reporter.synced(checked_in.synced)

        if pool:
            from tick.engine.alerting import Alerting
            from tick.engine.due_work import DueWork
            from tick.engine.held_claims import HeldClaims

            watchers = [*([] if context.inline else [Alerting(alert, reporter).check]), *filter(None, [on_progress])]
            with HeldClaims(context, trigger, pool, reporter, shutdown) as held:
                _loop(DueWork(held, checked_in, staying), held, shutdown, watchers)
        else:
            note_leftovers(context, checked_in.host)

        if not shutdown.requested:
            with suppress(Busy):  # this is not worth failing for: the next tick does it
                alert()
            prune.prune(context, checked_in.host, reporter.report.total)
            notify.beat(context, reporter.report, reporter.problem)
        reporter.tick_stopped()
    return reporter.report


def _start_workers(context: Context, reporter: Reporter, survey: Survey, processes: ExitStack) -> "WorkerPool":
    """The sooner this is called the better: a worker imports the app while this process imports the engine."""
    from tick.engine.worker_pool import WorkerPool

    pool = processes.enter_context(closing(WorkerPool(context, reporter)))
    pool.start_early(survey)
    return pool


def _loop(work: Work, held: "HeldClaims", shutdown: Shutdown, watchers: list[Callable[[Report], object]]) -> None:
    """The one loop, for every way of running a task."""
    from tick.engine.outage import Outage

    outage = Outage(held)
    while True:
        ending = shutdown.requested or held.has_lapsed()
        if shutdown.requested:
            shutdown.carry_out(held)
        outage.next_turn(ending=ending)
        with outage:
            work.stop() if ending else work.claim()
        with outage:
            held.save(in_backlog=work.in_backlog)
        for watcher in watchers:
            watcher(held.reporter.report)
        wait = None if ending else work.wait()
        if wait is None and not (held.running or held.unsaved):
            return work.stop()
        held.pool.listen(outage.pause or min(1 if wait is None else wait, held.save_within))


def run_by_hand(context: Context, task: Task, trigger: str, **how: Any) -> Run:
    """Runs one task now, here, and returns the finished run. `how` holds the further fields of a `Request`."""
    from tick.engine.by_hand import OneRun, Request
    from tick.engine.held_claims import HeldClaims
    from tick.engine.worker_pool import WorkerPool
    from tick.store import history

    with closing(Reporter(context)) as reporter, Shutdown(context, by_hand=True) as shutdown:
        pool = WorkerPool(context, reporter)
        reporter.start_observers()
        with HeldClaims(context, trigger, pool, reporter, shutdown) as held:
            work = OneRun(held, Request(task, trigger, **how))
            _loop(work, held, shutdown, [])
    if work.run_id is None:
        raise work.refusal
    return history.get(context.db, work.run_id)


def report_sync(context: Context, synced: Synced) -> None:
    """Tells the log and the observers what `tick sync` changed."""
    with closing(Reporter(context)) as reporter:
        reporter.start_observers()
        reporter.synced(synced)
