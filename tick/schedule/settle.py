"""What the end of a claim does to its task: the next slot, a retry, the counts, or nothing at all."""

from datetime import datetime, timedelta
from typing import NamedTuple

from tick.model import FAILURES, Changes, Claim, Hold, Outcome, Spec, Status, Task
from tick.schedule import checkpoints, losses, slots

LONGEST_BACKOFF = 3600.0
LAST_ERROR_LIMIT = 500
RELEASED: Changes = {
    "token": None,
    "claim": None,
    "claimed_at": None,
    "by_hand": None,
    "woken": 0,
    "moved": 0,
    "cancelled": 0,
    "completed": None,
}
_RECENT_BITS = 2**32 - 1


class Settlement(NamedTuple):
    changes: Changes | None  # None: the task is done, and its row goes
    passed: int = 0  # slots that went by during the run
    retry_at: datetime | None = None


_DONE = Settlement(None)


def as_completed(outcome: Outcome) -> Outcome:
    """The outcome of a run that committed its own done mark. Whatever happened after that is only noted."""
    if outcome.status == Status.OK:
        return outcome
    note = f"completed, and then {outcome.status}: {outcome.error}"
    return Outcome(Status.OK, outcome.started_at, outcome.duration, note, outcome.output, progress=outcome.progress)


def settle(claim: Claim, outcome: Outcome | None) -> Settlement:
    """Releases a claim. Without an outcome it never started, and is handed back as it was."""
    task = claim.task
    if task.hold and task.hold == Hold.REMOVED:
        return _DONE
    if outcome is None:
        return Settlement(_with_wake(task, RELEASED, task.claimed_at, task.woken))
    if outcome.status == "ok" and task.one_off and not (task.moved or task.woken):
        return _DONE
    end = outcome.started_at + timedelta(seconds=outcome.duration)
    timing, passed, retry_at = _timing(claim, outcome, end)
    if timing is None:
        return _DONE
    changes = RELEASED | timing | {"losses": losses.after(task, outcome)}
    woken = task.woken
    if (changes["losses"] or 0) >= losses.LIMIT and outcome.crashed_among and changes.get("hold") != Hold.FAILED:
        problem = f"its tick died {losses.LIMIT} times while running nothing else"
        changes, retry_at, woken = changes | {"hold": Hold.GIVEN_UP.value, "problem": problem}, None, 0
    elif _repeats(task, claim.spec, outcome) and not (retry_at or task.one_off) and task.mode == "auto":
        retry_at, woken = end, 1
    changes |= _counts(claim, outcome, end, final=retry_at is None)
    if retry_at is None and (task.checkpoints or task.retry_of or task.operator):
        changes |= _end_of_slot(claim, outcome)
    return Settlement(_with_wake(task, changes, end, woken), passed, retry_at)


def _with_wake(task: Task, changes: Changes, now: datetime | None, woken: int) -> Changes:
    return changes | slots.wake(task._replace(**changes), now) if woken and now else changes


def _repeats(task: Task, spec: Spec, outcome: Outcome) -> bool:
    return outcome.status == "lost" and spec.on_lost == "retry" and not task.cancelled


def _counts(claim: Claim, outcome: Outcome, end: datetime, *, final: bool) -> Changes:
    """Only a `final` failure counts against the task's health: one that will be retried may yet come right."""
    task, status = claim.task, str(outcome.status)
    changes: Changes = {"last_status": status, "last_run_at": outcome.started_at}
    if status != "skipped":
        changes["run_count"] = task.run_count + 1
    recent = (task.recent or 0) << 1 & _RECENT_BITS
    if status == "ok":
        changes |= {"last_success_at": end, "last_slot_at": claim.slot.scheduled_for, "streak": 0, "recent": recent}
    elif status in FAILURES:
        error = (outcome.error or "").partition("\n")[0][:LAST_ERROR_LIMIT]
        changes |= {"fail_count": task.fail_count + 1, "last_error": error}
        if final:
            changes |= {"streak": task.streak + 1, "recent": recent | 1}
    return changes


def _end_of_slot(claim: Claim, outcome: Outcome) -> Changes:
    """A failed slot keeps its checkpoint, for an operator's retry. A one-off that was enqueued again starts afresh."""
    task, key = claim.task, checkpoints.key(claim)
    may_go_on = outcome.later is not None or (outcome.status != "ok" and key != checkpoints.UNSCHEDULED)
    kept = may_go_on and not (task.one_off and task.moved)
    stored = task.checkpoints if kept else checkpoints.without(task.checkpoints, key)
    return {"checkpoints": stored, "retry_of": None, "operator": None}


def _timing(claim: Claim, outcome: Outcome, end: datetime) -> Settlement:
    task, spec, slot = claim
    if task.moved:
        return Settlement({})
    if task.by_hand and not task.one_off:
        return _end_of_run_by_hand(claim, outcome, end)
    own = (task.slot if slot.extra else None) or slot.scheduled_for
    delay = None if outcome.status == "ok" else _retry_delay(task, spec, outcome)
    if delay is not None:
        again = end + timedelta(seconds=delay)
        if not slot.extra or task.one_off or again < own:
            retried = task.retried + (outcome.status in (Status.FAILED, Status.TIMEOUT))
            changes = {"next_run_at": again, "slot_at": own, "attempts": task.attempts + 1, "retried": retried}
            return Settlement(changes | _no_longer_failed(task), retry_at=again)
    if task.one_off:
        return _end_of_one_off(task, outcome, own, end)
    return Settlement(*slots.after_run(claim, own, end, lost=outcome.status == "lost"))


def _end_of_run_by_hand(claim: Claim, outcome: Outcome, end: datetime) -> Settlement:
    """It leaves the schedule alone and is not retried. A tick goes on with it if it was lost, or asked for that."""
    task, spec, slot = claim
    delay = 0.0 if _repeats(task, spec, outcome) else None if task.cancelled else outcome.later
    if delay is None or task.mode != "auto":
        return Settlement({})
    again = end + timedelta(seconds=delay)
    if task.hold in (Hold.MANUAL, Hold.WAITING):
        changes = {"hold": None, "next_run_at": again, "slot_at": slot.scheduled_for, "attempts": 1}
        return Settlement(changes, retry_at=again)
    return Settlement(slots.wake(task._replace(token=None), again), retry_at=again)


def _end_of_one_off(task: Task, outcome: Outcome, own: datetime, end: datetime) -> Settlement:
    if task.woken:
        return Settlement({"next_run_at": end, "slot_at": None, **slots.FIRST_ATTEMPT, **_no_longer_failed(task)})
    if outcome.status in FAILURES and not task.cancelled:
        # Its `next_run_at` is the time of the failure, so that the index finds failed one-offs by their age.
        changes = {"next_run_at": end, "held_since": end, "slot_at": own, "attempts": task.attempts + 1}
        return Settlement(changes | {"hold": Hold.FAILED.value})
    return Settlement({}) if task.hold == Hold.FAILED else _DONE  # an interrupted retry by hand has put nothing right


def _no_longer_failed(task: Task) -> Changes:
    return {"hold": None, "held_since": None} if task.hold == Hold.FAILED else {}


def _retry_delay(task: Task, spec: Spec, outcome: Outcome) -> float | None:
    if task.cancelled or outcome.final:
        return None
    if _repeats(task, spec, outcome):
        return 0.0
    if outcome.status in (Status.FAILED, Status.TIMEOUT) and task.retried < spec.retries:
        backoff = min(spec.retry_delay * 2.0 ** min(task.retried, 40), max(spec.retry_delay, LONGEST_BACKOFF))
        # The claim's number is random, so it spreads retries out and this function stays pure.
        return backoff * (1 + ((task.claim or 0) + task.id * 61) % 251 / 1000)
    return outcome.later
