"""Slots that lie a fixed distance apart."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple


class Interval(NamedTuple):
    """With an origin in UTC the slots are evenly spaced. With one in another zone they keep its time of day.

    A time of day that the clocks skip comes as much later as they went forward. One that comes twice counts once.
    """

    origin: datetime
    period: timedelta

    def local(self, number: int) -> datetime:
        return self.origin + self.period * number

    def slot(self, number: int) -> datetime:
        return self.local(number).astimezone(UTC)

    def number(self, moment: datetime) -> int:
        """That of the last slot up to `moment`, which is in UTC."""
        number = (moment - self.origin) // self.period
        if self.origin.tzinfo is not UTC:  # a clock change may lie between
            while self.slot(number + 1) <= moment:
                number += 1
            while self.slot(number) > moment:
                number -= 1
        return number

    def has_slot(self, moment: datetime) -> bool:
        return self.slot(self.number(moment)) == moment
