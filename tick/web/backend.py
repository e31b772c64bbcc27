"""What requests work with: the app, its operator's verbs, and the arguments in the query string."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

from flask import current_app, g, request

from tick import runner
from tick.admin.commands import Admin
from tick.app import Tick
from tick.config.scalars import parse_whole
from tick.config.settings import Settings
from tick.errors import Invalid, TickError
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
    return Admin(context.with_patience(patience), runner, from_web=True, operator=g.get("operator"))


def run_now(name: str) -> int:
    admin().check_runnable(name)  # most refusals need no process
    return launch.start_run(backend().settings, "trigger", name, operator=g.operator)


def retry(run_id: int, *, force: bool = False) -> int:
    admin().check_retry(run_id, force=force)
    return launch.start_run(backend().settings, "retry", run_id, force=force, operator=g.operator)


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


def this_url(**changes: Any) -> str:
    """The request's own address with other arguments. None leaves one out."""
    arguments = {key: value for key, value in request.args.items() if value} | changes
    query = urlencode({key: value for key, value in arguments.items() if value is not None})
    return request.script_root + quote(request.path) + (f"?{query}" if query else "")
