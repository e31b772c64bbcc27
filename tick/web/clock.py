"""Times as pages show them: by the database's clock, in the viewer's zone."""

from contextlib import suppress
from datetime import datetime
from urllib.parse import unquote

from flask import g, request

from tick.errors import Invalid
from tick.schedule.durations import rough_duration
from tick.schedule.times import load_zone, parse_zone
from tick.web.backend import admin

CHOSEN_ZONE = "tick_zone"
BROWSER_ZONE = "tick_browser_zone"  # set by static/live.js


def now() -> datetime:
    """One moment for the whole request."""
    if "now" not in g:
        g.now = admin().now()
    moment: datetime = g.now
    return moment


def zone_in(cookie: str) -> str | None:
    with suppress(Invalid):
        return parse_zone(name) if (name := unquote(request.cookies.get(cookie, ""))) else None
    return None


def zone() -> str:
    """The zone that the viewer chose, or else their browser's, or else that of tasks which name none."""
    if "zone" not in g:
        g.zone = zone_in(CHOSEN_ZONE) or zone_in(BROWSER_ZONE) or admin().timezone
    return str(g.zone)


def local(time: datetime | str, other_zone: str | None = None) -> datetime:
    time = datetime.fromisoformat(time) if isinstance(time, str) else time
    try:
        return time.astimezone(load_zone(parse_zone(other_zone) if other_zone else zone()))
    except (Invalid, OverflowError):  # anyone may have written the row
        return time


def written(time: datetime | str, other_zone: str | None = None, seconds: bool = False) -> str:
    """Like `Sun 3 Jan, 03:00 CET`."""
    shown = local(time, other_zone)
    year = f" {shown.year}" if shown.year != local(now()).year else ""
    return f"{shown:%a} {shown.day} {shown:%b}{year}, {shown:%H:%M}{f':{shown:%S}' if seconds else ''} {shown:%Z}"


def for_field(time: datetime) -> str:
    """The value of a date picker, spelt as browsers send it back."""
    return time.replace(tzinfo=None).isoformat(timespec="seconds" if time.second else "minutes")


def distance(time: datetime | str) -> str:
    seconds = round((local(time) - now()).total_seconds())
    rough = rough_duration(abs(seconds) if abs(seconds) < 60 else abs(seconds) // 60 * 60)
    return f"in {rough}" if seconds > 0 else f"{rough} ago" if seconds else "just now"
