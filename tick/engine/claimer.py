"""Fills this tick's free places with due tasks: it reads candidates, plans batches, claims them and starts them."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from operator import attrgetter

from tick.engine import batches
from tick.engine.batches import Demand, Places, Plan, PlannedBatch
from tick.engine.candidates import Blocked, Candidates, Offer
from tick.engine.held_claims import HeldClaims
from tick.engine.host_share import HostShare
from tick.engine.limits import Limits
from tick.engine.suspects import Suspects
from tick.engine.unclaimable import Unclaimable
from tick.errors import Busy, Invalid, Refused
from tick.model import Claim, Outcome, Owner, Spec, Status, Task, quick
from tick.schedule import losses, slots
from tick.schedule.durations import format_duration
from tick.store import due
from tick.store.due import Candidate
from tick.store.lanes import RECURRING_LANES, Lane
from tick.tasks.placement import is_for
from tick.tasks.plan import replan

MOST_HELD = 10_000
MOST_BYTES = 12 * 1024 * 1024
"""These bound the tick's memory, and how many tasks one crash can touch. Recurring tasks have a reserve beyond."""

_LOOK_AHEAD = 256
"""Candidates that are read beyond those that are likely to be claimed, to judge how much work is waiting."""

_MOST_ROUNDS = 30


@dataclass
class Leftover:
    """What is still due after a fill."""

    claimed: int = 0
    demand: Demand = Demand(0, 0)
    waiting: bool = False  # for a worker
    recurring_waiting: bool = False
    blocked: bool = False  # for a place of a function or a group, or for a suspect
    next_start: datetime | None = None  # the earliest that a rate allows
    cut_short: bool = False  # there may be more to claim at once


class Claimer:
    def __init__(self, held: HeldClaims, host: HostShare, noticed_at: datetime) -> None:
        """Lateness counts up to `noticed_at`."""
        self._context, self._held, self._pool, self._host = held.context, held, held.pool, host
        self._timings, self._reporter, self._noticed_at = held.pool.timings, held.reporter, noticed_at
        self.candidates = Candidates(held.context, self._timings)
        self._suspects = Suspects()
        self._batch_size = 0  # how many candidates the next batch is likely to take
        self._unclaimable = Unclaimable(held.context.db, held.reporter)

    def fill(self, lanes: Sequence[int], now: datetime, epoch: datetime) -> Leftover:
        """`lanes` are those that may have due tasks, and `epoch` is the database's time at zero on `clock`."""
        while self._held.unfit:
            task = self._held.unfit.pop()
            self.candidates.pass_over(task.action, task.id)
        if self._host.is_yielding:
            return Leftover(blocked=True)
        self._timings.load()
        left, blocked = Leftover(), Blocked(ids=self._unclaimable.ids())
        for _ in range(_MOST_ROUNDS if lanes else 0):
            if not self._round(lanes, now, epoch, blocked, left):
                return left
        left.cut_short = bool(lanes)
        return left

    def _round(self, lanes: Sequence[int], now: datetime, epoch: datetime, blocked: Blocked, left: Leftover) -> bool:
        """Claims from one read of candidates. True if another read may find more."""
        self._host.refresh(before_claim=True)
        places = self._places()
        takers = len(places.workers) + (places.shared_worker is not None)
        likely = min(self._batch_size * takers, 2 * batches.MOST_IN_BATCH)
        limit = min(likely + _LOOK_AHEAD, self._unclaimable.fetch_limit or MOST_HELD)
        suspects, hold_one_offs = self._choose_suspects(lanes, now, blocked, left)
        ordinary = [lane for lane in lanes if lane in RECURRING_LANES or not (lane == Lane.SUSPECT or hold_one_offs)]
        offers, more = self.candidates.read(ordinary, now, blocked, limit)
        if suspects:  # after the recurring tasks, and before the one-offs
            offers = sorted(self._offers_of(*suspects) + offers, key=lambda offer: not offer[2].kind.recurring)
        limits = Limits(self._context.db, self.candidates.needs(), now, places)
        plan = batches.plan(offers, places)

        planned = [id for batch in plan.batches for id in batch.ids]
        won = self._claim(plan, limits, now, epoch) if planned else {}
        self.candidates.note_claimed(won)
        blocked.ids.update(set(planned) - won.keys() if len(won) < len(planned) else ())
        used_up = more and not (plan.waiting or plan.blocked)
        if planned:
            largest = max(len(batch.ids) for batch in plan.batches)
            self._batch_size = batches.MOST_IN_BATCH if used_up else largest
        self._note(plan, places, limits, left)
        left.claimed += len(won)
        workers_left = places.for_recurring if offers and offers[-1][2].kind.recurring else places.for_one_offs
        room = (workers_left > 0 or places.shared_worker is not None) and places.claims > 0 and not plan.waiting
        newly_blocked = blocked.add(plan.blocked) and (more or bool(suspects))
        return len(won) < len(planned) or (room and (newly_blocked or used_up))

    def _note(self, plan: Plan, places: Places, limits: Limits, left: Leftover) -> None:
        left.waiting = bool(plan.waiting)
        left.recurring_waiting = any(needs.kind.recurring for needs in plan.waiting)
        left.demand = batches.demand(plan, places, self._timings.start_up)
        for needs in plan.blocked:
            if needs.kind.rate and places.starts[needs.kind.rate] <= 0:
                left.next_start = min(limits.next_start(needs), left.next_start or limits.next_start(needs))
            else:
                left.blocked = True

    def _places(self) -> Places:
        held, host, workers = self._held, self._host, self._context.settings.workers
        busy = {batch.plan.worker for batch in held.batches}
        recurring = {batch.plan.worker for batch in held.batches if batch.plan.kind.recurring}
        return Places(
            workers=self._pool.free,
            # Recurring tasks do not wait for the workers that one-offs occupy.
            for_recurring=workers - len(recurring),
            for_one_offs=min(workers, host.workers_left(recurring=False)) - len(busy),
            claims=MOST_HELD - held.count,
            size=MOST_BYTES - held.size,
            shared_worker=held.shared_worker,
            taken=held.places(with_queued=False) + host.others_places,
            queued=held.queued(),
        )

    def _choose_suspects(
        self, lanes: Sequence[int], now: datetime, blocked: Blocked, left: Leftover
    ) -> tuple[list[due.Suspect], bool]:
        if Lane.SUSPECT not in lanes:
            return [], False
        wanted = self.candidates.filter_without(blocked, recurring=True)
        found = due.suspects(self._context.db, now, wanted, 2 * losses.SMALL_BATCH)
        choice = self._suspects.choose(found, list(self._held.tasks()), now)
        chosen = [*filter(None, [choice.alone]), *choice.in_batches]
        left.blocked |= choice.hold_one_offs or len(chosen) < len(found)
        return chosen, choice.hold_one_offs

    def _offers_of(self, *suspects: due.Suspect) -> list[Offer]:
        offers = []
        for suspect in suspects:
            offers += self.candidates.offers(
                [suspect.candidate], recurring=suspect.recurring, alone=losses.runs_alone(suspect.losses)
            )
        return offers

    def _claim(self, plan: Plan, limits: Limits, now: datetime, epoch: datetime) -> dict[int, Task]:
        """Claims and starts the planned batches, and returns the tasks that were won."""
        locks = limits.choose_locks(plan.batches)
        by_owner: dict[Owner, list[PlannedBatch]] = defaultdict(list)
        for batch in plan.batches:
            by_owner[self._held.leases.owner(batch.kind.lease)].append(batch)
        all_won: dict[int, Task] = {}
        for owner, planned in by_owner.items():
            acquired = self._held.acquire(owner, [locks[batch] for batch in planned if batch in locks])
            planned = [batch for batch in planned if batch not in locks or locks[batch] in acquired]
            unusable: list[Task] = []
            for batch, won in self._win(owner, planned, limits, now).items() if planned else ():
                all_won.update(zip(map(attrgetter("id"), won), won, strict=True))
                if claims := self._claims_of(owner, batch, won, now, unusable):
                    self._held.start(batch, owner, claims, epoch, locks.get(batch))
            if unusable:  # only now may anything fail: each claim must first have been started or handed back
                replan(self._context, unusable, now, self._reporter.problem)
        return all_won

    def _win(
        self, owner: Owner, planned: Sequence[PlannedBatch], limits: Limits, now: datetime
    ) -> dict[PlannedBatch, list[Task]]:
        """The tasks that each batch has won and may start. If another tick has taken its place or rate, none."""
        ids = [id for batch in planned for id in batch.ids]
        try:
            with self._host.publishing(planned) as workload:
                by_id = {task.id: task for task in self._held.claim(owner, ids, now, workload=workload)}
        except (Busy, Refused) as error:
            self._unclaimable.note_failure(ids, error)
            raise Busy(str(error)) from error  # the loop tries again
        self._unclaimable.note_success()
        limited = (batch for batch in planned if batch.kind.group or batch.kind.rate)
        self._unclaimable.note_missed(id for batch in limited for id in batch.ids if id not in by_id)
        won = {batch: [by_id[id] for id in batch.ids if id in by_id] for batch in planned}
        allowed: Collection[PlannedBatch] = ()
        try:
            if not (workload and self._host.lost_race(planned)):
                allowed = limits.take_starts({batch: len(tasks) for batch, tasks in won.items()})
        finally:
            for task in (task for batch, tasks in won.items() if batch not in allowed for task in tasks):
                self._held.hand_back(owner, task)
        return {batch: won[batch] for batch in allowed}

    def _claims_of(
        self, owner: Owner, batch: PlannedBatch, won: Sequence[Task], now: datetime, unusable: list[Task]
    ) -> list[Claim]:
        """The claims to run. The others are ended, and rows that make no sense are added to `unusable`."""
        held, policy, take, noticed_at = self._held, self._context.policy, slots.take, self._noticed_at
        claims = []
        checked: set[int] = set()  # the policies that suit this batch, by identity, since most rows share one
        for task in won:
            try:
                spec = policy(task)
                claim = quick(Claim, (task, spec, take(task, spec, now, noticed_at)))
            except Invalid:
                unusable.append(task)
                held.hand_back(owner, task)
                continue
            if id(spec) not in checked:
                if not self._suits(task, spec, batch):
                    held.end(owner, claim, None)
                    continue
                checked.add(id(spec))
            if claim.slot.too_late:
                reason = f"no tick came within {format_duration(spec.grace)} of its time"
                held.end(owner, claim, Outcome(Status.SKIPPED, now, error=reason))
            else:
                claims.append(claim)
        return claims

    def _suits(self, task: Task, spec: Spec, batch: PlannedBatch) -> bool:
        """False for a task that is for another host, or that was edited since it was read as a candidate."""
        wanted = self.candidates.filter
        if (spec.hosts or spec.user) and not is_for(spec, wanted.host, wanted.user):
            self.candidates.pass_over(task.action, task.id)
            return False
        candidate = Candidate(task.id, task.action, task.options, task.limit_group, 0)
        offers = self.candidates.offers([candidate], recurring=not task.one_off, alone=losses.runs_alone(task.losses))
        return bool(offers) and offers[0][2] in batch.needs
