"""Drops old history, and what is left of hosts and declarations that are long gone."""

from datetime import datetime, timedelta

from tick.model import Host
from tick.store import prunable
from tick.store.database import Database
from tick.tasks.context import Context

BATCH = 2000
ALLOWANCE = 20_000
"""Runs that one tick may drop beyond twice as many as it wrote, so that pruning outpaces the inserts."""


def prune(context: Context, tick: Host, written: int) -> None:
    db, settings, now = context.db.with_patience(0), context.settings, tick.last_tick_at
    good, bad = (now - timedelta(seconds=age) for age in (settings.keep_runs, settings.keep_failures))
    allowed = ALLOWANCE + 2 * written
    while allowed > 0 and (ids := prunable.prunable(db, good, bad, settings.keep_count, BATCH)):
        from tick.store import runs

        runs.delete(db, ids)
        allowed -= len(ids)
    if tick.gap is not None and (now.timestamp() - tick.gap) // 3600 != now.timestamp() // 3600:  # once an hour
        _forget(db, now - timedelta(seconds=settings.forget_hosts), bad)


def _forget(db: Database, hosts_before: datetime, code_before: datetime) -> None:
    from tick.store import claims, meta, tasks
    from tick.store.lanes import Lane

    claims.expose_orphans(db)
    meta.forget(db, hosts_before, code_before)
    gone = tasks.stray_copies(db, {host.host for host in meta.hosts(db)}, hosts_before)
    gone += [task for task in tasks.in_lane(db, Lane.RETIRED) if task.held_since and task.held_since < code_before]
    if gone:
        tasks.update(db, [], gone)
