"""Gives a task or an action another name, and takes along everything that goes by the old one.

Each step finds what is left to do from the tables, so one that was cut off can be repeated.
"""

import json
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress

from tick.config import options
from tick.errors import Conflict, Invalid
from tick.model import Changes, Hold, Task
from tick.schedule import slots
from tick.store import imported, renames, tasks
from tick.store.renames import Names
from tick.tasks import dependencies, per_host
from tick.tasks.context import Context


def rename(context: Context, old: str, new: str) -> Task:
    """Renames a task for an operator, and returns it."""
    task, new = tasks.get(context.db, old), options.parse_option("name", new)
    if not new:
        raise Invalid("name: the new name is blank", "name")
    if task.parent:
        raise Conflict(f"{task.name} is one host's copy of {task.parent}; rename that instead")
    if task.owner and task.hold != Hold.RETIRED:
        raise Conflict(f"{task.name} is declared in {task.owner}; rename it there, with renamed_from={task.name!r}")
    taken = tasks.named(context.db, [new]).get(new)
    if taken and (taken.hold != Hold.RETIRED or task.hold == Hold.RETIRED):
        raise Conflict(f"a task named {new!r} exists already; choose another name")
    if any(each.token for each in (task, *tasks.copies_of(context.db, [task.name]))):
        raise Conflict(f"{task.name} is running; rename it when that run has ended")
    move(context, {task.name: new})
    imported.note_rename(context.db, task.name, new)
    return tasks.named(context.db, [new]).get(new, task._replace(name=new))  # a due one-off may be gone already


def move(context: Context, names: Names, after_batch: Callable[[], object] = lambda: None) -> set[str]:
    """Renames tasks. One whose new name is in use is merged into that task: its row goes, and its history joins.

    Returns the new names of those that are running, since such a run may yet be recorded under the old name.
    """
    db = context.db
    while True:
        copies = tasks.copies_of(db, [*names, *names.values()])
        every_name = dict(names) | {
            per_host.copy_name(old, copy.hosts or ""): per_host.copy_name(new, copy.hosts or "")
            for copy in copies
            for old, new in names.items()
            if copy.parent in (old, new)
        }
        # History goes first, so that repeating a rename that was cut off still finds the task under its old name.
        renames.rename_tasks_in_history(db, every_name, after_batch)
        found = tasks.named(db, [*every_name, *every_name.values()])
        moving, deletes = _sort_out(every_name, found)
        if not tasks.update(db, [], deletes):
            continue
        if blocking := tasks.still_running(db, [every_name[task.name] for task in moving]):
            raise Conflict(f"an earlier task named {blocking[0].name!r} is still running; try again when it has ended")
        affected = {task.id: task for task in (*moving, *tasks.dependents(db))}.values()
        if tasks.update(db, [(task, changes) for task in affected if (changes := _renamed(context, task, every_name))]):
            running = {task.parent or task.name for task in found.values() if task.token}
            return {new for old, new in names.items() if old in running or new in running}


def _sort_out(names: Names, found: Mapping[str, Task]) -> tuple[list[Task], list[Task]]:
    """The rows to rename, and the rows that give way. Of those that want one name, the first active one has it."""
    rivals = {new: [found[new]] if new in found else [] for new in names.values()}
    for old in names.keys() & found.keys():
        rivals[names[old]].append(found[old])
    moving, deletes = [], []
    for new, rows in rivals.items():
        rows.sort(key=lambda task: (task.hold == Hold.RETIRED, task.name != new, task.id))
        moving += [task for task in rows[:1] if task.name != new]
        deletes += rows[1:]
    return moving, deletes


def _renamed(context: Context, task: Task, names: Names) -> Changes:
    changes: Changes = {}
    if task.name in names:
        changes = {"name": names[task.name], "parent": task.parent and names.get(task.parent, task.parent)}
        changes |= _after_new_jitter(context, task, names[task.name])
    if names.keys() & (parents := dependencies.parents_of(task)):
        changes["after_tasks"] = options.dump_json(translated(parents, names))
    if changes and task.declared:  # or the difference would pass for an operator's edit
        declared = json.loads(task.declared) | {"name": changes.get("name", task.name)}
        after = {"after": translated(declared["after"], names)} if declared.get("after") else {}
        changes["declared"] = options.dump_json(declared | after)
    return changes


def _after_new_jitter(context: Context, task: Task, new: str) -> Changes:
    """Jitter depends on the name, and a task that is due before its jitter is over would be taken for woken."""
    with suppress(Invalid):
        spec = context.policy(task)
        if task.slot_at and task.next_run_at and task.next_run_at >= task.slot_at + slots.offset(spec, task.name):
            return {"next_run_at": max(task.next_run_at, task.slot_at + slots.offset(spec, new))}
    return {}


def translated(given: Iterable[str], names: Names) -> tuple[str, ...]:
    return tuple(sorted({names.get(name, name) for name in given}))


def declared_moves(
    context: Context, owner: str, former: Names, wanted: Mapping[str, str], declared: Collection[str]
) -> dict[str, str]:
    """The renames that declarations ask for, and those that a rollback undoes. `wanted` gives each task's action."""
    former = {old: new for old, new in former.items() if new in wanted}
    found = tasks.named(context.db, [*former, *former.values()])

    def is_same_task(task: Task, new: str) -> bool:
        if task.owner == owner or task.hold == Hold.RETIRED:
            return True
        if task.owner or task.parent or task.one_off or (new in found and not task.declared):
            return False
        return context.registry.action_name(task.action) == wanted[new]

    moves = {old: new for old, new in former.items() if old not in found or is_same_task(found[old], new)}
    for task in tasks.renamed(context.db, owner) if wanted else ():
        if task.name not in declared and task.name not in former:
            earlier = [name for name in json.loads(task.declared or "{}").get("renamed_from", ()) if name in wanted]
            if earlier:
                moves[task.name] = earlier[0]
    return moves


def follow_actions(context: Context, after_batch: Callable[[], object]) -> None:
    """Has queued work and history name each action as this code does, also after a rollback."""
    db, app, known = context.db, context.app or "", context.registry.actions
    forward = context.former_actions()
    back = {
        new: known[old].name for old, new in renames.remembered(db, app).items() if old in known and new not in known
    }
    if forward:
        renames.remember(db, app, forward, context.settings.keep_failures)
    renames.rename_actions(db, forward | back, after_batch)
