"""Wakes and cancels, for the application and for operators. They are steps for `caller`, to run on any connection."""

from collections.abc import Callable
from datetime import datetime

from tick.config import options
from tick.errors import Conflict, Invalid, NotFound
from tick.model import Changes, Claim, Hold, Outcome, Owner, Slot, Spec, Status, Task
from tick.schedule import slots
from tick.store import caller, locked_rows, runs
from tick.store.caller import Steps
from tick.tasks.context import Context


def wake(context: Context, name: str, *, operator: str | None = None) -> None:
    caller.run(context.db, None, lambda: waking(context, name, operator))


def cancel(context: Context, name: str, *, operator: str | None = None) -> bool:
    return caller.run(context.db, None, lambda: cancelling(context, name, operator))


def waking(context: Context, name: str, operator: str | None = None) -> Steps[None]:
    """Has the next tick run a task, without shifting its schedule. A paused task sleeps on."""
    now = yield from locked_rows.now(context.db)

    def decide(task: Task) -> Steps[Changes | None]:
        if task.hold == Hold.REMOVED:
            raise _not_found(name)
        if task.mode != "auto":
            return {}
        if task.hold == Hold.FAILED and not task.token:
            original = yield from locked_rows.last_run_id(task.name)
            return locked_rows.REQUEUED | {"next_run_at": now, "retry_of": original, "operator": operator}
        return _woken(context, task, now)

    yield from _change(context, name, decide)


def _woken(context: Context, task: Task, now: datetime) -> Changes:
    if task.next_run_at is None and not task.hold:  # A tick would plan it, and the wake would be lost.
        planned = slots.plan(context.spec(options.values_of(task)), now, whole_minute=True, task=task)
        return planned | slots.wake(task._replace(**planned), now)
    changes = slots.wake(task, now)
    if not task.token and changes.get("hold", task.hold) in (Hold.MANUAL, Hold.ENDED, Hold.RETIRED):
        way_out = "declare it again" if task.hold == Hold.RETIRED else "run it by hand"
        raise Conflict(f"{task.name} is {task.hold}, so no tick would run it; {way_out}")
    return changes


def cancelling(context: Context, name: str, operator: str | None = None) -> Steps[bool]:
    """Stops a task's run on whichever host (True), or withdraws a one-off that is not running (False)."""

    def decide(task: Task) -> Steps[Changes | None]:
        yield from ()
        if not task.token:
            return None if task.one_off else {}
        # A one-off that was enqueued again or woken during its run must not run once more either.
        return {"cancelled": 1} | ({"hold": Hold.REMOVED.value} if task.one_off and (task.moved or task.woken) else {})

    found = yield from _change(context, name, decide)
    if any(task.token for task in found):
        return True
    if not found or not found[0].one_off:
        raise Conflict(f"{name} is not running; to keep it from running, pause it")
    if found[0].hold != Hold.FAILED:
        now = yield from locked_rows.now(context.db)
        claim = Claim(found[0], Spec(), Slot(found[0].slot or now))
        outcome = Outcome(Status.CANCELLED, now, error="cancelled before it started")
        run = runs.of(Owner("", context.settings.host, "manual"), claim, outcome)
        yield from locked_rows.add_run(run._replace(operator=operator))
    return False


def _change(context: Context, name: str, decide: Callable[[Task], Steps[Changes | None]]) -> Steps[list[Task]]:
    """Changes a task, or each host's copy of it. None deletes it. Returns the rows as they were."""
    try:
        name = options.parse_option("name", name)
    except Invalid:
        raise _not_found(name) from None
    changed, names = [], [name]
    while names:
        task = yield from locked_rows.named(context.db, each := names.pop())
        if task is None:
            if each == name:
                raise _not_found(name)
        elif task.hold == Hold.TEMPLATE:
            names += yield from locked_rows.names_of_copies(each)
        elif (changes := (yield from decide(task))) == {} or (yield from locked_rows.write(task, changes)):
            changed.append(task)
        else:
            names.append(each)
    return changed


def _not_found(name: object) -> NotFound:
    return NotFound(f"there is no task {name!r}")
