"""What an operator may run by hand, and what a retry by hand runs."""

from datetime import timedelta
from typing import Any, Protocol

from tick.config import options
from tick.errors import Conflict, Forbidden, Invalid, NeedsForce, NotFound, RunsElsewhere
from tick.model import Hold, Run, Status, Synced, Task, Values
from tick.registry import NEEDS_PERMISSION
from tick.store import database, history, idle_check, tasks
from tick.tasks import declarations, per_host, rows
from tick.tasks.context import Context
from tick.tasks.placement import is_for, own_user


class Runner(Protocol):
    """What the operator's verbs need of `tick.runner`, which stands above them."""

    def run_by_hand(self, context: Context, task: Task, trigger: str, **how: Any) -> Run: ...
    def report_sync(self, context: Context, synced: Synced) -> None: ...


def runnable(context: Context, name: str, retry_of: Run | None = None) -> Task:
    """The row that running `name` here would claim, with the parameters to use. Raises the reason why it cannot run."""
    db, host = context.db, context.settings.host
    if name in context.registry.declarations and not tasks.named(db, [name]):  # no tick has seen this code yet
        declarations.sync_now(context)
    elif name in context.registry.actions and not tasks.named(db, [name]):
        way_out = "enqueue it, or declare it with manual=True to run it by hand"
        raise NotFound(f"there is no task {name!r}, only a function without a schedule; {way_out}")
    task = tasks.get(db, name)
    if task.hold == Hold.TEMPLATE:
        per_host.make_own(context, database.now(db))
        task = tasks.get(db, per_host.copy_name(task.name, host))
    if task.token:
        raise Conflict(f"{task.name} is already running")
    if task.mode == "disabled":
        raise Conflict(f"{task.name} is disabled; resume or pause it first")
    if retry_of:
        task = _as_it_ran(task, retry_of)
    _check_here(context, options.values_of(task))
    return task


def _as_it_ran(task: Task, run: Run) -> Task:
    if (task.action, task.params) == (run.action, run.params):
        return task
    # A one-off would be used up by a run that did not do its work.
    if task.one_off or run.options is not None or task.action != run.action:
        raise Conflict(f"{task.name} now has another action or other parameters than run {run.id}; run the task itself")
    # The parameters of a command are its code, and a retry runs today's code, as it does for a function.
    return task if task.action in NEEDS_PERMISSION else task._replace(params=run.params)


def _check_here(context: Context, values: Values) -> None:
    if "paused" in idle_check.read_meta(context.db):
        raise Conflict("everything is paused; resume all tasks first")
    spec = context.spec(values)
    rows.check_runnable(context, spec, stored=True)
    if not context.knows(spec.action):
        cause = f", since {context.import_error}" if context.import_error else ""
        way_out = f"set `app`, or wake {spec.name} to have a host that does run it"
        raise RunsElsewhere(f"this host does not know the action {spec.action}{cause or '; ' + way_out}")
    if not is_for(spec, context.settings.host, own_user()):
        where = (f" on {' or '.join(spec.hosts)}" if spec.hosts else "") + (f" as {spec.user}" if spec.user else "")
        raise RunsElsewhere(f"{spec.name} runs only{where}; wake it instead")


def check_retry(context: Context, run: Run, force: bool) -> Values | None:
    """Raises the reason why a run cannot be retried. Returns the values of a one-off that must be put back first."""
    if run.status == Status.RUNNING:
        raise Conflict(f"run {run.id} is still running")
    if not force:
        _refuse_if_done(context, run)
    if tasks.named(context.db, [run.task]):
        runnable(context, run.task, run)
        return None
    if run.options is None:
        raise Conflict(f"the task {run.task} was removed, so run {run.id} cannot be retried")
    what = options.clean({"name": run.task, "action": run.action, "params": run.params})
    values = options.load_values(run.options) | what
    _check_here(context, values)
    return values


def _refuse_if_done(context: Context, run: Run) -> None:
    if run.status == Status.OK:
        raise NeedsForce(f"run {run.id} succeeded, so a retry would do its work a second time")
    if later := history.later_success(context.db, run):
        raise NeedsForce(f"run {run.id} was put right by run {later}, so a retry would do its work a second time")


def retry(context: Context, runner: Runner, run_id: int, force: bool, **how: Any) -> Run:
    """Runs a past run's slot again. A one-off that has left the table is put back from its history first."""
    db, restored = context.db, []
    run = history.get(db, run_id)
    if values := check_retry(context, run, force):
        # Not quite due, so that no tick takes it first; if this process dies, one still will.
        soon = database.now(db) + timedelta(seconds=30)
        restored = [tasks.add(db, rows.new(context, values | {"at": soon}, soon) | {"retry_of": run_id})]
    try:
        task = runnable(context, run.task, run)
        if not force:  # another operator's retry may have ended since the first look
            _refuse_if_done(context, run)
        history.note_retry(db, run_id)
        return runner.run_by_hand(context, task, "retry", scheduled_for=run.scheduled_for, retry_of=run_id, **how)
    except (Conflict, Forbidden, Invalid):
        tasks.update(db, [], restored)  # what was refused must not run later
        raise
