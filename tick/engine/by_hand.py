"""Runs one task now, here, through the same claim as a tick."""

from collections.abc import Callable
from datetime import datetime, timedelta

from tick.engine.held_claims import Dispatcher
from tick.engine.patience import Patience
from tick.engine.shift import Shift
from tick.errors import Conflict, Invalid, Unavailable
from tick.model import Claim, Outcome, Run, Slot, Status, Task
from tick.store import claims, database, history, leases
from tick.tasks.context import Context
from tick.tasks.placement import limit_locks
from tick.workers.jobs import clock


def run_now(
    context: Context,
    task: Task,
    trigger: str,
    *,
    scheduled_for: datetime | None = None,
    operator: str | None = None,
    retry_of: int | None = None,
    inline: bool = False,
    on_start: Callable[[int], object] | None = None,
    on_output: Callable[[bytes], object] | None = None,
) -> Run:
    """Returns the finished run. `on_start` is given its id as soon as history shows it."""
    db = context.db
    with Shift(context, trigger, inline=inline or context.inline) as shift:
        dispatcher = Dispatcher(shift, on_output, patience=db.patience)
        spec = context.policy(task)
        owner = shift.owner(spec.lease)
        lock = leases.acquire_one_of(db, owner.token, limit_locks(spec), ()) if spec.group else None
        if spec.group and not lock:
            raise Conflict(f"the group {spec.group} already has {spec.limit} running; try again later")
        now, read_at = database.now(db), clock()
        won = dispatcher.claim(owner, [task.id], now, by_hand=trigger)
        if not won:
            raise Conflict(f"{task.name} is already running")
        claim = Claim(
            won[0]._replace(operator=operator, retry_of=retry_of),
            spec,
            Slot(scheduled_for or now, extra=not task.one_off),
        )
        if (won[0].action, won[0].options) != (task.action, task.options):
            dispatcher.end(owner, claim, None)
            dispatcher.save()
            raise Invalid(f"{task.name} was edited just now; try again")
        run_id = claims.announce(db, owner, [(claim, Outcome(Status.RUNNING, now))]).get(task.id)
        if run_id is None:
            raise Unavailable(f"the claim on {task.name} was lost before it could start")
        dispatcher.start(owner, [claim], now - timedelta(seconds=read_at), lock)
        if on_start:
            on_start(run_id)
        patience = Patience(shift, dispatcher, by_hand=True)
        while dispatcher.working or dispatcher.unsaved:
            patience.may_claim()
            dispatcher.listen(patience.pause(1))
            with patience:
                dispatcher.save()
    return history.get(db, run_id)
