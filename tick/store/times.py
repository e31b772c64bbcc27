"""Times between Python, where they are aware and in UTC, and each database."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

EPOCH = datetime.fromtimestamp(0, UTC)


def to_text(time: datetime | None) -> str | None:
    return None if time is None else time.astimezone(UTC).isoformat(" ", "microseconds")[:26]


def _from_text(text: str | None) -> datetime | None:
    return None if text is None else datetime.fromisoformat(text[:26] + "+00:00")


def _from_naive(time: datetime | str | None) -> datetime | None:
    # MySQL's zero date arrives as text.
    return None if time is None else EPOCH if isinstance(time, str) else time.replace(tzinfo=UTC)


def _from_aware(time: datetime | None) -> datetime | None:
    return None if time is None else time.astimezone(UTC)


READERS: dict[str, Callable[[Any], Any]] = {"postgresql": _from_aware, "mysql": _from_naive, "sqlite": _from_text}


def for_driver(dialect: str, value: Any) -> Any:
    return to_text(value) if dialect != "postgresql" and isinstance(value, datetime) else value
