"""Plans batches: which due tasks go to which free worker, and how many more workers are worth starting.

These are pure functions of the candidates, their measured times and the free places.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

BATCH_SECONDS = 0.2
BATCH_BYTES = 2 * 1024 * 1024
MOST_IN_BATCH = 2000

_SPREAD_SECONDS = 0.03
"""Once a batch has been given this much more work, other free workers get their share."""

_CLAIM_SECONDS = 0.02
"""About what it costs to claim a task by itself."""

_LEAST_SLOW = 0.05
_RESERVED_CLAIMS = 1000


class Kind(NamedTuple):
    """Only tasks of one kind share a batch."""

    recurring: bool = False
    lease: float | None = None
    group: str | None = None
    rate: str | None = None  # the name that its starts are counted under
    shared: str | None = None  # the function, if its runs share an event loop
    unqueued: bool = False  # claimed only when it can start at once, as at-most-once tasks must be


@dataclass(eq=False, slots=True)
class Needs:
    """What running a task takes. The candidates that agree in all of this share one instance."""

    function: str
    kind: Kind
    concurrency: int
    seconds: float
    measured: bool = True  # otherwise `seconds` is a guess
    output: int = 0  # bytes
    limit: int = 1  # of its group
    spacing: float = 0.0  # between the starts of its rate


@dataclass
class Places:
    """What is free. Planning uses it up."""

    workers: list[int]  # ready, and without a batch
    for_recurring: int  # how many more workers each kind of task may occupy
    for_one_offs: int
    claims: int  # how many more this tick may hold
    size: int  # and how many more bytes
    shared_worker: int | None = None  # has runs on its event loop
    taken: Counter[str] = field(default_factory=Counter)  # by function: places in use on this host, except for `queued`
    queued: Mapping[str, int] = field(default_factory=dict)  # by function: this tick's claims on the shared worker
    groups: dict[str, int] = field(default_factory=dict)  # free places
    starts: dict[str, int] = field(default_factory=dict)  # that each rate allows now

    def has_reserve_for(self, needs: Needs) -> bool:
        """Recurring tasks may overdraw `claims` and `size` a little, so that one-offs cannot shut them out."""
        return needs.kind.recurring and self.claims > -_RESERVED_CLAIMS and self.size > -BATCH_BYTES


@dataclass(eq=False, slots=True)
class PlannedBatch:
    worker: int
    kind: Kind
    most: int = MOST_IN_BATCH
    width: int = 1  # how many of its runs may go on at once
    ids: list[int] = field(default_factory=list)
    needs: set[Needs] = field(default_factory=set)
    functions: set[str] = field(default_factory=set)
    seconds: float = 0.0
    size: int = 0
    turn_ends: float = 0.0  # the `seconds` at which the next task looks for a batch with less work

    @property
    def has_room(self) -> bool:
        return len(self.ids) < self.most and self.size < BATCH_BYTES and self.seconds < BATCH_SECONDS

    @property
    def slow_after(self) -> float:
        """A job that takes this long was not expected to, and must not hold up those behind it."""
        expected = (needs.seconds for needs in self.needs if needs.seconds < BATCH_SECONDS)
        return max(_LEAST_SLOW, 2 * max(expected, default=0))


class Plan(NamedTuple):
    batches: list[PlannedBatch]
    waiting: dict[Needs, int]  # how many tasks lack only a worker
    blocked: dict[Needs, int]  # and how many lack a place of their function or group, or wait for their rate


def plan(candidates: Iterable[tuple[int, int, Needs]], places: Places) -> Plan:
    """Gives out candidates, each an id, the size of its parameters and its needs, in their order."""
    batches: list[PlannedBatch] = []
    filling: dict[Needs, PlannedBatch] = {}
    left: dict[Needs, int] = {}
    for id, size, needs in candidates:
        if needs in left:
            left[needs] += 1
            continue
        batch, rate = filling.get(needs), needs.kind.rate
        if ((places.claims <= 0 or places.size <= 0) and not places.has_reserve_for(needs)) or (
            rate and places.starts.get(rate, 0) <= 0
        ):
            batch = None
        elif not (
            batch and batch.seconds < batch.turn_ends and len(batch.ids) < batch.most and batch.size < BATCH_BYTES
        ):
            batch = _batch_for(needs, batches, places)
        if batch is None:
            left[needs] = 1
            continue
        filling[needs] = batch
        batch.ids.append(id)
        batch.seconds += needs.seconds if batch.width == 1 else 0
        batch.size += size + needs.output
        places.claims -= 1
        places.size -= size + needs.output
        if rate:
            places.starts[rate] -= 1
    blocked = {needs: count for needs, count in left.items() if _free_places(needs, batches, places) <= 0}
    return Plan(batches, {needs: count for needs, count in left.items() if needs not in blocked}, blocked)


def _free_places(needs: Needs, batches: list[PlannedBatch], places: Places) -> int:
    """How many more batches could start with such a task, if there were workers for them."""
    kind, free = needs.kind, needs.concurrency - places.taken[needs.function]
    if kind.shared:
        held = places.queued.get(needs.function, 0)
        planned = (batch for batch in batches if batch.kind.shared == needs.function)
        if kind.group:
            free -= held + sum(1 for _ in planned)
        else:
            free += _ahead(needs, free) - held - sum(len(batch.ids) for batch in planned)
    if kind.group:
        free = min(free, places.groups.get(kind.group, 0))
    return min(free, places.starts.get(kind.rate, 0)) if kind.rate else free


def _ahead(needs: Needs, width: int) -> int:
    """How many tasks may be claimed beyond the places on an event loop, so that no place waits for the database."""
    if needs.kind.unqueued or needs.kind.rate or not needs.measured or width <= 0:
        return 0
    return 0 if needs.seconds >= BATCH_SECONDS else int(width * 0.75 * BATCH_SECONDS / max(needs.seconds, 0.001))


def _batch_for(needs: Needs, batches: list[PlannedBatch], places: Places) -> PlannedBatch | None:
    """Quick tasks gather in one batch, and slower ones are spread over the free workers."""
    kind, function = needs.kind, needs.function
    has_place = not kind.shared and places.taken[function] < needs.concurrency
    usable = [b for b in batches if b.kind == kind and b.has_room and (has_place or function in b.functions)]
    batch = next((each for each in usable if each.seconds < each.turn_ends), None)
    if batch is None:
        batch = _new_batch(needs, batches, places) or min(usable, key=lambda each: each.seconds, default=None)
        if batch is None:
            return None
        batch.turn_ends = min(batch.seconds + _SPREAD_SECONDS, BATCH_SECONDS) if batch.width == 1 else inf
    if function not in batch.functions and not kind.shared:
        places.taken[function] += 1
    batch.functions.add(function)
    batch.needs.add(needs)
    return batch


def _new_batch(needs: Needs, batches: list[PlannedBatch], places: Places) -> PlannedBatch | None:
    kind, free = needs.kind, _free_places(needs, batches, places)
    if free <= 0:
        return None
    if kind.shared and places.shared_worker is not None:
        worker = places.shared_worker
    elif places.workers and (places.for_recurring if kind.recurring else places.for_one_offs) > 0:
        worker = places.workers.pop()
        places.for_recurring -= kind.recurring
        places.for_one_offs -= 1
        places.shared_worker = worker if kind.shared else places.shared_worker
    else:
        return None
    if kind.shared and not kind.group:
        batch = PlannedBatch(worker, kind, min(free, MOST_IN_BATCH), needs.concurrency - places.taken[needs.function])
    else:  # one run at a time, which is what one lock of a group allows
        batch = PlannedBatch(worker, kind, 1 if kind.unqueued else MOST_IN_BATCH)
    if kind.group:
        places.groups[kind.group] -= 1
    batches.append(batch)
    return batch


class Demand(NamedTuple):
    """How many more workers the waiting tasks call for."""

    usable: int  # the most that the limits would let them use
    worthwhile: int  # as many as would each work for longer than it takes to start


def demand(plan: Plan, places: Places, start_up: float) -> Demand:
    """`places` is what the plan has left, and `start_up` how long a new worker takes to get ready."""
    if places.workers:  # a lack of workers is not what they wait for
        return Demand(0, 0)
    rooms = {True: places.for_recurring, False: places.for_one_offs}
    usable, seconds = 0, 0.0
    counted: set[str] = set()
    for needs, count in plan.waiting.items():
        kind = needs.kind
        full = (places.claims <= 0 or places.size <= 0) and not places.has_reserve_for(needs)
        if full or (kind.shared and places.shared_worker is not None):
            continue
        # One worker serves all that share an event loop, and a group's places serve all of its functions.
        key = "" if kind.shared else kind.group or needs.function
        free = 0 if key in counted else 1 if kind.shared else _free_places(needs, plan.batches, places)
        workers = max(min(count, free, rooms[kind.recurring]), 0)
        counted.add(key)
        usable += workers
        rooms[True] -= workers * kind.recurring
        rooms[False] -= workers
        seconds += count * max(needs.seconds * needs.measured, _CLAIM_SECONDS * kind.unqueued)
    return Demand(usable, min(usable, int(seconds / start_up)))
