"""How the scheduler as a whole is doing, and the switches that pause it and silence its alerts."""

import re

from flask import Blueprint, request
from flask.typing import ResponseReturnValue

from tick.errors import Invalid
from tick.web import layout, redirects
from tick.web.backend import admin, backend

routes = Blueprint("status", __name__)


def _page(error: Invalid | None = None) -> str:
    return layout.render(
        "status.html", verdict=admin().status(), has_alerts=bool(backend().settings.alerts), error=error
    )


@routes.get("/status")
def page() -> ResponseReturnValue:
    return _page()


@routes.post("/pause")
def pause_all() -> ResponseReturnValue:
    admin().pause_all()
    return redirects.done("Runs that are going on will finish; no new one starts.")


@routes.post("/resume")
def resume_all() -> ResponseReturnValue:
    admin().resume_all()
    return redirects.done("Ticks run what is due again.")


@routes.post("/silence")
def silence() -> ResponseReturnValue:
    duration = request.values.get("duration", "").strip()
    try:
        if re.fullmatch(r"[0-9.]*[1-9][0-9.]*", duration):  # elsewhere it would be seconds, which nobody means here
            raise Invalid(f"{duration} needs a unit: write {duration}m, {duration}h or {duration}d")
        until = admin().silence(duration)
    except Invalid as error:
        return _page(error), 400
    return redirects.done("What is still wrong afterwards will be told then." if until else "Alerts are sent again.")
