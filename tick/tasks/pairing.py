"""Keeps a task with several parents from taking one parent's run of tonight with another's of last night.

That would happen after a night on which only one of them succeeded, and from then on every night. So the task waits
while the next slots of the parents that are furthest behind would bring them all closer together in time.
"""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from tick.errors import Invalid
from tick.model import Hold, Status, Task
from tick.schedule import series
from tick.tasks.context import Context


class _Parent(NamedTuple):
    succeeded: datetime  # the slot of its latest success
    coming: datetime | None  # its next slot
    name: str


def behind(context: Context, parents: Sequence[tuple[Task, Sequence[Task]]]) -> list[str]:
    """The parents that should run once more. Each comes with the tasks whose schedules may set it off."""
    exact, rounded = [], []
    for task, sources in parents:
        if at := task.last_slot_at or task.last_success_at:
            scheduled, coming = _slots_around(context, task, sources, at)
            exact.append(_Parent(at, coming, task.name))
            rounded.append(_Parent(scheduled, coming, task.name))
    # A run by hand either goes with others that were made at the same time, or makes up for the slot before it.
    return _behind(exact) and _behind(rounded)


def _slots_around(
    context: Context, task: Task, sources: Sequence[Task], at: datetime
) -> tuple[datetime, datetime | None]:
    before, after = [], []
    for source in sources:
        with suppress(Invalid):
            spec = context.policy(source)
            if (spec.cron or spec.every) and source.slot and source.hold not in (Hold.ENDED, Hold.RETIRED):
                before.append(series.latest(spec, source, at))
                after.append(series.following(spec, before[-1], at, source))
    if after and task.slot and not task.after_tasks and task.last_status == Status.OK:
        after.append(task.slot)  # slots that passed during its run will not come
    return max(before, default=at), max(after, default=None)


def _behind(parents: Sequence[_Parent]) -> list[str]:
    parents = sorted(parents, key=lambda parent: parent.succeeded)
    times = [parent.succeeded for parent in parents]
    for index, parent in enumerate(parents[:-1]):
        times[index] = parent.coming or parent.succeeded
        if max(times) - min(times) < parents[-1].succeeded - parents[0].succeeded:
            return [each.name for each in parents[: index + 1]]
    return []
