"""Lets a viewer choose the zone that times are shown in."""

from flask import Blueprint, request
from flask.typing import ResponseReturnValue

from tick.schedule.times import parse_zone, zone_names
from tick.web import clock, layout, redirects, sessions
from tick.web.backend import admin, parsed

_YEAR = 365 * 86400

routes = Blueprint("zone", __name__)


@routes.get("/zone")
def page() -> ResponseReturnValue:
    """The choice changes nothing but a cookie, so it is a GET, which those who may only look can send too."""
    if "zone" not in request.args:
        automatic = clock.zone_in(clock.BROWSER_ZONE) or admin().timezone
        return layout.render(
            "zone.html", zones=zone_names(), chosen=clock.zone_in(clock.CHOSEN_ZONE), automatic=automatic
        )
    response, chosen = redirects.go_back(), parsed("zone", parse_zone, "")
    flags = {"path": request.script_root or "/", "secure": sessions.is_secure(), "httponly": True, "samesite": "Lax"}
    response.set_cookie(clock.CHOSEN_ZONE, chosen, max_age=_YEAR if chosen else 0, **flags)  # type: ignore[arg-type]
    return response
