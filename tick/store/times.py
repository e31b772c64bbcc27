"""Times on their way to and from a database. In Python they are always aware and in UTC."""

from datetime import UTC, datetime

EPOCH = datetime.fromtimestamp(0, UTC)
_LAST = datetime(9001, 1, 1, tzinfo=UTC)


def to_text(time: datetime | None) -> str | None:
    return None if time is None else time.astimezone(UTC).isoformat(" ", "microseconds")[:26]


def within_reason(time: datetime) -> datetime:
    """Other programs write the year 1 for "at once" and 9999 for "never", and arithmetic on those overflows."""
    return time if EPOCH <= time <= _LAST else min(max(time, EPOCH), _LAST)
