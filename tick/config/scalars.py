"""Switches and whole numbers, as people write them."""

import re

from tick.errors import Invalid

_TRUE = ("true", "t", "yes", "y", "on", "1")
_FALSE = ("false", "f", "no", "n", "off", "0")


def parse_flag(value: object) -> bool:
    if (word := str(value).strip().lower()) not in _TRUE + _FALSE:
        raise Invalid(f"{value!r:.40} must be true or false")
    return word in _TRUE


def parse_whole(value: object, low: int, high: int) -> int:
    text = str(value).strip()
    if not re.fullmatch(r"[-+]?([0-9]{1,18}|[0-9]{1,3}(_[0-9]{3}){1,5})", text) or not low <= int(text) <= high:
        raise Invalid(f"{value!r:.40} must be a whole number from {low} to {high}")
    return int(text)
