"""Cron expressions, with the meaning that Debian's cron gives them.

croniter walks the calendar. It is given plain lists of numbers and asked only for days, because it reads some
ranges (`9-9`, `1,*`) and clock changes differently from Debian. Times of day and zones are applied here.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from tick.errors import Invalid
from tick.schedule.times import WEEKDAYS, load_zone, occurrences, parse_zone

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
_MINUTE = timedelta(minutes=1)
_DAY = timedelta(days=1)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# The rarest day that can be named, 29 February on a given weekday, comes at least every 40 years.
_HORIZON_YEARS = 50
# Where to look for one firing, as proof that there are any. It is fixed so that validity never depends on the day.
_PROBE = datetime(2030, 1, 1, tzinfo=UTC)


@dataclass(frozen=True, slots=True)
class Cron:
    """A five-field cron expression in a time zone. Raises `Invalid` unless it can fire."""

    expression: str
    timezone: str = "UTC"

    def __post_init__(self) -> None:
        if not isinstance(self.expression, str):
            raise Invalid(f'{self.expression!r} is not a cron expression; write it like "0 3 * * *"')
        rule = _parse(self.expression)
        object.__setattr__(self, "expression", rule.expression)
        object.__setattr__(self, "timezone", parse_zone(self.timezone))
        if rule.calendars:
            _cached_next(self.expression, self.timezone, _whole_minutes(_PROBE))

    def next_after(self, moment: datetime) -> datetime:
        """The first firing later than `moment`, in UTC."""
        return _cached_next(self.expression, self.timezone, _whole_minutes(moment))

    def span(self, first: datetime, until: datetime) -> tuple[int, datetime]:
        """How many slots lie from `first` to `until` inclusive, and the last of them. `first` counts as one."""
        start, end = _whole_minutes(first), _whole_minutes(until)
        if _cached_next(self.expression, self.timezone, start) > until:
            return 1, first.astimezone(UTC)
        return _cached_span(self.expression, self.timezone, start, end)

    @property
    def every_hour(self) -> bool:
        """Whether it fires in each hour of the days on which it fires."""
        return _parse(self.expression).every_hour

    def describe(self) -> str:
        """The schedule in words, without its zone."""
        return _describe(self.expression)


class _Field(NamedTuple):
    name: str
    low: int
    high: int
    cycle: int
    words: str = ""


_FIELDS = (
    _Field("minute", 0, 59, 60),
    _Field("hour", 0, 23, 24),
    _Field("day of month", 1, 31, 31),
    _Field("month", 1, 12, 12, _MONTHS),
    _Field("day of week", 0, 7, 7, WEEKDAYS),  # Sunday is both 0 and 7
)
_DAY_OF_MONTH, _DAY_OF_WEEK = _FIELDS[2], _FIELDS[4]


class _Values(NamedTuple):
    numbers: tuple[int, ...]
    specials: tuple[str, ...]  # days like "L", "15W" and "LW", or weekdays like "5#3" and "L5"


class _Rule(NamedTuple):
    expression: str
    fields: tuple[_Values, ...]
    wildcard: bool  # follows the clock through a change, rather than running once for each named time
    either_day: bool  # day of month OR day of week
    times: tuple[int, ...]  # minutes since midnight, ascending
    calendars: tuple[str, ...]  # croniter patterns, of which a day must match one; none means every day
    every_hour: bool


# Reading


@lru_cache(maxsize=16384)
def _parse(text: str) -> _Rule:
    expression = " ".join(text.split())
    if len(expression) > MAX_LENGTH:
        raise Invalid(f"cron expression {expression[:20]!r}... is longer than the limit of {MAX_LENGTH} characters")
    if not expression.isprintable():
        raise Invalid(f"cron expression {expression!r} holds an invisible character; type it again")
    expression = expression.replace(", ", ",").replace(" ,", ",")
    texts = _split(expression)
    try:
        fields = tuple(map(_expand, _FIELDS, texts))
    except _BadItem as bad:
        raise Invalid(f'{bad.args[0]} in "{expression}" {bad.args[1]}') from None
    minutes, hours, days, months, weekdays = fields
    either_day = texts[2][0] not in "*?" and texts[4][0] not in "*?"
    if not either_day and len(weekdays.numbers) < 7 and any("W" in day for day in days.specials):
        raise Invalid(f'W in "{expression}" chooses the day of the week itself; write * or ? in the last field')
    return _Rule(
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
def _expand(field: _Field, text: str) -> _Values:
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
    return _Values(tuple(sorted(numbers)), tuple(sorted(specials)))


def _range(field: _Field, item: str) -> list[int]:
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


def _number(field: _Field, text: str) -> int:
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
def _calendars(days: _Values, months: _Values, weekdays: _Values, either_day: bool) -> tuple[str, ...]:
    """Patterns in which every field must match. An OR is spelled as several, so croniter never has to choose."""
    nearest = [day for day in days.specials if "W" in day]
    day = _listed(_DAY_OF_MONTH, days.numbers, [day for day in days.specials if day not in nearest])
    month = _listed(_FIELDS[3], months.numbers)
    each_weekday = [*weekdays.specials, *([_listed(_DAY_OF_WEEK, weekdays.numbers)] if weekdays.numbers else [])]
    pairs = [("*" if either_day else day, weekday) for weekday in each_weekday]
    pairs += [(each, "*") for each in ([day, *nearest] if either_day else nearest)]
    patterns = [f"0 0 {day} {month} {weekday}" for day, weekday in pairs if day]
    return () if "0 0 * * *" in patterns else tuple(patterns)


def _listed(field: _Field, numbers: Collection[int], specials: Collection[str] = ()) -> str:
    return "*" if len(numbers) == field.cycle else ",".join([*map(str, numbers), *specials])


# Finding and counting firings


def _whole_minutes(moment: datetime) -> int:
    """Minutes since the epoch. Every moment of one minute has the same answers, so they share a cache entry."""
    if not isinstance(moment, datetime) or moment.utcoffset() is None:
        raise Invalid(f"{moment} is not a datetime with a time zone; pass one such as datetime.now(UTC)")
    if not 1900 <= moment.year <= 9900:
        raise Invalid(f"year {moment.year} in {moment} is out of range (1900-9900)")
    return (moment - _EPOCH) // _MINUTE


@lru_cache(maxsize=16384)
def _cached_next(expression: str, zone: str, after: int) -> datetime:
    return _next(_parse(expression), load_zone(zone), _EPOCH + after * _MINUTE)


def _next(rule: _Rule, zone: tzinfo, after: datetime) -> datetime:
    wall = after.astimezone(zone).replace(tzinfo=None)
    # Clocks that are about to go back will show earlier times again, so the search starts that much sooner.
    start = wall - (occurrences(wall, zone)[-1] - after)
    found: list[datetime] = []
    while (match := _next_match(rule, start)) and match.year <= wall.year + _HORIZON_YEARS:
        found += [firing for firing in _firings(rule, zone, match) if firing > after]
        if found and match > wall:
            break
        start = match
    if not found:
        cause = f"the clocks in {zone} skip its times" if match else "no month it names has such a day"
        raise Invalid(f'cron expression "{rule.expression}" never fires: {cause}')
    return min(found).replace(second=0)


def _firings(rule: _Rule, zone: tzinfo, wall: datetime) -> list[datetime]:
    """Debian's rules for a clock change: when a matching wall time makes the task run."""
    found = occurrences(wall, zone)
    if rule.wildcard:
        return found
    while not found:
        wall += _MINUTE
        found = occurrences(wall, zone)
    return found[:1]


def _next_match(rule: _Rule, wall: datetime) -> datetime | None:
    """The first later time that matches, on a clock that never changes."""
    today = wall.date()
    index = bisect_right(rule.times, wall.hour * 60 + wall.minute)
    day = _first_day(rule, today if index < len(rule.times) else today + _DAY)
    if day is None:
        return None
    return datetime.combine(day, time(*divmod(rule.times[index if day == today else 0], 60)))


def _first_day(rule: _Rule, start: date) -> date | None:
    """The first matching day from `start` on."""
    if not rule.calendars:
        return start
    # A pattern that never matches, as one side of an OR may, is slow to search: the cached probe rules it out.
    days = (_calendar_day(pattern, start) for pattern in rule.calendars if _calendar_day(pattern, _PROBE.date()))
    return min(filter(None, days), default=None)


@lru_cache(maxsize=16384)
def _calendar_day(pattern: str, start: date) -> date | None:
    if "W" in pattern:  # croniter has no LW, and lets 31W fire in shorter months
        plain = pattern.replace("W", "")
        day = _calendar_day(plain, start - 2 * _DAY)
        while day and _nearest_weekday(day) < start:
            day = _calendar_day(plain, day + _DAY)
        return day and _nearest_weekday(day)

    from croniter import CroniterBadDateError, croniter

    eve = datetime.combine(start, time()) - _MINUTE
    try:
        return croniter(pattern, eve, day_or=False, max_years_between_matches=_HORIZON_YEARS).get_next(datetime).date()
    except CroniterBadDateError:
        return None


def _nearest_weekday(day: date) -> date:
    """The nearest day from Monday to Friday within the same month."""
    near = (day + distance * _DAY for distance in (0, -1, 1, -2, 2))
    return next(each for each in near if each.weekday() < 5 and each.month == day.month)


@lru_cache(maxsize=16384)
def _cached_span(expression: str, zone_name: str, start: int, end: int) -> tuple[int, datetime]:
    rule, zone = _parse(expression), load_zone(zone_name)
    count, last, until = 1, _EPOCH + start * _MINUTE, _EPOCH + end * _MINUTE
    while (firing := _next(rule, zone, last)) <= until:
        count, last = count + 1, firing
        # The rest of this day is counted in one step, unless a clock change is in the way.
        local = firing.astimezone(zone)
        minute = local.hour * 60 + local.minute
        index = bisect_left(rule.times, minute + 1)
        rest = bisect_right(rule.times, minute + (until - firing) // _MINUTE) - index
        if rest and not local.fold and _first_day(rule, local.date()) == local.date():
            final = firing + (rule.times[index + rest - 1] - minute) * _MINUTE
            if final.astimezone(zone).utcoffset() == local.utcoffset():
                count, last = count + rest, final
    return count, last


# In words


@lru_cache(maxsize=16384)
def _describe(expression: str) -> str:
    """cron-descriptor words each field from its values; how the two day fields combine is said here."""
    from cron_descriptor import DescriptionTypeEnum, ExpressionDescriptor  # type: ignore[import-untyped]

    def words(part: str, pattern: str) -> str:
        descriptor = ExpressionDescriptor(pattern, use_24hour_time_format=True, locale_code="en_US")
        return str(descriptor.get_description(DescriptionTypeEnum[part])).strip(", ")

    rule = _parse(expression)
    minute, hour, day, month, weekday = map(_shortened, _FIELDS, rule.fields)
    if rule.either_day and "*" in (day, weekday):
        day = weekday = "*"
    whole_times = len(rule.fields[0].numbers) == 1 and re.fullmatch(r"[0-9,]+", hour)
    if hour[0] != "*" and not whole_times:  # as ranges, or "*/30 9,17" would read "at 09:00 and 17:00"
        hour = ",".join(item if "-" in item else f"{item}-{item}" for item in hour.split(","))
    parts = [words("FULL", f"{minute} {hour} * * *")]
    if day != "*":
        parts.append(" and ".join(words("DAYOFMONTH", f"* * {each} * *") for each in _apart(day)))
    if weekday != "*":
        each_named = (words("DAYOFWEEK", f"* * * * {each}") for each in _apart(re.sub(r"L(.)", r"\1L", weekday)))
        named = " and ".join(each.removeprefix("only ").removeprefix("on ") for each in each_named)
        lead = "" if day == "*" else "and also " if rule.either_day else "but only "
        parts.append(f"{lead}on {named}")
    if month != "*":
        parts.append("only in " + words("MONTH", f"* * * {month} *").removeprefix("only in "))
    if len(parts) == 1 and whole_times:
        parts.append("every day")
    return ", ".join(parts)


def _apart(field: str) -> list[str]:
    """The plain items of a field together, then each of the others, which cron-descriptor can word only alone."""
    special = [item for item in field.split(",") if re.search(r"[LW#]", item)]
    plain = ",".join(item for item in field.split(",") if item not in special)
    return [plain, *special] if plain else special


def _shortened(field: _Field, values: _Values) -> str:
    """The field as numbers and ranges. A step stays only if it is even: `*/45` is not every 45 minutes."""
    numbers = values.numbers
    if len(numbers) == field.cycle:
        return "*"
    if field in _FIELDS[:2] and len(numbers) > 1 and len(numbers) * numbers[1] == field.cycle:
        step = numbers[1]
        if numbers == tuple(range(0, field.cycle, step)):
            return f"*/{step}"
    items = []
    for _, pairs in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        run = [str(number) for _, number in pairs]
        items += [f"{run[0]}-{run[-1]}"] if len(run) > 2 else run
    return ",".join([*items, *values.specials])
