"""Drops old history, old failed one-offs and expired keys, and what is left of hosts and code that are long gone.

Most ticks find nothing to drop, so what deletes is imported late.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from functools import partial
from typing import TypeVar

from tick.errors import Busy, Refused
from tick.model import Host
from tick.store import problems, prunable
from tick.store.database import Database
from tick.tasks.context import Context

T = TypeVar("T")

BATCH = 2000
ALLOWANCE = 20_000
"""Rows of each kind that one tick may drop beyond twice the runs it wrote, so that pruning outpaces the inserts."""

_HOUR = timedelta(hours=1)


def prune(context: Context, tick: Host, written: int) -> None:
    db, settings, now = context.db.with_patience(0), context.settings, tick.last_tick_at
    good, bad = (now - timedelta(seconds=age) for age in (settings.keep_runs, settings.keep_failures))
    allowed = ALLOWANCE + 2 * written
    with _step(db, "runs"):
        for ids in _batches(partial(prunable.old_runs, db, good, bad, settings.keep_count), allowed):
            from tick.store.pruning import delete_runs

            delete_runs(db, ids)
    with _step(db, "failed one-offs"):
        for ids in _batches(partial(prunable.old_failed, db, bad), allowed):
            from tick.store.pruning import delete_failed

            delete_failed(db, ids, bad)
    with _step(db, "keys"):
        for keys in _batches(partial(prunable.expired_keys, db, now), allowed):
            from tick.store.pruning import delete_keys

            delete_keys(db, keys, now)
    with _step(db, "hosts and retired tasks"):
        # The time is stored once the work is done, so that the next tick makes up for one that could not do it.
        last = prunable.last_housekeeping(db)
        if last is None or abs(now - last) >= _HOUR:
            if last:
                _forget(db, now - timedelta(seconds=settings.forget_hosts), bad)
            prunable.note_housekeeping(db, now)


@contextmanager
def _step(db: Database, what: str) -> Iterator[None]:
    """A step that meets a lock is left to the next tick. Neither that nor a refusal holds up the other steps."""
    with suppress(Busy):
        try:
            yield
        except Refused as error:
            problems.put(db, "pruning", what, f"old {what} cannot be deleted: {error}")


def _batches(find: Callable[[int], Sequence[T]], allowed: int) -> Iterator[Sequence[T]]:
    while allowed > 0 and (found := find(BATCH)):
        yield found
        allowed -= len(found)


def _forget(db: Database, hosts_before: datetime, code_before: datetime) -> None:
    from tick.store import claims, health, pruning, tasks
    from tick.store.lanes import Lane

    claims.expose_orphans(db)
    pruning.forget(db, hosts_before, code_before)
    gone = tasks.stray_copies(db, {host.host for host in health.hosts(db)}, hosts_before)
    gone += [task for task in tasks.in_lane(db, Lane.RETIRED) if task.held_since and task.held_since < code_before]
    if gone:
        tasks.update(db, [], gone)
