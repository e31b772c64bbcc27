"""Validates a task's options, from any source, and converts them to and from its row."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import fields
from datetime import date, datetime
from typing import Any, NamedTuple

from tick.config.scalars import parse_flag, parse_whole
from tick.errors import Invalid
from tick.model import EVERY_HOST, NAME_LIMIT, PARAMS_LIMIT, Changes, Spec, Task, Values
from tick.schedule.cron import Cron
from tick.schedule.durations import parse_duration
from tick.schedule.rates import parse_rate
from tick.schedule.times import parse_zone


class Option(NamedTuple):
    name: str
    kind: str
    help: str
    default: Any
    choices: tuple[str, ...]
    column: str


OPTIONS = {f.name: Option(name=f.name, default=f.default, **f.metadata) for f in fields(Spec)}
ALIASES = {"tz": "timezone", "every_seconds": "every"}
SCHEDULES = ("cron", "every", "at", "after", "manual")
TEXT_LIMIT = 10_000

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffd]")  # the last stands for bytes that are not UTF-8
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_ENCODER = json.JSONEncoder(separators=(",", ":"), allow_nan=False, ensure_ascii=False)


def dump_json(value: Any) -> str:
    """JSON that every database can store: a lone surrogate stays an escape."""
    text = _ENCODER.encode(value)
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def dump_params(params: Mapping[str, Any] | None) -> str | None:
    if params is None:
        return None
    if type(params) is not dict and not isinstance(params, Mapping):
        raise Invalid(f"parameters must be a JSON object of keyword arguments, not {type(params).__name__}", "params")
    try:
        text = dump_json(dict(params))
    except (TypeError, ValueError, RecursionError) as error:
        raise Invalid(f"parameters must be JSON: {error}", "params") from None
    refuse_large_params(text)
    return text if params else None


def refuse_large_params(text: str) -> None:
    if len(text) > PARAMS_LIMIT // 4 and (size := len(text.encode())) > PARAMS_LIMIT:
        raise Invalid(f"parameters are {size:,} bytes, over the limit of 1 MB; pass an id instead", "params")


def _load_json(text: Any) -> Any:
    try:
        return json.loads(text)
    except (TypeError, ValueError, RecursionError) as error:
        raise Invalid(f"not valid JSON: {error}") from None


def _params(value: Any) -> Any:
    params = _load_json(value) if isinstance(value, str | bytes) else value
    return json.loads(dump_params(params) or "null")


def _text(value: Any, limit: int = TEXT_LIMIT, refused: re.Pattern[str] = _UNSTORABLE) -> str:
    if not isinstance(value, str):
        raise Invalid(f"{value!r} is not text")
    text = value.strip()
    if len(text) > limit:
        raise Invalid(f"{text[:30]!r}… has {len(text):,} characters, over the limit of {limit:,}")
    if found := refused.search(text):
        raise Invalid(f"{text[:60]!r} holds the character {found[0]!r}; remove it")
    return text


def _name(value: Any, limit: int = NAME_LIMIT) -> str:
    return _text(value, limit, _UNPRINTABLE)


def _names(value: Any) -> tuple[str, ...]:
    if isinstance(value, str):
        value = _load_json(value) if value.lstrip().startswith("[") else value.split(",")
    if not isinstance(value, list | tuple | set | frozenset):
        raise Invalid(f"{value!r} is not a list of names")
    names = tuple(sorted({_name(item) for item in value} - {""}))
    _text(dump_json(names))
    return names


def _hosts(value: Any) -> tuple[str, ...]:
    hosts = _names(",".join(_names(value)).lower().replace(" ", ","))
    if EVERY_HOST in hosts and len(hosts) > 1:
        raise Invalid("'*' means each host and cannot be mixed with names")
    return hosts


def _interval(value: Any) -> int:
    seconds = parse_duration(value)
    if seconds < 1 or abs(seconds - round(seconds)) > 1e-6:
        raise Invalid(f"an interval of {value!r} cannot be kept; give a whole number of seconds, at least 1")
    return round(seconds)


def _at_least(low: float) -> Callable[[Any], float | None]:
    def parse(value: Any) -> float | None:
        if isinstance(value, str) and value.strip().lower() == "none":
            return None
        if (seconds := parse_duration(value)) < low:
            raise Invalid(f"{value!r} is too short; give at least {low:g}s, or 'none'")
        return seconds

    return parse


def _time(value: Any) -> str | datetime:
    # What it means depends on the task's zone and on the clock, so the caller that has both finishes the job.
    return value if isinstance(value, datetime) else _text(str(value) if isinstance(value, date) else value)


_PARSERS: dict[str, Callable[[Any], Any]] = {
    "name": _name,
    "names": _names,
    "hosts": _hosts,
    "group": lambda value: _name(value, 150),
    "text": _text,
    "params": _params,
    "cron": lambda value: Cron(_text(value)).expression,
    "interval": _interval,
    "time": _time,
    "zone": lambda value: parse_zone(_text(value)),
    "rate": parse_rate,
    "flag": parse_flag,
    "duration": parse_duration,
    "limit": _at_least(0.001),
    "lease": _at_least(1),
    "priority": lambda value: parse_whole(value, -100, 100),
    "count": lambda value: parse_whole(value, 0, 10_000),
    "positive": lambda value: parse_whole(value, 1, 10_000),
}


def option_name(key: str) -> str:
    name = ALIASES.get(key, key)
    if name not in OPTIONS:
        from difflib import get_close_matches

        near = get_close_matches(str(key).lower(), [*OPTIONS, *ALIASES], 1)
        raise Invalid(f"unknown option {key!r}" + (f"; did you mean {near[0]!r}?" if near else ""), key)
    return name


def parse_option(name: str, value: Any) -> Any:
    """The one spelling of an option's value. None and blank text stand for its default."""
    option = OPTIONS[name]
    if value is None or (isinstance(value, str) and not value.strip()):
        return option.default
    try:
        if not option.choices:
            return _PARSERS[option.kind](value)
        if (word := str(value).strip().lower()) not in option.choices:
            raise Invalid(f"{value!r} is not one of {', '.join(option.choices)}")
        return word
    except Invalid as error:
        raise Invalid(f"{name}: {error}", name) from None


def clean(values: Mapping[str, Any]) -> Values:
    """Parses each of the options given."""
    return {(name := option_name(key)): parse_option(name, value) for key, value in values.items()}


def check(values: Values) -> Spec:
    """Makes a task of clean values, if they fit together."""
    spec = Spec(**values)
    given = [name for name in SCHEDULES if values.get(name)]
    if len(given) > 1:
        raise Invalid(f"{given[0]} and {given[1]} are both given; a task has one schedule", given[1])
    if spec.after_finish and not spec.every:
        raise Invalid("after_finish applies only to an interval; give every as well", "after_finish")
    for name in ("starts", "ends"):
        if values.get(name) and not (spec.cron or spec.every):
            raise Invalid(f"{name} applies to a cron expression or an interval; give one, or at for a one-off", name)
    if spec.limit != 1 and not spec.group:
        raise Invalid("limit applies to a group; give group as well", "limit")
    if spec.hosts == (EVERY_HOST,) and not (spec.cron or spec.every):
        raise Invalid("hosts='*' needs a cron expression or an interval", "hosts")
    return spec


def merge(values: Values, edits: Values) -> Values:
    """Lays edits over a task's values. A new schedule replaces the old one, of whichever kind."""
    if any(edits.get(name) for name in SCHEDULES):
        replaced = {*SCHEDULES} if edits.get("every") else {*SCHEDULES, "after_finish"}
        if not (edits.get("every") or edits.get("cron")):
            replaced |= {"starts", "ends"}
        values = {name: value for name, value in values.items() if name not in replaced}
    return values | edits


def to_columns(values: Values) -> Changes:
    """The columns of a row that hold these clean values, and nothing else."""
    columns = {o.column: values.get(o.name, o.default) for o in OPTIONS.values() if o.column}
    rest = {name: value for name, value in sorted(values.items()) if not OPTIONS[name].column and name != "at"}
    return columns | {
        "params": dump_params(columns["params"]),
        # An empty list tells SQL that a manual task is no one-off.
        "after_tasks": dump_json(columns["after_tasks"]) if columns["after_tasks"] or values.get("manual") else None,
        "hosts": ",".join(columns["hosts"]) or None,
        "options": dump_json(rest) if rest else None,
    }


def load_values(text: str | None) -> Values:
    """Clean values from a JSON column."""
    try:
        values = _load_json(text or "{}")
    except Invalid as error:
        raise Invalid(f"options: {error}") from None
    if not isinstance(values, dict):
        raise Invalid("options: not a JSON object")
    return clean(values)


def stored_values(task: Task) -> Values:
    """The options in a row's own columns as they stand, valid or not."""
    columns = ((o, getattr(task, o.column)) for o in OPTIONS.values() if o.column)
    return {o.name: value for o, value in columns if value is not None and value != o.default}


def values_of(task: Task) -> Values:
    """The clean values of a row. Raises Invalid if they are not."""
    return load_values(task.options) | clean(stored_values(task))
