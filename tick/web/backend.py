"""What requests work with: the app, its operator's verbs, and filters read from the query string."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

from flask import current_app, request

from tick import runner
from tick.admin.verbs import Admin
from tick.app import Tick
from tick.config.scalars import parse_whole
from tick.config.settings import Settings
from tick.errors import Invalid, TickError
from tick.model import Run, RunFilter, Task, TaskFilter
from tick.schedule.times import parse_time
from tick.web import launch
from tick.web.access import Authorize

T = TypeVar("T")


@dataclass(frozen=True)
class Backend:
    app: Tick
    settings: Settings  # the app's, and they name it
    authorize: Authorize | None
    import_error: TickError | None


def backend() -> Backend:
    found: Backend = current_app.extensions["tick"]
    return found


def admin(*, create: bool = False, patience: float = 10) -> Admin:
    context = backend().app.open(create=create, patience=patience)
    return Admin(context.with_patience(patience), runner, from_web=True)


def run_now(name: str) -> int:
    admin().check_runnable(name)  # most refusals need no process
    return launch.start_run(backend().settings, "trigger", name)


def retry(run_id: int) -> int:
    admin().run(run_id)
    return launch.start_run(backend().settings, "retry", run_id)


def argument(name: str) -> str | None:
    return request.args.get(name, "").strip() or None


def parsed(name: str, parse: Callable[[str], T], default: T) -> T:
    if (text := argument(name)) is None:
        return default
    try:
        return parse(text)
    except Invalid as error:
        raise Invalid(f"{name}: {error}", name) from None


def number(name: str, default: int, low: int = 0, high: int = 10**15) -> int:
    return parsed(name, lambda text: parse_whole(text, low, high), default)


def _word(name: str) -> str | None:
    return parsed(name, str.lower, None)


def _time(name: str) -> datetime | None:
    return parsed(name, lambda text: parse_time(text, admin().timezone, admin().now()), None)


def this_url(**changes: Any) -> str:
    """The request's own address with other arguments. None leaves one out."""
    arguments = {key: value for key, value in request.args.items() if value} | changes
    query = urlencode({key: value for key, value in arguments.items() if value is not None})
    return request.script_root + quote(request.path) + (f"?{query}" if query else "")


def page_of_tasks(limit: int) -> tuple[list[Task], str | None]:
    """The tasks that the query string asks for, and the address of the next page."""
    wanted = TaskFilter(argument("search"), _word("state"), argument("plugin"), argument("category"))
    offset = number("offset", 0)
    found = list(admin().tasks(wanted, limit=limit + 1, offset=offset))
    return found[:limit], this_url(offset=offset + limit) if len(found) > limit else None


def page_of_runs(limit: int, *, brief: bool) -> tuple[list[Run], str | None]:
    """The runs that the query string asks for, and the address of the next page."""
    times = _time("since"), _time("until")
    wanted = RunFilter(argument("task"), _word("status"), argument("host"), *times, number("before", 0))
    found = admin().runs(wanted, limit=limit + 1, brief=brief)
    return found[:limit], this_url(before=found[limit - 1].id) if len(found) > limit else None
