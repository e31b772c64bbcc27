"""The one owner of a tick's claims, from the moment that they are won until their outcomes are saved."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from operator import attrgetter
from typing import Self

from tick.engine.batches import BATCH_BYTES, PlannedBatch
from tick.engine.lease_renewal import LeaseRenewer
from tick.engine.pending_writes import PendingWrites
from tick.engine.report import Reporter, log
from tick.engine.running_batch import RunningBatch
from tick.engine.shutdown import Shutdown
from tick.engine.timings import function_of
from tick.engine.worker_pool import WorkerPool
from tick.errors import Busy, Refused
from tick.model import Claim, Outcome, Owner, Slot, Spec, Task
from tick.schedule import losses
from tick.store import claims, leases
from tick.store.claims import Ending
from tick.store.workloads import Workload
from tick.tasks.context import Context
from tick.workers.messages import CRASHED, TERMINATED, UNFIT, BatchNews, Message, Result, Running, clock

LEFT_FOR_OTHER_CODE = timedelta(minutes=10)
"""How long a task whose parameters do not fit this code is left for a tick that they do fit."""

_CANCEL_CHECK_EVERY = 0.5
_GATHER_FOR = 0.05
_GATHER_COUNT = 1000


class HeldClaims:
    def __init__(
        self, context: Context, trigger: str, pool: WorkerPool, reporter: Reporter, shutdown: Shutdown
    ) -> None:
        # The loop must keep listening to its workers, so it tries a locked database again by itself.
        self.context, self.lock_patience = context.with_patience(0), context.db.patience
        self.pool, self.reporter, self._shutdown = pool, reporter, shutdown
        self.leases = LeaseRenewer(context, pool.link, trigger)
        self.batches: list[RunningBatch] = []
        self.changes = 0  # rises when a place comes free or a task is rescheduled, so that more may be claimable
        self.recurring_saved = 0
        self.unfit: list[Task] = []  # handed back for other code; whoever claims takes them off the list
        self._on_output: Callable[[bytes], object] | None = None
        self._pending = PendingWrites(self.context)
        self._to_show: dict[Owner, dict[int, tuple[Claim, Outcome]]] = defaultdict(dict)
        self._spare_locks: list[tuple[Owner, str]] = []
        self._doubtful: list[tuple[Owner, int, Sequence[int]]] = []  # claims whose transaction ended in an error
        self._in_doubt = False  # a task may carry one of our tokens without our knowing
        self._in_sentry: set[int] = set()
        self._unsaved_output = self._shared_ends = 0
        self._cancels_checked = self._used_thread = 0.0

    # What is held

    @property
    def running(self) -> bool:
        return self.pool.busy

    @property
    def count(self) -> int:
        return sum(len(batch.claims) for batch in self.batches) + self._pending.count

    @property
    def size(self) -> int:
        """Roughly the bytes of the tasks on the shared worker. Other batches are few, and each is capped."""
        return sum(batch.size_of(len(batch.claims)) for batch in self.batches if batch.plan.kind.shared)

    @property
    def unsaved(self) -> bool:
        return bool(
            self._pending.count or self._pending.is_writing or self._to_show or self._spare_locks or self._doubtful
        )

    def tasks(self) -> Iterator[Task]:
        yield from (claim.task for batch in self.batches for claim in batch.claims.values())
        yield from self._pending.tasks()

    @property
    def shared_worker(self) -> int | None:
        """The worker whose event loop has runs, and takes more."""
        workers = (batch.plan.worker for batch in self.batches if batch.plan.kind.shared)
        return next(filter(self.pool.takes_jobs, workers), None)

    def queued(self) -> Counter[str]:
        """By function: the claims on the shared worker. A group's batch runs one at a time, and so counts once."""
        queued: Counter[str] = Counter()
        for batch in self.batches:
            if (function := batch.plan.kind.shared) and self.pool.takes_jobs(batch.plan.worker):
                queued[function] += 1 if batch.plan.kind.group else len(batch.claims)
        return queued

    def places(self, *, with_queued: bool = True) -> Counter[str]:
        """By function: how many runs may be going on."""
        places: Counter[str] = Counter()
        widths = {}
        for batch in self.batches:
            if not (function := batch.plan.kind.shared):
                places.update(batch.plan.functions)
            elif self.pool.takes_jobs(batch.plan.worker):
                widths[function] = None if batch.plan.kind.group else batch.plan.width
            else:  # its worker is finishing these runs, and then exits
                places[function] += min(len(batch.claims), batch.plan.width)
        for function, count in self.queued().items() if widths and with_queued else ():
            places[function] += min(count, widths[function] or count)
        return places

    # Claiming and starting

    def acquire(self, owner: Owner, locks: Sequence[str]) -> set[str]:
        """Takes groups' locks. Each is given back at the next save, unless a batch has been started with it."""
        self._spare_locks += [(owner, lock) for lock in locks]
        return leases.acquire(self.context.db, owner.token, locks) if locks else set()

    def claim(
        self,
        owner: Owner,
        ids: Sequence[int],
        now: datetime,
        *,
        by_hand: str | None = None,
        workload: tuple[Collection[str], Workload] | None = None,
    ) -> list[Task]:
        """The caller must pass each task that is won to `start`, `end` or `hand_back`."""
        number = leases.random_number()
        try:
            return claims.claim(self.context.db, owner.token, number, ids, now, by_hand, workload)
        except BaseException as error:
            self._in_doubt |= not isinstance(error, Busy | Refused)  # a lost commit may land even after our read-back
            self._doubtful.append((owner, number, ids))
            raise

    def start(
        self,
        plan: PlannedBatch,
        owner: Owner,
        batch_claims: Sequence[Claim],
        epoch: datetime,
        lock: str | None = None,
        on_output: Callable[[bytes], object] | None = None,
    ) -> None:
        batch = RunningBatch(plan, owner, batch_claims, epoch, lock)
        self.batches.append(batch)
        self._on_output, self._shared_ends = on_output, 0
        if lock:
            self._spare_locks.remove((owner, lock))
        order = batch.order(stream=on_output is not None)
        batch.id = self.pool.run(plan.worker, order, batch.jobs(), partial(self._hear, batch))

    def end(self, owner: Owner, claim: Claim, outcome: Outcome | None) -> None:
        """Ends a claim without running it."""
        self._pending.endings_of(owner).append(Ending(claim, outcome))

    def hand_back(self, owner: Owner, task: Task) -> None:
        self.end(owner, Claim(task, Spec(), Slot(task.slot or datetime.min)), None)

    def recall(self) -> None:
        self.pool.link.recall()

    def stop_all(self, status: str, reason: str) -> None:
        self.pool.link.stop_all(status, reason)
        self._pending.give_up_after = 0
        if status == "lost" and self.batches:
            self.reporter.problem("this tick was told to stop, and cut off the runs that outlasted shutdown_grace")

    # News from the workers

    def _hear(self, batch: RunningBatch, news: BatchNews | None) -> None:
        if news is None:
            self._lose(batch)
        else:
            if news.streamed and self._on_output:
                self._on_output(news.streamed)
            if news.results:
                self._hear_results(batch, news.results)
            for id in news.unstarted:
                self.end(batch.owner, batch.claims.pop(id), None)
            for running in news.running:
                self._hear_running(batch, Running(*running))
            if news.unstarted or news.running:
                batch.free_unused_places()
        if not batch.claims:
            self.batches.remove(batch)
            self._spare_locks += [(batch.owner, batch.lock)] if batch.lock else []

    def _hear_results(self, batch: RunningBatch, results: Sequence[Message]) -> None:
        endings, unusual, size = batch.take_results(results, self.pool.timings)
        for at in unusual:
            claim, outcome = endings[at]
            assert outcome
            endings[at] = Ending(claim, self._unusual_outcome(claim.task, Result(*results[at]), outcome))
        for claim, outcome in endings if batch.shown or self.reporter.observers else ():
            if batch.shown.pop(claim.task.id, None) is not None:
                self._to_show[batch.owner].pop(claim.task.id, None)
            elif outcome:
                self.reporter.run_started(claim)
        self._pending.endings_of(batch.owner).extend(endings)
        self._unsaved_output += size
        if batch.plan.kind.shared:  # claiming for each single place would cost more than it gains
            self._shared_ends += len(results)
            self.changes += self._shared_ends * 8 >= batch.plan.width

    def _unusual_outcome(self, task: Task, result: Result, outcome: Outcome) -> Outcome | None:
        if result.in_sentry:
            self._in_sentry.add(task.id)
        if result.status == TERMINATED:  # at a shutdown, init signals the workers along with the tick
            return outcome._replace(status="lost" if self._shutdown.requested else "failed")
        if result.status == CRASHED:
            return outcome._replace(status="lost", crashed_among=2)
        if result.status != UNFIT:
            return outcome
        young = task.next_run_at and outcome.started_at - task.next_run_at < LEFT_FOR_OTHER_CODE
        if task.by_hand or self.context.inline or not young:
            return outcome._replace(status="failed")
        log.info("%s is left for newer code: %s", task.name, result.error)
        self.unfit.append(task)
        return None

    def _hear_running(self, batch: RunningBatch, running: Running) -> None:
        if (claim := batch.claims.get(running.task_id)) is None:
            return
        if running.task_id not in batch.shown:
            batch.shown[running.task_id] = running.started
            self.reporter.run_started(claim)
            self.pool.timings.record_unfinished(function_of(claim.task), clock() - running.started)
            self.changes += not batch.plan.kind.shared  # more workers may be called for
        self._to_show[batch.owner][running.task_id] = claim, batch.live_outcome(running)

    def _lose(self, batch: RunningBatch) -> None:
        company = sum(not losses.is_bystander(t.one_off, t.last_status, t.losses) for t in self.tasks())
        self._to_show.pop(batch.owner, None)
        for claim in batch.claims.values():
            began = claim.task.claimed_at or claim.slot.scheduled_for
            self.end(
                batch.owner, claim, Outcome("lost", began, error="its guardian died", crashed_among=max(company, 1))
            )
        batch.claims.clear()

    # Saving

    def save(self, *, in_backlog: bool) -> None:
        """Writes what has happened. After an error, the next call goes on from there.

        In a backlog, outcomes gather for a moment, and go over a second connection while the tick claims more.
        """
        db = self.context.db
        while self._doubtful:
            owner, number, ids = self._doubtful[-1]
            for task in claims.claimed(db, owner.token, number, ids):
                self.hand_back(owner, task)
            self._doubtful.pop()
        while self._spare_locks:
            owner = self._spare_locks[0][0]
            leases.release(db, owner.token, [lock for holder, lock in self._spare_locks if holder == owner])
            self._spare_locks = [spare for spare in self._spare_locks if spare[0] != owner]
            self.changes += 1
        self._save_outcomes(in_backlog and self.running)
        for owner in list(self._to_show):
            with suppress(Refused):  # the outcome is saved with less, and that is reported
                if self._to_show[owner]:
                    claims.announce(db, owner, list(self._to_show[owner].values()))
            del self._to_show[owner]
        self._obey_cancels()

    def _save_outcomes(self, in_backlog: bool) -> None:
        pending, db = self._pending, self.context.db
        self._collect(wait=pending.new_count >= 4 * _GATHER_COUNT or self._unsaved_output > 4 * BATCH_BYTES)
        if not pending.is_writing and not (
            in_backlog
            and pending.waited < _GATHER_FOR
            and pending.new_count < _GATHER_COUNT
            and self._unsaved_output < BATCH_BYTES
        ):
            on_thread = in_backlog and db.can.row_locks and pending.new_count > 0 and not self.context.inline
            if on_thread:
                self._used_thread = clock()
                db.pool.share_one_connection(False)
            self._unsaved_output = 0
            pending.write(on_thread=on_thread)
            self._collect()
        if not pending.is_writing and clock() - self._used_thread > 0.5:
            db.pool.share_one_connection(True)

    def _collect(self, *, wait: bool = False) -> None:
        if (written := self._pending.collect(wait=wait)) is None:
            return
        self.reporter.runs_saved(written.runs, self._in_sentry)
        if self._in_sentry:
            self._in_sentry -= {run.task_id for run in written.runs}
        for problem in written.problems:
            self.reporter.problem(problem)
        self._in_doubt |= written.abandoned
        self.changes += bool(written.released)
        self.recurring_saved += None in map(attrgetter("options"), written.runs)  # only a one-off's run has options
        if written.error:
            raise written.error

    def _obey_cancels(self) -> None:
        if clock() - self._cancels_checked >= _CANCEL_CHECK_EVERY:
            self._cancels_checked = clock()
            running = {id: batch.id for batch in self.batches for id in batch.shown}
            for id in claims.cancelled(self.context.db, running) if running else ():
                self.pool.link.stop_run(running[id], id, "cancelled", "cancelled by an operator")

    @property
    def save_within(self) -> float:
        """How soon `save` should be called again."""
        return 0.003 if self._pending.is_writing else 0.02 if self.unsaved else 0.25

    def has_lapsed(self) -> bool:
        if lapsed := self.leases.lapsed:
            self.reporter.problem("this tick could not renew its lease in time, so its runs were stopped")
        return lapsed

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failed: object, *_: object) -> None:
        """Ends every process, and only then the leases."""
        self._pending.collect(wait=True)
        self.leases.stop()
        self.pool.close()
        self.leases.release(in_doubt=bool(failed) or self._in_doubt)
        self.context.db.pool.share_one_connection(False)
