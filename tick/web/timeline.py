"""The next 24 hours of every task, as numbers that the template draws. Positions and widths are percentages."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from tick.admin.queries import Queries
from tick.model import Task
from tick.schedule import slots
from tick.store import idle_check, outlook
from tick.store.lanes import RECURRING_LANES, Lane
from tick.web import clock
from tick.web.backend import admin

_STEP, _STEPS, _STEPS_AN_HOUR = timedelta(minutes=15), 96, 4
_MOST_RECURRING, _MOST_ONE_OFFS = 500, 100  # any more are counted by the hour, and not named
_NAMES_IN_A_NOTE = 5


class Mark(NamedTuple):
    x: float
    width: float
    note: str
    weight: float = 1.0  # from 0 to 1: how many tasks it stands for, beside the busiest mark of its row


class Row(NamedTuple):
    """One task, or several that are folded into one row. `size` is 0 for a single task."""

    label: str
    marks: list[Mark]
    size: int = 0
    members: Sequence[tuple[str, str]] = ()  # the next time and the name of each


class Timeline(NamedTuple):
    hours: list[tuple[float, str]]
    rows: list[Row]


class _Kind(NamedTuple):
    label: str
    most_unfolded: int


_FREQUENT = _Kind("Hourly or more often", 2)
_SEVERAL = _Kind("Several times a day", 4)
_ONCE = _Kind("Daily or less often", 12)
_ONE_OFFS = _Kind("One-offs", 3)


def next_day() -> Timeline:
    soon, db = clock.now() + timedelta(minutes=1), admin().context.db  # a step with no whole minute left is over
    start = soon.replace(minute=soon.minute // 15 * 15, second=0, microsecond=0)
    runnable = [lane for lane in idle_check.survey(db).lanes if lane >= Lane.SUSPECT]
    recurring = [lane for lane in runnable if lane < RECURRING_LANES.stop]
    one_offs = [lane for lane in runnable if lane >= RECURRING_LANES.stop]
    tasks, counted = [], []
    for label, lanes, limit in (
        ("Recurring, next run", recurring, _MOST_RECURRING),
        ("One-offs", one_offs, _MOST_ONE_OFFS),
    ):
        if (found := outlook.due_before(db, lanes, start + _STEP * _STEPS, limit) if lanes else []) is None:
            counted.append(_counted(label, lanes, start))
        tasks += found or []
    return Timeline(_hours(start), [*_rows(tasks, start), *counted])


def _hours(start: datetime) -> list[tuple[float, str]]:
    times = ((_percent(step), clock.local(start + _STEP * step)) for step in range(6, _STEPS - 5))
    return [(x, f"{time:%H:%M}") for x, time in times if time.minute == 0 and time.hour % 4 == 0]


def _rows(tasks: Sequence[Task], start: datetime) -> list[Row]:
    kinds: dict[_Kind, dict[str, list[int]]] = {kind: {} for kind in (_FREQUENT, _SEVERAL, _ONCE, _ONE_OFFS)}
    operator = admin()
    for task in tasks:
        if steps := _steps(operator, task, start):
            # A clock change, or a run that is just over, leaves an hourly task with fewer than 24.
            by_count = _FREQUENT if len(steps) > 22 else _SEVERAL if len(steps) > 1 else _ONCE
            kinds[_ONE_OFFS if task.one_off else by_count][task.name] = steps
    times = [f"{clock.local(start + _STEP * step):%H:%M}" for step in range(_STEPS + 1)]
    next_run = {task.name: max(task.next_run_at or start, clock.now()) for task in tasks}
    rows = []
    for kind, steps_of in kinds.items():
        names = sorted(steps_of, key=lambda name: (next_run[name], name))
        if len(names) > kind.most_unfolded:
            members = [(f"{clock.local(next_run[name]):%H:%M}", name) for name in names]
            rows.append(Row(kind.label, _folded(steps_of, times), len(names), members))
        else:
            rows += [Row(name, _bands(steps_of[name], times)) for name in names]
    return rows


def _steps(operator: Queries, task: Task, start: datetime) -> list[int]:
    """The steps in which a task is due. Each takes one look at its schedule, however frequent that is."""
    times = operator.upcoming(task, 2, start)  # the second is the real slot of a task that was woken
    steps = sorted({max((time - start) // _STEP, 0) for time in times})
    if len(times) == 2 and task.slot:
        spec = operator.context.policy(task)
        before_start = start - slots.offset(spec, task.name) - timedelta.resolution
        while steps[-1] < _STEPS and (
            later := slots.upcoming(spec, task.name, task.slot, 2, before_start + _STEP * (steps[-1] + 1))[1:]
        ):
            steps.append(max((later[0] - start) // _STEP, steps[-1] + 1))
    return [step for step in steps if step < _STEPS]


def _bands(steps: Sequence[int], times: Sequence[str]) -> list[Mark]:
    """Steps that touch are joined, so that a frequent task is one band."""
    spans: list[tuple[int, int]] = []
    for step in steps:
        spans.append((spans.pop()[0] if spans and spans[-1][1] == step else step, step + 1))
    return [Mark(_percent(first), _percent(end - first), f"{times[first]} to {times[end]}") for first, end in spans]


def _folded(steps_of: dict[str, list[int]], times: Sequence[str]) -> list[Mark]:
    due = defaultdict(list)
    for name, steps in steps_of.items():
        for step in steps:
            due[step].append(name)
    busiest, marks = max(map(len, due.values())), []
    for step, names in sorted(due.items()):
        more = f" and {len(names) - _NAMES_IN_A_NOTE} more" if len(names) > _NAMES_IN_A_NOTE else ""
        note = f"{times[step]} to {times[step + 1]}: {', '.join(names[:_NAMES_IN_A_NOTE])}{more}"
        marks.append(Mark(_percent(step), _percent(1), note, len(names) / busiest))
    return marks


def _counted(label: str, lanes: Sequence[int], start: datetime) -> Row:
    ends = [start + timedelta(hours=hour) for hour in range(1, 25)]
    counts = outlook.counts(admin().context.db, lanes, ends)
    width = _percent(_STEPS_AN_HOUR)
    marks = [
        Mark(
            _percent(hour * _STEPS_AN_HOUR),
            width,
            f"{count:,} in the hour to {clock.local(end):%H:%M}",
            count / max(counts),
        )
        for hour, (end, count) in enumerate(zip(ends, counts, strict=True))
        if count
    ]
    return Row(label, marks, sum(counts))


def _percent(steps: int) -> float:
    return round(100 * steps / _STEPS, 2)
