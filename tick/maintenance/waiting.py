"""Checks for work that is due and does not start."""

from collections.abc import Iterator
from contextlib import suppress

from tick.errors import Invalid
from tick.maintenance.findings import Finding, Snapshot
from tick.model import Problem, Task
from tick.registry import NEEDS_PERMISSION
from tick.store import health
from tick.store.health import Backlog
from tick.tasks.context import Context
from tick.tasks.placement import rate_name

_MOST_NAMED = 100
_MOST_NAMED_WITHOUT_TICKS = 20


def of_due_work(context: Context, seen: Snapshot) -> Iterator[Finding]:
    yield from _of_unknown_actions(context, seen)
    overdue = _overdue(context, seen)
    if not seen.live and len(overdue) > _MOST_NAMED_WITHOUT_TICKS:
        message = f"{sum(each.size for each in overdue):,} tasks are overdue, {overdue[0].example.name} among them"
        yield Finding(Problem("overdue", "", message))
    else:
        yield from (_of_backlog(context, seen, backlog) for backlog in overdue)
    for host, since in health.unrecovered(context.db, seen.late) if seen.live else ():
        message = f"a tick on {host} went silent, and recovering its tasks is overdue by {seen.since(since)}"
        yield Finding(Problem("overdue", f"lease on {host}", message), seen.was_passed_over(since))


def _of_unknown_actions(context: Context, seen: Snapshot) -> Iterator[Finding]:
    by_action: dict[str, list[Backlog]] = {}
    for backlog in health.backlogs(context.db, seen.now, 0, seen.unknown_actions) if seen.unknown_actions else ():
        by_action.setdefault(backlog.example.action, []).append(backlog)
    for action, backlogs in by_action.items():
        task = backlogs[0].example
        message = f"{_names(task, sum(each.size for each in backlogs))} cannot run: {no_host_runs(action)}"
        yield Finding(Problem("unknown_action", action, message, task=task.name), alert=True)


def _overdue(context: Context, seen: Snapshot) -> list[Backlog]:
    late = health.backlogs(context.db, seen.late, _MOST_NAMED)
    flowing = health.rates_in_use(context.db, seen.late) if late else set()

    def is_stuck(task: Task) -> bool:
        return rate_name(task.action, task.limit_group) not in flowing or _lacks_host(task, seen)

    return [each for each in late if each.example.action not in seen.unknown_actions and is_stuck(each.example)]


def _of_backlog(context: Context, seen: Snapshot, backlog: Backlog) -> Finding:
    size, since, task = backlog
    verb = "is overdue by" if size == 1 else f"of {task.action} are overdue by up to"
    cause = held_back(context, seen, task)
    message = f"{_names(task, size)} {verb} {seen.since(since)}" + (f": {cause}" if cause else "")
    # The one-offs in a backlog come and go, while it stays the same problem.
    alike = "/".join(filter(None, (task.action, task.limit_group, task.hosts, task.run_as)))
    subject = alike if task.one_off or size > 1 else task.name
    return Finding(Problem("overdue", subject, message, task=task.name), seen.was_passed_over(since))


def _names(task: Task, size: int) -> str:
    return task.name if size == 1 else f"{task.name} and {size - 1:,} more"


def _lacks_host(task: Task, seen: Snapshot) -> bool:
    return bool(task.hosts and {*task.hosts.split(",")}.isdisjoint(host.host for host in seen.live))


def no_host_runs(action: str) -> str:
    if action in NEEDS_PERMISSION:
        return f"no host runs the stored action {action}: allow_commands is off"
    return f"no host knows the action {action}"


def held_back(context: Context, seen: Snapshot, task: Task) -> str | None:
    """The likeliest reason why a due task has not started."""
    if task.hosts and _lacks_host(task, seen):
        return f"it runs only on {task.hosts.replace(',', ' or ')}, where no tick has come lately"
    if task.run_as:
        return f"it needs a tick that runs as {task.run_as} or root"
    if '"when":"' in (task.options or "") and not context.settings.allow_commands:
        return "its `when` command runs only where allow_commands is on"
    if full := [note.subject for note in seen.notes if note.kind in ("host_full", "no_workers")]:
        return f"it waits for a worker, as {' and '.join(full[:3])} has none free"
    limits = [f"a place in the group {task.limit_group}"] if task.limit_group else []
    with suppress(Invalid):
        spec = context.policy(task)
        if spec.rate:
            limits.append(f"its turn at the rate of {spec.rate}")
        if spec.concurrency:
            limits.append(f"a place among the {spec.concurrency:,} that its concurrency allows on a host")
    return f"it waits for {' and '.join(limits)}" if limits else None
