"""Reads a cron expression into the numbers that each of its fields stands for."""

import re
from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

from tick.errors import Invalid
from tick.schedule.times import WEEKDAYS

MAX_LENGTH = 255

_ALIASES = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_MONTHS = "january february march april may june july august september october november december"


class Field(NamedTuple):
    name: str
    low: int
    high: int
    cycle: int
    words: str = ""


FIELDS = (
    Field("minute", 0, 59, 60),
    Field("hour", 0, 23, 24),
    Field("day of month", 1, 31, 31),
    Field("month", 1, 12, 12, _MONTHS),
    Field("day of week", 0, 7, 7, WEEKDAYS),  # Sunday is both 0 and 7
)
_DAY_OF_MONTH, _DAY_OF_WEEK = FIELDS[2], FIELDS[4]


class FieldValues(NamedTuple):
    numbers: tuple[int, ...]
    specials: tuple[str, ...]  # days like "L", "15W" and "LW", or weekdays like "5#3" and "L5"


class Rule(NamedTuple):
    expression: str
    fields: tuple[FieldValues, ...]
    wildcard: bool  # follows the clock through a change, rather than running once for each named time
    either_day: bool  # day of month OR day of week
    times: tuple[int, ...]  # minutes since midnight, ascending
    calendars: tuple[str, ...]  # croniter patterns, of which a day must match one; none means every day
    every_hour: bool


@lru_cache(maxsize=16384)
def parse(text: str) -> Rule:
    expression = " ".join(text.split())
    if len(expression) > MAX_LENGTH:
        raise Invalid(f"cron expression {expression[:20]!r}... is longer than the limit of {MAX_LENGTH} characters")
    if not expression.isprintable():
        raise Invalid(f"cron expression {expression!r} holds an invisible character; type it again")
    expression = expression.replace(", ", ",").replace(" ,", ",")
    texts = _split(expression)
    try:
        fields = tuple(map(_expand, FIELDS, texts))
    except _BadItem as bad:
        raise Invalid(f'{bad.args[0]} in "{expression}" {bad.args[1]}') from None
    minutes, hours, days, months, weekdays = fields
    either_day = texts[2][0] not in "*?" and texts[4][0] not in "*?"
    if not either_day and len(weekdays.numbers) < 7 and any("W" in day for day in days.specials):
        raise Invalid(f'W in "{expression}" chooses the day of the week itself; write * or ? in the last field')
    return Rule(
        expression,
        fields,
        wildcard=texts[0][0] == "*" or texts[1][0] == "*",
        either_day=either_day,
        times=tuple([hour * 60 + minute for hour in hours.numbers for minute in minutes.numbers]),
        calendars=_calendars(days, months, weekdays, either_day),
        every_hour=len(hours.numbers) == 24,
    )


def _split(expression: str) -> list[str]:
    """The five fields, in lower case."""
    words = expression.lower().split()
    count = 1 if expression.startswith("@") else 5
    if count == 1 and words[0] == "@reboot":
        raise Invalid('"@reboot" is not a time, and tick has no daemon that starts at boot; keep it in the crontab')
    if count == 1 and words[0] not in _ALIASES:
        raise Invalid(f'unknown cron alias "{words[0]}"; use one of {", ".join(_ALIASES)}')
    if len(words) == count:
        return _ALIASES[words[0]].split() if count == 1 else words
    if len(words) < count:
        raise Invalid(
            f'cron expression "{expression}" needs 5 fields (minute, hour, day of month, month, day of week) '
            f'but has {len(words)}; write it in quotes, like "0 3 * * *"'
        )
    one_field = r"(?:[0-9*?][0-9*?/#l]*|(?:sun|mon|tue|wed|thu|fri|sat)[a-z]*[0-9/#]*|[-,])+"
    if count == 5 and len(words) <= 7 and all(re.fullmatch(f"(?>{one_field})", word) for word in words[5:]):
        raise Invalid(
            f'cron expression "{expression}" has {len(words)} fields, and dialects disagree on what the extra ones '
            'mean; use 5 fields, or "every" for seconds (every 30s)'
        )
    # The command is left out of the message, since it may hold a password.
    schedule = " ".join(expression.split()[:count])
    raise Invalid(f'cron expression "{schedule} ..." still has its command attached; give only "{schedule}"')


class _BadItem(Exception):
    """The item and what is wrong with it. Fields are cached apart from expressions, so the caller says where."""


@lru_cache(maxsize=16384)
def _expand(field: Field, text: str) -> FieldValues:
    numbers: set[int] = set()
    specials: set[str] = set()
    for item in ["*"] if text == "?" and field in (_DAY_OF_MONTH, _DAY_OF_WEEK) else text.split(","):
        if field is _DAY_OF_MONTH and item in ("l", "lw"):
            specials.add(item.upper())
        elif field is _DAY_OF_MONTH and (nearest := re.fullmatch(r"([0-9]+)w", item)):
            specials.add(f"{_number(field, nearest[1])}W")
        elif field is _DAY_OF_WEEK and (last := re.fullmatch(r"(\w+)l|l([0-9])", item)):
            specials.add(f"L{_number(field, last[1] or last[2]) % 7}")
        elif field is _DAY_OF_WEEK and "#" in item:
            weekday, _, nth = item.partition("#")
            if nth not in ("1", "2", "3", "4", "5"):
                raise _BadItem(f'week "{nth}"', "is out of range (1-5)")
            specials.add(f"{_number(field, weekday) % 7}#{nth}")
        else:
            numbers.update(_range(field, item))
    return FieldValues(tuple(sorted(numbers)), tuple(sorted(specials)))


def _range(field: Field, item: str) -> list[int]:
    if re.fullmatch(r"[rh](\(.*\))?(/.*)?", item):
        raise _BadItem(f'{field.name} "{item.upper()}"', "is random or hashed, so it names no time; choose a number")
    match = re.fullmatch(r"(?:\*|(\w+)(?:-(\w+))?)(?:/([0-9]+))?", item)
    if not match:
        raise _BadItem(f'{field.name} "{item}"', "cannot be read; write it like *, 5, 1-5, 1,3 or */2")
    start, stop, step = match.groups()
    if step and not int(step):
        raise _BadItem(f"{field.name} step 0", "must be 1 or more")
    low = _number(field, start) if start else field.low
    if start and not stop and not step:
        stop = start
    high = _number(field, stop) if stop else max(low, field.low + field.cycle - 1)
    if high < low:
        high += field.cycle
    return [(value - field.low) % field.cycle + field.low for value in range(low, high + 1, int(step or 1))]


def _number(field: Field, text: str) -> int:
    if text.isascii() and text.isdigit():
        if not field.low <= int(text) <= field.high:
            raise _BadItem(f"{field.name} {text}", f"is out of range ({field.low}-{field.high})")
        return int(text)
    words = field.words.split()
    for number, word in enumerate(words, field.low):
        if len(text) >= 3 and word.startswith(text):
            return number
    names = f" or {words[0][:3]}-{words[-1][:3]}" if words else ""
    raise _BadItem(f'{field.name} "{text}"', f"is not known; use {field.low}-{field.high}{names}")


@lru_cache(maxsize=16384)
def _calendars(days: FieldValues, months: FieldValues, weekdays: FieldValues, either_day: bool) -> tuple[str, ...]:
    """Patterns in which every field must match. An OR is spelled as several, so croniter never has to choose."""
    nearest = [day for day in days.specials if "W" in day]
    day = _listed(_DAY_OF_MONTH, days.numbers, [day for day in days.specials if day not in nearest])
    month = _listed(FIELDS[3], months.numbers)
    each_weekday = [*weekdays.specials, *([_listed(_DAY_OF_WEEK, weekdays.numbers)] if weekdays.numbers else [])]
    pairs = [("*" if either_day else day, weekday) for weekday in each_weekday]
    pairs += [(each, "*") for each in ([day, *nearest] if either_day else nearest)]
    patterns = [f"0 0 {day} {month} {weekday}" for day, weekday in pairs if day]
    return () if "0 0 * * *" in patterns else tuple(patterns)


def _listed(field: Field, numbers: Collection[int], specials: Collection[str] = ()) -> str:
    return "*" if len(numbers) == field.cycle else ",".join([*map(str, numbers), *specials])
