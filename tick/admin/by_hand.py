"""What an operator may run by hand, and what a retry by hand runs."""

from datetime import timedelta
from typing import Any, Protocol

from tick.config import options
from tick.errors import Conflict, Forbidden, Invalid
from tick.model import FAILURES, Hold, Run, Spec, Status, Synced, Task
from tick.store import database, history, idle_check, tasks
from tick.tasks import declarations, per_host, rows
from tick.tasks.context import Context
from tick.tasks.placement import is_for, own_user


class Runner(Protocol):
    """What the operator's verbs need of `tick.runner`, which stands above them."""

    def run_by_hand(self, context: Context, task: Task, trigger: str, **how: Any) -> Run: ...
    def report_sync(self, context: Context, synced: Synced) -> None: ...


def runnable(context: Context, name: str) -> Task:
    """The row that running `name` here would claim. Raises the reason why it cannot run."""
    db, host = context.db, context.settings.host
    if name in context.registry.declarations and not tasks.named(db, [name]):  # no tick has seen this code yet
        declarations.sync_now(context)
    task = tasks.get(db, name)
    if task.hold == Hold.TEMPLATE:
        per_host.make_own(context, database.now(db))
        task = tasks.get(db, per_host.copy_name(task.name, host))
    if task.token:
        raise Conflict(f"{task.name} is already running")
    if task.mode == "disabled":
        raise Conflict(f"{task.name} is disabled; resume or pause it first")
    if "paused" in idle_check.read_meta(db):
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


def retry(context: Context, runner: Runner, run_id: int, **callbacks: Any) -> Run:
    """Runs a past run's slot again. A finished one-off is put back from its history first."""
    db = context.db
    run, restored = history.get(db, run_id), []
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
        again = runner.run_by_hand(
            context, runnable(context, run.task), "retry", scheduled_for=run.scheduled_for, **callbacks
        )
    except (Conflict, Forbidden, Invalid):
        tasks.update(db, [], restored)  # what was refused must not run later
        raise
    if run.status in FAILURES:
        history.note_retry(db, run_id)
    return again
