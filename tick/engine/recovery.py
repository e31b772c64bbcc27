"""Takes over from ticks that died, froze or lost the database."""

from collections.abc import Callable, Collection, Sequence
from datetime import datetime

from tick.errors import Busy, Invalid
from tick.model import Claim, Outcome, Owner, Run, Slot, Spec, Status, Task
from tick.schedule import slots
from tick.store import bulk, claims, leases, runs
from tick.store.claims import Ending
from tick.store.database import Database
from tick.store.leases import Lease
from tick.tasks.context import Context

_LOST = "its tick died, froze or lost the database; the task may have run in part, in whole or not at all"


def recover(context: Context, own: Collection[str], finished: Callable[[Sequence[Run]], None]) -> datetime | None:
    """Recovers each lease that can be taken by now. Returns when the next marked one can be."""
    db = context.db
    pending = []
    for lease in leases.expired(db):
        if lease.token in own:
            continue
        try:
            if lease.dead or _kill(db, lease):
                _take_over(context, lease, finished)
            elif not db.file:
                pending.append(_grace_ends(db, lease))
        except Busy:
            continue  # its owner, or another recoverer, is at work on it
    stray_tokens, stray_runs = claims.strays(db)
    for token in stray_tokens:
        leases.end(db, token)
    if stray_runs:
        runs.close_as_lost(db, stray_runs, _LOST)
    return min(filter(None, pending), default=None)


def _kill(db: Database, lease: Lease) -> bool:
    if db.file:
        from tick.workers import proof

        return not proof.is_held(db.file, lease.token) and leases.kill(db, lease.token, graced=False)
    return lease.take_at is not None and leases.kill(db, lease.token, graced=True)


def _grace_ends(db: Database, lease: Lease) -> datetime | None:
    mark = lease.mark or leases.mark(db, lease.token)
    return lease.take_at or (leases.start_grace(db, lease.token, mark, lease.seconds) if mark else None)


def _take_over(context: Context, lease: Lease, finished: Callable[[Sequence[Run]], None]) -> None:
    db = context.db
    if held := claims.held_by(db, lease.token):
        with leases.temporary(db, db.settings.lease) as token:
            for ids in bulk.chunks(held, 500):
                leases.renew(db, token, db.settings.lease)
                adopted = claims.adopt(db, lease.token, token, ids)
                finished(_settle(context, Owner(token, lease.host, lease.trigger), adopted, alone=len(held) == 1))
        if claims.held_by(db, lease.token):
            return  # someone is writing to those rows; the next look finds the lease still here
    leases.end(db, lease.token)


def _settle(context: Context, owner: Owner, adopted: Sequence[Task], *, alone: bool) -> list[Run]:
    lost = []
    for task in adopted:
        claim = _claim_of(context, task)
        started_at = task.claimed_at or claim.slot.scheduled_for
        lost.append((claim, Outcome(Status.LOST, started_at, error=_LOST, crashed=True, alone=alone)))
    recorded = claims.record_lost(context.db, owner, lost)
    endings = [Ending(claim, _standing(outcome, recorded.get(claim.task.id))) for claim, outcome in lost]
    while endings:
        endings = claims.finish(context.db, owner, endings, updater(context), recorded=True).blocked
        if endings and context.db.can.transactions:
            raise Busy("a task that is being recovered is locked")
    return [run for run in recorded.values() if run.status == Status.LOST]


def _claim_of(context: Context, task: Task) -> Claim:
    claimed_at = task.claimed_at
    assert claimed_at
    try:
        spec = context.policy(task)
    except Invalid:
        return Claim(task._replace(moved=1), Spec(), Slot(task.slot or claimed_at))
    return Claim(task, spec, Slot(claimed_at, extra=True) if task.by_hand else slots.take(task, spec, claimed_at, None))


def _standing(lost: Outcome, run: Run | None) -> Outcome:
    """The outcome to apply: the one that the dead tick had already recorded, if it had."""
    if run is None or run.status == Status.LOST:
        return lost
    duration = run.duration or 0.0
    later = (run.retry_at - run.started_at).total_seconds() - duration if run.retry_at else None
    return Outcome(
        run.status, run.started_at, duration, run.error, later=later if run.status == Status.SKIPPED else None
    )


def updater(context: Context) -> Callable[[Claim, Task], Claim]:
    """Brings a claim up to date with its row, which someone changed while it was held."""

    def update(claim: Claim, task: Task) -> Claim:
        if task.next_run_at is None and claim.task.next_run_at is not None:  # it is to be planned afresh
            task = task._replace(moved=1)
        try:
            return Claim(task, context.policy(task), claim.slot)
        except Invalid:  # its times stay as they are, and the next claim sets it aside
            return Claim(task._replace(moved=1), claim.spec, claim.slot)

    return update
