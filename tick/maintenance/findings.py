"""What the checks of health start from, and what they return."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import NamedTuple, Self

from tick.model import Host, Problem
from tick.schedule.durations import rough_duration
from tick.store import database, health, idle_check, problems
from tick.tasks.context import Context

_SHORTEST_NOTE = timedelta(seconds=150)
"""However short `late_after` is, a note lasts until the next ticks of a cron can have renewed it."""


class Finding(NamedTuple):
    problem: Problem
    alert: bool = False  # channels are to hear of it
    failed_at: datetime | None = None  # if given, a reminder goes out only for a failure after the last alert


@dataclass(frozen=True)
class Snapshot:
    """The small tables, read once for a judgement."""

    now: datetime
    late: datetime  # what should have happened before this time is late
    hosts: list[Host]
    meta: Mapping[str, str]

    @classmethod
    def take(cls, context: Context) -> Self:
        db = context.db
        now = database.now(db)
        late = now - timedelta(seconds=context.settings.late_after)
        return cls(now, late, health.hosts(db), idle_check.read_meta(db))

    @cached_property
    def live(self) -> list[Host]:
        return [host for host in self.hosts if host.last_tick_at >= self.late]

    @cached_property
    def notes(self) -> list[problems.Note]:
        """The problems that ticks have noted lately. Those of a host that has stopped ticking lapse."""
        oldest = min(self.late, self.now - _SHORTEST_NOTE)
        return [note for note in problems.among(self.meta) if note.noted_at >= oldest]

    @cached_property
    def unknown_actions(self) -> set[str]:
        """Actions that the latest tick of every live app and host had to leave."""
        latest = {(host.host, host.app): host for host in reversed(self.live)}
        return set.intersection(*({*json.loads(h.unknown or "[]")} for h in latest.values())) if latest else set()

    @cached_property
    def _previous_tick(self) -> datetime | None:
        times = [host.last_tick_at for host in self.hosts]
        times += [host.last_tick_at - timedelta(seconds=host.gap) for host in self.hosts if host.gap is not None]
        return sorted(times)[-2] if len(times) > 1 else None

    def was_passed_over(self, due_at: datetime) -> bool:
        """Whether an earlier tick left this undone. The first tick after a break is about to catch up."""
        return self._previous_tick is not None and due_at <= self._previous_tick

    def time(self, name: str) -> datetime | None:
        return datetime.fromisoformat(self.meta[name]) if name in self.meta else None

    def since(self, then: datetime) -> str:
        return rough_duration(max((self.now - then).total_seconds(), 0))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
