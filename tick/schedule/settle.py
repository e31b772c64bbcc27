"""What the end of a claim does to its task: the next slot, a retry, the counts, or nothing at all."""

from datetime import datetime, timedelta
from typing import NamedTuple

from tick.model import FAILURES, Changes, Claim, Hold, Outcome, Spec, Status, Task
from tick.schedule import slots

LOSS_LIMIT = 3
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
}


class Settlement(NamedTuple):
    changes: Changes | None  # None: the task is done, and its row goes
    passed: int = 0  # slots that went by during the run
    retry_at: datetime | None = None


_DONE = Settlement(None)


def settle(claim: Claim, outcome: Outcome | None) -> Settlement:
    """Releases a claim. Without an outcome it never started, and is handed back as it was."""
    task = claim.task
    if outcome is None:
        return Settlement(_with_wake(task, RELEASED, task.claimed_at, task.woken))
    if outcome.status == "ok" and task.one_off and not (task.moved or task.woken):
        return _DONE
    end = outcome.started_at + timedelta(seconds=outcome.duration)
    timing, passed, retry_at = _timing(claim, outcome, end)
    if timing is None:
        return _DONE
    changes = RELEASED | _tally(task, outcome, end) | timing
    repeat = _repeats(task, claim.spec, outcome)
    if repeat and (changes.get("losses") or 0) >= LOSS_LIMIT:
        problem = f"its tick died {LOSS_LIMIT} times while running nothing else"
        return Settlement(changes | {"hold": Hold.GIVEN_UP.value, "problem": problem})
    if repeat and not retry_at and not task.one_off:
        return Settlement(_with_wake(task, changes, end, True), passed, end)
    return Settlement(_with_wake(task, changes, end, task.woken), passed, retry_at)


def _with_wake(task: Task, changes: Changes, now: datetime | None, woken: int) -> Changes:
    return changes | slots.wake(task._replace(**changes), now) if woken and now else changes


def _repeats(task: Task, spec: Spec, outcome: Outcome) -> bool:
    return outcome.status == Status.LOST and spec.on_lost == "retry" and not task.cancelled


def _tally(task: Task, outcome: Outcome, end: datetime) -> Changes:
    changes: Changes = {"last_status": str(outcome.status), "last_run_at": outcome.started_at}
    if outcome.status != Status.SKIPPED:
        changes["run_count"] = task.run_count + 1
    if outcome.status == Status.OK:
        changes |= {"last_success_at": end, "streak": 0}
    elif outcome.status in FAILURES:
        error = (outcome.error or "").partition("\n")[0][:LAST_ERROR_LIMIT]
        changes |= {"fail_count": task.fail_count + 1, "streak": task.streak + 1, "last_error": error}
    # Any number of losses, zero included, has the task claimed alone from now on.
    if outcome.crashed:
        changes["losses"] = (task.losses or 0) + outcome.alone
    elif outcome.status not in (Status.LOST, Status.SKIPPED):
        changes["losses"] = None
    return changes


def _timing(claim: Claim, outcome: Outcome, end: datetime) -> Settlement:
    task, spec, slot = claim
    if task.moved or (task.by_hand and not task.one_off):
        return Settlement({})
    own = (task.slot if slot.extra else None) or slot.scheduled_for
    delay = _retry_delay(task, spec, outcome)
    if delay is not None:
        again = end + timedelta(seconds=delay)
        if not slot.extra or task.one_off or again < own:
            retried = task.retried + (outcome.status in (Status.FAILED, Status.TIMEOUT))
            changes = {"next_run_at": again, "slot_at": own, "attempts": task.attempts + 1, "retried": retried}
            return Settlement(changes, retry_at=again)
    if task.one_off:
        return Settlement({"next_run_at": end, "slot_at": None, **slots.FIRST_ATTEMPT}) if task.woken else _DONE
    changes, passed = slots.after_run(claim, own, end, lost=outcome.status == Status.LOST)
    return Settlement(changes, passed)


def _retry_delay(task: Task, spec: Spec, outcome: Outcome) -> float | None:
    if task.cancelled:
        return None
    if _repeats(task, spec, outcome):
        return 0.0
    if outcome.status in (Status.FAILED, Status.TIMEOUT) and task.retried < spec.retries:
        backoff = min(spec.retry_delay * 2.0 ** min(task.retried, 40), max(spec.retry_delay, LONGEST_BACKOFF))
        # The claim's number is random, so it spreads retries out and this function stays pure.
        return backoff * (1 + ((task.claim or 0) + task.id * 61) % 251 / 1000)
    return outcome.later
