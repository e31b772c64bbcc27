"""Plans rows that other programs wrote, and sets aside those that make no sense."""

import random
import time
from collections.abc import Callable, Sequence
from datetime import datetime

from tick import actions
from tick.config import options
from tick.errors import Invalid
from tick.model import PARAMS_LIMIT, Changes, Hold, Task
from tick.registry import BUILT_IN
from tick.schedule import slots
from tick.store import tasks
from tick.store.lanes import Lane
from tick.tasks import rows
from tick.tasks.context import Context

_PAGE_SIZE = 4 * PARAMS_LIMIT
_MOST_UNPLANNED = 20_000
_SECONDS = {Lane.UNPLANNED: 0.5, Lane.INVALID: 2.0}
_NOT_TO_PLAN = (Hold.FAILED, Hold.SET_ASIDE, Hold.REMOVED)


def plan_lane(context: Context, lane: Lane, now: datetime, report: Callable[[str], None]) -> bool:
    """Plans unplanned rows, or looks again at invalid ones, for a limited time. True if anything changed."""
    pages = _pages(tasks.sizes_in_lane(context.db, lane, _MOST_UNPLANNED if lane == Lane.UNPLANNED else None))
    if lane == Lane.INVALID:  # these stay in their lane, so in any fixed order the last would never be reached
        random.SystemRandom().shuffle(pages)
    changed, deadline = False, time.monotonic() + _SECONDS[lane]
    for ids in pages:
        changed |= replan(context, tasks.to_plan(context.db, ids), now, report)
        if time.monotonic() > deadline:
            break
    return changed


def _pages(sizes: Sequence[tuple[int, int]]) -> list[list[int]]:
    pages: list[list[int]] = []
    filled = 0
    for id, size in sizes:
        if not pages or len(pages[-1]) == tasks.PAGE or filled >= _PAGE_SIZE:
            pages.append([])
            filled = 0
        pages[-1].append(id)
        filled += size
    return pages


def replan(context: Context, found: Sequence[Task], now: datetime, report: Callable[[str], None]) -> bool:
    """Tidies each row's spelling and gives it a time if it has none, or sets it aside with the cause."""
    updates = [(task, changes) for task in found if (changes := _plan(context, task, now))]
    written = tasks.update_unlocked(context.db, updates) if updates else ()
    for task, changes in written:
        if changes.get("problem"):
            report(f"task {task.name} is invalid: {changes['problem']}")
    return bool(written)


def _plan(context: Context, task: Task, now: datetime) -> Changes:
    if task.hold in _NOT_TO_PLAN:
        return {}
    try:
        return _planned(context, task, now)
    except Invalid as error:
        problem = str(error)[:1000].encode(errors="backslashreplace").decode().replace("\0", "")
        unchanged = (task.hold, task.problem) == (Hold.INVALID, problem)
        return {} if unchanged else {"hold": Hold.INVALID.value, "problem": problem}


def _planned(context: Context, task: Task, now: datetime) -> Changes:
    if len(task.params or "") > PARAMS_LIMIT:
        raise Invalid("params: parameters are over the limit of 1 MB; pass an id instead")
    if isinstance(task.params, str):
        options.refuse_large_params(task.params)
    # Only a row that is new takes its mode from its action.
    values = rows.complete(context, options.values_of(task) | ({"mode": task.mode} if task.version else {}), now)
    if values["name"] != task.name:
        raise Invalid(f"name: {task.name!r} has spaces at its ends")
    spec = context.spec(values)
    if spec.action in BUILT_IN and context.knows(spec.action):
        actions.check(spec.action, context.db, spec.params)
    columns = options.to_columns(values)
    del columns["params"]
    if task.next_run_at is None:
        return columns | slots.plan(spec, now, whole_minute=True, task=task)
    slots.take(task._replace(**columns), spec, now, now)
    return columns | {"hold": None, "problem": None}
