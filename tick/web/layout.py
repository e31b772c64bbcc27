"""What every page has round it: the navigation, and the banners on the scheduler as a whole."""

from typing import Any, NamedTuple

from flask import g, render_template, request

from tick.config import crontab_line
from tick.errors import BadSettings
from tick.web import sessions
from tick.web.backend import admin, backend


class Triggers(NamedTuple):
    """The two ways to have ticks started, for an administrator who has set up neither."""

    crontab_line: str | None
    advice: str | None
    ping_url: str
    has_ping_password: bool


def _triggers() -> Triggers:
    settings = backend().settings
    scheme = "https" if sessions.is_secure() else "http"
    ping_url = f"{scheme}://{request.host}{request.script_root}/ping"
    try:
        found = crontab_line.launch(settings, backend().app.source)
    except BadSettings as error:  # the settings file has changed since the server read it
        return Triggers(None, str(error), ping_url, bool(settings.ping_password))
    return Triggers(found.line(), found.advice, ping_url, bool(settings.ping_password))


def render(template: str, **values: Any) -> str:
    verdict = values.pop("verdict", None) or admin().status(ticks_only=True)
    g.now = verdict.now
    shared = {"failure_count": admin().failure_count(), "import_error": backend().import_error, "triggers": _triggers}
    page = render_template(template, verdict=verdict, **shared | values)
    return page.encode(errors="backslashreplace").decode()  # JSON parameters may hold half a surrogate pair


def ask(question: str, consequence: str, *, yes: str, url: str, no: str, no_url: str, danger: bool = True) -> str:
    """A page that asks first. Its button sends the request's own form, if it had one, to `url`."""
    values = {"yes": yes, "url": url, "no": no, "no_url": no_url, "danger": danger}
    return render("question.html", question=question, consequence=consequence, **values)
