"""Chooses which suspects to claim, and says when one-offs must make way for one. `schedule/losses.py` has the rules."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from tick.model import Task
from tick.schedule import losses
from tick.store.due import Suspect


def _quiet_time(attempts: int) -> timedelta:
    """How long the tick is kept quiet for a suspect, before it starts and again after. Each further loss doubles it."""
    return timedelta(seconds=min(2 ** min(max(attempts - 1, 1), 6), 60))


class Choice(NamedTuple):
    in_batches: list[Suspect]
    alone: Suspect | None
    hold_one_offs: bool


class Suspects:
    def __init__(self) -> None:
        self._next: tuple[int, datetime] | None = None  # the task that waits for a quiet tick, and since when

    def choose(self, due: Sequence[Suspect], held: Sequence[Task], now: datetime) -> Choice:
        """`due` is in the order in which they should run. Recurring tasks are never held back for another's sake."""
        started = (task for task in held if losses.runs_alone(task.losses))
        quiet = any(task.claimed_at and now < task.claimed_at + _quiet_time(task.attempts) for task in started)
        alone = next((suspect for suspect in due if losses.runs_alone(suspect.losses)), None)
        if alone and (alone.recurring or not quiet):
            if not self._next or self._next[0] != alone.candidate.id:
                self._next = alone.candidate.id, now
            waiting = now < self._next[1] + _quiet_time(alone.attempts)
            quiet |= waiting
            alone = None if waiting and held else alone
        else:
            alone = None
        room = losses.SMALL_BATCH - sum(task.losses == losses.IN_SMALL_BATCHES for task in held)
        others = [each for each in due if not losses.runs_alone(each.losses) and (each.recurring or not quiet)]
        return Choice(others[: max(room, 0)], alone, quiet)
