"""What a run by hand claims: one task, now, whether or not it is due."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta

from tick.engine.batches import Kind, PlannedBatch
from tick.engine.held_claims import HeldClaims
from tick.errors import Conflict, Invalid, TickError, Unavailable
from tick.model import Claim, Outcome, Owner, Slot, Spec, Status, Task
from tick.store import claims, database, leases
from tick.tasks.placement import group_lock
from tick.workers.messages import clock


@dataclass(frozen=True)
class Request:
    task: Task
    trigger: str
    scheduled_for: datetime | None = None
    operator: str | None = None
    retry_of: int | None = None  # with this, the task's parameters are those of that run
    on_start: Callable[[int], object] | None = None  # is given the run's id as soon as history shows it
    on_output: Callable[[bytes], object] | None = None


class OneRun:
    in_backlog = False

    def __init__(self, held: HeldClaims, request: Request) -> None:
        self._context, self._request, self._held, self._pool = held.context, request, held, held.pool
        self._spec = held.context.policy(request.task)
        self._done = False
        self.run_id: int | None = None
        self.refusal: TickError = Conflict(f"{request.task.name} was interrupted before it started")

    def claim(self) -> None:
        if self._done:
            self._pool.retire_idle()
        elif self._pool.trouble:
            self._done, self.refusal = True, Unavailable(self._pool.trouble)
        elif not self._pool.size:
            self._pool.start()
        elif self._pool.free:
            try:
                self._claim()
            except (Conflict, Invalid) as refusal:
                self.refusal = refusal
            self._done = True

    def wait(self) -> float | None:
        return None if self._done else 0.1

    def stop(self) -> None:
        self._done = True

    def _claim(self) -> None:
        request, held, task = self._request, self._held, self._request.task
        owner = held.leases.owner(self._spec.lease)
        lock = self._enter_group(owner, self._spec) if self._spec.group else None
        now, read_at = database.now(self._context.db), clock()
        won = next(iter(held.claim(owner, [task.id], now, by_hand=request.trigger)), None)
        if won is None:
            raise Conflict(f"{task.name} is already running")
        try:
            claim = self._announce(owner, won, now)
        except BaseException:
            held.hand_back(owner, won)
            raise
        plan = PlannedBatch(self._pool.free[-1], Kind(recurring=not task.one_off), ids=[task.id])
        held.start(plan, owner, [claim], now - timedelta(seconds=read_at), lock, request.on_output)
        if request.on_start and self.run_id:
            request.on_start(self.run_id)

    def _enter_group(self, owner: Owner, spec: Spec) -> str:
        taken = set(leases.group_locks(self._context.db))
        for lock in (group_lock(spec.group or "", number) for number in range(spec.limit)):
            if lock not in taken and self._held.acquire(owner, [lock]):
                return lock
        raise Conflict(f"the group {spec.group} already has {spec.limit} running; try again later")

    def _announce(self, owner: Owner, won: Task, now: datetime) -> Claim:
        request, task = self._request, self._request.task
        if (won.action, won.options) != (task.action, task.options):
            raise Invalid(f"{task.name} was edited just now; try again")
        if request.retry_of and (won.run_count != task.run_count or (task.one_off and won.params != task.params)):
            raise Conflict(f"{task.name} ran or was enqueued again just now; look at it before you retry")
        won = won._replace(operator=request.operator, retry_of=request.retry_of)
        if request.retry_of:
            won = won._replace(params=task.params)
        slot = request.scheduled_for or (won.slot if won.hold == "failed" else None) or now
        claim = Claim(won, self._spec, Slot(slot, extra=not task.one_off))
        self.run_id = claims.announce(self._context.db, owner, [(claim, Outcome(Status.RUNNING, now))]).get(task.id)
        if self.run_id is None:
            raise Conflict(f"the claim on {task.name} was lost before it could start")
        return claim
