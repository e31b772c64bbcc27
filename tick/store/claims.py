"""Winning, finishing and recovering claims. This is the whole concurrency argument.

A tick first writes a *lease*: a row with a random token and an expiry, which it keeps renewing. A task is
claimed while its row carries a token, and a lock is held while its row does.

1. One owner. A token is stamped only on a row that was just read as due and unclaimed, only if the row's version
   is still the one read, and only while the lease stands. Every write to a task raises its version. Row locks or
   lock rows (`_win`) keep ticks from racing for the same rows in the first place.
2. One outcome. Finishing starts from the rows that still carry the token. It records the runs, then changes the
   tasks by version, then drops their locks. Cut off anywhere on MyISAM, that leaves a claimed task whose outcome
   is either recorded, and will be applied by recovery, or not, and will be recorded as lost. A unique key on the
   claim's number decides between a late owner and its recoverer.
3. No overlap. Only a dead lease loses its tasks, and a lease dies only after its owner's runs have been stopped
   (`leases.grace`, `engine/lease_renewal.py`). The recoverer moves them under its own token and finishes them as any
   other claim, so a recoverer that dies is recovered in turn.
4. Done once. A run may mark its own task as completed (`run_marks.py`). That raises the version too, so whoever
   finishes the claim reads the row again, and takes the run for a success whatever became of it afterwards.
"""

from collections.abc import Callable, Collection, Sequence
from datetime import datetime
from itertools import repeat
from operator import add
from typing import Any, NamedTuple

import sqlalchemy as sa

from tick.model import Claim, Hold, Outcome, Owner, Run, Status, Task, quick
from tick.schedule.settle import RELEASED, as_completed, settle
from tick.store import bulk, leases, meta, runs, workloads
from tick.store.database import Tx, reading, writing
from tick.store.tables import lease, lock, run, task
from tick.store.tasks import ONE_OFF, TASK_COLUMNS

_MOST_IDS = 100
_NEXT_VERSION = task.c.version + 1
_TO_STAMP = (*TASK_COLUMNS[: Task._fields.index("version")], _NEXT_VERSION)
"""A task as it will be once it is claimed, less the claim."""


class Ending(NamedTuple):
    claim: Claim
    outcome: Outcome | None  # None hands the claim back


class Finished(NamedTuple):
    runs: list[Run]
    blocked: list[Ending]  # still claimed, because someone else is writing to the row; to be tried again


class HeldTask(NamedTuple):
    id: int
    token: str
    one_off: bool
    last_status: str | None
    losses: int | None


class _Sorted(NamedTuple):
    """Ended claims, by what has become of their rows."""

    ours: Sequence[Ending]
    changed: dict[int, Claim]  # those of ours whose rows someone has written to, as they are now
    blocked: list[Ending]
    removed: list[Ending]


def _lock_name(task_id: int) -> str:
    return f"task:{task_id}"


def _carries(token: str) -> sa.ColumnElement[bool]:
    return task.c.token == token


def _claimable(now: datetime, by_hand: bool) -> sa.ColumnElement[bool]:
    due = task.c.mode != "disabled" if by_hand else (task.c.mode == "auto") & task.c.hold.is_(None)
    return task.c.token.is_(None) & ~meta.PAUSED & (due if by_hand else due & (task.c.next_run_at <= now))


def _select(tx: Tx, ids: Collection[int], *columns: sa.ColumnElement[Any]) -> sa.Select[Any]:
    query = sa.select(*(columns or TASK_COLUMNS)).where(tx.among(task.c.id, ids))
    return query.with_hint(task, "FORCE INDEX (PRIMARY)", "mysql")


def _win(tx: Tx, token: str, ids: Sequence[int], claimable: sa.ColumnElement[bool]) -> Sequence[tuple[Any, ...]]:
    """The two strategies. They differ in nothing else."""
    if tx.db.can.row_locks:
        return tx.tuples(_select(tx, ids, *_TO_STAMP).where(claimable).with_for_update(skip_locked=True))
    locked = leases.acquire(tx, token, [_lock_name(id) for id in ids])
    return tx.tuples(_select(tx, [id for id in ids if _lock_name(id) in locked], *_TO_STAMP).where(claimable))


@writing
def claim(
    tx: Tx,
    token: str,
    number: int,
    ids: Sequence[int],
    now: datetime,
    by_hand: str | None = None,
    workload: tuple[Collection[str], workloads.Workload] | None = None,
) -> list[Task]:
    """Claims those of the tasks that are still free and due. After an error, `claimed` tells what came of it."""
    if workload:
        workloads.publish(tx, *workload)
    marks = (token, number, now, by_hand)
    rows = _win(tx, token, ids, _claimable(now, bool(by_hand)))
    won = list(map(quick, repeat(Task), map(add, rows, repeat(marks))))
    stamp = task.update().values(token=token, claim=number, claimed_at=now, by_hand=by_hand, version=_NEXT_VERSION)
    unchanged = bulk.by_version(tx, won, _NEXT_VERSION)
    stamped = sum(tx.count(stamp.where(same, leases.alive(tx, token))) for same in unchanged)
    return won if stamped == len(ids) and tx.db.can.transactions else claimed(tx, token, number, ids)


@writing
def claimed(tx: Tx, token: str, number: int, ids: Sequence[int]) -> list[Task]:
    """Reads back which of the tasks a claim won, and drops its locks on the others."""
    mine = tx.records(Task, _select(tx, ids).where(_carries(token), task.c.claim == number))
    _unlock(tx, token, set(ids) - {t.id for t in mine})
    return mine


def _unlock(tx: Tx, token: str, ids: Collection[int]) -> None:
    if not tx.db.can.row_locks:
        leases.release(tx, token, [_lock_name(id) for id in ids])


def _owned(tx: Tx, token: str, ids: Collection[int]) -> dict[int, int]:
    """The versions of the tasks that still carry the token, locked until the transaction ends."""
    # Plain SQL raises no version when it gives a task a later time, or none so that it is planned again.
    version = sa.case((task.c.next_run_at <= task.c.claimed_at, task.c.version), else_=-task.c.version)
    query = _select(tx, ids, task.c.id, version).where(_carries(token))
    if tx.db.can.transactions:
        query = query.with_for_update(skip_locked=tx.db.can.row_locks)
    return dict(tx.tuples(query))


@writing
def announce(tx: Tx, owner: Owner, started: Sequence[tuple[Claim, Outcome]]) -> dict[int, int]:
    """Shows runs in history while they go on, with their output so far. Returns their ids, by task id."""
    # The tasks' rows are left alone, since a run's own transaction may be holding one.
    if not tx.scalar(sa.select(leases.alive(tx, owner.token))):
        return {}
    return runs.show_running(tx, [runs.of(owner, claim, live) for claim, live in started])


@writing
def finish(
    tx: Tx, owner: Owner, endings: Sequence[Ending], reread: Callable[[Claim, Task], Claim], *, recorded: bool = False
) -> Finished:
    """Records outcomes and releases claims. `reread` brings a claim up to date with a row that changed during it."""
    ours, changed, blocked, removed = _sort(tx, owner, endings, reread)
    history, updates, deletes = [], [], []
    for claim, outcome in ours:
        current = claim
        if changed and claim.task.id in changed:
            current = changed[claim.task.id]
            outcome = _outcome_given(current.task, outcome)
        changes, passed, retry_at = settle(current, outcome)
        if outcome:
            history.append(runs.of(owner, claim, outcome, passed, retry_at))
        if changes is None:
            deletes.append(current.task)
        else:
            updates.append((current.task, changes))
    if not recorded:
        history += _of_removed(tx, owner, removed)
        history = _record(tx, history)
    if not bulk.update_tasks(tx, updates) & bulk.delete_tasks(tx, deletes):
        kept = _owned(tx, owner.token, [claim.task.id for claim, _ in ours])
        blocked += [ending for ending in ours if ending.claim.task.id in kept]
        history = [row for row in history if row.task_id not in kept]
    if not tx.db.can.row_locks:
        _unlock(tx, owner.token, {claim.task.id for claim, _ in endings} - {claim.task.id for claim, _ in blocked})
    return Finished(history, blocked)


def _sort(tx: Tx, owner: Owner, endings: Sequence[Ending], reread: Callable[[Claim, Task], Claim]) -> _Sorted:
    """Locks the rows that are still ours. A claim that has been taken over is in none of the lists."""
    claimed_as = {task.id: task.version for (task, _, _), _ in endings}
    versions = _owned(tx, owner.token, claimed_as)
    if versions == claimed_as:
        return _Sorted(endings, {}, [], [])
    differing = [id for id in claimed_as if versions.get(id) != claimed_as[id]]
    rows = {row.id: row for row in tx.records(Task, _select(tx, differing))}
    ours, changed, blocked, removed = [], {}, [], []
    for ending in endings:
        id = ending.claim.task.id
        if id not in versions:
            if id not in rows:
                removed.append(ending)
            elif rows[id].token == owner.token:
                blocked.append(ending)
        elif id not in rows:
            ours.append(ending)
        elif rows[id].claim == ending.claim.task.claim:
            ours.append(ending)
            changed[id] = reread(ending.claim, rows[id])
    return _Sorted(ours, changed, blocked, removed)


def _outcome_given(row: Task, outcome: Outcome | None) -> Outcome | None:
    """The outcome, in the light of what was written to the row during the claim."""
    if outcome is None and row.cancelled and row.claimed_at:
        return Outcome(Status.CANCELLED, row.claimed_at, error="cancelled before it started")
    return as_completed(outcome) if outcome and row.completed else outcome


def _of_removed(tx: Tx, owner: Owner, removed: Sequence[Ending]) -> list[Run]:
    """A task that was deleted during its run still gets its history, unless a recoverer has taken that over."""
    rows = [runs.of(owner, claim, outcome) for claim, outcome in removed if outcome]
    return runs.unrecorded(tx, rows) if rows and tx.scalar(sa.select(leases.alive(tx, owner.token))) else []


def _record(tx: Tx, history: list[Run]) -> list[Run]:
    """Returns the runs with the ids of those that failed for good, which an operator will want to retry."""
    runs.record(tx, history)
    return runs.with_ids(tx, history, [row for row in history if row.status != "ok" and not row.retry_at][:_MOST_IDS])


@writing
def set_aside(tx: Tx, owner: Owner, ending: Ending, cause: str, *, recorded: bool) -> Finished:
    """Releases a claim whose end the database refuses, and keeps the task from running again."""
    claim, outcome = ending
    if not _owned(tx, owner.token, [claim.task.id]):
        return Finished(
            [], [ending] * len(tx.column(_select(tx, [claim.task.id], task.c.id).where(_carries(owner.token))))
        )
    history = _record(tx, [runs.of(owner, claim, outcome)]) if outcome and not recorded else []
    ended = f"its run ended {outcome.status}, but that" if outcome else "handing it back"
    changes = RELEASED | {"hold": Hold.SET_ASIDE.value, "problem": f"{ended} could not be saved: {cause}"}
    tx.execute(
        task.update().where(task.c.id == claim.task.id, _carries(owner.token)).values(**changes, version=_NEXT_VERSION)
    )
    _unlock(tx, owner.token, [claim.task.id])
    return Finished(history, [])


@writing
def record_only(tx: Tx, owner: Owner, endings: Sequence[Ending]) -> list[Run]:
    """Records outcomes and keeps the claims, for recovery to apply once their rows are no longer locked."""
    if not tx.scalar(sa.select(leases.alive(tx, owner.token))):
        return []
    rows = [runs.of(owner, claim, outcome, 0, settle(claim, outcome).retry_at) for claim, outcome in endings if outcome]
    return _record(tx, runs.unrecorded(tx, rows))


@reading
def cancelled(tx: Tx, ids: Collection[int]) -> list[int]:
    return tx.column(_select(tx, ids, task.c.id).where(task.c.cancelled == 1))


@reading
def held_by_tick(tx: Tx, token: str) -> list[HeldTask]:
    """The tasks under all the leases of one tick. This scans the table, which is the price of cheap claims."""
    query = sa.select(task.c.id, task.c.token, ONE_OFF.label("one_off"), task.c.last_status, task.c.losses)
    return list(map(HeldTask._make, tx.rows(query.where(leases.same_tick(task.c.token, token)))))


@writing
def adopt(tx: Tx, dead: str, token: str, ids: Sequence[int]) -> list[Task]:
    """Moves a dead lease's tasks under a living one."""
    free = _owned(tx, dead, ids)
    given = {"claim": leases.random_number(), "claimed_at": tx.now()}  # for a token that no tick stamped
    stamp = {key: sa.func.coalesce(task.c[key], sa.literal(given[key], task.c[key].type)) for key in given}
    move = task.update().where(tx.among(task.c.id, free), _carries(dead), leases.alive(tx, token))
    tx.execute(move.values(token=token, version=_NEXT_VERSION, **stamp))
    return tx.records(Task, _select(tx, ids).where(_carries(token)))


@writing
def record_lost(tx: Tx, owner: Owner, lost: Sequence[tuple[Claim, Outcome]]) -> dict[int | None, Run]:
    """Records runs as lost unless they have an outcome, and returns the outcomes that stand, by task id."""
    owned = _owned(tx, owner.token, [claim.task.id for claim, _ in lost])
    rows = [runs.of(owner, *ending, 0, settle(*ending).retry_at) for ending in lost if ending[0].task.id in owned]
    runs.record(tx, runs.unrecorded(tx, rows), keep_shown=True)
    return {row.task_id: row for row in runs.outcomes(tx, rows)}


@reading
def strays(tx: Tx) -> tuple[list[str], list[int]]:
    """Tokens of locks, and ids of running runs, that outlived both their lease and their task's claim."""
    still_claimed = sa.select(task.c.id).where(task.c.id == run.c.task_id, task.c.claim == run.c.claim).exists()
    running = sa.select(run.c.id).where(run.c.status == Status.RUNNING.value, leases.gone(run.c.token), ~still_claimed)
    return tx.column(sa.select(lock.c.token).where(leases.gone(lock.c.token)).distinct()), tx.column(running)


@writing
def expose_orphans(tx: Tx) -> None:
    """Gives a dead lease to each token that has none, as after a partial restore, so that recovery finds it."""
    orphans = tx.column(sa.select(task.c.token).where(task.c.token.is_not(None), leases.gone(task.c.token)).distinct())
    rows = [leases.Lease(token, "unknown", "unknown", 1, tx.now(), None, None, 1) for token in orphans]
    bulk.insert(tx, lease, leases.Lease._fields, rows, ignore=True)
