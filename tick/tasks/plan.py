"""Plans rows that other programs wrote, and sets aside those that make no sense."""

from collections.abc import Callable, Sequence
from datetime import datetime

from tick import actions
from tick.config import options
from tick.errors import Invalid
from tick.model import Changes, Hold, Task
from tick.registry import BUILT_IN
from tick.schedule import slots
from tick.store import tasks
from tick.store.lanes import Lane
from tick.tasks import rows
from tick.tasks.context import Context


def plan_lane(context: Context, lane: Lane, now: datetime, report: Callable[[str], None]) -> bool:
    """Plans a page of unplanned rows, or looks again at invalid ones. True if anything changed."""
    return replan(context, tasks.in_lane(context.db, lane, tasks.PAGE), now, report)


def replan(context: Context, found: Sequence[Task], now: datetime, report: Callable[[str], None]) -> bool:
    """Tidies each row's spelling and gives it a time if it has none, or sets it aside with the cause."""
    updates = [(task, changes) for task in found if (changes := _plan(context, task, now))]
    if updates:
        tasks.update(context.db, updates)
    for task, changes in updates:
        if changes.get("problem"):
            report(f"task {task.name} is invalid: {changes['problem']}")
    return bool(updates)


def _plan(context: Context, task: Task, now: datetime) -> Changes:
    try:
        values = rows.complete(context, options.values_of(task), now)
        if values["name"] != task.name:
            raise Invalid(f"name: {task.name!r} has spaces at its ends")
        spec = context.spec(values)
        if spec.action in BUILT_IN and context.knows(spec.action):
            actions.check(spec.action, context.db, spec.params)
        columns: Changes = options.to_columns(values) | {"params": task.params}
        if task.next_run_at is None:
            return columns | slots.plan(spec, now, whole_minute=True, task=task)
        slots.take(task._replace(**columns), spec, now, now)
        return columns | {"hold": None, "problem": None}
    except Invalid as error:
        problem = str(error)[:1000].encode(errors="backslashreplace").decode().replace("\0", "")
        return {} if (task.hold, task.problem) == (Hold.INVALID, problem) else {"hold": "invalid", "problem": problem}
