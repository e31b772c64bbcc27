"""What an ordinary tick claims: whatever is due, for as long as it stays."""

from datetime import datetime, timedelta

from tick.engine import recovery
from tick.engine.claimer import Claimer, Leftover
from tick.engine.held_claims import HeldClaims
from tick.engine.host_share import HostShare
from tick.engine.leftovers import note_leftovers
from tick.engine.scaling import Scaling
from tick.engine.staying import Stay, Staying
from tick.engine.suppliers import Suppliers
from tick.engine.surveys import Surveys
from tick.store import due, idle_check
from tick.store.idle_check import Survey
from tick.tasks import reconcile
from tick.tasks.placement import most_workers
from tick.workers.messages import clock

_LOOK_EVERY = 1.0
_POLL_EVERY = 0.1  # for new work, a worker or a place
_STILL_BEHIND = 150.0
_FULL_AFTER = 5.0


class DueWork:
    def __init__(self, held: HeldClaims, checked_in: reconcile.CheckedIn, staying: Staying) -> None:
        host = self._host_row = checked_in.host
        self._context, self._held, self._pool, self._reporter = held.context, held, held.pool, held.reporter
        self._staying = staying
        # Slots that ticks have been too busy to start were noticed when that began, and so are not late.
        self._noticed_at = (host.gap is not None and host.gap < _STILL_BEHIND and host.behind_since) or staying.began
        self._host = HostShare(held, staying)
        self._claimer = Claimer(held, self._host, self._noticed_at)
        self._scaling = Scaling(held, self._host)
        self._suppliers = Suppliers(held.context, checked_in.suppliers, host.trigger, held.pool, held.reporter)
        self._left = Leftover()
        self._surveys = Surveys(held.context.db)
        self._looked = self._recovered = self._released = 0.0
        self._look_at: float | None = 0.0  # None while there is nothing to claim or to stay for
        self._changes_seen = self._recurring_seen = -1
        self._prepared = self._had_turn = self._stopped = False
        self._takeover_at: datetime | None = None  # when the next marked lease can be recovered
        self._full_since: float | None = None
        self._noted_full = False

    @property
    def in_backlog(self) -> bool:
        left = self._left
        return not self._stopped and (left.waiting or left.blocked or left.cut_short or left.next_start is not None)

    def claim(self) -> None:
        """Claims what is due, if it is time to look."""
        if self._suppliers.unfinished and self._suppliers.advance(self._scaling.room(recurring=True)):
            self._surveys.forget()
            self._prepared, self._look_at, self._changes_seen = False, 0.0, -1
        if self._stopped or self._is_over():
            if not self._suppliers.unfinished:
                self.stop()
        elif self._until_look() <= 0:
            changes = self._changes
            self._look_at = self._look()
            self._changes_seen, self._looked = changes, clock()
        self._host.publish()

    def wait(self) -> float | None:
        """How soon `claim` should be called again. None if there is nothing more to claim or to stay for."""
        if self._suppliers.unfinished:
            return min(self._until_look(), _POLL_EVERY) if not self._stopped else _POLL_EVERY
        if self._stopped or (self._look_at is None and self._changes == self._changes_seen):
            return None
        return max(self._until_look(), 0)

    def stop(self) -> None:
        """Claims nothing more. The tick may go on for hours with its runs, so others are told now what it leaves."""
        self._pool.retire_idle()
        if not self._stopped:
            self._note_leftovers()
            self._pool.timings.save()
            self._stopped = True
        if self._pool.busy:
            self._host.publish()

    @property
    def _changes(self) -> int:
        return self._held.changes + self._pool.changes

    def _until_look(self) -> float:
        look_at = self._looked + _LOOK_EVERY if self._look_at is None else self._look_at
        if self._changes != self._changes_seen:
            # While work waits for a worker, a saved result is no reason to look again.
            useless = (
                self._left.waiting and not self._pool.free and self._pool.busy and self._held.shared_worker is None
            )
            look_at = min(look_at, self._looked + (0.03 if useless else 0))
        return look_at - clock()

    def _is_over(self) -> bool:
        staying, elapsed = self._staying, self._reporter.elapsed
        if self._pool.trouble and not self._pool.size:
            return True
        if not self._had_turn:
            return False
        if self._host.superseded:  # new work is for the newest code
            return staying.stay == Stay.FOR_NEW_WORK or elapsed >= staying.budget
        return elapsed >= staying.longest

    def _look(self) -> float | None:
        """Returns when to look again, or None if nothing is worth staying for."""
        in_backlog, polling = bool(self._left.claimed) and self.in_backlog, self._staying.stay == Stay.FOR_NEW_WORK
        recent = self._surveys.recent(in_backlog=in_backlog, polling=polling)
        survey = recent or self._take_survey()
        changed = not recent and self._recover(survey)
        changed |= not survey.paused and self._prepare(survey)
        if changed:
            survey = self._take_survey()
        now = self._surveys.now()
        lanes = survey.lanes_due_by(now)
        polling = bool(recent) and not (changed or self.in_backlog)
        if survey.paused or (polling and lanes and not idle_check.any_unclaimed(self._context.db, lanes, now)):
            lanes = []
        self._left = self._claimer.fill(lanes, now, now - timedelta(seconds=clock()))
        self._scaling.adjust(self._left)
        self._had_turn |= bool(self._left.claimed) or not (self._left.waiting and self._pool.starting)
        self._watch_for_full_host()
        if changed or self._left.cut_short:
            return 0.0
        return self._next_look(survey, now)

    def _take_survey(self) -> Survey:
        survey = self._surveys.take(self._claimer.candidates.draining)
        self._reporter.report.paused = survey.paused
        self._host.refresh()
        return survey

    def _recover(self, survey: Survey) -> bool:
        """True if that may have made tasks due."""
        if not survey.leftovers:
            self._takeover_at = None
        elif clock() - self._recovered >= _LOOK_EVERY or (self._takeover_at and self._takeover_at <= survey.now):
            self._takeover_at = recovery.recover(self._context, self._held.leases.tokens, self._reporter)
            self._recovered, self._recurring_seen = clock(), -1
            return True
        return False

    def _prepare(self, survey: Survey) -> bool:
        ended = self._held.recurring_saved != self._recurring_seen
        ended |= self._staying.stay == Stay.FOR_NEW_WORK and clock() - self._released >= _LOOK_EVERY  # in another tick
        changed = reconcile.prepare(
            self._context, survey, self._reporter.problem, first=not self._prepared, runs_ended=ended
        )
        self._prepared, self._recurring_seen = True, self._held.recurring_saved
        self._released = clock() if ended else self._released
        return changed

    def _next_look(self, survey: Survey, now: datetime) -> float | None:
        left, staying = self._left, self._staying
        stay = Stay.NOT if self._host.superseded else staying.stay
        waits = []
        if stay == Stay.FOR_NEW_WORK:
            self._scaling.ensure_one()
            waits.append(_POLL_EVERY)
        if left.waiting and (self._pool.busy or self._pool.starting):
            waits.append(_POLL_EVERY / 2 if left.demand.usable and not self._pool.starting else 2.5 * _POLL_EVERY)
        elif (left.waiting or left.blocked) and (stay or self._held.running):
            self._held.leases.owner()  # so that an older tick learns that it need not stay too
            waits.append(_POLL_EVERY if left.claimed or self._held.running else 2.5 * _POLL_EVERY)
        if left.next_start and (stay or self._held.running) and left.next_start <= staying.until:
            waits.append(max((left.next_start - self._surveys.now()).total_seconds(), 0.01))
        if not (survey.paused or stay == Stay.FOR_NEW_WORK or (left.claimed and waits)):
            waits += self._wait_for_slot(survey, now, stay)
        return clock() + min([*waits, _LOOK_EVERY]) if waits else None

    def _wait_for_slot(self, survey: Survey, now: datetime, stay: Stay) -> list[float]:
        staying = self._staying
        if staying.early is None:
            return []
        horizon = staying.horizon if stay else staying.began
        lanes = survey.lanes_due_by(max(staying.early, horizon))
        wanted = self._claimer.candidates.filter
        slot = due.next_awaited(self._context.db, lanes, wanted, now, staying.early, horizon) if lanes else None
        if slot:
            self._scaling.ensure_one()
        takeover = self._takeover_at if self._takeover_at and self._takeover_at <= horizon else None
        waits = [(time - now).total_seconds() for time in (slot, takeover) if time]
        # What is already due is in another tick's hands: that one may stop claiming before the next slot.
        return [max(wait - (self._surveys.now() - now).total_seconds(), 0) if wait > 0 else 0.2 for wait in waits]

    def _watch_for_full_host(self) -> None:
        left = self._left
        usable_here = self._held.batches or self._pool.starting
        if left.claimed or usable_here or not left.waiting or self._pool.trouble:
            self._full_since = None
        elif self._full_since is None:
            self._full_since = clock()
        elif clock() - self._full_since >= _FULL_AFTER and not self._noted_full:
            self._note_leftovers()

    def _note_leftovers(self) -> None:
        trouble = self._pool.trouble
        if self._full_since is not None:
            most = most_workers(self._context.settings, recurring=True)
            trouble = (
                f"{self._host_row.host} is full: other ticks there have {self._host.others_workers} workers, and"
                f" host_workers is {most}, so due tasks cannot start. Look for runs that hang"
            )
            self._reporter.problem(trouble)
            self._noted_full = True
        behind_since = self._noticed_at if self.in_backlog or trouble else None
        unknown = self._claimer.candidates.unknown_actions
        self._host_row = note_leftovers(
            self._context, self._host_row, unknown, behind_since, trouble, full=self._full_since is not None
        )
