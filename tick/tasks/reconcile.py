"""What a tick does to task rows before it claims any. Most ticks have nothing to do, so the rest is imported late."""

from collections.abc import Callable, Collection
from contextlib import suppress
from typing import NamedTuple

from tick.errors import Busy, Invalid
from tick.model import Host, Synced
from tick.store import check_in, idle_check
from tick.store.idle_check import Survey
from tick.store.lanes import TENDED_LANES, Lane
from tick.tasks.context import Context


class CheckedIn(NamedTuple):
    host: Host
    synced: Synced | None
    suppliers: Collection[str]  # those that this tick is to call


def check_in_and_sync(context: Context, trigger: str) -> CheckedIn:
    """Records the tick, and writes the app's declarations if they changed."""
    db, version = context.db, context.fingerprint()
    host, winner = check_in.check_in(db, context.settings.host, context.app or "", trigger, version)
    if not version or version != winner:  # while a newer deploy is about, what that declares stands
        return CheckedIn(host, None, ())
    synced = None
    if idle_check.read_meta(db).get(f"applied:{context.app}") != version:
        from tick.tasks import declarations

        synced = declarations.sync_app(context, version)
    return CheckedIn(host, synced, context.registry.suppliers)


def sync_supplied(context: Context, supplier: str, tasks_json: str | None, error: str | None) -> Synced | None:
    """Writes the tasks that a supplier returned, or notes the `error` that it failed with."""
    import json

    from tick.tasks import declarations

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
    return any(lane in survey.lanes for lane in TENDED_LANES)


def prepare(context: Context, survey: Survey, report: Callable[[str], None], *, first: bool, runs_ended: bool) -> bool:
    """Gives times to the rows that lack one, and says whether any row changed.

    `first` is true once in a tick, and again after a supplier. `runs_ended` says that dependents may be ready.
    """
    from tick.tasks import dependencies, per_host, plan

    lanes, now, changed = survey.lanes, survey.now, False
    with suppress(Busy):  # another tick is doing the same
        if Lane.INVALID in lanes and first:
            changed |= plan.plan_lane(context, Lane.INVALID, now, report)
        if Lane.UNPLANNED in lanes:
            changed |= plan.plan_lane(context, Lane.UNPLANNED, now, report)
    if Lane.TEMPLATE in lanes and (first or changed):
        changed |= per_host.make_own(context, now)
    if Lane.WAITING in lanes and (first or runs_ended):
        changed |= dependencies.release(context, now)
    return changed
