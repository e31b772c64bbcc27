"""Holds tick's history against the ledger and against the schedule. It uses none of tick's own rules."""

from collections import Counter, defaultdict
from datetime import timedelta
from itertools import pairwise
from typing import NamedTuple

from tests.faults.campaign.evidence import Attempt, next_slot
from tests.faults.campaign.jobs import PLANNED_FAILURE

_CLOCK_READING = timedelta(milliseconds=50)
_LOSSES_TO_GIVE_UP = 3


class Violation(NamedTuple):
    rule: str
    detail: str


def check(evidence):
    rules = (unrecorded, overlap, limit, repeat, missing, early, misplaced, dependency, unexplained, left_over)
    return [Violation(rule.__name__, detail) for rule in rules for detail in rule(evidence)]


def _grouped(items, key):
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def _attempt(run):
    return Attempt(run.task, run.scheduled_for, run.attempt)


def _options(evidence, task):
    return evidence.jobs[evidence.owed[task].action].options


def _by_slot(runs):
    return _grouped(sorted(runs, key=lambda run: run.attempt), lambda run: (run.task, run.scheduled_for))


def unrecorded(evidence):
    """All that ran is in history, and all that history calls a success ran to its end."""
    recorded = {(_attempt(run), run.host) for run in evidence.runs}
    ended = {(e.attempt, e.host) for e in evidence.executions if e.ended}
    for execution in evidence.executions:
        if (execution.attempt, execution.host) not in recorded:
            yield f"{execution} is not in history"
    for run in evidence.runs:
        if run.status == "ok" and (_attempt(run), run.host) not in ended:
            yield f"{_attempt(run)} is ok in history, but never ended"


def _crowded(executions, most):
    running = []
    for execution in executions:
        running = [other for other in running if other.last > execution.first] + [execution]
        if len(running) > most:
            yield f"at once: {running}"


def overlap(evidence):
    for executions in _grouped(evidence.executions, lambda e: e.attempt.task).values():
        yield from _crowded(executions, 1)


def limit(evidence):
    groups = _grouped(evidence.executions, lambda e: _options(evidence, e.attempt.task).get("group"))
    for group, executions in groups.items():
        if group:
            yield from _crowded(executions, _options(evidence, executions[0].attempt.task)["limit"])


def _calls_for_another(options, runs):
    """Whether these attempts at one slot must be followed by one more."""
    if runs[-1].status == "lost":
        return options.get("on_lost") != "skip"
    return runs[-1].status == "failed" and sum(run.status == "failed" for run in runs) <= options.get("retries", 0)


def repeat(evidence):
    """Each attempt happens once and has one outcome, and only a loss or a retry leads to the next."""
    for attempt, count in Counter(execution.attempt for execution in evidence.executions).items():
        if count > 1:
            yield f"{attempt} ran {count} times"
    for (task, slot), runs in _by_slot(evidence.runs).items():
        story = [(run.attempt, run.status) for run in runs]
        numbered = [run.attempt for run in runs] == list(range(1, len(runs) + 1))
        if not numbered or not all(_calls_for_another(_options(evidence, task), runs[:n]) for n in range(1, len(runs))):
            yield f"{task} at {slot} has the attempts {story}"


def missing(evidence):
    """Every one-off and every slot is accounted for exactly once, or is still to come."""
    slots = _grouped(_by_slot(evidence.runs).values(), lambda runs: runs[0].task)
    for name, before in evidence.owed.items():
        row, options = evidence.tasks.get(name), _options(evidence, name)
        history = sorted(slots[name], key=lambda runs: runs[0].scheduled_for)
        period = timedelta(seconds=60 if before.cron else before.every_seconds or 0)
        for runs in history:
            waiting = row and next_slot(row) == runs[0].scheduled_for and row.attempts == len(runs)
            if _calls_for_another(options, runs) and not waiting:
                yield f"{name} at {runs[0].scheduled_for} was {runs[-1].status}, and was not tried again"
        if row and row.hold == "given_up":
            if sum(run.status == "lost" for runs in history for run in runs) < _LOSSES_TO_GIVE_UP:
                yield f"{name} was given up too soon"
        elif row and next_slot(row) and next_slot(row) <= evidence.due_by:
            yield f"{name} is still due at {next_slot(row)}"
        if period or before.after_tasks:
            if row is None:
                yield f"{name} is gone"
            elif before.hold != "template" and period:
                yield from _gaps(before, row, history, period, options)
        elif [runs[0].scheduled_for for runs in history] != [next_slot(before)]:
            yield f"the one-off {name} has runs for {len(history)} slots"


def _gaps(before, row, history, period, options):
    """The slots that the runs stand for must follow on one another, from the first owed to the one now waiting."""
    spans = []
    for runs in history:
        first, last = runs[0], runs[-1]
        span = first.scheduled_for - first.merged * period, last.scheduled_for + last.passed * period
        spans.append(span)
        if options.get("missed") == "all" and span[0] != span[1]:
            yield f"{row.name} must run every slot, but one run stands for {span}"
        if last.passed and span[1] > last.started_at + timedelta(seconds=last.duration or 0):
            yield f"{row.name} counts {span[1]} as passed, which came after its run"
    if not row.attempts:
        spans.append((next_slot(row), None))
    if spans[0][0] > next_slot(before):
        yield f"{row.name} was due at {next_slot(before)}, but its history begins at {spans[0][0]}"
    for (_, end), (start, _) in pairwise(spans):
        if start != end + period:
            yield f"{row.name} goes from {end} to {start}"


def early(evidence):
    for execution in evidence.executions:
        if execution.began < execution.attempt.slot - _CLOCK_READING:
            yield f"{execution} began before its time"


def misplaced(evidence):
    for execution in evidence.executions:
        if evidence.owed[execution.attempt.task].hosts not in (None, execution.host):
            yield f"{execution} ran on another's host"


def dependency(evidence):
    """A dependent task has a success of its parent for each of its slots, and follows every such success."""
    succeeded = {_attempt(run) for run in evidence.runs if run.status == "ok"}
    executions = _grouped(evidence.executions, lambda e: e.attempt.task)
    for name, row in evidence.tasks.items():
        if parent := _options(evidence, name).get("after"):
            successes = [e for e in executions[parent] if e.attempt in succeeded]
            starts = [same[0] for same in _grouped(executions[name], lambda e: e.attempt.slot).values()]
            for count, start in enumerate(starts, 1):
                if sum(success.last < start.first for success in successes) < count:
                    yield f"{start} had no new success of {parent} to follow"
            latest = max((run.scheduled_for for run in evidence.runs if run.task == name), default=None)
            for success in successes:
                owed = success.began < evidence.due_by and row.hold != "given_up"
                if owed and (latest is None or latest < success.began):
                    yield f"{name} never followed {success}"


def unexplained(evidence):
    """A run fails only because it meant to or its worker was killed."""
    for run in evidence.runs:
        expected = run.status == "failed" and (run.error == PLANNED_FAILURE or "killed by SIGKILL" in run.error)
        if run.status not in ("ok", "lost", "running") and not expected:
            yield f"{_attempt(run)} is {run.status}: {run.error}"


def left_over(evidence):
    yield from evidence.leftovers
    yield from (f"{_attempt(run)} is still running" for run in evidence.runs if run.status == "running")
    yield from (f"{name} is still claimed" for name, row in evidence.tasks.items() if row.token)
