"""The start and the end of a period in the past, read as people type them."""

import re
from contextlib import suppress
from datetime import datetime, timedelta

from tick.errors import Invalid
from tick.schedule.durations import parse_duration
from tick.schedule.times import parse_time

_CLOCK = r"(?i)\d:\d\d(?P<seconds>:\d\d(?P<fraction>[.,]\d)?)?|\d ?[ap]\.?m|noon|midnight"


def parse_since(text: str, zone: str, now: datetime) -> datetime:
    """Takes a time, a day such as `yesterday`, or a duration before now. A time of day is the latest such time."""
    return _before(text, now) or parse_time(text, zone, now, past=True)


def parse_until(text: str, zone: str, now: datetime) -> datetime:
    """Like `parse_since`, but all of what is named counts: 03:00 lasts a minute, and a day until its midnight."""
    end = _before(text, now) or parse_time(text, zone, now, past=True, end_of_day=True)
    if (clock := re.search(_CLOCK, text)) and not clock["fraction"]:
        return end + timedelta(seconds=1 if clock["seconds"] else 60) - timedelta.resolution
    return end


def _before(text: str, now: datetime) -> datetime | None:
    if not re.fullmatch(r"\d{8}|.*\d:\d.*", text.strip()):  # these are dates and times of day
        with suppress(Invalid, OverflowError):
            return now - timedelta(seconds=parse_duration(text))
    return None
