"""A task's timing: its first slot, the one that a late tick runs, and what follows a run."""

from datetime import UTC, datetime, timedelta
from math import gcd
from zlib import crc32

from tick.model import EVERY_HOST, Changes, Claim, Hold, Slot, Spec, Task, quick
from tick.schedule import series
from tick.schedule.cron import Cron
from tick.schedule.durations import format_duration
from tick.schedule.series import INSTANT, ended, following, span

CATCH_UP_LIMIT = 1000
FIRST_ATTEMPT: Changes = {"attempts": 0, "retried": 0}

_NO_OFFSET = timedelta()
_NO_SLOT: Changes = {"next_run_at": None, "slot_at": None, "slot_local": None}


def offset(spec: Spec, name: str) -> timedelta:
    """How long after its slot a task starts: the same on every host and every day."""
    if not spec.jitter:
        return _NO_OFFSET
    return timedelta(seconds=int(spec.jitter * crc32(name.encode()) / 2**32))


def at_slot(spec: Spec, name: str, slot: datetime, task: Task | None = None) -> Changes:
    """The timing of a task whose next slot is `slot`. An ended task keeps that, to go on from if its end is moved."""
    local = series.local_text(spec, slot, task)
    if ended(spec, slot):
        return {"hold": Hold.ENDED.value, "next_run_at": None, "slot_at": slot, "slot_local": local}
    delay = offset(spec, name)
    return {"next_run_at": slot + delay, "slot_at": slot if delay else None, "slot_local": local}


def first(spec: Spec, now: datetime, *, whole_minute: bool = False, last_run: datetime | None = None) -> datetime:
    """The first slot of a new schedule. With `whole_minute`, a time in the present minute still counts."""
    if not (spec.cron or spec.every):
        return spec.at or now
    minute, start = now.replace(second=0, microsecond=0), series.start(spec)
    after = minute - INSTANT if whole_minute else now
    after = max(after, last_run or after)
    if spec.cron:
        return following(spec, after, start - INSTANT if start else after)
    if start and start >= minute and not (last_run and last_run >= start):
        return start
    if start and not spec.after_finish:
        return following(spec, start, after)
    # A changed interval counts from the last run, lest an edit send the day's invoices again.
    due = max(now, following(spec, last_run, last_run)) if last_run else now
    step = gcd(spec.every or 0, 60)
    return datetime.fromtimestamp(due.timestamp() // step * step, UTC)


def _hold_without_slots(spec: Spec) -> Hold | None:
    if spec.after or spec.manual:
        return Hold.WAITING if spec.after else Hold.MANUAL
    return Hold.TEMPLATE if spec.hosts == (EVERY_HOST,) else None


def _afresh(task: Task | None) -> Changes:
    changes: Changes = {"hold": None, "problem": None, "held_since": None, **FIRST_ATTEMPT}
    return changes | {"moved": 1} if task and task.token else changes


def plan(
    spec: Spec, now: datetime, *, whole_minute: bool = False, task: Task | None = None, last_run: datetime | None = None
) -> Changes:
    """The timing of a new task, or of `task` once its schedule has changed."""
    if hold := _hold_without_slots(spec):
        return _afresh(task) | _NO_SLOT | {"hold": hold.value, "held_since": now}
    last_run = (task.claimed_at or task.last_run_at) if task else last_run
    return _afresh(task) | at_slot(spec, spec.name, first(spec, now, whole_minute=whole_minute, last_run=last_run))


def resume(spec: Spec, task: Task, now: datetime) -> Changes:
    """The timing of a task that is switched back on: its next slot, with nothing made up for."""
    if spec.one_off and task.next_run_at:
        return {"hold": None, "problem": None}
    if not spec.every or (spec.starts and not spec.after_finish) or _hold_without_slots(spec):
        return plan(spec, now, task=task)
    slot = task.slot or first(spec, now)
    slot = slot if slot > now else following(spec, slot, now, task)
    return _afresh(task) | at_slot(spec, task.name, slot, task)


def wake(task: Task, now: datetime) -> Changes:
    """Brings a task forward and keeps its slot. During a claim the wake is noted, to take effect at its end."""
    if task.token:
        return {"woken": 1}
    if task.hold in (Hold.WAITING, Hold.MANUAL):
        return {"hold": None, "next_run_at": now}
    if task.next_run_at is None or task.next_run_at <= now:
        return {}
    return {"next_run_at": now, "slot_at": None if task.one_off else task.slot}


def take(task: Task, spec: Spec, now: datetime, noticed_at: datetime | None) -> Slot:
    """The slot that a claim made at `now` is for. Lateness counts up to `noticed_at`, or not at all without it."""
    slot = task.slot_at or task.next_run_at or now
    if spec.cron is None and spec.every is None and (spec.missed != "skip" or task.operator or task.retry_of):
        return quick(Slot, (slot, 0, False, False))  # what an operator has requeued is never too late
    delay = offset(spec, task.name) if task.slot_at else _NO_OFFSET
    if slot + delay > now:
        return Slot(task.next_run_at or now, extra=True)
    if task.attempts:
        return Slot(slot)
    if spec.missed == "skip" and noticed_at:
        cutoff = noticed_at - delay - timedelta(seconds=spec.grace)
        if slot < cutoff:
            count, last = span(spec, slot, cutoff - INSTANT, task)
            return Slot(last, count - 1, too_late=True)
    count, last = span(spec, slot, now - delay, task)
    if spec.missed == "all":
        count = max(count - CATCH_UP_LIMIT, 0) + 1
        last = _nth(spec, task, slot, last, count)
    return Slot(last, count - 1)


def _nth(spec: Spec, task: Task, slot: datetime, high: datetime, number: int) -> datetime:
    low = found = slot
    count = 1
    while count != number:
        middle = low + (high - low) / 2
        count, found = span(spec, slot, middle, task)
        low, high = (middle, high) if count < number else (low, middle)
    return found


def after_run(claim: Claim, own: datetime, end: datetime, *, lost: bool) -> tuple[Changes, int]:
    """The timing of a recurring task that is done with the slot `own`, and how many slots passed during the run."""
    task, spec, slot = claim
    passed = 0
    if spec.after or spec.manual:
        changes = _NO_SLOT | {"hold": Hold.WAITING.value if spec.after else Hold.MANUAL.value}
    elif slot.extra:
        changes = at_slot(spec, task.name, own, task)
    else:
        own = series.on_this_host(spec, own, task)
        # A slot that fell due while nothing ran is still owed: behind a skipped one, or after an at-most-once loss.
        owed = not spec.after_finish and (spec.missed == "all" or slot.too_late or lost)
        until = own if owed else end - offset(spec, task.name)
        next_slot = following(spec, own, own, task)
        if next_slot <= until or spec.after_finish:
            next_slot, passed = following(spec, own, until, task), span(spec, own, until, task)[0] - 1
        changes = at_slot(spec, task.name, next_slot, task)
    if task.hold:  # it was retired or otherwise held during the run, which stands
        changes["hold"] = task.hold
    return changes | FIRST_ATTEMPT, passed


def upcoming(spec: Spec, name: str, slot: datetime, count: int, now: datetime) -> list[datetime]:
    """The times at which a task is due next, beginning with `slot`. There are fewer if its schedule ends."""
    slots = [slot]
    while len(slots) < count and (spec.cron or spec.every):
        slots.append(following(spec, slot, max(slots[-1], now)))
    return [each + offset(spec, name) for each in slots if not ended(spec, each)]


def describe(spec: Spec) -> str:
    """The schedule in words."""
    if spec.cron:
        words = Cron(spec.cron).describe()
    elif spec.every:
        words = f"Every {format_duration(spec.every)}" + (" after it finishes" if spec.after_finish else "")
    else:
        return f"After {', '.join(spec.after)}" if spec.after else "By hand only" if spec.manual else "Once"
    return words + (f", from {spec.starts}" if spec.starts else "") + (f", until {spec.ends}" if spec.ends else "")
