"""Tasks that come after others. Readiness is read off the rows, so no crash can lose the signal."""

from collections.abc import Iterable, Mapping
from datetime import datetime

from tick.config import options
from tick.errors import Invalid
from tick.model import EVERY_HOST, Hold, Spec, Task
from tick.store import plain_tasks
from tick.store.lanes import Lane
from tick.tasks import pairing
from tick.tasks.context import Context


def parents_of(task: Task) -> tuple[str, ...]:
    try:
        return options.parse_option("after", task.after_tasks)  # type: ignore[no-any-return]
    except Invalid:
        return ()


def _unfinished(task: Task, parents: Mapping[str, Task]) -> list[str]:
    """The parents that have not succeeded since the task was last released."""
    successes = {name: parents[name].last_success_at if name in parents else None for name in parents_of(task)}
    return [name for name, at in successes.items() if not at or (task.held_since and at <= task.held_since)]


def waits_for(context: Context, task: Task) -> list[str]:
    """The parents that must succeed before the task is released."""
    return _waits_for(context, task, _ancestors(context, [task]))


def _waits_for(context: Context, task: Task, known: Mapping[str, Task]) -> list[str]:
    names = parents_of(task)
    if (unfinished := _unfinished(task, known)) or len(names) < 2:
        return unfinished
    above = {name: _above(known[name], known) for name in names}
    # A parent that comes before another parent is spoken for by that one.
    last = [name for name in names if not any(name in others for others in above.values())]
    return pairing.behind(context, [(known[name], [known[name], *above[name].values()]) for name in last])


def _ancestors(context: Context, of: Iterable[Task]) -> dict[str, Task]:
    """All that these tasks come after, at any distance."""
    known: dict[str, Task] = {}
    while names := {name for task in of for name in parents_of(task)} - known.keys():
        found = plain_tasks.named(context.db, names)
        known, of = known | found, found.values()
    return known


def _above(task: Task, known: Mapping[str, Task]) -> dict[str, Task]:
    found: dict[str, Task] = {}
    names = [*parents_of(task)]
    while names:
        if (name := names.pop()) in known and name not in found:
            found[name] = known[name]
            names += parents_of(known[name])
    return found


def ready(context: Context) -> list[tuple[Task, datetime]]:
    """The tasks that wait for nothing more, each with its parents' latest success. An idle tick asks this."""
    waiting = [task for task in plain_tasks.in_lane(context.db, Lane.WAITING) if not task.token and parents_of(task)]
    known = _ancestors(context, waiting)
    return [
        (task, max(filter(None, (known[name].last_success_at for name in parents_of(task)))))
        for task in waiting
        if not _waits_for(context, task, known)
    ]


def release(context: Context, now: datetime) -> bool:
    """Makes ready tasks due, and says whether there were any."""
    from tick.store import tasks

    updates = [(task, {"hold": None, "next_run_at": now, "held_since": since}) for task, since in ready(context)]
    return bool(updates and tasks.update_unlocked(context.db, updates))


def objection(name: str, parent: Task | Spec | None) -> str | None:
    """Why nothing can come after this task."""
    if parent is None or (isinstance(parent, Task) and parent.hold in (Hold.RETIRED, Hold.REMOVED)):
        return f"there is no task {name!r}"
    if parent.one_off:
        return f"{name!r} is a one-off, which is gone once it has run; have it enqueue the next step"
    if parent.hosts in (EVERY_HOST, (EVERY_HOST,)):
        return f"{name!r} runs on each host; name the copy of one host, such as {name}@web1"
    return None


def refusals(context: Context, specs: Mapping[str, Spec]) -> dict[str, Invalid]:
    """For tasks about to be written: those that name an unknown task or close a cycle."""
    graph = {name: spec.after for name, spec in specs.items() if spec.after}
    if not graph:
        return {}
    from graphlib import CycleError, TopologicalSorter

    from tick.store import tasks

    stored = tasks.named(context.db, {parent for parents in graph.values() for parent in parents})
    refused = {}
    for name, parents in graph.items():
        for parent in parents:
            if cause := objection(parent, specs.get(parent) or stored.get(parent)):
                refused[name] = Invalid(f"after: {cause}", "after")
    graph |= {task.name: parents_of(task) for task in tasks.dependents(context.db) if task.name not in specs}
    while True:
        try:
            TopologicalSorter(graph).prepare()
            return refused
        except CycleError as error:
            cycle = error.args[1]
            for name in set(cycle):
                del graph[name]
                if name in specs:
                    refused[name] = Invalid(f"after: {' → '.join(cycle)} is a cycle", "after")
