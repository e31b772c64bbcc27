"""Lengths of time: read as people type them, and written back exactly or roughly."""

import re
from datetime import timedelta

from tick.errors import Invalid

# Sums are made in whole microseconds, so that "0.1s 200ms" is 0.3 and a written duration reads back the same.
_SECOND = 1_000_000
_MINUTE = 60 * _SECOND
_HOUR = 60 * _MINUTE
_DAY = 24 * _HOUR
_LONGEST = 36_525 * _DAY
_MAX_LENGTH = 100

_UNITS = {
    name: size
    for names, size in (
        ("ms msec msecs millisecond milliseconds", 1000),
        ("s sec secs second seconds", _SECOND),
        ("m min mins minute minutes", _MINUTE),
        ("h hr hrs hour hours", _HOUR),
        ("d day days", _DAY),
        ("w wk wks week weeks", 7 * _DAY),
    )
    for name in names.split()
}
_NUMBER = r"(?:[0-9]+(?:\.[0-9]+)?|\.[0-9]+)"
_PART = rf"({_NUMBER}) ?([a-z]+)(?:,? and |, ?| )?"
_EXAMPLES = "write it like 90s, 5m, 1h30m or 2d"


def parse_duration(value: str | int | float | timedelta) -> float:
    """Seconds, to the microsecond. A bare number is seconds."""
    if isinstance(value, str):
        shown, micros = f"duration {value!r}", _read(value)
    elif isinstance(value, timedelta):
        shown, micros = f"duration '{value}'", value // timedelta(microseconds=1)
    elif isinstance(value, int | float) and not isinstance(value, bool) and value == value:
        shown, micros = f"duration {value}" if abs(value) < 1e30 else "the duration", value * _SECOND
    else:
        raise Invalid(f"{value!r} is not a duration; {_EXAMPLES}")
    if micros < 0:
        raise Invalid(f"{shown} is negative; it must be zero or more")
    if micros > _LONGEST:
        raise Invalid(f"{shown} is over the limit of 100 years")
    return round(micros) / _SECOND


def _read(value: str) -> float:
    """Microseconds, with their sign."""
    text = " ".join(value.lower().split())
    if len(text) > _MAX_LENGTH:
        raise Invalid(f"duration {text[:20]!r}... is longer than {_MAX_LENGTH} characters; {_EXAMPLES}")
    sign, text = (-1, text[1:].lstrip()) if text.startswith("-") else (1, text)
    if re.fullmatch(_NUMBER, text):
        return sign * float(text) * _SECOND
    if re.fullmatch(rf"\s*{_NUMBER}\s*M\s*", value):
        raise Invalid(f"duration {value!r} is ambiguous: M may mean months; write {text} for minutes, or use days")
    if re.search(r"[0-9]:[0-9]", text):
        raise Invalid(f"duration {value!r} is ambiguous: it has no units; write it like 1h30m or 1m30s")
    if re.search(r"[0-9],[0-9]", text):
        raise Invalid(f"duration {value!r} is ambiguous: a comma may mark decimals or thousands; write 1.5h or 1500s")
    if not re.fullmatch(f"(?:{_PART})+", text):
        cause = "needs a unit after each number" if re.fullmatch(f"(?:{_PART})+{_NUMBER}", text) else "cannot be read"
        raise Invalid(f"duration {value!r} {cause}; {_EXAMPLES}")
    amounts: dict[int, float] = {}
    for number, unit in re.findall(_PART, text):
        if re.fullmatch(r"(mo|mon|mth|month|y|yr|year)s?", unit):
            raise Invalid(f"duration {value!r}: months and years vary in length; use days (30d) or a cron expression")
        if unit not in _UNITS:
            raise Invalid(f"duration {value!r} has the unknown unit {unit!r}; use ms, s, m, h, d or w")
        if _UNITS[unit] in amounts:
            raise Invalid(f"duration {value!r} has the unit {unit!r} twice; {_EXAMPLES}")
        amounts[_UNITS[unit]] = float(number)
    return sign * sum(round(size * amount) for size, amount in amounts.items())


def format_duration(seconds: float) -> str:
    """The text that `parse_duration` reads back to the same value, such as `1h30m`."""
    if seconds < 0:
        return "-" + format_duration(-seconds)
    rest = round(seconds * _SECOND)
    if 0 < rest < _SECOND and rest % 1000 == 0:
        return f"{rest // 1000}ms"
    text = ""
    for unit, size in (("d", _DAY), ("h", _HOUR), ("m", _MINUTE)):
        amount, rest = divmod(rest, size)
        if amount:
            text += f"{amount}{unit}"
    if rest:
        text += f"{rest / _SECOND:.6f}".rstrip("0").rstrip(".") + "s"
    return text or "0s"


def rough_duration(seconds: float) -> str:
    """At most two units, for people: `12ms`, `3.2s`, `5m`, `2h10m`, `4d`."""
    for below, step in ((1, 0.001), (10, 0.1), (300, 1), (86_400, 60), (4 * 86_400, 3600)):
        if abs(seconds) < below:
            return format_duration(round(seconds / step) * step)
    return format_duration(round(seconds / 86_400) * 86_400)
