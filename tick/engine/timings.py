"""How long each function takes and how much it writes, as this tick and earlier ones have measured."""

import json
from contextlib import suppress
from typing import NamedTuple

from tick.errors import Unavailable
from tick.model import Task
from tick.registry import BUILT_IN
from tick.store import timings
from tick.tasks.context import Context

OVERHEAD = 0.000_015
"""Seconds that a worker spends on each run beside the function itself."""

_FIRST_GUESS = 0.024
_WEIGHT = 0.2
_MOST_KEPT = 20_000
_START_UP, _START_UP_CPU = "", " "  # no function has these names
_LEAST_START_UP = 0.05


def function_of(task: Task) -> str:
    """What limits and timings go by. Recurring commands have nothing in common, so each counts as its own function."""
    return function_name(task.action, task.id, not task.one_off) if task.action in BUILT_IN else task.action


def function_name(action: str, task_id: int, recurring: bool) -> str:
    return f"{action}#{task_id}" if recurring and action in BUILT_IN else action


class Timing(NamedTuple):
    seconds: float
    output: int  # bytes


class Timings:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._stored: dict[str, Timing] = {}
        self._known: dict[str, Timing] = {}
        self._loaded = False
        self._unfinished: set[str] = set()  # known only from runs that are still going on
        self._of_new: float | None = None  # how long first runs have been taking

    def load(self) -> None:
        if not self._loaded:
            text = timings.read(self._context.db, self._context.app or "")
            with suppress(AttributeError, TypeError, ValueError):  # they are only estimates, and are measured again
                self._stored = {name: Timing(float(s), int(n)) for name, (s, n) in json.loads(text or "{}").items()}
            self._known, self._loaded = self._stored | self._known, True

    def of(self, function: str) -> tuple[Timing, bool]:
        """An estimate, and whether anything has been measured that it rests on."""
        if timing := self._known.get(function):
            return timing, True
        return Timing(self._of_new or _FIRST_GUESS, 0), self._of_new is not None

    def record(self, function: str, seconds: float, output: int, count: int = 1) -> None:
        """Takes in the totals of `count` runs that have ended."""
        new = Timing(seconds / count + OVERHEAD, output // count)
        if (old := self._known.get(function)) is None or function in self._unfinished:
            self._unfinished.discard(function)
            self._of_new = _blend(self._of_new or new.seconds, new.seconds, 1)
        else:
            new = Timing(_blend(old.seconds, new.seconds, count), int(_blend(old.output, new.output, count)))
        self._known[function] = new

    def record_unfinished(self, function: str, seconds: float) -> None:
        """Takes in that a run has lasted this long so far, which is all there is to go by while runs hang."""
        if (old := self._known.get(function)) is None or function in self._unfinished:
            self._unfinished.add(function)
            self._known[function] = Timing(max(seconds, old.seconds if old else 0), 0)
        elif seconds > old.seconds:
            self._known[function] = Timing(_blend(old.seconds, seconds, 1), old.output)

    def record_so_far(self, function: str, seconds: float) -> None:
        """Lets the estimate of a function that has never finished grow with its run."""
        if function in self._unfinished:
            self.record_unfinished(function, seconds)

    @property
    def start_up(self) -> float:
        """How long a new worker takes to get ready."""
        timing = self._known.get(_START_UP)
        return max(timing.seconds if timing else 0, _LEAST_START_UP)

    @property
    def start_up_cpu(self) -> float:
        """How much of that time it keeps a processor busy."""
        return self._known.get(_START_UP_CPU, Timing(0, 0)).seconds

    def record_start_up(self, seconds: float, cpu: float) -> None:
        """Workers that start together slow each other down, so a longer time counts for little."""
        old, self._known[_START_UP_CPU] = self._known.get(_START_UP), Timing(cpu, 0)
        self._known[_START_UP] = Timing(min(seconds, _blend(old.seconds, seconds, 1)) if old else seconds, 0)

    def save(self) -> None:
        """Stores them for the next tick, if any has changed enough to matter."""
        changed = {name: new for name, new in self._known.items() if _differs(self._stored.get(name), new)}
        if changed and self._loaded:
            merged = {name: old for name, old in self._stored.items() if name not in changed} | changed
            self._stored = dict(list(merged.items())[-_MOST_KEPT:])
            text = json.dumps({name: (round(s, 6), n) for name, (s, n) in self._stored.items()}, separators=(",", ":"))
            with suppress(Unavailable):
                timings.write(self._context.db, self._context.app or "", text)


def _blend(old: float, new: float, count: int) -> float:
    return old + (new - old) * (1 - (1 - _WEIGHT) ** count)


def _differs(old: Timing | None, new: Timing) -> bool:
    if old is None:
        return True
    return not (
        0.67 < (old.seconds + 0.0002) / (new.seconds + 0.0002) < 1.5
        and 0.5 < (old.output + 500) / (new.output + 500) < 2
    )
