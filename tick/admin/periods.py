"""The start and the end of a period in the past, read as people type them."""

import re
from contextlib import suppress
from datetime import datetime, timedelta

from tick.errors import Invalid
from tick.schedule.durations import parse_duration
from tick.schedule.times import load_zone, parse_time, parse_zone

_DAYS_AGO = {"today": 0, "yesterday": 1}
_INSTANT = timedelta(microseconds=1)


def parse_since(text: str, zone: str, now: datetime) -> datetime:
    """Takes a time, a day, `today`, `yesterday`, or a duration before now. A time of day is the latest such time."""
    return _read(text, zone, now)[0]


def parse_until(text: str, zone: str, now: datetime) -> datetime:
    """Like `parse_since`, but all of what is named counts: 03:00 lasts a minute, and a day until its midnight."""
    start, is_exact = _read(text, zone, now)
    if is_exact or re.search(r":\d\d[.,]\d", text):
        return start
    if clock := re.search(r"(?i)\d(:\d\d)(:\d\d)?|\d ?[ap]\.?m", text):
        return start + timedelta(seconds=1 if clock[2] else 60) - _INSTANT
    return (start.astimezone(load_zone(parse_zone(zone))) + timedelta(days=1)).astimezone(start.tzinfo) - _INSTANT


def _read(text: str, zone: str, now: datetime) -> tuple[datetime, bool]:
    """The moment, and whether it was counted from now."""
    words = text.lower().split()
    if words == ["now"]:
        return now, True
    if words and (day := words[0].rstrip(",")) in _DAYS_AGO:
        date = now.astimezone(load_zone(parse_zone(zone))).date() - timedelta(days=_DAYS_AGO[day])
        return parse_time(" ".join([date.isoformat(), *words[1:]]), zone, now), False
    if not re.fullmatch(r"\d{8}|.*\d:\d.*", text.strip()):  # these are dates and times of day
        with suppress(Invalid, OverflowError):
            return now - timedelta(seconds=parse_duration(" ".join(words).removesuffix(" ago"))), True
    if words and words[0].startswith(("in", "+")):
        return parse_time(text, zone, now), True
    return parse_time(text, zone, now - timedelta(days=1)), False
