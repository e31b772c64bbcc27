"""What a tick does to task rows before it claims any. Most ticks have nothing to do, so the rest is imported late."""

import json
import os
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import NamedTuple

from tick.errors import Busy, Invalid
from tick.model import Host, Synced
from tick.store import check_in
from tick.store.idle_check import Survey
from tick.store.lanes import Lane
from tick.tasks import declarations, dependencies, per_host
from tick.tasks.context import Context

RELOADING = "TICK_RELOADING"
"""Set for the ticks of `--reload`, where the code that was saved last is the newest even if it has been seen before."""


class CheckedIn(NamedTuple):
    host: Host
    synced: Synced | None
    suppliers: Collection[str]  # those that this tick is to call


def check_in_and_sync(context: Context, trigger: str) -> CheckedIn:
    """Records the tick, and writes the app's declarations if they changed or their rows are missing."""
    version = None if context.import_error else context.fingerprint()  # a part of an app must retire nothing
    host, winner = check_in.check_in(context.db, context.settings.host, context.app or "", trigger, version)
    if not version:
        return CheckedIn(host, None, ())
    if version != winner and os.environ.get(RELOADING):
        winner = check_in.see_fingerprint(context.db, context.app or "", version, host.last_tick_at, as_newest=True)
    synced, current = declarations.keep_in_step(context, version, host.last_tick_at, newest=version == winner)
    return CheckedIn(host, synced, context.registry.suppliers if current else ())


def sync_supplied(context: Context, supplier: str, tasks_json: str | None, error: str | None) -> Synced | None:
    """Writes the tasks that a supplier returned, or notes the `error` that it failed with."""
    try:
        if error:
            raise Invalid(error.partition("\n")[0])
        return declarations.sync_supplier(context, supplier, json.loads(tasks_json or "[]"))
    except Invalid as failure:
        message = f"supplier {supplier} failed, so its tasks stay as they are: {failure}"
        declarations.note_problem(context, declarations.supplier_owner(context, supplier), [message])
        return Synced(problems=[message])


def needs_preparing(context: Context, survey: Survey) -> bool:
    """Whether `prepare` may have anything to do."""
    lanes = survey.lanes
    return bool(
        Lane.UNPLANNED in lanes
        or Lane.INVALID in lanes
        or (Lane.TEMPLATE in lanes and per_host.out_of_date(context))
        or (Lane.WAITING in lanes and dependencies.ready(context))
    )


def prepare(context: Context, survey: Survey, report: Callable[[str], None], *, first: bool, runs_ended: bool) -> bool:
    """Gives times to the rows that lack one, and says whether any row changed.

    `first` is true once in a tick, and again after a supplier. `runs_ended` says that dependents may be ready.
    """
    from tick.tasks import plan

    lanes, now, changed = survey.lanes, survey.now, False
    with suppress(Busy):  # another tick is doing the same
        if Lane.INVALID in lanes and first:
            changed |= plan.plan_lane(context, Lane.INVALID, now, report)
        if Lane.UNPLANNED in lanes:
            changed |= plan.plan_lane(context, Lane.UNPLANNED, now, report)
    if changed or (Lane.TEMPLATE in lanes and first):
        changed |= per_host.make_own(context, now)
    if Lane.WAITING in lanes and (first or runs_ended):
        changed |= dependencies.release(context, now)
    return changed
