"""Failed one-offs and failing tasks, grouped by action and error, to be retried or removed together."""

import json
from dataclasses import replace
from datetime import datetime
from zlib import crc32

from flask import Blueprint, request, url_for
from flask.typing import ResponseReturnValue

from tick.errors import Invalid
from tick.maintenance.findings import count as counted
from tick.model import Hold, Task, TaskFilter
from tick.web import layout, redirects
from tick.web.backend import admin, argument, this_url
from tick.web.pages.schedule import page_of_tasks

_MOST_GROUPS = 100

routes = Blueprint("failed", __name__, url_prefix="/failed")


def _key(action: str, error: str) -> str:
    """Names a group in links and forms. As JSON, an error's line breaks come back as they were."""
    return json.dumps([action, error])


def _all() -> TaskFilter:
    """Everything that the request's search finds: failed one-offs, or with `state=failing` recurring tasks."""
    return TaskFilter(state="failing" if argument("state") == "failing" else "failed", search=argument("search"))


def _group(key: str) -> TaskFilter:
    try:
        action, error = map(str, json.loads(key))
    except (ValueError, TypeError, RecursionError):
        raise Invalid("This address names no group of failures; choose one on the Failed page") from None
    return replace(_all(), action=action, error=error)


@routes.get("")
def page() -> ResponseReturnValue:
    if key := argument("group"):
        wanted = _group(key)
        return layout.render("failed_group.html", wanted=wanted, total=admin().count(wanted), **page_of_tasks(wanted))
    sections = {}
    for state in ("failed", "failing"):
        wanted = replace(_all(), state=state)
        groups = admin().failure_groups(wanted, limit=_MOST_GROUPS)
        total = admin().count(wanted) if len(groups) == _MOST_GROUPS else sum(group.count for group in groups)
        keys = [_key(group.action, group.error) for group in groups]
        sections[state] = total, [(key, crc32(key.encode()), group) for key, group in zip(keys, groups, strict=True)]
    return layout.render("failed.html", sections=sections)


def _chosen() -> list[TaskFilter]:
    """What the pressed button stands for. A one-off that failed after the page was shown is left out."""
    if key := argument("group"):
        chosen = [_group(key)]
    elif "all" in request.args:
        chosen = [_all()]
    elif names := request.form.getlist("name"):
        chosen = [replace(_all(), names=names)]
    elif not (chosen := [_group(key) for key in request.form.getlist("group")]):
        raise Invalid("Nothing is selected. Tick the boxes of those that you mean")
    if _all().state == "failing" or "shown_at" not in request.form:
        return chosen
    try:
        shown_at = datetime.fromisoformat(request.form["shown_at"])
    except ValueError:
        raise Invalid("The form has lost the time at which it was shown; try again") from None
    return [replace(wanted, until=shown_at) for wanted in chosen]


@routes.post("/retry")
def retry() -> ResponseReturnValue:
    if _all().state == "failing":
        return _wake([task for wanted in _chosen() for task in admin().tasks(wanted)])
    count = sum(admin().retry_failed(wanted) for wanted in _chosen())
    return redirects.done(f"The next tick runs {counted(count, 'one-off')} again.", url_for("failed.page"))


def _wake(failing: list[Task]) -> ResponseReturnValue:
    ready = [task for task in failing if not task.token and task.hold in (None, Hold.WAITING, Hold.MANUAL)]
    for task in ready:
        admin().wake(task.name)
    notice = f"The next tick runs {counted(len(ready), 'task')} again."
    if left := len(failing) - len(ready):
        notice += f" It leaves {left:,} that cannot start now; the page of each says why."
    return redirects.done(notice, url_for("failed.page"))


@routes.post("/remove")
def remove() -> ResponseReturnValue:
    confirmed = "confirmed" in request.args
    count = sum(admin().remove_failed(replace(wanted, state="failed"), dry_run=not confirmed) for wanted in _chosen())
    if confirmed or not count:
        return redirects.done(f"Removed {counted(count, 'failed one-off')}.", url_for("failed.page"))
    return layout.ask(
        f"Remove {counted(count, 'failed one-off')}?",
        "What is removed will not run again. History keeps its runs.",
        yes="Remove",
        url=this_url(confirmed="yes"),
        no="Keep",
        no_url=redirects.own_url(request.form.get("back")) or url_for("failed.page"),
    )
