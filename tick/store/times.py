"""Times between Python, where they are aware and in UTC, and each database."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

EPOCH = datetime.fromtimestamp(0, UTC)
_LAST = datetime(9001, 1, 1, tzinfo=UTC)


def to_text(time: datetime | None) -> str | None:
    return None if time is None else time.astimezone(UTC).isoformat(" ", "microseconds")[:26]


def _from_text(text: str | None) -> datetime | None:
    if text is None:
        return None
    try:
        return _within_reason(datetime.fromisoformat(text[:26] + "+00:00"))
    except (TypeError, ValueError):
        return EPOCH


def _from_naive(time: datetime | str | None) -> datetime | None:
    # MySQL's zero date arrives as text.
    return None if time is None else EPOCH if isinstance(time, str) else _within_reason(time.replace(tzinfo=UTC))


def _within_reason(time: datetime) -> datetime:
    """Other programs write the year 1 for "at once" and 9999 for "never", and arithmetic on those overflows."""
    return time if EPOCH <= time <= _LAST else min(max(time, EPOCH), _LAST)


def _from_aware(time: datetime | None) -> datetime | None:
    return None if time is None else time.astimezone(UTC)


READERS: dict[str, Callable[[Any], Any]] = {"postgresql": _from_aware, "mysql": _from_naive, "sqlite": _from_text}


def for_driver(dialect: str, value: Any) -> Any:
    return to_text(value) if dialect != "postgresql" and isinstance(value, datetime) else value
