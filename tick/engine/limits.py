"""The limits that hold across hosts: a group's places, and rates. Both are read before a plan and taken after it."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta

from tick.engine.batches import Needs, Places, PlannedBatch
from tick.store import leases, rates
from tick.store.database import Database
from tick.tasks.placement import group_lock

_MICRO = 1_000_000
_CATCH_UP = 80_000
"""Microseconds of lateness that a rate makes up for, since no tick looks exactly on time."""


def allowed_starts(next_start: int, now: int, spacing: float) -> tuple[int, int]:
    """How many runs may start now, and the time that the first of them counts as starting at."""
    step = max(round(spacing * _MICRO), 1)
    if now - next_start > _MICRO or next_start - now > step + _MICRO:  # it was not in use, or was a slower rate
        return 1, now
    first = max(next_start, now - _CATCH_UP)
    return max((now - first) // step + 1, 0), first


class Limits:
    """What was free for one plan."""

    def __init__(self, db: Database, wanted: Collection[Needs], now: datetime, places: Places) -> None:
        """Fills in the groups and the rates of `places`."""
        self._db, self._now = db, now
        self._micros = round(now.timestamp() * _MICRO)
        self._limits = {needs.kind.group: needs.limit for needs in wanted if needs.kind.group}
        self._spacings = {needs.kind.rate: needs.spacing for needs in wanted if needs.kind.rate}
        self._locked: dict[str, set[int]] = defaultdict(set)
        for name in leases.group_locks(db) if self._limits else ():
            group, _, number = name.removeprefix("limit:").rpartition(":")
            self._locked[group].add(int(number))
        for group, limit in self._limits.items():
            places.groups[group] = limit - sum(number < limit for number in self._locked[group])
        self._next_starts = defaultdict(int, rates.next_starts(db, self._spacings) if self._spacings else {})
        for name, spacing in self._spacings.items():
            places.starts[name] = allowed_starts(self._next_starts[name], self._micros, spacing)[0]

    def choose_locks(self, batches: Sequence[PlannedBatch]) -> dict[PlannedBatch, str]:
        """A lock that was free for each batch of a group."""
        locks = {}
        for batch in batches:
            if group := batch.kind.group:
                number = next(number for number in range(self._limits[group]) if number not in self._locked[group])
                self._locked[group].add(number)
                locks[batch] = group_lock(group, number)
        return locks

    def take_starts(self, batches: Mapping[PlannedBatch, int]) -> list[PlannedBatch]:
        """Counts the starts of the batches against their rates. Leaves out those that another tick got ahead of."""
        counts: Counter[str] = Counter()
        for batch, count in batches.items():
            if batch.kind.rate and count:
                counts[batch.kind.rate] += count
        moves = {}
        for name, count in counts.items():
            old, spacing = self._next_starts[name], self._spacings[name]
            self._next_starts[name] = allowed_starts(old, self._micros, spacing)[1] + round(count * spacing * _MICRO)
            moves[name] = old, self._next_starts[name]
        won = rates.advance(self._db, moves) if moves else set()
        return [batch for batch in batches if not batch.kind.rate or batch.kind.rate in won]

    def next_start(self, needs: Needs) -> datetime:
        """When its rate next allows a start."""
        return self._now + timedelta(microseconds=max(self._next_starts[needs.kind.rate or ""] - self._micros, 0))
