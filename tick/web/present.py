"""Times, states and charts as the templates show them. Charts are plain numbers, drawn there as SVG."""

import json
import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from flask import g, url_for
from jinja2 import Environment
from markupsafe import Markup, escape

from tick.errors import Invalid
from tick.model import Run, Task
from tick.schedule.durations import rough_duration
from tick.schedule.times import load_zone, parse_zone
from tick.web import redirects
from tick.web.backend import admin, this_url

_STEP, _STEPS = timedelta(minutes=15), 96
_LANES = 6
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class Timeline(NamedTuple):
    """Positions and widths are percentages of the next 24 hours."""

    hours: list[tuple[float, str]]
    lanes: list[tuple[str, list[tuple[float, float]]]]


def now() -> datetime:
    if "now" not in g:
        g.now = admin().now()
    moment: datetime = g.now
    return moment


def local(time: datetime | str, zone: str | None = None) -> datetime:
    time = datetime.fromisoformat(time) if isinstance(time, str) else time
    try:
        return time.astimezone(load_zone(parse_zone(zone or admin().timezone)))
    except (Invalid, OverflowError):  # anyone may have written the row
        return time


def clock(time: datetime | str, zone: str | None = None, seconds: bool = False) -> str:
    shown = local(time, zone)
    year = f" {shown.year}" if shown.year != now().year else ""
    return f"{shown:%a} {shown.day} {shown:%b}{year}, {shown:%H:%M}" + (f":{shown:%S}" if seconds else "")


def distance(time: datetime | str) -> str:
    seconds = round((local(time) - now()).total_seconds())
    rough = rough_duration(abs(seconds) if abs(seconds) < 60 else abs(seconds) // 60 * 60)
    return f"in {rough}" if seconds > 0 else f"{rough} ago" if seconds else "just now"


def sentence(text: object) -> str:
    """Ends a message with a full stop. Its first word may be a name, so its case stays."""
    return str(text).rstrip(".") + ("" if str(text).endswith("?") else ".")


def code(text: str) -> Markup:
    """Shows what a message has in backticks as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def timeline(tasks: Sequence[Task]) -> Timeline:
    """The first tasks that are due within a day. Stretches that touch are joined, so a frequent task is one band."""
    lanes = []
    for task in tasks:
        bands: list[tuple[int, int]] = []
        for step in admin().outlook(task, now(), _STEP, _STEPS):
            start = bands.pop()[0] if bands and sum(bands[-1]) == step else step
            bands.append((start, step - start + 1))
        if bands:
            lanes.append((task.name, [(100 * start / _STEPS, 100 * width / _STEPS) for start, width in bands]))
        if len(lanes) == _LANES:
            break
    first = now() - timedelta(minutes=local(now()).minute, seconds=now().second)
    hours = [local(first + timedelta(hours=count)) for count in range(1, 24)]
    marks = [(100 * ((hour - now()) / (_STEP * _STEPS)), f"{hour:%H:%M}") for hour in hours if hour.hour % 4 == 0]
    return Timeline([mark for mark in marks if 6 < mark[0] < 95], lanes)


def bars(runs: Sequence[Run]) -> list[tuple[Run, float]]:
    """Finished runs, oldest first, each with its duration as a percentage of the longest."""
    longest = max((run.duration or 0 for run in runs), default=0) or 1
    return [(run, max(100 * run.duration / longest, 2)) for run in reversed(runs) if run.duration is not None]


def install(templates: Environment) -> None:
    templates.trim_blocks = templates.lstrip_blocks = True
    filters: dict[str, Any] = {
        "clock": clock,
        "code": code,
        "distance": distance,
        "duration": lambda seconds: rough_duration(seconds) if seconds is not None else "",
        "json": lambda value: json.dumps(value, indent=2, ensure_ascii=False),
        "plain": lambda text: _TERMINAL_CODES.sub("", text),
        "sentence": sentence,
    }
    templates.filters.update(filters)
    templates.globals.update(
        this_url=this_url,
        here=redirects.here,
        task_url=lambda name: url_for("pages.task", name=name),
    )
