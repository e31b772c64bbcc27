"""The recurring work, the same for tick and its peers."""

from datetime import UTC, datetime, timedelta


def daily_slots(count):
    """The latest slot of each of `count` daily tasks, spread over the 1,440 minutes of the day."""
    minute = datetime.now(UTC).replace(second=0, microsecond=0)
    return [minute - timedelta(minutes=number % 1440) for number in range(count)]
