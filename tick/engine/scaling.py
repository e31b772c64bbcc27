"""Starts workers as the work calls for them, and lets them go when it no longer does."""

import os
import sys
from itertools import islice

from tick.engine.claimer import Leftover
from tick.engine.held_claims import HeldClaims
from tick.engine.host_share import HostShare
from tick.engine.running_batch import RunningBatch
from tick.engine.timings import function_of
from tick.workers.messages import clock

_RETIRE_AFTER = 10.0
_HEAVY_IMPORT = 0.1


class Scaling:
    """A worker costs an import of the app, so one is started only where waiting for another would take longer."""

    def __init__(self, held: HeldClaims, host: HostShare) -> None:
        self._pool, self._held, self._host, self._timings = held.pool, held, host, held.pool.timings
        self._stalled_from: float | None = None  # the pool's `listened` when work began to wait for a worker

    def room(self, *, recurring: bool) -> int:
        """How many more workers the host has room for."""
        return self._host.workers_left(recurring=recurring) - self._pool.size

    def ensure_one(self) -> None:
        """Has a worker ready for work that is about to come."""
        if not self._pool.size and self.room(recurring=True) > 0:
            self._pool.start()

    def adjust(self, left: Leftover) -> None:
        pool, start_up = self._pool, self._timings.start_up
        usable, wanted = left.demand
        if not usable or pool.starting:
            self._stalled_from = None
        elif self._stalled_from is None:
            self._stalled_from = pool.listened
        if not usable:
            pool.retire_idle(idle_for=_RETIRE_AFTER, keep=1)
            return
        for batch in self._held.batches:
            for id, started in islice(batch.shown.items(), 1):
                self._timings.record_so_far(function_of(batch.claims[id].task), clock() - started)
        if min(map(self._time_left, self._held.batches), default=start_up + 1) > start_up:
            wanted = max(wanted, 1)
        if self._stalled_from is not None and pool.listened - self._stalled_from > start_up:
            wanted = max(wanted, pool.size)  # the estimates were wrong, so make up for it quickly
        if (
            number := min(
                min(wanted, usable, self._most_starting()) - pool.starting, self.room(recurring=left.recurring_waiting)
            )
        ) > 0:
            pool.start(number)

    def _most_starting(self) -> int:
        """Heavy imports that share a processor all end late, so they take turns, and the first are of use sooner."""
        cpu = self._timings.start_up_cpu
        return (
            sys.maxsize if cpu < _HEAVY_IMPORT else max(round((os.cpu_count() or 1) * self._timings.start_up / cpu), 1)
        )

    def _time_left(self, batch: RunningBatch) -> float:
        """A run that has outlasted its estimate is expected to take as long again."""
        elapsed = clock() - batch.began
        if batch.plan.kind.shared:
            return float("inf")
        return batch.plan.seconds - elapsed if elapsed < batch.plan.seconds else elapsed
