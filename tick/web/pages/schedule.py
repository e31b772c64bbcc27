"""The list of tasks, under the timeline of the next 24 hours."""

from collections.abc import Sequence
from typing import Any

from flask import Blueprint, request
from flask.typing import ResponseReturnValue

from tick.model import Task, TaskFilter
from tick.web import clock, layout, timeline
from tick.web.backend import admin, argument, number, parsed

PAGE = 50
_RECENT_RUNS = 12
_STATES = {
    "": "All",
    "attention": "Needs attention",
    "running": "Running",
    "recurring": "Recurring",
    "one-off": "One-off",
    "paused": "Paused",
    "disabled": "Disabled",
    "retired": "Retired",
}

routes = Blueprint("schedule", __name__)


def page_of_tasks(wanted: TaskFilter) -> dict[str, Any]:
    """The tasks at the request's `offset`, and what the pager needs."""
    offset = number("offset", 0)
    found = list(admin().tasks(wanted, limit=PAGE + 1, offset=offset))
    return {"tasks": table_rows(found[:PAGE]), "offset": offset, "page_size": PAGE, "has_more": len(found) > PAGE}


def table_rows(tasks: Sequence[Task]) -> list[dict[str, Any]]:
    """Each task's view, and for one that was woken the slot that is still to come."""
    operator, now = admin(), clock.now()
    rows = []
    for task in tasks:
        woken = task.slot_at and task.next_run_at and task.next_run_at <= now < task.slot_at
        rows.append(operator.view(task) | {"then": operator.upcoming(task, 2, now)[1:] if woken else []})
    return rows


@routes.get("/")
def page() -> ResponseReturnValue:
    state = parsed("state", str.lower, None)
    wanted = TaskFilter(
        search=argument("search"), state=state, plugin=argument("plugin"), category=argument("category")
    )
    listed = page_of_tasks(wanted)
    plugins, categories = admin().labels()
    filtered = wanted != TaskFilter()
    return layout.render(
        "schedule.html",
        **listed,
        recent=admin().recent_runs([task["name"] for task in listed["tasks"]], _RECENT_RUNS),
        timeline=None if filtered or request.args.get("offset") else timeline.next_day(),
        filtered=filtered,
        states=_STATES,
        labels={"plugin": plugins, "category": categories},
    )
