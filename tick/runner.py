"""One tick, top to bottom: check in, reconcile, recover, claim, run, finish, alert, prune."""

import json
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial

from tick.duties import copies, declared, dependents, planning, pruning, recovery
from tick.duties.context import Context
from tick.duties.dispatch import Dispatcher
from tick.duties.patience import Patience
from tick.duties.picking import Picker
from tick.duties.shift import Shift, log
from tick.errors import Busy, Invalid
from tick.events import TickStarted, TickStopped
from tick.model import Host, Report
from tick.store import due, meta
from tick.store.due import Survey
from tick.store.tables import EPOCH, ORDINARY_LANES, Lane
from tick.work.jobs import Result, clock

EARLY = timedelta(seconds=2)
"""A tick that starts this much before a slot waits for it."""

_LOOK_EVERY = 1.0
_RECOVER_EVERY = 5.0
_STILL_BEHIND = 150.0


def run_tick(
    context: Context,
    trigger: str,
    *,
    once: bool = False,
    inline: bool = False,
    on_progress: Callable[[Report], object] | None = None,
) -> Report:
    version = declared.app_fingerprint(context)
    host, winner = meta.check_in(context.db, context.settings.host, context.app or "", trigger, version)
    with Shift(context, trigger, inline=inline) as shift:
        shift.tell(TickStarted, trigger)
        work = _Work(shift, host, stay=not once, wait=not inline)
        if version and version == winner:  # otherwise a newer deploy is about, and what it declares stands
            work.reconcile(version)
        work.run(on_progress)
        shift.dismiss()
        _tidy_up(shift, host, work)
        shift.report.duration = clock() - shift.began
        shift.tell(TickStopped, shift.report)
    return shift.report


class _Work:
    """The loop in the middle of a tick."""

    def __init__(self, shift: Shift, host: Host, *, stay: bool, wait: bool) -> None:
        self._shift, self._stay, self._wait = shift, stay, wait
        self._dispatcher = Dispatcher(shift)
        self._context = self._dispatcher.context
        self._start = self.now = host.last_tick_at
        self._horizon = self._start + timedelta(seconds=min(shift.context.settings.budget, 60))
        # Slots that ticks have been too busy to start were noticed when that began, and so are not late.
        self.noticed_at = (host.gap is not None and host.gap < _STILL_BEHIND and host.behind_since) or self._start
        self.picker = Picker(shift, self._dispatcher, self.noticed_at)
        self._supplied: list[tuple[str, Result]] = []
        self._copied = False
        self._first_look = True
        self._recover_at = 0.0
        self._marked_until: datetime | None = None

    def reconcile(self, version: str) -> None:
        context = self._shift.context
        if not declared.is_applied(meta.read(context.db), context.app or "", version):
            self._shift.synced(declared.sync_app(context, version))
        for name in context.registry.suppliers:
            self._dispatcher.ask_supplier(name, partial(lambda *answer: self._supplied.append(answer), name))

    def run(self, on_progress: Callable[[Report], object] | None) -> None:
        shift, dispatcher = self._shift, self._dispatcher
        patience = Patience(shift, dispatcher)
        budget_ends = shift.began + shift.context.settings.budget
        look_at: float | None = 0.0  # None once there is nothing left to claim or to stay for
        while True:
            claiming = patience.may_claim() and (self._first_look or clock() < budget_ends)
            with patience:
                if self._supplied:
                    self._take_supplied()
                    look_at, self._copied = 0.0, False
                if claiming and look_at is not None and clock() >= look_at:
                    look_at = self._look()
            if dispatcher.unsaved or dispatcher.working:
                with patience:
                    if dispatcher.save() and dispatcher.free:  # what ended may be due again, or have dependents
                        look_at = 0.0
            if on_progress:
                on_progress(shift.report)
            if not (dispatcher.working or dispatcher.unsaved or self._supplied) and (look_at is None or not claiming):
                patience.finish()
                return
            if look_at is None:
                look_at = clock() + _LOOK_EVERY
            if dispatcher.listen(patience.pause(look_at - clock() if claiming else 1)):
                look_at = 0.0

    def _take_supplied(self) -> None:
        context = self._shift.context
        while self._supplied:
            name, (status, _, _, error, value, _, _) = self._supplied[-1]
            try:
                if status != "ok":
                    raise Invalid((error or status).partition("\n")[0])
                self._shift.synced(declared.sync_supplier(context, name, json.loads(value or "[]")))
            except Invalid as failure:
                message = f"supplier {name} failed, so its tasks stay as they are: {failure}"
                self._shift.problem(message)
                declared.note_problem(context, declared.supplier_owner(context, name), [message])
            self._supplied.pop()

    def _look(self) -> float | None:
        """Claims what is due. Returns when to look again, or None if nothing is worth staying for."""
        if clock() >= self._recover_at:
            own = self._shift.keeper.tokens if self._shift.keeper else ()
            self._marked_until = recovery.recover(self._context, own, self._shift.finished)
            self._recover_at = clock() + _RECOVER_EVERY
        survey = due.survey(self._context.db)
        surveyed = clock()
        self.now = survey.now
        self._shift.report.paused = survey.paused
        if survey.paused:
            self._first_look = False
            return None
        if again := self._prepare(survey):
            survey, surveyed = due.survey(self._context.db), clock()
        self.picker.fill(survey, survey.now - timedelta(seconds=surveyed), self._horizon)
        self._first_look = False
        if again:
            return 0.0
        awaited = self._awaited(survey)
        if awaited is None:
            return None
        # What is already due is in another tick's hands: that one may run out of budget before the next slot.
        wait = (awaited - survey.now).total_seconds()
        if awaited == self._marked_until:
            self._recover_at = min(self._recover_at, surveyed + wait)
        return surveyed + (min(wait, _LOOK_EVERY) if wait > 0 else 0.2)

    def _prepare(self, survey: Survey) -> bool:
        """Gives times to the rows that lack one. A lane that is empty costs nothing. True if any row changed."""
        context, lanes, now, report = self._context, survey.lanes, survey.now, self._shift.problem
        changed = False
        with suppress(Busy):  # another tick is doing the same
            if Lane.INVALID in lanes and self._first_look:
                changed |= planning.plan_lane(context, Lane.INVALID, now, report)
            if Lane.UNPLANNED in lanes:
                changed |= planning.plan_lane(context, Lane.UNPLANNED, now, report)
        if Lane.TEMPLATE in lanes and not self._copied:
            changed |= copies.make_own(context, now)
            self._copied = True
        if Lane.WAITING in lanes and (self._first_look or self._dispatcher.recurring_ended):
            changed |= dependents.release(context, now)
        self._dispatcher.recurring_ended = False
        return changed

    def _awaited(self, survey: Survey) -> datetime | None:
        if not self._wait or (self.picker.behind and not self._dispatcher.free):
            return None
        early, horizon = self._start + EARLY, self._horizon if self._stay else EPOCH
        runnable = (lane for lane in survey.lanes if lane in ORDINARY_LANES or lane == Lane.SUSPECT)
        lanes = [lane for lane in runnable if (survey.lanes[lane] or early) <= max(early, horizon)]
        slot = (
            due.next_awaited(self._context.db, lanes, self.picker.reach, survey.now, early, horizon) if lanes else None
        )
        marked = self._marked_until if self._marked_until and self._marked_until <= horizon else None
        return min(filter(None, (slot, marked)), default=None)


def _tidy_up(shift: Shift, host: Host, work: _Work) -> None:
    context, settings = shift.context, shift.context.settings
    unknown = sorted(work.picker.reach.actions)[:1000]
    for action in sorted({*unknown} - {*json.loads(host.unknown or "[]")}):
        log.warning("tasks of the action %s are left for another host: this one may not run it, or lacks it", action)
    left = host._replace(
        unknown=json.dumps(unknown) if unknown else None, behind_since=work.noticed_at if work.picker.behind else None
    )
    if shift.signals:
        return
    with suppress(Busy):  # none of this is worth failing for: the next tick does it
        if left != host:
            meta.check_out(context.db, left)
        if settings.alerts:
            from tick.duties import alerting

            alerting.notify(shift)
        quick = Context(context.app, context.registry, context.db.with_patience(0))
        pruning.prune(quick, work.now, shift.report.total)
        start = host.last_tick_at.timestamp()
        if host.gap is not None and (start - host.gap) // 3600 != start // 3600:
            pruning.forget(quick, work.now)
    if settings.heartbeat_url and shift.report.ok:
        from tick import alerts

        if failure := alerts.beat(settings.heartbeat_url):
            shift.problem(failure)
