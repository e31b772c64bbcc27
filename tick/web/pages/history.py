"""The list of runs, and its search."""

from collections.abc import Callable
from datetime import datetime

from flask import Blueprint
from flask.typing import ResponseReturnValue

from tick.admin.periods import parse_since, parse_until
from tick.errors import Invalid
from tick.model import ANY_FAILURE, RunFilter, Status
from tick.web import clock, layout
from tick.web.backend import admin, argument, number, parsed

_PAGE = 50
_STATUSES = {"": "Any", ANY_FAILURE: "Any failure"} | {status.value: status.capitalize() for status in Status}
_PERIODS = {
    "": "Any time",
    "1h": "Last hour",
    "24h": "Last 24 hours",
    "today": "Today",
    "yesterday": "Yesterday",
    "7d": "Last 7 days",
}

routes = Blueprint("history", __name__)


def _time(name: str, parse: Callable[[str, str, datetime], datetime]) -> datetime | None:
    return parsed(name, lambda text: parse(text, clock.zone(), clock.now()), None)


def _period() -> tuple[datetime | None, datetime | None]:
    """Times that were typed go before a preset."""
    since, until = _time("since", parse_since), _time("until", parse_until)
    if since or until:
        return since, until
    return _time("period", parse_since), _time("period", parse_until) if argument("period") == "yesterday" else None


def _wanted() -> RunFilter:
    since, until = _period()
    return RunFilter(
        task=argument("task"),
        action=argument("action"),
        host=argument("host"),
        search=argument("search"),
        status=parsed("status", str.lower, None),
        since=since,
        until=until,
        before=number("before", 0) or None,
        after=number("after", 0) or None,
    )


@routes.get("/history")
def page() -> ResponseReturnValue:
    choices = {"statuses": _STATUSES, "periods": _PERIODS, "actions": [action.name for action in admin().actions()]}
    try:
        wanted = _wanted()
        found = admin().run_page(wanted, limit=_PAGE, brief=True)
    except Invalid as error:
        return layout.render("history.html", **choices, error=error), 400
    runs = admin().run_views(found.runs)
    return layout.render(
        "history.html", **choices, wanted=wanted, filtered=wanted != RunFilter(), found=found, runs=runs
    )
