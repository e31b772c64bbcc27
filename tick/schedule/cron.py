"""Cron expressions, with the meaning that Debian's cron gives them.

croniter walks the calendar. It is given plain lists of numbers and asked only for days, because it reads some
ranges (`9-9`, `1,*`) and clock changes differently from Debian. Times of day and zones are applied here.
"""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import lru_cache

from tick.errors import Invalid
from tick.schedule.cron_syntax import Rule, parse
from tick.schedule.times import load_zone, occurrences, parse_zone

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
        rule = parse(self.expression)
        object.__setattr__(self, "expression", rule.expression)
        object.__setattr__(self, "timezone", parse_zone(self.timezone))
        # Any day is proof enough, unless a clock change could skip all of that day's times.
        could_be_skipped = rule.calendars and rule.wildcard and self.timezone != "UTC"
        if could_be_skipped or not _first_day(rule, _PROBE.date()):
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
        return parse(self.expression).every_hour

    def describe(self) -> str:
        """The schedule in words, without its zone."""
        from tick.schedule.cron_words import in_words

        return in_words(self.expression)


def _whole_minutes(moment: datetime) -> int:
    """Minutes since the epoch. Every moment of one minute has the same answers, so they share a cache entry."""
    if not isinstance(moment, datetime) or moment.utcoffset() is None:
        raise Invalid(f"{moment} is not a datetime with a time zone; pass one such as datetime.now(UTC)")
    if not 1900 <= moment.year <= 9900:
        raise Invalid(f"year {moment.year} in {moment} is out of range (1900-9900)")
    return (moment - _EPOCH) // _MINUTE


@lru_cache(maxsize=16384)
def _cached_next(expression: str, zone: str, after: int) -> datetime:
    return _next(parse(expression), load_zone(zone), _EPOCH + after * _MINUTE)


def _next(rule: Rule, zone: tzinfo, after: datetime) -> datetime:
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


def _firings(rule: Rule, zone: tzinfo, wall: datetime) -> list[datetime]:
    """Debian's rules for a clock change: when a matching wall time makes the task run."""
    found = occurrences(wall, zone)
    if rule.wildcard:
        return found
    while not found:
        wall += _MINUTE
        found = occurrences(wall, zone)
    return found[:1]


def _next_match(rule: Rule, wall: datetime) -> datetime | None:
    """The first later time that matches, on a clock that never changes."""
    today = wall.date()
    index = bisect_right(rule.times, wall.hour * 60 + wall.minute)
    day = _first_day(rule, today if index < len(rule.times) else today + _DAY)
    if day is None:
        return None
    return datetime.combine(day, time(*divmod(rule.times[index if day == today else 0], 60)))


def _first_day(rule: Rule, start: date) -> date | None:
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
    rule, zone = parse(expression), load_zone(zone_name)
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
