"""This tick's share of its host: what the host's other ticks are running, and what it tells them of itself."""

import os
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager

from tick.engine.batches import PlannedBatch
from tick.engine.held_claims import HeldClaims
from tick.engine.staying import Stay, Staying
from tick.store import workloads
from tick.store.workloads import Workload
from tick.tasks.placement import most_workers
from tick.workers.messages import clock

_READ_EVERY = 0.15
_PUBLISH_EVERY = 0.2

_State = tuple[Collection[str], Workload]
"""The tokens of a tick's leases, and what each is to say."""


class HostShare:
    def __init__(self, held: HeldClaims, staying: Staying) -> None:
        self._context, self._held, self._pool, self._staying = held.context, held, held.pool, staying
        self._others: list[Workload] = []
        self._read_at = self._published_at = self._yield_until = -1e9
        self._published: _State | None = None
        self._ready = False

    def refresh(self, *, before_claim: bool = False) -> None:
        if clock() - self._read_at >= _READ_EVERY or (before_claim and self._others):
            self._read()

    def _read(self) -> None:
        self._others = workloads.of_others(self._context.db, self._context.settings.host, self._held.leases.tick)
        self._read_at = clock()

    @property
    def others_workers(self) -> int:
        return sum(other.workers for other in self._others)

    def workers_left(self, *, recurring: bool) -> int:
        """How many workers the host's other ticks leave for this one."""
        return most_workers(self._context.settings, recurring=recurring) - self.others_workers

    @property
    def others_places(self) -> Counter[str]:
        places: Counter[str] = Counter()
        for other in self._others:
            places.update(other.places)
        return places

    @property
    def superseded(self) -> bool:
        """Whether a newer tick of this app is ready, and will stay for all that this one would."""
        own = self._staying
        newer = (o for o in self._others if o.app == (self._context.app or "") and o.began > own.began.timestamp())
        return any(other.stays >= own.stay and other.stays_until >= own.until.timestamp() for other in newer)

    @contextmanager
    def publishing(self, planned: Sequence[PlannedBatch]) -> Iterator[_State | None]:
        """Yields what a claim of these batches must write to the leases, or None if they say that already."""
        state = self._unpublished(self._places_of(planned))
        self._published_at = clock()
        if state:
            self._published = None  # unknown until the claim has committed
        yield state
        self._published = state or self._published

    def lost_race(self, planned: Sequence[PlannedBatch]) -> bool:
        """Whether another tick has taken the places that were just published. Of two such ticks, one sees the other."""
        before = self.others_places
        self._read()  # also if this tick was alone a moment ago
        if not (grown := self.others_places - before):
            return False
        taken = self.others_places + self._held.places() + self._places_of(planned)
        wanted = (needs for batch in planned for needs in batch.needs)
        if lost := any(grown[needs.function] and taken[needs.function] > needs.concurrency for needs in wanted):
            self._yield_until = clock() + _PUBLISH_EVERY + os.urandom(1)[0] / 1000  # both may have lost
        return lost

    @property
    def is_yielding(self) -> bool:
        return clock() < self._yield_until

    def _places_of(self, planned: Sequence[PlannedBatch]) -> Counter[str]:
        """By function: the places that these batches add to those in use."""
        places: Counter[str] = Counter()
        queued = self._held.queued()
        for batch in planned:
            if (function := batch.kind.shared) and not batch.kind.group:
                places[function] += max(min(len(batch.ids), batch.width - queued[function] - places[function]), 0)
            else:
                places.update(batch.functions)
        return places

    def _unpublished(self, planned: Mapping[str, int] | None = None) -> _State | None:
        self._ready = self._ready or not self._pool.starting or bool(self._pool.free or self._pool.busy)
        places = self._held.places()
        places.update(planned or {})
        staying, leases = self._staying, self._held.leases
        workload = Workload(
            tick=leases.tick,
            app=self._context.app or "",
            began=staying.began.timestamp(),
            stays=staying.stay if self._ready else Stay.NOT,
            stays_until=staying.until.timestamp() if self._ready else 0,
            workers=self._pool.size,
            holds_claims=bool(planned or self._held.count),
            places=dict(places),
        )
        return None if (state := (leases.tokens, workload)) == self._published else state

    def publish(self) -> None:
        """Claims publish what they take. This tells of new workers at once, and of places that came free soon after."""
        if self._pool.size:
            self._held.leases.owner()
        grown = self._published is None or self._pool.size > self._published[1].workers
        if self._held.leases.tokens and (grown or clock() - self._published_at >= _PUBLISH_EVERY):
            self._published_at = clock()
            if state := self._unpublished():
                workloads.publish(self._context.db, *state)
                self._published = state
