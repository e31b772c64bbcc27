"""Follows claims from the moment they are won until their outcomes are saved."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import count

from tick.engine.saving import Saver, handed_back
from tick.engine.shift import Shift
from tick.errors import Busy
from tick.model import Claim, Outcome, Owner, Status, Task, quick
from tick.store import claims, leases
from tick.store.claims import Ending
from tick.workers.jobs import TERMINATED, CrewLost, Job, Order, Progress, Result, clock

MOST_IN_BATCH = 1000
BATCH_SECONDS = 0.25
BATCH_BYTES = 4 * 1024 * 1024
_CANCEL_CHECK_EVERY = 0.5


@dataclass
class _Batch:
    owner: Owner
    action: str
    claims: deque[Claim]
    epoch: datetime  # the database's time at zero on `clock`
    lock: str | None
    done: int = 0
    running: bool = False  # its first claim has been seen running
    seconds: float = 0.0
    size: int = 0


class Dispatcher:
    def __init__(self, shift: Shift, on_output: Callable[[bytes], object] | None = None, patience: float = 0) -> None:
        self._shift, self._on_output = shift, on_output
        self.context = shift.context.with_patience(patience)
        self.capacity = shift.context.settings.workers
        self.sizes: dict[str, int] = {}  # by action: how many make a batch
        self.saver = Saver(shift, self.context)
        self._ids = count()
        self._batches: dict[int, _Batch] = {}
        self._errands: dict[int, Callable[[Result], None]] = {}
        self._owed = self.saver.owed
        self._checked_at = 0.0

    @property
    def working(self) -> int:
        return len(self._batches) + len(self._errands)

    @property
    def free(self) -> int:
        return max(self.capacity - len(self._batches), 0)

    @property
    def held(self) -> int:
        return sum(len(batch.claims) for batch in self._batches.values()) + self.saver.held

    @property
    def unsaved(self) -> bool:
        return self.saver.pending

    @property
    def locks(self) -> set[str]:
        return {batch.lock for batch in self._batches.values() if batch.lock}

    def claim(self, owner: Owner, ids: Sequence[int], now: datetime, by_hand: str | None = None) -> list[Task]:
        number = leases.random_number()
        try:
            return claims.claim(self.context.db, owner.token, number, ids, now, by_hand)
        except BaseException as error:
            self._shift.in_doubt |= not isinstance(error, Busy)  # a lost commit may land even after our read-back
            self._owed[owner].doubtful.append((number, ids))
            raise

    def start(self, owner: Owner, batch: Sequence[Claim], epoch: datetime, lock: str | None = None) -> None:
        first, spec, _ = batch[0]
        trigger = first.by_hand or owner.trigger
        jobs: list[Job] = [
            (t.name, t.params, slot.scheduled_for.timestamp(), t.attempts + 1, slot.merged, trigger, spec.user)
            for t, spec, slot in batch
        ]
        id = next(self._ids)
        self._batches[id] = _Batch(owner, first.action, deque(batch), epoch, lock)
        if lock and owner in self._owed:
            self._owed[owner].locks.discard(lock)
        order = Order(first.action, owner.token, spec.timeout, spec.when, stream=self._on_output is not None)
        self._shift.hire().start(id, order, jobs)

    def ask_supplier(self, name: str, on_result: Callable[[Result], None]) -> None:
        id = next(self._ids)
        self._errands[id] = on_result
        order = Order(name, timeout=self.context.settings.supplier_timeout, supplier=True)
        self._shift.hire().start(id, order, [(name, None, time.time(), 1, 0, self._shift.trigger, None)])

    def end(self, owner: Owner, claim: Claim, outcome: Outcome | None) -> None:
        """Ends a claim without running it."""
        self._owed[owner].endings.append(Ending(claim, outcome))

    def hand_back(self, owner: Owner, task: Task) -> None:
        self._owed[owner].endings.append(handed_back(task))

    def release(self, owner: Owner, lock: str) -> None:
        self._owed[owner].locks.add(lock)

    def recall(self) -> None:
        if self._shift.crew:
            self._shift.crew.recall()

    def stop_all(self, status: str, reason: str) -> None:
        for id in (*self._batches, *self._errands):
            self._shift.hire().stop(id, None, status, reason)

    def listen(self, timeout: float) -> bool:
        """Waits for news from the workers. True if one of them became free."""
        before = self.working
        if not before:
            self.saver.wait(timeout)
            return False
        try:
            for progress in self._shift.hire().wait(timeout):
                if progress.batch in self._batches:
                    self._hear(self._batches[progress.batch], progress)
                elif progress.results or progress.unstarted:
                    self._hear_errand(progress)
        except CrewLost:
            self._lose_all()
        return self.working < before

    def _hear_errand(self, progress: Progress) -> None:
        on_result = self._errands.pop(progress.batch)
        for result in progress.results:
            on_result(result)

    def _hear(self, batch: _Batch, progress: Progress) -> None:
        owed, epoch = self._owed[batch.owner], batch.epoch
        if progress.streamed and self._on_output:
            self._on_output(progress.streamed)
        observed = self._shift.observers
        for status, started, duration, error, value, later, output in progress.results:
            claim = batch.claims.popleft()
            if batch.running:
                batch.running = False
                owed.running.pop(claim.task.id, None)
            elif observed:
                self._tell_started(claim)
            if status == TERMINATED:  # at a shutdown, init signals the workers along with the tick
                status = Status.LOST if self._shift.signals else Status.FAILED
            outcome = quick(
                Outcome, (status, epoch + timedelta(0, started), duration, error, output, value, later, False, False)
            )
            owed.endings.append(quick(Ending, (claim, outcome)))
            batch.seconds += duration
            if error or output or value:
                batch.size += len(error or "") + len(output or "") + len(value or "")
        batch.done += len(progress.results)
        owed.endings += [Ending(batch.claims.pop(), None) for _ in range(progress.unstarted)]
        if progress.running and batch.claims:
            claim, (started, output) = batch.claims[0], progress.running
            if not batch.running:
                self._tell_started(claim)
            batch.running = True
            self.sizes[batch.action] = 1
            owed.running[claim.task.id] = claim, Outcome("running", epoch + timedelta(0, started), output=output)
        if not batch.claims:
            self._close(progress.batch)
        if progress.trouble:
            self.capacity = len(self._batches)
            self._shift.problem(f"{progress.trouble}; going on with {self.capacity}")

    def _tell_started(self, claim: Claim) -> None:
        if self._shift.observers:
            self._shift.observers.run_started(claim)

    def _close(self, id: int) -> None:
        batch = self._batches.pop(id)
        if batch.lock:
            self.release(batch.owner, batch.lock)
        if batch.done:
            fits = batch.done / max(batch.seconds / BATCH_SECONDS, batch.size / BATCH_BYTES, 1e-9)
            grown = max(self.sizes.get(batch.action, 1), 4 * batch.done)
            self.sizes[batch.action] = max(1, int(min(fits, grown, MOST_IN_BATCH)))

    def _lose_all(self) -> None:
        self._shift.problem("the guardian process died, and took this tick's runs with it")
        alone = sum(len(batch.claims) for batch in self._batches.values()) == 1
        for id, batch in list(self._batches.items()):
            self._owed[batch.owner].running.clear()
            for claim in batch.claims:
                began = claim.task.claimed_at or batch.epoch
                self.end(
                    batch.owner, claim, Outcome("lost", began, error="its guardian died", crashed=True, alone=alone)
                )
            self._close(id)
        self._errands.clear()
        self.capacity = 0

    def save(self) -> bool:
        """Writes what is owed, and says if a claim was released."""
        held = self.held
        self.saver.save()
        self._obey_cancels()
        return self.held < held

    def _obey_cancels(self) -> None:
        running = {batch.claims[0].task.id: id for id, batch in self._batches.items() if batch.running}
        if running and clock() - self._checked_at >= _CANCEL_CHECK_EVERY:
            self._checked_at = clock()
            for task_id in claims.cancelled(self.context.db, running):
                id = running[task_id]
                self._shift.hire().stop(id, self._batches[id].done, "cancelled", "cancelled by an operator")
