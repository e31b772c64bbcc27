"""Rates, such as 600/m."""

import re
from functools import lru_cache

from tick.errors import Invalid
from tick.schedule.durations import format_duration, parse_duration


def _read(text: str) -> tuple[int, float]:
    found = re.fullmatch(r"\s*([0-9]{1,9})\s*(?:/|(?i:per))\s*([0-9.]*)\s*([A-Za-z].*)", text)
    if not found or not int(found[1]):
        raise Invalid(f"{text!r:.60} is not a rate; write it like 10/s, 600/m or 100/15m")
    if not (period := parse_duration((found[2] or "1") + found[3])):
        raise Invalid(f"{text!r:.60} has a period of zero; write it like 10/s, 600/m or 100/15m")
    return int(found[1]), period


def parse_rate(value: object) -> str:
    """The one spelling of a rate."""
    count, period = _read(str(value))
    return f"{count}/{re.sub(r'^1(?=[a-z]+$)', '', format_duration(period))}"


@lru_cache(maxsize=1024)
def spacing(rate: str) -> float:
    """The seconds from one start to the next."""
    count, period = _read(rate)
    return period / count
