"""Chooses what to claim next, and how much of it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from tick.config import options
from tick.engine.held_claims import BATCH_BYTES, Dispatcher
from tick.engine.shift import Shift
from tick.errors import Invalid
from tick.model import Claim, Outcome, Owner, Spec, Status, Task, quick
from tick.schedule import slots
from tick.schedule.durations import format_duration
from tick.store import due, leases
from tick.store.due import Candidate, Reach
from tick.store.idle_check import Survey
from tick.store.lanes import ORDINARY_LANES, RECURRING_LANES, Lane
from tick.tasks import plan
from tick.tasks.placement import is_for, limit_locks, own_user

MOST_HELD = 6000
"""Claims at once. It bounds memory, and how many tasks one crash can touch."""

_MOST_PASSED_OVER = 5000
_SUSPECTS_WAIT = timedelta(minutes=2)


@dataclass
class _Wish:
    """A batch that is yet to be claimed."""

    like: Candidate
    spec: Spec
    room: int
    ids: list[int] = field(default_factory=list)
    size: int = 0
    lock: str | None = None


class Picker:
    def __init__(self, shift: Shift, dispatcher: Dispatcher, noticed_at: datetime) -> None:
        self._shift, self._dispatcher, self._context = shift, dispatcher, dispatcher.context
        self._noticed_at = noticed_at
        self.reach = Reach(shift.host, own_user())
        self.behind = False  # the last look left due tasks for want of a worker
        self._appetite = 0
        self._alone = False

    def fill(self, survey: Survey, epoch: datetime, horizon: datetime) -> None:
        """Starts a batch for each free worker, as far as anything is due."""
        dispatcher, now = self._dispatcher, survey.now
        self._alone = self._alone and bool(dispatcher.held)
        self.behind = False
        reach = replace(self.reach, groups=set(), ids=set(self.reach.ids))
        heads = {lane: head for lane, head in survey.lanes.items() if head}
        suspects_due = Lane.SUSPECT in heads and heads[Lane.SUSPECT] <= now
        # Suspects go last, since nothing runs beside them. Every other minute, those kept waiting go first.
        if suspects_due and heads[Lane.SUSPECT] < now - _SUSPECTS_WAIT and now.minute % 2:
            self._claim_suspect(reach, now, epoch)
        # One-offs leave a worker free for a recurring task that falls due while this tick is claiming.
        recurring = [lane for lane in heads if lane in RECURRING_LANES and heads[lane] <= horizon]
        for lane, head in heads.items():
            one_offs_due = lane > RECURRING_LANES[-1] and head <= now
            spare = int(one_offs_due and dispatcher.capacity > 1 and self._awaits(recurring, now, horizon))
            while lane in ORDINARY_LANES and head <= now:
                free = 0 if self._alone or dispatcher.held >= MOST_HELD else dispatcher.free - spare
                if free <= 0:
                    self.behind = True
                    return
                if not self._claim_from(lane, free, reach, now, epoch):
                    break
        if suspects_due:
            self._claim_suspect(reach, now, epoch)
        self.behind |= bool(reach.groups)

    def _awaits(self, lanes: list[int], now: datetime, horizon: datetime) -> bool:
        return bool(lanes and due.next_awaited(self._context.db, lanes, self.reach, now, horizon, horizon))

    def _claim_suspect(self, reach: Reach, now: datetime, epoch: datetime) -> None:
        while not (self._dispatcher.held or self._dispatcher.working) and self._dispatcher.free:
            if not self._claim_from(Lane.SUSPECT, 1, reach, now, epoch):
                return
            self._alone = bool(self._dispatcher.held)

    def _claim_from(self, lane: int, free: int, reach: Reach, now: datetime, epoch: datetime) -> bool:
        """False once the lane has nothing more for this tick."""
        limit = min(max(self._appetite, 2 * free), MOST_HELD // 3, MOST_HELD - self._dispatcher.held)
        found = due.candidates(self._context.db, lane, now, reach, limit)
        wishes: dict[Owner, list[_Wish]] = defaultdict(list)
        try:
            for wish in self._wishes(found, free, reach, alone=lane == Lane.SUSPECT):
                owner = self._shift.owner(wish.spec.lease)
                taken = {other.lock for others in wishes.values() for other in others if other.lock}
                if not wish.spec.group or self._enter_group(owner, wish, reach, taken):
                    wishes[owner].append(wish)
        finally:  # a lock that goes unused is given back; starting its batch withdraws this
            for owner, some in wishes.items():
                for lock in filter(None, (wish.lock for wish in some)):
                    self._dispatcher.release(owner, lock)
        wanted = sum(len(wish.ids) for some in wishes.values() for wish in some)
        self._appetite = max(4 * wanted, self._appetite // 2)
        odd: list[Task] = []
        for owner, some in wishes.items():
            won = {t.id: t for t in self._dispatcher.claim(owner, [id for wish in some for id in wish.ids], now)}
            for wish in some:
                reach.ids.update(id for id in wish.ids if id not in won)
                odd += self._start(owner, wish, [won[id] for id in wish.ids if id in won], reach, now, epoch)
        # Only now may anything fail: each claim above must first have been started or handed back.
        plan.replan(self._context, odd, now, self._shift.problem)
        return bool(found) and len(reach.ids) < len(self.reach.ids) + _MOST_PASSED_OVER

    def _wishes(self, found: Sequence[Candidate], free: int, reach: Reach, *, alone: bool) -> list[_Wish]:
        wishes: list[_Wish] = []
        growing: dict[tuple[str, str | None, str | None], _Wish] = {}
        for candidate in found:
            id, action, text, group, size = candidate
            wish = growing.get((action, text, group))
            if wish is None or len(wish.ids) >= wish.room or wish.size >= BATCH_BYTES:
                if len(wishes) == free or (spec := self._spec(candidate, reach)) is None:
                    continue
                single = alone or spec.group or spec.on_lost == "skip"
                wish = _Wish(candidate, spec, 1 if single else self._dispatcher.sizes.get(action, 1))
                growing[action, text, group] = wish
                wishes.append(wish)
            wish.ids.append(id)
            wish.size += size or 0
        return wishes

    def _spec(self, candidate: Candidate, reach: Reach) -> Spec | None:
        """What must be known of a task before it is claimed. None if it is not for this host."""
        try:
            action = options.parse_option("action", candidate.action)
            if action == candidate.action and not self._context.knows(action):
                reach.actions.add(action)
                return None
            group = options.clean({"group": candidate.group}) if candidate.group else {}
            spec = Spec(**self._context.registry.defaults(action) | options.load_values(candidate.options) | group)
        except Invalid:
            return Spec()  # it is set aside once it is claimed
        if spec.when and not self._context.settings.allow_commands:
            self._pass_over(candidate.id, reach)
            return None
        return spec

    def _pass_over(self, id: int, reach: Reach) -> None:
        reach.ids.add(id)
        self.reach.ids.add(id)

    def _enter_group(self, owner: Owner, wish: _Wish, reach: Reach, taken: set[str]) -> bool:
        group = wish.spec.group or ""
        if group not in reach.groups:
            in_use = self._dispatcher.locks | taken
            wish.lock = leases.acquire_one_of(self._context.db, owner.token, limit_locks(wish.spec), in_use)
        if wish.lock is None:
            reach.groups.add(group)
            reach.ids.update(wish.ids)
        return wish.lock is not None

    def _start(
        self, owner: Owner, wish: _Wish, won: Sequence[Task], reach: Reach, now: datetime, epoch: datetime
    ) -> list[Task]:
        """Returns the rows that cannot run as they stand."""
        dispatcher, policy, like = self._dispatcher, self._context.policy, wish.like[1:4]
        batch, odd = [], []
        for task in won:
            try:
                spec = policy(task)
                claim = quick(Claim, (task, spec, slots.take(task, spec, now, self._noticed_at)))
            except Invalid:
                odd.append(task)
                dispatcher.hand_back(owner, task)
                continue
            if (task.action, task.options, task.limit_group) != like:  # edited since the hint was read
                dispatcher.end(owner, claim, None)
            elif (spec.hosts or spec.user) and not is_for(spec, reach.host, reach.user):
                self._pass_over(task.id, reach)
                dispatcher.end(owner, claim, None)
            elif claim.slot.too_late:
                reason = f"no tick came within {format_duration(spec.grace)} of its time"
                dispatcher.end(owner, claim, Outcome(Status.SKIPPED, now, error=reason))
            else:
                batch.append(claim)
        if batch:
            dispatcher.start(owner, batch, epoch, wish.lock)
        return odd
