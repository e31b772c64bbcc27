"""Is everything fine, and if not, why? `tick status`, /health and alerts all go by this one judgement."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from tick.errors import Invalid
from tick.model import Hold, Host, Problem, Spec, Task
from tick.registry import NEEDS_PERMISSION
from tick.schedule import slots
from tick.schedule.durations import rough_duration
from tick.store import database, health, idle_check, leases, meta, tasks
from tick.tasks import dependencies
from tick.tasks.context import Context

ALERTED = ("failing", "overdue", "overlong", "invalid", "given_up", "unknown_action", "declaration", "abandoned")
"""The kinds of problem that alert channels hear of."""

REGULAR_TRIGGERS = ("cron", "ping")
_OVERDUE_NAMED = 20
_OVERLONG = 3600.0


@dataclass(frozen=True)
class Verdict:
    now: datetime
    problems: list[Problem]
    hosts: list[Host]
    paused_since: datetime | None
    silenced_until: datetime | None

    @property
    def healthy(self) -> bool:
        return not any(problem.serious for problem in self.problems)


def judge(context: Context, *, alerting: bool = False, ticks_only: bool = False) -> Verdict:
    """With `alerting`, a task counts as failing only after its `alert_after` failures. `ticks_only` reads no task."""
    db = context.db
    now, stored, hosts = database.now(db), idle_check.read_meta(db), meta.hosts(db)
    late = now - timedelta(seconds=context.settings.late_after)
    paused, silenced = (datetime.fromisoformat(stored[k]) if k in stored else None for k in ("paused", "silenced"))
    live = [host for host in hosts if host.last_tick_at >= late]
    problems = list(_of_ticks(hosts, live, now))
    if paused:
        problems.append(Problem("paused", "", f"everything has been paused for {_since(paused, now)}", paused < late))
    if not ticks_only:
        problems += (Problem("declaration", key, text) for key, text in stored.items() if key.startswith("problem:"))
        problems += _of_tasks(context, now, alerting)
        if not paused:
            problems += _of_waiting(context, live, now, late)
        problems += _of_sparseness(context, live, now)
        for action, count, run_id in health.abandoned(db, now - timedelta(days=1)):
            message = f"{_count(count, 'one-off')} of {action} failed for good within a day; the last is run {run_id}"
            problems.append(Problem("abandoned", action, message, serious=False))
    problems.sort(key=lambda problem: not problem.serious)
    return Verdict(now, problems, hosts, paused, silenced if silenced and silenced > now else None)


def _since(then: datetime, now: datetime) -> str:
    return rough_duration(max((now - then).total_seconds(), 0))


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _of_ticks(hosts: Sequence[Host], live: Sequence[Host], now: datetime) -> Iterator[Problem]:
    if not hosts:
        yield Problem("no_tick", "", "no tick has come yet; add `* * * * * tick run` to a crontab, or call /ping")
    elif not live:
        last = hosts[0]
        message = (
            f"no tick has come for {_since(last.last_tick_at, now)}; the last was by {last.trigger} on {last.host}"
        )
        yield Problem("no_tick", "", message)
    else:
        ticking = {(host.host, host.trigger) for host in live}
        stopped = {(h.host, h.trigger): h for h in reversed(hosts) if h.trigger in REGULAR_TRIGGERS and h.gap}
        for (name, trigger), host in [item for item in stopped.items() if item[0] not in ticking][-10:]:
            message = f"{trigger} on {name} has not ticked for {_since(host.last_tick_at, now)}"
            yield Problem("host_stopped", f"{name}/{trigger}", message, serious=False)


def _of_tasks(context: Context, now: datetime, alerting: bool) -> Iterator[Problem]:
    troubled = health.troubled(context.db, now)
    parents = tasks.named(context.db, {name for task in troubled for name in dependencies.parents_of(task)})
    for task in troubled:
        name = task.name
        if task.hold == Hold.INVALID:
            yield Problem("invalid", name, f"{name} is invalid: {task.problem}", task=name)
        elif task.hold == Hold.GIVEN_UP:
            yield Problem("given_up", name, f"{name} was given up: {task.problem}; resume it to try again", task=name)
        for parent in dependencies.parents_of(task):
            if cause := dependencies.objection(parent, parents.get(parent)):
                yield Problem("invalid", name, f"{name} can never run: {cause}", task=name)
        try:
            spec = context.policy(task)
        except Invalid:
            continue
        watched = task.mode == "auto" and task.hold != Hold.RETIRED and not task.one_off  # a one-off has retries left
        if watched and task.streak >= (spec.alert_after if alerting else 1):
            message = f"{name} is failing ({task.streak} in a row): {task.last_error}"
            yield Problem("failing", name, message, task=name)
        if task.claimed_at and (now - task.claimed_at).total_seconds() > _overlong_after(task, spec, task.claimed_at):
            message = f"{name} is overlong: it has been running for {_since(task.claimed_at, now)}"
            yield Problem("overlong", name, message, task=name)


def _overlong_after(task: Task, spec: Spec, claimed_at: datetime) -> float:
    """Unless the task says otherwise: once it has outlasted the distance between two of its slots."""
    if spec.warn_after:
        return spec.warn_after
    if spec.after_finish or not (spec.cron or spec.every):
        return max(spec.timeout or 0, _OVERLONG)
    return min(_period(spec, claimed_at), 86400)


def _period(spec: Spec, now: datetime) -> float:
    first = slots.following(spec, now, now)
    return (slots.following(spec, first, first) - first).total_seconds()


def _unknown_actions(live: Sequence[Host]) -> set[str]:
    """Actions that the latest tick of every live app and host had to leave."""
    latest = {(host.host, host.app): host for host in reversed(live)}
    return set.intersection(*({*json.loads(host.unknown or "[]")} for host in latest.values())) if live else set()


def _no_host_runs(action: str) -> str:
    if action in NEEDS_PERMISSION:
        return f"no host runs the stored action {action}: allow_commands is off"
    return f"no host knows the action {action}"


def _of_waiting(context: Context, live: Sequence[Host], now: datetime, late: datetime) -> Iterator[Problem]:
    unknown = _unknown_actions(live)
    for action, count, name in health.due_by_action(context.db, unknown, now) if unknown else ():
        waiting = name if count == 1 else f"{name} and {count - 1:,} more"
        yield Problem("unknown_action", action, f"{waiting} cannot run: {_no_host_runs(action)}", task=name)
    total, overdue = health.overdue(context.db, late, unknown, _OVERDUE_NAMED)
    for task in overdue if total <= _OVERDUE_NAMED else ():
        cause = _held_back(task, live)
        message = f"{task.name} is overdue by {_since(task.next_run_at or now, now)}" + (f": {cause}" if cause else "")
        yield Problem("overdue", task.name, message, task=task.name)
    if total > _OVERDUE_NAMED:
        yield Problem("overdue", "", f"{total:,} tasks are overdue, {overdue[0].name} among them")


def _held_back(task: Task, live: Sequence[Host]) -> str | None:
    if task.hosts and not {*task.hosts.split(",")} & {host.host for host in live}:
        return f"it runs only on {task.hosts.replace(',', ' or ')}, where no tick has come lately"
    if task.run_as:
        return f"it needs a tick that runs as {task.run_as} or root"
    if task.limit_group:
        return f"it waits for a place in the group {task.limit_group}"
    if '"when":"' in (task.options or ""):
        return "its `when` command runs only where allow_commands is on"
    return None


def _of_sparseness(context: Context, live: Sequence[Host], now: datetime) -> Iterator[Problem]:
    gap = min((host.gap for host in live if host.gap and host.trigger in REGULAR_TRIGGERS), default=0)
    if gap < 90:
        return
    count, example = 0, ""
    for cron, every, how_many, name in health.schedules(context.db):
        try:
            if (cron or every) and _period(Spec(cron=cron, every=every), now) < gap * 0.8:
                count, example = count + how_many, name
        except (Invalid, TypeError):
            continue
    if count:
        others = f" and {_count(count - 1, 'other')}" if count > 1 else ""
        message = f"ticks come only every {rough_duration(gap)}, which is too sparse for {example}{others}"
        yield Problem("sparse", "", message, serious=False, task=example)


def explain(context: Context, task: Task) -> str:
    """One sentence on why a task is not running now."""
    verdict = judge(context, ticks_only=True)
    now, live = (
        verdict.now,
        [h for h in verdict.hosts if (verdict.now - h.last_tick_at).total_seconds() < context.settings.late_after],
    )
    if task.token:
        host = next((lease.host for lease in leases.standing(context.db) if lease.token == task.token), None)
        if host is None:
            return "Its tick has gone silent; a later tick will record the run as lost."
        return f"It has been running on {host} for {_since(task.claimed_at or now, now)}."
    states: Mapping[str | None, str] = {
        Hold.INVALID: f"It is invalid: {task.problem}.",
        Hold.GIVEN_UP: f"It was given up, because {task.problem}; resume it to try again.",
        Hold.RETIRED: "It is retired: the code no longer declares it.",
        "paused": "It is paused, and runs only by hand.",
        "disabled": "It is disabled, and never runs.",
    }
    if sentence := states.get(task.hold) or states.get(task.mode):
        return sentence
    if verdict.paused_since:
        return "Everything is paused."
    if task.hold == Hold.TEMPLATE:
        return "Each host that ticks runs a copy of its own."
    if task.hold == Hold.WAITING:
        parents = tasks.named(context.db, dependencies.parents_of(task))
        if awaited := dependencies.awaited(task, parents):
            return f"It waits for {' and '.join(awaited)} to succeed."
    if task.next_run_at and task.next_run_at > now:
        what = "Its next attempt is" if task.attempts else "It is due"
        return f"{what} in {_since(now, task.next_run_at)}."
    if not live:
        return "It is due, but no tick has come lately."
    if task.action in _unknown_actions(live):
        return f"It is due, but {_no_host_runs(task.action)}."
    cause = _held_back(task, live)
    return f"It is due, and {cause}." if cause else "It is due, and the next tick will run it."
