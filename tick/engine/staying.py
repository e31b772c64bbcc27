"""How long a tick goes on claiming, and what it stays for when nothing is due."""

from datetime import datetime, timedelta
from enum import IntEnum
from typing import NamedTuple

from tick.config.settings import Settings
from tick.store.idle_check import Survey

EARLY = timedelta(seconds=2)
"""A tick that starts this much before a slot waits for it."""

_WHOLE_MINUTE = 55.0
"""A budget of this much or more is meant to last until the next tick."""

_UNTIL_NEXT_TICK = 65.0


class Stay(IntEnum):
    NOT = 0
    FOR_KNOWN_WORK = 1  # short intervals and retries, and work that waits for a place or a rate
    FOR_NEW_WORK = 2


class Staying(NamedTuple):
    stay: Stay
    began: datetime
    budget: float  # seconds for which it claims, even once the next tick has come
    longest: float  # and for which it does so if none comes
    early: datetime | None  # slots up to here are waited for; None if nothing at all is

    @property
    def until(self) -> datetime:
        return self.began + timedelta(seconds=self.longest)

    @property
    def horizon(self) -> datetime:
        """Short intervals and retries are waited for up to here."""
        return self.began + timedelta(seconds=min(self.longest, _UNTIL_NEXT_TICK) if self.stay else 0)


def staying_for(settings: Settings, began: datetime, *, once: bool, inline: bool) -> Staying:
    budget = settings.budget
    if once or inline:
        return Staying(Stay.NOT, began, budget, budget, None if inline else began + EARLY)
    longest = max(budget, _UNTIL_NEXT_TICK) if budget >= _WHOLE_MINUTE else budget
    return Staying(Stay.FOR_NEW_WORK if settings.stay else Stay.FOR_KNOWN_WORK, began, budget, longest, began + EARLY)


def has_work(survey: Survey, staying: Staying) -> bool:
    """False if the tick can tell from the survey alone that it has nothing to claim, recover or stay for."""
    until = max(staying.early or staying.began, staying.horizon, survey.now)
    return bool(staying.stay == Stay.FOR_NEW_WORK or survey.leftovers or survey.lanes_due_by(until))
