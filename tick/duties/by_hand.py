"""Runs one task now, here, through the same claim as a tick."""

from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

from tick import options
from tick.duties import copies, declared, rows
from tick.duties.context import Context
from tick.duties.dispatch import Dispatcher
from tick.duties.patience import Patience
from tick.duties.picking import is_for, limit_locks, own_user
from tick.duties.shift import Shift
from tick.errors import Conflict, Forbidden, Invalid, Unavailable
from tick.model import FAILURES, Claim, Hold, Outcome, Run, Slot, Spec, Status, Task
from tick.store import claims, database, leases, routine, runs, tasks
from tick.work.jobs import clock


def runnable(context: Context, name: str) -> Task:
    """The row that running `name` here would claim. Raises the reason why it cannot run."""
    db, host = context.db, context.settings.host
    if name in context.registry.declarations and not tasks.named(db, [name]):  # no tick has seen this code yet
        declared.sync_now(context)
    task = tasks.get(db, name)
    if task.hold == Hold.TEMPLATE:
        copies.make_own(context, database.now(db))
        task = tasks.get(db, copies.copy_name(task.name, host))
    if task.token:
        raise Conflict(f"{task.name} is already running")
    if task.mode == "disabled":
        raise Conflict(f"{task.name} is disabled; resume or pause it first")
    if "paused" in routine.read_meta(db):
        raise Conflict("everything is paused; run `tick resume --all` first")
    _check_here(context, context.spec(options.values_of(task)))
    return task


def _check_here(context: Context, spec: Spec) -> None:
    rows.check_runnable(context, spec)
    if not context.knows(spec.action):
        raise Conflict(f"this host does not know the action {spec.action}; set `app`, or use `tick wake {spec.name}`")
    if not is_for(spec, context.settings.host, own_user()):
        where = (f" on {' or '.join(spec.hosts)}" if spec.hosts else "") + (f" as {spec.user}" if spec.user else "")
        raise Conflict(f"{spec.name} runs only{where}; use `tick wake {spec.name}`")


def retry(context: Context, run_id: int, **callbacks: Any) -> Run:
    """Runs a past run's slot again. A finished one-off is put back from its history first."""
    db = context.db
    run, restored = runs.get(db, run_id), []
    if run.status == Status.RUNNING:
        raise Conflict(f"run {run_id} is still running")
    if waiting := tasks.named(db, [run.task]).get(run.task):
        if run.options is not None and (waiting.action, waiting.params) != (run.action, run.params):
            raise Conflict(f"a newer task named {run.task} is waiting, with other parameters; run or remove that one")
    elif run.options is None:
        raise Conflict(f"the task {run.task} was removed, so run {run_id} cannot be retried")
    else:
        what = options.clean({"name": run.task, "action": run.action, "params": run.params})
        # Not quite due, so that no tick takes it first; if this process dies, one still will.
        soon = database.now(db) + timedelta(seconds=30)
        restored = [tasks.add(db, rows.new(context, options.load_values(run.options) | what | {"at": soon}, soon))]
    try:
        again = run_now(context, run.task, "retry", scheduled_for=run.scheduled_for, **callbacks)
    except (Conflict, Forbidden, Invalid):
        tasks.update(db, [], restored)  # what was refused must not run later
        raise
    if run.status in FAILURES:
        runs.note_retry(db, run_id)
    return again


def run_now(
    context: Context,
    name: str,
    trigger: str,
    *,
    scheduled_for: datetime | None = None,
    inline: bool = False,
    on_start: Callable[[int], object] | None = None,
    on_output: Callable[[bytes], object] | None = None,
) -> Run:
    """Returns the finished run. `on_start` is given its id as soon as history shows it."""
    db = context.db
    task = runnable(context, name)
    with Shift(context, trigger, inline=inline) as shift:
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
        claim = Claim(won[0], spec, Slot(scheduled_for or now, extra=not task.one_off))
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
    return runs.get(db, run_id)
