"""Plans rows that other programs wrote, and sets aside those that make no sense."""

from collections.abc import Callable, Sequence
from datetime import datetime

from tick import actions, options
from tick.duties import rows
from tick.duties.context import Context
from tick.errors import Invalid
from tick.model import Changes, Hold, Task
from tick.registry import BUILT_IN
from tick.schedule import slots
from tick.store import tasks
from tick.store.lanes import Lane


def plan_lane(context: Context, lane: Lane, now: datetime, report: Callable[[str], None]) -> bool:
    """Plans a page of unplanned rows, or looks again at invalid ones. True if anything changed."""
    updates = [(task, _plan(context, task, now)) for task in tasks.in_lane(context.db, lane, tasks.PAGE)]
    return _write(context, [update for update in updates if update[1]], report)


def set_aside(context: Context, found: Sequence[tuple[Task, Invalid]], report: Callable[[str], None]) -> None:
    _write(context, [(task, _invalid(task, error)) for task, error in found], report)


def _write(context: Context, updates: Sequence[tuple[Task, Changes]], report: Callable[[str], None]) -> bool:
    if updates:
        tasks.update(context.db, updates)
    for task, changes in updates:
        if changes.get("problem"):
            report(f"task {task.name} is invalid: {changes['problem']}")
    return bool(updates)


def _invalid(task: Task, error: Invalid) -> Changes:
    problem = str(error)[:1000].encode(errors="backslashreplace").decode().replace("\0", "")
    return {} if task.problem == problem else {"hold": Hold.INVALID.value, "problem": problem}


def _plan(context: Context, task: Task, now: datetime) -> Changes:
    try:
        values = options.values_of(task)
        for name in ("name", "action"):
            if values.get(name, "") != getattr(task, name):
                raise Invalid(f"{name}: {getattr(task, name)!r} has spaces at its ends")
        filled = rows.complete(context, values, now)
        spec = context.spec(filled)
        if spec.action in BUILT_IN and context.knows(spec.action):
            actions.check(spec.action, context.db, spec.params)
        if task.next_run_at:
            return {"hold": None, "problem": None}
        columns = options.to_columns(filled) | {"params": task.params}
        return columns | slots.plan(spec, now, whole_minute=True, task=task)
    except Invalid as error:
        return _invalid(task, error)
