"""Takes over from ticks that died, froze or lost the database."""

from collections.abc import Collection, Sequence
from datetime import datetime

from tick.engine.pending_writes import PendingWrites
from tick.engine.report import Reporter
from tick.errors import Busy, Invalid, Refused
from tick.model import Claim, Outcome, Owner, Run, Slot, Spec, Status, Task
from tick.schedule import losses, slots
from tick.schedule.settle import as_completed
from tick.store import bulk, claims, leases, runs
from tick.store.claims import Ending
from tick.store.database import Database
from tick.store.leases import Lease
from tick.tasks.context import Context
from tick.workers import alive_file

_LOST = "its tick died, froze or lost the database; the task may have run in part, in whole or not at all"
_AT_ONCE = 2000


def recover(context: Context, own: Collection[str], reporter: Reporter) -> datetime | None:
    """Recovers each lease that can be taken by now. Returns when the next marked one can be."""
    db = context.db
    pending = []
    for lease in leases.expired(db):
        if lease.token in own:
            continue
        try:
            if lease.dead or _declare_dead(db, lease):
                _take_over(context, lease, reporter)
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


def _declare_dead(db: Database, lease: Lease) -> bool:
    if db.file:
        return not alive_file.is_held(db.file, lease.token) and leases.kill(db, lease.token, graced=False)
    return lease.take_at is not None and leases.kill(db, lease.token, graced=True)


def _grace_ends(db: Database, lease: Lease) -> datetime | None:
    mark = lease.mark or leases.mark(db, lease.token)
    return lease.take_at or (leases.start_grace(db, lease.token, mark, lease.seconds) if mark else None)


def _take_over(context: Context, lease: Lease, reporter: Reporter) -> None:
    db = context.db
    of_its_tick = claims.held_by_tick(db, lease.token)
    if held := [each.id for each in of_its_tick if each.token == lease.token]:
        company = [each for each in of_its_tick if not losses.is_bystander(each.one_off, each.last_status, each.losses)]
        among = max(len(company) + leases.is_shared(db, lease.token), 1)
        if any(each.token == lease.token for each in company):
            leases.note_shared(db, lease.token)
        with leases.temporary(db, db.settings.lease, lease) as token:
            owner, todo = Owner(token, lease.host, lease.trigger), list(bulk.chunks(held, _AT_ONCE))
            while todo:
                ids = todo.pop()
                leases.renew(db, token, db.settings.lease)
                try:
                    adopted = claims.adopt(db, lease.token, token, ids)
                except Refused as refusal:
                    todo += bulk.chunks(ids, (len(ids) + 1) // 2) if len(ids) > 1 else ()
                    if len(ids) == 1:
                        reporter.problem(f"the task with the id {ids[0]} cannot be recovered: {refusal}")
                else:
                    _settle(context, owner, adopted, among, reporter)
        if any(each.token == lease.token for each in claims.held_by_tick(db, lease.token)):
            return  # someone is writing to those rows; the next look finds the lease still here
    leases.end(db, lease.token)


def _settle(context: Context, owner: Owner, adopted: Sequence[Task], among: int, reporter: Reporter) -> None:
    lost = []
    for task in adopted:
        claim = _claim_of(context, task)
        outcome = Outcome(Status.LOST, task.claimed_at or claim.slot.scheduled_for, error=_LOST, crashed_among=among)
        lost.append((claim, as_completed(outcome) if task.completed else outcome))
    recorded = _record(context.db, owner, lost, reporter)
    pending = PendingWrites(context, recorded=True)
    pending.endings_of(owner).extend(
        Ending(claim, _standing(outcome, recorded.get(claim.task.id))) for claim, outcome in lost
    )
    while pending.count:
        pending.write()
        written = pending.collect()
        for problem in written.problems if written else ():
            reporter.problem(problem)
        if written and written.error:
            raise written.error
        if (written and written.abandoned) or (pending.count and context.db.can.transactions):
            raise Busy("a task that is being recovered cannot be written")
    reporter.runs_saved([run for run in recorded.values() if run.error and run.error.endswith(_LOST)])


def _record(
    db: Database, owner: Owner, lost: Sequence[tuple[Claim, Outcome]], reporter: Reporter
) -> dict[int | None, Run]:
    """A run that history refuses is left out of it, and its task is recovered all the same."""
    try:
        return claims.record_lost(db, owner, lost)
    except Refused as refusal:
        if len(lost) == 1:
            reporter.problem(f"a lost run of {lost[0][0].task.name} is missing from history: {refusal}")
            return {}
    middle = len(lost) // 2
    return _record(db, owner, lost[:middle], reporter) | _record(db, owner, lost[middle:], reporter)


def _claim_of(context: Context, task: Task) -> Claim:
    claimed_at = task.claimed_at
    assert claimed_at
    try:
        spec = context.policy(task)
    except Invalid:
        return Claim(task._replace(moved=1), Spec(), Slot(task.slot or claimed_at))
    if task.by_hand:
        return Claim(task, spec, Slot(claimed_at, extra=True))
    if task.next_run_at is None or task.next_run_at > claimed_at:  # plain SQL has given it another time since
        return Claim(task._replace(moved=1), spec, Slot(claimed_at))
    return Claim(task, spec, slots.take(task, spec, claimed_at, None))


def _standing(lost: Outcome, run: Run | None) -> Outcome:
    """The outcome to apply: the one that the dead tick had already recorded, if it had."""
    if run is None or run.status == Status.LOST or lost.status == Status.OK:
        return lost
    duration = run.duration or 0.0
    later = (run.retry_at - run.started_at).total_seconds() - duration if run.retry_at else None
    later = later if run.status == Status.SKIPPED else None
    return Outcome(run.status, run.started_at, duration, run.error, later=later, final=run.retry_at is None)
