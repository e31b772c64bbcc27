"""The slots of a schedule: the first, the next, and which one a late tick runs."""

from datetime import UTC, datetime, timedelta
from functools import lru_cache
from math import gcd
from zlib import crc32

from tick.model import EVERY_HOST, Changes, Claim, Hold, Slot, Spec, Task, quick
from tick.schedule.cron import Cron
from tick.schedule.durations import format_duration

CATCH_UP_LIMIT = 1000
INSTANT = timedelta(microseconds=1)
FIRST_ATTEMPT: Changes = {"attempts": 0, "retried": 0}

_NO_OFFSET = timedelta()
_cron = lru_cache(maxsize=4096)(Cron)


# Tasks that are due together mostly share these answers.
@lru_cache(maxsize=4096)
def _cron_after(expression: str, zone: str | None, after: datetime) -> datetime:
    return _cron(expression, zone or "UTC").next_after(after)


@lru_cache(maxsize=4096)
def _cron_span(expression: str, zone: str | None, slot: datetime, until: datetime) -> tuple[int, datetime]:
    return _cron(expression, zone or "UTC").span(slot, until)


def offset(spec: Spec, name: str) -> timedelta:
    """How long after its slot a task starts: the same on every host and every day."""
    if not spec.jitter:
        return _NO_OFFSET
    return timedelta(seconds=int(spec.jitter * crc32(name.encode()) / 2**32))


def following(spec: Spec, slot: datetime, after: datetime) -> datetime:
    """The first slot later than both `slot` and `after`."""
    after = max(slot, after)
    if spec.cron:
        return _cron_after(spec.cron, spec.timezone, after)
    every = timedelta(seconds=spec.every or 0)
    return after + every if spec.after_finish else slot + every * ((after - slot) // every + 1)


def span(spec: Spec, slot: datetime, until: datetime) -> tuple[int, datetime]:
    """How many slots there are from `slot` up to `until`, and the last of them."""
    if until <= slot or spec.after_finish or not (spec.cron or spec.every):
        return 1, slot
    if spec.cron:
        return _cron_span(spec.cron, spec.timezone, slot, until)
    every = timedelta(seconds=spec.every or 0)
    steps = (until - slot) // every
    return steps + 1, slot + every * steps


def at_slot(spec: Spec, name: str, slot: datetime) -> Changes:
    delay = offset(spec, name)
    return {"next_run_at": slot + delay, "slot_at": slot if delay else None}


def first(spec: Spec, now: datetime, *, whole_minute: bool = False, last_run: datetime | None = None) -> datetime:
    """The first slot of a new schedule. With `whole_minute`, a cron time in the present minute still counts."""
    if spec.cron:
        start = now.replace(second=0, microsecond=0) - INSTANT if whole_minute else now
        return following(spec, start, last_run or start)
    if spec.every:
        # A changed interval counts from the last run, lest an edit send the day's invoices again.
        start = max(now, last_run + timedelta(seconds=spec.every)) if last_run else now
        step = gcd(spec.every, 60)
        return datetime.fromtimestamp(start.timestamp() // step * step, UTC)
    return spec.at or now


def plan(spec: Spec, now: datetime, *, whole_minute: bool = False, task: Task | None = None) -> Changes:
    """The timing of a new task, or of `task` once its schedule has changed."""
    changes: Changes = {"hold": None, "problem": None, "held_since": None, **FIRST_ATTEMPT}
    if task and task.token:
        changes["moved"] = 1
    if spec.after or spec.hosts == (EVERY_HOST,):
        hold = Hold.WAITING if spec.after else Hold.TEMPLATE
        return changes | {"hold": hold.value, "held_since": now, "next_run_at": None, "slot_at": None}
    last_run = task and (task.claimed_at or task.last_run_at)
    return changes | at_slot(spec, spec.name, first(spec, now, whole_minute=whole_minute, last_run=last_run or None))


def resume(spec: Spec, task: Task, now: datetime) -> Changes:
    """The timing of a task that is switched back on: its next slot, with nothing made up for."""
    if spec.one_off and task.next_run_at:
        return {"hold": None, "problem": None}
    changes = plan(spec, now, task=task)
    if spec.every and changes["next_run_at"]:
        slot = task.slot or first(spec, now)
        return changes | at_slot(spec, task.name, slot if slot > now else following(spec, slot, now))
    return changes


def wake(task: Task, now: datetime) -> Changes:
    """Brings a task forward and keeps its slot. During a claim the wake is noted, to take effect at its end."""
    if task.token:
        return {"woken": 1}
    if task.hold == Hold.WAITING:
        return {"hold": None, "next_run_at": now}
    if task.next_run_at is None or task.next_run_at <= now:
        return {}
    return {"next_run_at": now, "slot_at": None if task.one_off else task.slot}


def take(task: Task, spec: Spec, now: datetime, noticed_at: datetime | None) -> Slot:
    """The slot that a claim made at `now` is for. Lateness counts up to `noticed_at`, or not at all without it."""
    slot = task.slot_at or task.next_run_at or now
    if spec.cron is None and spec.every is None and spec.missed != "skip":
        return quick(Slot, (slot, 0, False, False))
    delay = offset(spec, task.name) if task.slot_at else _NO_OFFSET
    if slot + delay > now:
        return Slot(task.next_run_at or now, extra=True)
    if task.attempts:
        return Slot(slot)
    if spec.missed == "skip" and noticed_at:
        cutoff = noticed_at - delay - timedelta(seconds=spec.grace)
        if slot < cutoff:
            count, last = span(spec, slot, cutoff - INSTANT)
            return Slot(last, count - 1, too_late=True)
    count, last = span(spec, slot, now - delay)
    if spec.missed == "all":
        count = max(count - CATCH_UP_LIMIT, 0) + 1
        last = _nth(spec, slot, last, count)
    return Slot(last, count - 1)


def after_run(claim: Claim, own: datetime, end: datetime, *, lost: bool) -> tuple[Changes, int]:
    """The timing of a recurring task that is done with the slot `own`, and how many slots passed during the run."""
    task, spec, slot = claim
    if spec.after:
        return {"hold": task.hold or Hold.WAITING.value, "next_run_at": None, "slot_at": None, **FIRST_ATTEMPT}, 0
    if slot.extra:
        return at_slot(spec, task.name, own) | FIRST_ATTEMPT, 0
    # A slot that fell due while nothing ran is still owed: behind a skipped one, or after an at-most-once loss.
    owed = not spec.after_finish and (spec.missed == "all" or slot.too_late or lost)
    until = own if owed else end - offset(spec, task.name)
    next_slot, passed = following(spec, own, own), 0
    if next_slot <= until or spec.after_finish:
        next_slot, passed = following(spec, own, until), span(spec, own, until)[0] - 1
    return at_slot(spec, task.name, next_slot) | FIRST_ATTEMPT, passed


def _nth(spec: Spec, slot: datetime, high: datetime, number: int) -> datetime:
    low = found = slot
    count = 1
    while count != number:
        middle = low + (high - low) / 2
        count, found = span(spec, slot, middle)
        low, high = (middle, high) if count < number else (low, middle)
    return found


def upcoming(spec: Spec, name: str, slot: datetime, count: int, now: datetime) -> list[datetime]:
    """The times at which a task is due next, beginning with `slot`."""
    slots = [slot]
    while len(slots) < count and (spec.cron or spec.every):
        slots.append(following(spec, slots[-1], now))
    return [slot + offset(spec, name) for slot in slots]


def describe(spec: Spec) -> str:
    """The schedule in words."""
    if spec.cron:
        return _cron(spec.cron, "UTC").describe()
    if spec.every:
        return f"Every {format_duration(spec.every)}" + (" after it finishes" if spec.after_finish else "")
    return f"After {', '.join(spec.after)}" if spec.after else "Once"
