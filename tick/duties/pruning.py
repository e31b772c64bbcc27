"""Drops old history, and what is left of hosts and declarations that are long gone."""

from datetime import datetime, timedelta

from tick.duties.context import Context
from tick.store import meta, runs, tasks
from tick.store.tables import Lane

BATCH = 2000
ALLOWANCE = 20_000
"""Runs that one tick may drop beyond twice as many as it wrote, so that pruning outpaces the inserts."""


def prune(context: Context, now: datetime, written: int) -> int:
    settings = context.settings
    good, bad = (now - timedelta(seconds=age) for age in (settings.keep_runs, settings.keep_failures))
    dropped = 0
    while dropped < ALLOWANCE + 2 * written and (
        ids := runs.prunable(context.db, good, bad, settings.keep_count, BATCH)
    ):
        runs.delete(context.db, ids)
        dropped += len(ids)
    return dropped


def forget(context: Context, now: datetime) -> None:
    db, settings = context.db, context.settings
    long_ago = now - timedelta(seconds=settings.keep_failures)
    meta.forget(db, now - timedelta(seconds=settings.forget_hosts), long_ago)
    gone = tasks.copies_without(db, {host.host for host in meta.hosts(db)})
    gone += [task for task in tasks.in_lane(db, Lane.RETIRED) if (task.held_since or now) < long_ago]
    if gone:
        tasks.update(db, [], gone)
