"""Tasks that come after others. Readiness is read off the rows, so no crash can lose the signal."""

from collections.abc import Mapping
from datetime import datetime

from tick.config import options
from tick.errors import Invalid
from tick.model import EVERY_HOST, Hold, Spec, Task
from tick.store import tasks
from tick.store.lanes import Lane
from tick.tasks.context import Context


def parents_of(task: Task) -> tuple[str, ...]:
    try:
        return options.parse_option("after", task.after_tasks)  # type: ignore[no-any-return]
    except Invalid:
        return ()


def awaited(task: Task, parents: Mapping[str, Task]) -> list[str]:
    """The parents that have not succeeded since the task was last released."""
    successes = {name: parents[name].last_success_at if name in parents else None for name in parents_of(task)}
    return [name for name, at in successes.items() if not at or (task.held_since and at <= task.held_since)]


def release(context: Context, now: datetime) -> bool:
    """Makes ready tasks due, and says whether there were any."""
    waiting = tasks.in_lane(context.db, Lane.WAITING)
    names = {name for task in waiting for name in parents_of(task)}
    parents = tasks.named(context.db, names)
    updates = []
    for task in waiting:
        if not task.token and parents_of(task) and not awaited(task, parents):
            since = max(parents[name].last_success_at or now for name in parents_of(task))
            updates.append((task, {"hold": None, "next_run_at": now, "held_since": since}))
    if updates:
        tasks.update(context.db, updates)
    return bool(updates)


def objection(name: str, parent: Task | Spec | None) -> str | None:
    """Why nothing can come after this task."""
    if parent is None or (isinstance(parent, Task) and parent.hold == Hold.RETIRED):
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
