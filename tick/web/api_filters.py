"""Reads the API's filters. One that is misspelt is an error, since ignoring it would choose too much."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import fields
from typing import Any

from flask import request

from tick.admin.periods import parse_since, parse_until
from tick.config.scalars import parse_flag, parse_whole
from tick.errors import Invalid
from tick.model import RunFilter, TaskFilter
from tick.web.backend import admin

TASK_FILTERS = tuple(field.name for field in fields(TaskFilter))
RUN_FILTERS = tuple(field.name for field in fields(RunFilter))


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise Invalid(f"{value!r:.60} is not text")
    return value


def _stripped(value: Any) -> str:
    return _text(value).strip()


def _names(value: Any) -> list[str]:
    return [_stripped(name) for name in (value if isinstance(value, list) else [value])]


_PARSERS: dict[str, Callable[[Any], Any]] = {
    "names": _names,
    "error": _text,
    "since": lambda value: parse_since(_text(value), admin().timezone, admin().now()),
    "until": lambda value: parse_until(_text(value), admin().timezone, admin().now()),
    "limit": lambda value: parse_whole(value, 1, 500),
    **dict.fromkeys(("offset", "before", "after"), lambda value: parse_whole(value, 0, 10**15)),
    **dict.fromkeys(("state", "status", "trigger"), lambda value: _stripped(value).lower()),
    **dict.fromkeys(("force", "dry_run"), parse_flag),
}


def read(known: Collection[str], body: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """The arguments in the query string and the body. A blank one is left out of a GET, and refused in a POST."""
    given: dict[str, Any] = dict(body or {})
    for name, values in request.args.lists():
        if name in given or (len(values) > 1 and name != "names"):
            raise Invalid(f"{name}: it is given more than once", name)
        given[name] = values if name == "names" else values[0]
    parsed = {}
    for name, value in given.items():
        if name not in known:
            raise Invalid(f"unknown argument {name!r:.60}; this takes {', '.join(known)}", name)
        try:
            if name == "error" or not (isinstance(value, str) and not value.strip()):
                parse: Callable[[Any], Any] = _PARSERS.get(name, _stripped)
                parsed[name] = parse(value)
            elif request.method == "POST":
                raise Invalid("it is blank; give it a value, or leave it out")
        except Invalid as error:
            raise Invalid(f"{name}: {error}", name) from None
    return parsed
