"""The middle of a tick: recover, plan, claim, listen and save, until nothing is due or the budget is spent."""

from collections.abc import Callable, Collection
from datetime import datetime, timedelta
from functools import partial
from typing import NamedTuple

from tick.engine import recovery
from tick.engine.batches import Picker
from tick.engine.held_claims import Dispatcher
from tick.engine.patience import Patience
from tick.engine.shift import Shift
from tick.model import Report
from tick.store import due, idle_check
from tick.store.idle_check import Survey
from tick.store.lanes import Lane
from tick.store.times import EPOCH
from tick.tasks import reconcile
from tick.workers.jobs import Result, clock

_LOOK_EVERY = 1.0
_SURVEY_SERVES = 0.15  # in the middle of a backlog


class Times(NamedTuple):
    noticed: datetime  # lateness counts up to here
    early: datetime | None  # slots up to here are waited for; None if nothing at all is
    horizon: datetime  # the end of this tick's minute, or of its budget
    stay: bool  # for short intervals and retries, up to the horizon


class Loop:
    def __init__(self, shift: Shift, times: Times) -> None:
        self._shift, self._times = shift, times
        self._dispatcher = Dispatcher(shift)
        self._context = self._dispatcher.context
        self.picker = Picker(shift, self._dispatcher, times.noticed)
        self._supplied: list[tuple[str, Result]] = []
        self._last: tuple[Survey, float] | None = None
        self._copied = False
        self._first_look = True
        self._recover_at = 0.0
        self._marked_until: datetime | None = None

    def run(self, suppliers: Collection[str], on_progress: Callable[[Report], object] | None) -> None:
        shift, dispatcher = self._shift, self._dispatcher
        for name in suppliers:
            dispatcher.ask_supplier(name, partial(lambda *answer: self._supplied.append(answer), name))
        patience = Patience(shift, dispatcher)
        look_at: float | None = 0.0  # None once there is nothing left to claim or to stay for
        while True:
            claiming = patience.may_claim() and (self._first_look or shift.elapsed < shift.context.settings.budget)
            with patience:
                if self._supplied:
                    self._take_supplied()
                    look_at, self._copied = 0.0, False
                if claiming and look_at is not None and clock() >= look_at:
                    look_at = self._look()
            if dispatcher.unsaved or dispatcher.working:
                with patience:
                    if dispatcher.save() and (dispatcher.free or self.picker.behind):
                        look_at = 0.0  # what ended may be due again, have dependents, or have been in the way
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
        while self._supplied:
            name, (status, _, _, error, value, _, _) = self._supplied[-1]
            error = None if status == "ok" else error or status
            self._shift.synced(reconcile.sync_supplied(self._shift.context, name, value, error))
            self._supplied.pop()

    def _look(self) -> float | None:
        """Claims what is due. Returns when to look again, or None if nothing is worth staying for."""
        if not (self._dispatcher.free or self._first_look):
            return clock() + _LOOK_EVERY
        if self.picker.behind and self._last and clock() - self._last[1] < _SURVEY_SERVES:
            self._fill(*self._last)
            return clock() + _LOOK_EVERY if self.picker.behind else 0.0
        survey, surveyed = idle_check.survey(self._context.db), clock()
        self._shift.report.paused = survey.paused
        changed = self._recover(survey)
        changed |= not survey.paused and self._prepare(survey)
        if changed:
            survey, surveyed = idle_check.survey(self._context.db), clock()
        if not survey.paused:
            self._fill(survey, surveyed)
        self._first_look = False
        if changed:
            return 0.0
        if survey.paused or (awaited := self._awaited(survey)) is None:
            return None
        # What is already due is in another tick's hands: that one may run out of budget before the next slot.
        wait = (awaited - survey.now).total_seconds()
        return surveyed + (min(wait, _LOOK_EVERY) if wait > 0 else 0.2)

    def _fill(self, survey: Survey, surveyed: float) -> None:
        self._last = survey, surveyed
        self.picker.fill(survey, survey.now - timedelta(seconds=surveyed), self._times.horizon)

    def _recover(self, survey: Survey) -> bool:
        """True if that may have made tasks due."""
        if not survey.leftovers:
            self._marked_until = None
        elif clock() >= self._recover_at or (self._marked_until and self._marked_until <= survey.now):
            own = self._shift.keeper.tokens if self._shift.keeper else ()
            self._marked_until = recovery.recover(self._context, own, self._shift.finished)
            self._recover_at = clock() + _LOOK_EVERY
            self._dispatcher.saver.recurring_ended = True
            return True
        return False

    def _prepare(self, survey: Survey) -> bool:
        """Gives times to the rows that lack one. A lane that is empty costs nothing. True if any row changed."""
        saver = self._dispatcher.saver
        changed = reconcile.prepare(
            self._context, survey, self._shift.problem, first=not self._copied, runs_ended=saver.recurring_ended
        )
        self._copied, saver.recurring_ended = True, False
        return changed

    def _awaited(self, survey: Survey) -> datetime | None:
        _, early, horizon, stay = self._times
        if early is None or (self.picker.behind and (not self._dispatcher.free or self._dispatcher.unsaved)):
            return None
        horizon = horizon if stay else EPOCH
        until = max(early, horizon)
        lanes = [lane for lane, head in survey.lanes.items() if lane >= Lane.SUSPECT and head and head <= until]
        slot = (
            due.next_awaited(self._context.db, lanes, self.picker.reach, survey.now, early, horizon) if lanes else None
        )
        marked = self._marked_until if self._marked_until and self._marked_until <= horizon else None
        return min(filter(None, (slot, marked)), default=None)
