"""The filters and functions that templates use."""

import json
import re
from typing import Any

from flask import request, url_for
from flask_wtf.csrf import generate_csrf  # type: ignore[import-untyped]
from jinja2 import Environment
from markupsafe import Markup, escape

from tick.maintenance.findings import count
from tick.schedule.durations import rough_duration
from tick.web import clock, once, parameter_fields, redirects, terminal
from tick.web.backend import this_url

_ONE_LINE = 200


def sentence(text: object) -> str:
    """Ends a message with a full stop. Its first word may be a name, so its case stays."""
    return str(text).rstrip(".") + ("" if str(text).endswith("?") else ".")


def code(text: str) -> Markup:
    """Shows what a message has in backticks as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(terminal.plain(text)))))


def first_line(error: str) -> str:
    return terminal.plain(error).strip().partition("\n")[0]


def without_advice(no_tick: str) -> str:
    """That problem's advice is for someone with a shell. The banner gives its own."""
    return no_tick.partition("; add ")[0]


def one_line(params: Any) -> str:
    """Parameters as a row of a table shows them."""
    pairs = params.items() if isinstance(params, dict) else [("params", params)]
    text = ", ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in pairs)
    return text if len(text) <= _ONE_LINE else text[:_ONE_LINE] + "…"


def task_url(name: str) -> str:
    return url_for("task.page", name=name)


def run_url(run_id: int) -> str:
    return f"{request.script_root}/runs/{run_id}"  # url_for is too slow for the 600 links of the schedule


def install(templates: Environment) -> None:
    templates.trim_blocks = templates.lstrip_blocks = True
    templates.filters.update(
        clock=clock.written,
        code=code,
        counted=count,
        distance=clock.distance,
        duration=lambda seconds: rough_duration(seconds) if seconds is not None else "",
        first_line=first_line,
        json=lambda value: json.dumps(value, indent=2, ensure_ascii=False),
        number="{:,}".format,
        one_line=one_line,
        plain=terminal.plain,
        sentence=sentence,
        without_advice=without_advice,
    )
    templates.globals.update(
        csrf_token=generate_csrf,
        here=redirects.here,
        input_type=parameter_fields.input_type,
        login_fields=once.LOGIN_FIELDS,
        page_key=once.page_key,
        run_url=run_url,
        task_url=task_url,
        this_url=this_url,
        zone=clock.zone,
    )
