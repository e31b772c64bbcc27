"""Time zones and moments, read as people type them."""

import os
import re
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import cache

from tick.errors import Invalid
from tick.schedule.durations import parse_duration

_FIRST_YEAR, _LAST_YEAR = 1970, 9000
_MAX_LENGTH = 100
_EXAMPLES = 'write it like "2027-03-01 09:00", "9:00", "in 10m" or "now"'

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


@cache
def _zones() -> dict[str, str]:
    # zoneinfo.available_timezones() opens some 600 files; tzdata ships the same list as one.
    import tzdata  # type: ignore[import-untyped]

    with open(os.path.join(os.path.dirname(tzdata.__file__), "zones"), encoding="utf-8") as file:
        return {name.lower(): name for name in file.read().split()}


def load_zone(name: str) -> tzinfo:
    """The zone itself, for a name that `parse_zone` returned."""
    if name == "UTC":
        return UTC
    from zoneinfo import ZoneInfo

    return ZoneInfo(name)


def local_zone() -> str:
    """This host's zone, or UTC if it has none with a name."""
    import tzlocal

    try:
        return parse_zone(tzlocal.get_localzone_name() or "UTC")
    except (LookupError, ValueError, OSError):
        return "UTC"


def occurrences(wall: datetime, zone: tzinfo) -> list[datetime]:
    """When the zone's clocks show this naive time, in UTC: once, or twice or never round a clock change."""
    first, second = (wall.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1))
    if first == second:
        return [first]
    return [first, second] if first < second else []


def parse_time(value: str | datetime, zone: str, now: datetime) -> datetime:
    """A moment in UTC. A time with no offset is read in `zone`."""
    local = load_zone(parse_zone(zone))
    moment = _read(value, local, now) if isinstance(value, str) else value
    if not isinstance(moment, datetime):
        raise Invalid(f"{value!r} is not a time; {_EXAMPLES}")
    if not _FIRST_YEAR <= moment.year <= _LAST_YEAR:
        raise Invalid(f"year {moment.year} in {str(value)!r} is out of range ({_FIRST_YEAR}-{_LAST_YEAR})")
    if moment.utcoffset() is not None:
        return moment.astimezone(UTC)
    found = occurrences(moment, local)
    if not found:
        raise Invalid(f"{moment} does not exist in {local}: the clocks go forward over it; choose another time")
    if len(found) > 1:
        choices = " or ".join(each.astimezone(local).isoformat() for each in found)
        raise Invalid(f"{moment} comes twice in {local}, as the clocks go back; write {choices}")
    return found[0]


def _read(value: str, zone: tzinfo, now: datetime) -> datetime:
    """What the text says: naive unless it has an offset or counts from now."""
    text = " ".join(value.lower().split())
    if len(text) > _MAX_LENGTH:
        raise Invalid(f"time {text[:20]!r}... is longer than {_MAX_LENGTH} characters; {_EXAMPLES}")
    if text == "now":
        return now
    if text.startswith(("in ", "+")):
        return now.astimezone(UTC) + timedelta(seconds=parse_duration(text.removeprefix("in ").removeprefix("+")))
    match = re.search(_CLOCK, text)
    if not match:
        return datetime.combine(_read_date(text, value), time())
    clock = _read_clock(match, value)
    if match.start():
        return datetime.combine(_read_date(text[: match.start()], value), clock)
    zone = clock.tzinfo or zone
    today = datetime.combine(now.astimezone(zone).date(), clock)
    passed = all(today.replace(tzinfo=zone, fold=fold).astimezone(UTC) <= now for fold in (0, 1))
    return today + timedelta(days=1) if passed else today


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
