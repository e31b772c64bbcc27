"""Time zones and moments, read as people type them."""

import os
import re
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import cache

from tick.errors import Invalid
from tick.schedule.durations import parse_duration

_FIRST_YEAR, _LAST_YEAR = 1970, 9000
_MAX_LENGTH = 100
_EXAMPLES = 'write it like "2027-03-01 09:00", "9:00", "tomorrow 9:00", "in 10m", "2h ago" or "now"'
_AREAS = {"Africa", "America", "Antarctica", "Arctic", "Asia", "Atlantic", "Australia", "Europe", "Indian", "Pacific"}
_DAYS_FROM_TODAY = {"yesterday": -1, "today": 0, "tomorrow": 1}
WEEKDAYS = "sunday monday tuesday wednesday thursday friday saturday"

# The time of day that ends a text. It needs minutes or am/pm, or the day of "March 1" would pass for an hour.
_CLOCK = (
    r"(?:^|,? at |, ?| |(?<=[0-9])t)(?P<hour>[0-9]{1,2})(?=:| ?[ap]\.?m)"
    r"(?::(?P<minute>[0-9]{2})(?::(?P<second>[0-9]{2})(?:[.,](?P<fraction>[0-9]+))?)?)?"
    r"(?: ?(?P<half>[ap])\.?m\.?)?"
    r"(?: ?(?P<offset>z|utc|gmt|[+-][0-9]{2}(?::?[0-5][0-9])?))?$"
)
_DATE_FORMATS = ("%Y %m %d", "%d %B %Y", "%d %b %Y", "%B %d %Y", "%b %d %Y", "%Y %B %d", "%Y %b %d")


def parse_zone(name: str) -> str:
    """The zone's name as the IANA database spells it."""
    if name == "UTC":
        return name
    if not isinstance(name, str) or len(name) > _MAX_LENGTH:
        raise Invalid(f"{name!r:.40} is not a time zone; use a name such as Europe/Paris or UTC")
    # Only listed names pass, so no text ever reaches the file system as a path.
    zones = _zones()
    key = "/".join("_".join(part.split()) for part in name.lower().split("/"))
    if key in zones:
        return zones[key]
    from difflib import get_close_matches

    cities = {known.rpartition("/")[2]: spelled for known, spelled in zones.items()} | zones
    near = [] if re.search(r"[0-9]", key) else get_close_matches(key, cities, n=1, cutoff=0.8)
    way_out = f"did you mean {cities[near[0]]}?" if near else "use a name such as Europe/Paris or UTC"
    raise Invalid(f"unknown time zone {name!r}; {way_out}")


def zone_names() -> list[str]:
    """The zones to offer in a list: UTC, and those named for an area and a city."""
    return ["UTC", *sorted(name for name in _zones().values() if name.partition("/")[0] in _AREAS)]


@cache
def _zones() -> dict[str, str]:
    # zoneinfo.available_timezones() opens some 600 files; tzdata ships the same list as one.
    import tzdata  # type: ignore[import-untyped]

    with open(os.path.join(os.path.dirname(tzdata.__file__), "zones"), encoding="utf-8") as file:
        return {name.lower(): name for name in file.read().split()}


@cache
def load_zone(name: str) -> tzinfo:
    """The zone itself, for a name that `parse_zone` returned."""
    if name == "UTC":
        return UTC
    from tick.schedule import zone_data

    return zone_data.load(name)


def local_zone() -> str:
    """This host's zone, or UTC if it has none with a name."""
    import tzlocal

    try:
        return parse_zone(tzlocal.get_localzone_name() or "UTC")
    except (LookupError, ValueError, OSError):
        return "UTC"


def occurrences(wall: datetime, zone: tzinfo) -> list[datetime]:
    """When the zone's clocks show this naive time, in UTC: once, or twice or never round a clock change."""
    if zone is UTC:
        return [wall.replace(tzinfo=UTC)]
    first = wall.replace(tzinfo=zone, fold=0).astimezone(UTC)
    second = wall.replace(tzinfo=zone, fold=1).astimezone(UTC)
    if first == second:
        return [first]
    return [first, second] if first < second else []


def parse_time(
    value: str | datetime, zone: str, now: datetime | None, *, past: bool = False, end_of_day: bool = False
) -> datetime:
    """A moment in UTC. A time with no offset is read in `zone`, and one that counts from the present needs `now`.

    A time of day or a weekday alone is the next one or, with `past`, the latest. A day alone is its first instant or,
    with `end_of_day`, its last.
    """
    local = load_zone(parse_zone(zone))
    moment = _read(value, local, now, past)
    if not isinstance(moment, datetime):
        day = datetime.combine(moment + timedelta(days=end_of_day), time(), local).astimezone(UTC)
        return day - timedelta.resolution if end_of_day else day
    if moment.utcoffset() is not None:
        return moment.astimezone(UTC)
    found = occurrences(moment, local)
    if not found:
        raise Invalid(f"{moment} does not exist in {local}: the clocks go forward over it; choose another time")
    if len(found) > 1:
        choices = " or ".join(each.astimezone(local).isoformat() for each in found)
        raise Invalid(f"{moment} comes twice in {local}, as the clocks go back; write {choices}")
    return found[0]


def spell_time(value: str | datetime, zone: str, now: datetime | None) -> str:
    """The one spelling of a day or a time, on the clocks of `zone`. It has an offset only where it would be unclear."""
    local = load_zone(parse_zone(zone))
    if not isinstance(day := _read(value, local, now, past=False), datetime):
        return day.isoformat()
    moment = parse_time(value, zone, now).astimezone(local).replace(microsecond=0)
    wall = moment.replace(tzinfo=None)
    return str(wall if len(occurrences(wall, local)) == 1 else moment)


def _read(value: str | datetime, zone: tzinfo, now: datetime | None, past: bool) -> date:
    """What the value says: a day, or a time that is naive unless it has an offset or counts from now."""
    moment = _read_text(value, zone, now, past) if isinstance(value, str) else value
    if not isinstance(value, str | datetime):
        raise Invalid(f"{value!r} is not a time; {_EXAMPLES}")
    if not _FIRST_YEAR <= moment.year <= _LAST_YEAR:
        raise Invalid(f"year {moment.year} in {str(value)!r} is out of range ({_FIRST_YEAR}-{_LAST_YEAR})")
    return moment


def _read_text(value: str, zone: tzinfo, now: datetime | None, past: bool) -> date:
    def present() -> datetime:
        if now is None:
            raise Invalid(f'{value!r} would mean another time whenever it is read; write it like "2027-03-01 09:00"')
        return now.astimezone(UTC)

    def day(words: str) -> date:
        return _named_day(words, lambda: present().astimezone(zone).date(), past) or _read_date(words, value)

    text = " ".join(value.lower().split())
    if len(text) > _MAX_LENGTH:
        raise Invalid(f"time {text[:20]!r}... is longer than {_MAX_LENGTH} characters; {_EXAMPLES}")
    if text == "now":
        return present()
    if distance := re.fullmatch(r"(?:in |\+)(?P<ahead>.*)|(?P<ago>.*) ago|-(?P<minus>.*)", text):
        seconds = parse_duration(
            re.sub(r"^an? (?=sec|min|hour|day|week|month|year)", "1 ", distance[distance.lastgroup or 0])
        )
        return present() + timedelta(seconds=seconds if distance.lastgroup == "ahead" else -seconds)
    text = re.sub(r"\b(12 )?noon$", "12:00", text)
    match = re.search(_CLOCK, text)
    if not match:
        return day(text)
    clock = _read_clock(match, value)
    if match.start():
        return datetime.combine(day(text[: match.start()]), clock)
    clock_zone = clock.tzinfo or zone
    today = datetime.combine(present().astimezone(clock_zone).date(), clock)
    passed = [today.replace(tzinfo=clock_zone, fold=fold).astimezone(UTC) <= present() for fold in (0, 1)]
    return today - timedelta(days=not any(passed)) if past else today + timedelta(days=all(passed))


def _named_day(text: str, today: Callable[[], date], past: bool) -> date | None:
    """The day that words such as "yesterday", "monday" or "last fri" name."""
    if text in _DAYS_FROM_TODAY:
        return today() + timedelta(days=_DAYS_FROM_TODAY[text])
    which, _, word = text.rpartition(" ")
    for number, weekday in enumerate(WEEKDAYS.split()):
        if len(word) >= 3 and weekday.startswith(word) and which in ("", "last", "next"):
            ahead = (number - today().isoweekday()) % 7
            if which == "last":
                return today() + timedelta(days=ahead - 7)
            return today() + timedelta(days=-(-ahead % 7) if past and not which else ahead or 7)
    return None


def _read_clock(match: re.Match[str], value: str) -> time:
    hour = int(match["hour"])
    if match["half"]:
        if not 1 <= hour <= 12:
            raise Invalid(f"hour {hour} in {value!r} is out of range (1-12 with am or pm)")
        hour = hour % 12 + (12 if match["half"] == "p" else 0)
    offset = "Z" if match["offset"] in ("z", "utc", "gmt") else match["offset"] or ""
    try:
        return time.fromisoformat(
            f"{hour:02}:{match['minute'] or '00'}:{match['second'] or '00'}.{match['fraction'] or '0'}{offset}"
        )
    except ValueError:
        raise Invalid(f"the time of day in {value!r} is out of range (00:00:00-23:59:59, offset under 24h)") from None


def _read_date(text: str, value: str) -> date:
    words = " ".join(re.findall(r"[^-/., ]+", re.sub(r"(?<=[0-9])(st|nd|rd|th)\b", "", text)))
    words = words.replace("sept ", "sep ")
    formats: tuple[str, ...] = _DATE_FORMATS
    if re.fullmatch(r"[0-9]{1,2} [0-9]{1,2} [0-9]{2}", words):
        raise Invalid(f"date {value!r} is ambiguous: any part could be the year; write it like 2027-03-01")
    if re.fullmatch(r"[0-9]{1,2} [0-9]{1,2} [0-9]{4}", words):
        formats = ("%d %m %Y", "%m %d %Y")
    elif re.fullmatch(r"[0-9]{8}", words):
        formats = ("%Y%m%d",)
    readings = set()
    for form in formats:
        try:
            readings.add(datetime.strptime(words, form).date())
        except ValueError:
            continue
    if len(readings) > 1:
        choices = " or ".join(map(str, sorted(readings)))
        raise Invalid(f"date {value!r} is ambiguous: the day or the month could come first; write {choices}")
    if not readings:
        raise Invalid(f"time {value!r} cannot be read, or names a day that does not exist; {_EXAMPLES}")
    return readings.pop()
