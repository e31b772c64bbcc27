"""The times that a schedule names, whatever becomes of its runs.

Hosts may have different time zone data, and then disagree on when nine o'clock is. So a row keeps its next slot as the
local clocks show it too, in `slot_local`, and whoever runs the slot goes on from that.
"""

from datetime import datetime, timedelta, tzinfo
from functools import lru_cache

from tick.errors import Invalid
from tick.model import Spec, Task
from tick.schedule.cron import Cron
from tick.schedule.intervals import Interval
from tick.schedule.times import load_zone, parse_time

INSTANT = timedelta.resolution

_DAY = 86400
_cron = lru_cache(maxsize=16384)(Cron)


def _cron_of(spec: Spec) -> Cron:
    return _cron(spec.cron or "", spec.timezone or "UTC")


def _zone(spec: Spec) -> tzinfo:
    return load_zone(spec.timezone or "UTC")


def _follows_local_time(spec: Spec) -> bool:
    whole_days = spec.every and not spec.every % _DAY and not spec.after_finish
    return bool(spec.cron or whole_days) and spec.timezone not in (None, "UTC")


@lru_cache(maxsize=4096)
def _bound(name: str, text: str, zone: str | None) -> datetime:
    try:
        return parse_time(text, zone or "UTC", None, end_of_day=name == "ends")
    except Invalid as error:
        raise Invalid(f"{name}: {error}", name) from None


def start(spec: Spec) -> datetime | None:
    return _bound("starts", spec.starts, spec.timezone) if spec.starts else None


def end(spec: Spec) -> datetime | None:
    return _bound("ends", spec.ends, spec.timezone) if spec.ends else None


def check_bounds(spec: Spec) -> None:
    first, last = start(spec), end(spec)
    if first and last and last < first:
        raise Invalid(f"ends: {spec.ends} is before starts ({spec.starts}), so the task would never run", "ends")


def ended(spec: Spec, slot: datetime) -> bool:
    """Whether `slot` lies beyond the end of the schedule."""
    return (last := end(spec)) is not None and slot > last


def _stored(task: Task | None) -> datetime | None:
    """A row's `slot_local`. It is out of date if something else has moved the task since."""
    try:
        stored = datetime.fromisoformat(task.slot_local) if task and task.slot_local else None
    except ValueError:
        return None
    return stored if stored and stored.tzinfo else None


def _shift(stored: datetime, zone: tzinfo) -> timedelta:
    """How much later a local time comes by this host's zone data than by that of the host that wrote it."""
    if stored.astimezone(zone).utcoffset() == stored.utcoffset():
        return timedelta()
    return stored.replace(tzinfo=zone) - stored


def _interval(spec: Spec, slot: datetime, task: Task | None) -> Interval:
    period = timedelta(seconds=spec.every or 0)
    if not _follows_local_time(spec):
        return Interval(slot, period)
    zone, own = _zone(spec), (task and task.slot) or slot
    if not spec.starts and (stored := _stored(task)):
        interval = Interval(stored.replace(tzinfo=zone), period)
        if interval.has_slot(own) or interval.has_slot(own + _shift(stored, zone)):
            return interval
    return Interval((start(spec) or own).astimezone(zone), period)


def following(spec: Spec, slot: datetime, after: datetime, task: Task | None = None) -> datetime:
    """The first slot later than both `slot` and `after`, as if the schedule had no end."""
    after = max(slot, after)
    if spec.cron:
        return _cron_of(spec).next_after(after)
    if spec.after_finish:
        return after + timedelta(seconds=spec.every or 0)
    interval = _interval(spec, slot, task)
    return interval.slot(interval.number(after) + 1)


def span(spec: Spec, slot: datetime, until: datetime, task: Task | None = None) -> tuple[int, datetime]:
    """How many slots there are from `slot` up to `until`, and the last of them."""
    until = min(until, end(spec) or until)
    if until <= slot or spec.after_finish or not (spec.cron or spec.every):
        return 1, slot
    if spec.cron:
        return _cron_of(spec).span(slot, until)
    interval = _interval(spec, slot, task)
    last = interval.number(until)
    steps = last - interval.number(slot)
    return steps + 1, interval.slot(last) if steps else slot


def latest(spec: Spec, task: Task, moment: datetime) -> datetime:
    """The last slot up to `moment`."""
    if spec.cron:
        for power in range(25):  # up to 32 years back
            count, last = _cron_of(spec).span(moment - timedelta(minutes=2**power), moment)
            if count > 1:
                return last
    elif spec.every and not spec.after_finish and task.slot:
        interval = _interval(spec, task.slot, task)
        return interval.slot(interval.number(moment))
    return moment


def local_text(spec: Spec, slot: datetime, task: Task | None) -> str | None:
    """The `slot_local` of a slot. For an interval it keeps the time of day even where the clocks skip that."""
    if not _follows_local_time(spec):
        return None
    if task and _stored(task) == slot:
        return task.slot_local
    if spec.every and (interval := _interval(spec, slot, task)).has_slot(slot):
        return interval.local(interval.number(slot)).isoformat()
    return slot.astimezone(_zone(spec)).isoformat()


def on_this_host(spec: Spec, slot: datetime, task: Task) -> datetime:
    """A slot of the task, by this host's zone data."""
    stored = _stored(task)
    if not (stored and _follows_local_time(spec) and (shift := _shift(stored, _zone(spec)))):
        return slot
    if slot == stored and not (spec.cron and _cron_of(spec).every_hour):
        return slot + shift
    return slot if latest(spec, task, slot) == slot else slot + shift
