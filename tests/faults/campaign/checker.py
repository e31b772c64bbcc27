"""Holds tick's history against the ledger and against the schedule. It uses none of tick's own rules."""

from collections import Counter, defaultdict
from datetime import timedelta
from itertools import pairwise
from typing import NamedTuple

from tests.faults.campaign import liveness
from tests.faults.campaign.evidence import Attempt, next_slot
from tests.faults.campaign.jobs import DATABASE_FAILURE, PLANNED_FAILURE

_CLOCK_READING = timedelta(milliseconds=50)
_LOSSES_TO_GIVE_UP = 3
_FAILED = ("failed", "timeout")
_COMPLETED = "completed, and then "


class Violation(NamedTuple):
    rule: str
    detail: str


def check(evidence):
    if unowed := {e.attempt.task for e in evidence.executions}.union(evidence.tasks) - evidence.owed.keys():
        return [Violation("unowed", f"{name} was never declared, nor its enqueue committed") for name in unowed]
    rules = (unrecorded, overlap, limit, crowded, repeat, missing, entries, early, misplaced, dependency)
    rules += (unexplained, wrongly_held, left_over, *liveness.RULES)
    return [Violation(rule.__name__, detail) for rule in rules for detail in rule(evidence)]


def _grouped(items, key):
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def _attempt(run):
    return Attempt(run.task, run.scheduled_for, run.attempt)


def _job(evidence, task):
    return evidence.jobs[evidence.owed[task].action]


def _options(evidence, task):
    return _job(evidence, task).options


def _completed_first(evidence, run):
    """Whether it counts as a success because it had committed its done mark, which `entries` checks."""
    return _job(evidence, run.task).entries and (run.error or "").startswith(_COMPLETED)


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
        if run.status == "ok" and (_attempt(run), run.host) not in ended and not _completed_first(evidence, run):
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


def crowded(evidence):
    """A function keeps to its `concurrency` on each host. Two ticks there may race, and each take all of it.

    Lost runs do not count, since a tick that has gone silent keeps no places from the host's next.
    """
    lost = {_attempt(run) for run in evidence.runs if run.status == "lost"}
    kept = (execution for execution in evidence.executions if execution.attempt not in lost)
    by_host = _grouped(kept, lambda e: (evidence.owed[e.attempt.task].action, e.host))
    for (action, _), executions in by_host.items():
        if concurrency := evidence.jobs[action].options.get("concurrency"):
            yield from _crowded(executions, 2 * concurrency)


def _calls_for_another(options, runs):
    """Whether these attempts at one slot must be followed by one more."""
    if runs[-1].status == "lost":
        return options.get("on_lost") != "skip"
    return runs[-1].status in _FAILED and sum(run.status in _FAILED for run in runs) <= options.get("retries", 0)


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
        elif row and row.hold not in ("failed", "set_aside") and next_slot(row) and next_slot(row) <= evidence.due_by:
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


def entries(evidence):
    """A slot that succeeded has each of its entries once. Any other has its first few, and never the last."""
    found = _grouped(evidence.entries, lambda entry: (entry.task, entry.slot))
    for (task, slot), runs in _by_slot(evidence.runs).items():
        steps, wanted = [entry.step for entry in found.pop((task, slot.isoformat()), [])], _job(evidence, task).entries
        succeeded = any(run.status == "ok" for run in runs)
        if sorted(steps) != list(range(wanted if succeeded else min(len(steps), wanted - 1))):
            yield f"{task} at {slot} was {[run.status for run in runs]}, and has the entries {steps}"
    yield from (f"{key} has entries, and no run" for key in found)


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
    """A run fails only because it meant to, its worker was killed or frozen, or its own transaction failed."""
    causes = (PLANNED_FAILURE, DATABASE_FAILURE, "killed by SIGKILL", "it blocked the event loop")
    for run in evidence.runs:
        expected = run.status == "failed" and any(cause in run.error for cause in causes)
        expected |= run.status == "timeout" and "timeout" in _options(evidence, run.task)
        if run.status not in ("ok", "lost", "running") and not expected:
            yield f"{_attempt(run)} is {run.status}: {run.error}"


def wrongly_held(evidence):
    """A one-off stays as `failed` if it failed for good, and as `set_aside` if the database refuses its end."""
    for (task, _), runs in _by_slot(evidence.runs).items():
        job, row = _job(evidence, task), evidence.tasks.get(task)
        if {"every", "cron", "after"} & job.options.keys():
            wanted = {None, "waiting", "given_up"}
        elif _calls_for_another(job.options, runs):
            wanted = {None, "given_up"}
        else:
            wanted = {"failed" if runs[-1].status != "ok" else "set_aside" if job.refused == "end" else "gone"}
        if (hold := row.hold if row else "gone") not in wanted:
            yield f"{task} was {runs[-1].status}, and its row is {hold}"


def left_over(evidence):
    yield from evidence.leftovers
    yield from (f"{_attempt(run)} is still running" for run in evidence.runs if run.status == "running")
    yield from (f"{name} is still claimed" for name, row in evidence.tasks.items() if row.token)
