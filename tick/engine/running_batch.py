"""Claims that a worker has been given: what it is told to do, and what its results mean for them."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from operator import attrgetter
from typing import NamedTuple

from tick.engine.batches import PlannedBatch
from tick.engine.timings import Timings, function_of
from tick.model import Claim, Outcome, Owner, quick
from tick.registry import BUILT_IN
from tick.schedule import checkpoints
from tick.store.claims import Ending
from tick.workers.messages import Message, Order, Running, clock


class Ended(NamedTuple):
    endings: list[Ending]
    unusual: list[int]  # the positions of those that are not `ok`
    size: int  # roughly their bytes of parameters and output


class RunningBatch:
    def __init__(
        self, plan: PlannedBatch, owner: Owner, claims: Sequence[Claim], epoch: datetime, lock: str | None
    ) -> None:
        """`epoch` is the database's time at zero on `clock`, and `lock` is that of the batch's group."""
        self.plan, self.owner, self.lock, self._epoch = plan, owner, lock, epoch
        self.claims = {claim.task.id: claim for claim in claims}  # until their jobs end
        self.shown: dict[int, float] = {}  # the tasks that history shows as running, and when they started
        self.began = clock()
        self.id = 0

    def order(self, *, stream: bool) -> Order:
        first, kind = next(iter(self.claims.values())).task, self.plan.kind
        return Order(
            trigger=first.by_hand or self.owner.trigger,
            token=self.owner.token,
            claim=first.claim,
            timed=any(map(attrgetter("spec.timeout"), self.claims.values())),
            slow_after=self.plan.slow_after,
            queue=kind.shared and (self.lock or kind.shared),
            width=self.plan.width,
            stream=stream,
        )

    def jobs(self) -> list[Message]:
        """The fields of `Job`, as plain tuples."""
        claims, recurring = list(self.claims.values()), self.plan.kind.recurring
        keys = map(checkpoints.key, claims) if recurring else [checkpoints.ONE_OFF] * len(claims)
        retried = not (recurring and claims[0].task.by_hand)
        # fmt: off
        return [
            (
                t.id, t.name, t.action, t.params, slot.scheduled_for.timestamp(), t.attempt, slot.merged,
                retried and t.retried < spec.retries, key, t.checkpoints, spec.timeout, spec.when, spec.user,
                spec.timezone,
            )
            for (t, spec, slot), key in zip(claims, keys, strict=True)
        ]
        # fmt: on

    def take_results(self, results: Sequence[Message], timings: Timings) -> Ended:
        """Ends the claims of these results. Every run goes through this loop, so it makes few calls."""
        endings: list[Ending] = []
        unusual = []
        zero, claims, recurring = self._epoch.timestamp(), self.claims, self.plan.kind.recurring
        from_timestamp = datetime.fromtimestamp
        durations: dict[str, list[float]] = defaultdict(list)
        sizes: dict[str, int] = defaultdict(int)
        for id, status, started, duration, error, value, later, final, _, output, progress in results:
            claim, began = claims.pop(id), from_timestamp(zero + started, UTC)
            if status != "ok":
                unusual.append(len(endings))
            outcome = quick(Outcome, (status, began, duration, error, output, value, later, final, progress, 0))
            endings.append(quick(Ending, (claim, outcome)))
            task = claim.task
            function = function_of(task) if recurring and task.action in BUILT_IN else task.action
            durations[function].append(duration)
            if error or output or value:
                sizes[function] += len(error or "") + len(output or "") + len(value or "")
        for function, seconds in durations.items():
            timings.record(function, sum(seconds), sizes.get(function, 0), len(seconds))
        return Ended(endings, unusual, sum(sizes.values()) + self.size_of(len(endings)))

    def live_outcome(self, running: Running) -> Outcome:
        began = self._epoch + timedelta(0, running.started)
        return Outcome("running", began, output=running.output, progress=running.progress)

    def size_of(self, count: int) -> int:
        """Roughly the bytes of that many of its tasks."""
        return self.plan.size * count // len(self.plan.ids)

    def free_unused_places(self) -> None:
        """The places of functions whose tasks have ended or were handed back."""
        if not self.plan.kind.shared:
            self.plan.functions = {function_of(claim.task) for claim in self.claims.values()}
