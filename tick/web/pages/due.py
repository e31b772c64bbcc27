""" "Run due tasks now": starts a tick, and shows what it runs."""

import os
from dataclasses import replace
from datetime import datetime

from flask import Blueprint, redirect, url_for
from flask.typing import ResponseReturnValue

from tick.errors import Conflict, NotFound
from tick.model import ANY_FAILURE, RunFilter, Status
from tick.schedule.times import parse_time
from tick.store import request_keys
from tick.web import clock, launch, layout
from tick.web.backend import admin, argument, backend, parsed

_TRIGGER = "button"
_MOST_RUNS = 50
_SECONDS_TO_START = 60  # for Python and the app to load, beyond the tick's own budget

routes = Blueprint("due", __name__)


@routes.post("/tick")
def start() -> ResponseReturnValue:
    verdict = admin().status(ticks_only=True)
    if verdict.paused_since:
        raise Conflict("Everything is paused, so nothing would run. Resume everything first")
    settings, key = backend().settings, os.urandom(16).hex()
    request_keys.take(admin().context.db, key)  # the tick leaves its report there, where every host can read it
    launch.start_tick(settings, _TRIGGER, key=key)
    return redirect(url_for("due.page", key=key, host=settings.host, since=verdict.now.isoformat()), 303)


@routes.get("/tick/<key>")
def page(key: str) -> ResponseReturnValue:
    if not (since := parsed("since", lambda text: parse_time(text, "UTC", clock.now()), None)) or not key.isalnum():
        raise NotFound("there is no such tick")
    report = request_keys.answer_of(admin().context.db, key)
    until = datetime.fromisoformat(report["answered_at"]) if report else None
    wanted = RunFilter(trigger=_TRIGGER, host=argument("host"), since=since, until=until)
    failures, running, latest = (
        admin().runs(replace(wanted, status=status), limit=_MOST_RUNS, brief=True)
        for status in (ANY_FAILURE, Status.RUNNING, None)
    )
    overdue = (clock.now() - since).total_seconds() > backend().settings.budget + _SECONDS_TO_START
    return layout.render(
        "due.html",
        wanted=wanted,
        report=report,
        going_on=not report and (bool(running) or not overdue),
        failures=admin().run_views(failures),
        others=admin().run_views(
            running + [run for run in latest if run.status in (Status.OK, Status.SKIPPED, Status.CANCELLED)]
        ),
        cut_short=len(latest) == _MOST_RUNS,
    )
