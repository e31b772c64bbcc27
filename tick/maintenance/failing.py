"""Checks for tasks that are broken, that fail, or that run for too long."""

import math
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from tick.config.secrets import scrub
from tick.errors import Invalid
from tick.maintenance.findings import Finding, Snapshot, count
from tick.model import Hold, Problem, Spec, Task
from tick.registry import BUILT_IN
from tick.schedule.series import following
from tick.store import health, plain_tasks
from tick.tasks import dependencies
from tick.tasks.context import Context

SETTLED, SETTLED_IF_SLOW = 10, 3
"""Successes in a row after which earlier failures no longer count. Slow is once an hour or less."""

_HOUR, _DAY = 3600.0, 86400.0
_NEVER = datetime.min.replace(tzinfo=UTC)
_HELD: dict[str | None, str] = {
    Hold.INVALID: "{} is invalid: {}",
    Hold.GIVEN_UP: "{} was given up: {}; resume it to try again",
    Hold.SET_ASIDE: "{} was set aside: {}; mend the cause, then resume or remove it",
}


def period(spec: Spec, now: datetime) -> float:
    """The seconds between a task's next two slots."""
    if not spec.cron:
        return spec.every or math.inf
    bare = Spec(cron=spec.cron, timezone=spec.timezone)
    first = following(bare, now, now)
    return (following(bare, first, first) - first).total_seconds()


def of_declarations(seen: Snapshot) -> Iterator[Finding]:
    for key, text in seen.meta.items():
        if key.startswith("problem:"):
            yield Finding(Problem("declaration", key, scrub(text)), alert=True)


def _about(task: Task, kind: str, message: str, *, serious: bool = True) -> Problem:
    return Problem(kind, task.name, scrub(message), serious, task.name)


def of_tasks(context: Context, seen: Snapshot) -> Iterator[Finding]:
    troubled = health.troubled(context.db, SETTLED)
    parents = plain_tasks.named(context.db, {name for task in troubled for name in dependencies.parents_of(task)})
    for task in troubled:
        if template := _HELD.get(task.hold):
            yield Finding(_about(task, str(task.hold), template.format(task.name, task.problem)), alert=True)
        for parent in dependencies.parents_of(task):
            if cause := dependencies.objection(parent, parents.get(parent)):
                yield Finding(_about(task, "invalid", f"{task.name} can never run: {cause}"), alert=True)
        try:
            spec = context.policy(task)
            # A one-off that is still here has retries left, or is among the failed ones.
            if task.mode == "auto" and task.hold != Hold.RETIRED and not spec.one_off:
                yield from _of_outcomes(task, spec, seen.now)
            if task.claimed_at and (seen.now - task.claimed_at).total_seconds() > _overlong_after(spec, seen.now):
                message = f"{task.name} is overlong: it has been running for {seen.since(task.claimed_at)}"
                yield Finding(_about(task, "overlong", message), alert=True)
        except Invalid:  # the tick that next meets the row marks it invalid
            continue


def _of_outcomes(task: Task, spec: Spec, now: datetime) -> Iterator[Finding]:
    """A task that fails on and off is one problem from its first relapse until it has settled."""
    outcomes = _unsettled(task, spec, now)
    if "0" in outcomes.strip("0"):  # a success between two failures
        failures = outcomes.count("1")
        alert = failures >= 2 * spec.alert_after or task.streak >= spec.alert_after
        message = f"{task.name} keeps failing ({failures} of its last {len(outcomes)} runs): {task.last_error}"
        problem = _about(task, "failing", message, serious=alert or task.streak > 0)
        yield Finding(problem, alert, task.last_run_at if task.streak else _NEVER)
    elif task.streak:
        message = f"{task.name} is failing ({task.streak} in a row): {task.last_error}"
        yield Finding(_about(task, "failing", message), alert=task.streak >= spec.alert_after)


def _unsettled(task: Task, spec: Spec, now: datetime) -> str:
    """The outcomes since the task was last settled, the newest first, with 1 for a failure."""
    if not task.recent:
        return ""
    settled = SETTLED if period(spec, now) < _HOUR else SETTLED_IF_SLOW
    return f"{task.recent:b}"[::-1].partition("0" * settled)[0]


def _overlong_after(spec: Spec, now: datetime) -> float:
    """Unless the task says otherwise: once it has outlasted the distance between two of its slots."""
    if spec.warn_after:
        return spec.warn_after
    if spec.after_finish or not (spec.cron or spec.every):
        return max(spec.timeout or 0, _HOUR)
    return min(period(spec, now), _DAY)


def of_one_offs(context: Context, seen: Snapshot, *, only_if_recent: bool) -> Iterator[Finding]:
    day_ago = seen.now - timedelta(days=1)
    if only_if_recent and not health.any_failed_since(context.db, day_ago):
        return
    for total, recent, latest_at, task in health.failures(context.db, day_ago):
        try:
            serious = recent >= context.policy(task).alert_after
        except Invalid:
            serious = recent > 0
        when = "within a day" if recent else "more than a day ago"
        earlier = f", and {total - recent:,} before" if 0 < recent < total else ""
        message = f"{count(recent or total, 'one-off')} of {task.action} failed for good {when}{earlier}"
        problem = Problem("abandoned", task.action, scrub(f"{message}: {task.last_error}"), serious, task.name)
        # Only an app that has the action knows its `alert_after`.
        yield Finding(problem, serious and (context.knows(task.action) or task.action in BUILT_IN), latest_at)
