"""One tick, top to bottom: check in, reconcile, recover, claim, run, finish, alert, prune.

Most ticks find nothing to do, so each duty is imported when its turn comes.
"""

import json
from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from tick.engine.shift import Shift, log
from tick.errors import Busy
from tick.maintenance import notify, prune
from tick.model import Host, Report, Run, Synced, Task
from tick.store import check_in, idle_check
from tick.store.lanes import Lane
from tick.tasks import reconcile
from tick.tasks.context import Context

EARLY = timedelta(seconds=2)
"""A tick that starts this much before a slot waits for it."""

_STILL_BEHIND = 150.0


def run_tick(
    context: Context,
    trigger: str,
    *,
    once: bool = False,
    inline: bool = False,
    on_progress: Callable[[Report], object] | None = None,
) -> Report:
    db, inline = context.db, inline or context.inline
    host, synced, suppliers = reconcile.check_in_and_sync(context, trigger)
    with Shift(context, trigger, inline=inline) as shift:
        if shift.observers:
            shift.observers.tick_started(trigger)
        shift.synced(synced)

        start = host.last_tick_at
        early, horizon = start + EARLY, start + timedelta(seconds=min(context.settings.budget, 60))
        survey = idle_check.survey(db)
        shift.report.paused = survey.paused
        left = host._replace(unknown=None, behind_since=None)
        if suppliers or _has_work(survey, max(early, horizon)) or reconcile.needs_preparing(context, survey):
            from tick.engine.loop import Loop, Times

            # Slots that ticks have been too busy to start were noticed when that began, and so are not late.
            noticed = (host.gap is not None and host.gap < _STILL_BEHIND and host.behind_since) or start
            loop = Loop(shift, Times(noticed, None if inline else early, horizon, stay=not once))
            loop.run(suppliers, on_progress)
            shift.dismiss()
            left = _note_what_is_left(host, loop.picker.reach.actions, noticed if loop.picker.behind else None)

        if not shift.signals:
            with suppress(Busy):  # none of this is worth failing for: the next tick does it
                if left != host:
                    check_in.check_out(db, left)
                notify.alert(context, shift.problem)
                prune.prune(context, host, shift.report.total)
            notify.beat(context, shift.report, shift.problem)
        shift.report.duration = shift.elapsed
        if shift.observers:
            shift.observers.tick_stopped(shift.report)
    return shift.report


def _has_work(survey: idle_check.Survey, until: datetime) -> bool:
    heads = (head for lane, head in survey.lanes.items() if lane >= Lane.SUSPECT)
    return survey.leftovers or any(head and head <= until for head in heads)


def _note_what_is_left(host: Host, unknown_actions: Collection[str], behind_since: datetime | None) -> Host:
    unknown = sorted(unknown_actions)[:1000]
    for action in sorted({*unknown} - {*json.loads(host.unknown or "[]")}):
        log.warning("tasks of the action %s are left for another host: this one may not run it, or lacks it", action)
    return host._replace(unknown=json.dumps(unknown) if unknown else None, behind_since=behind_since)


def run_by_hand(context: Context, task: Task, trigger: str, **how: Any) -> Run:
    from tick.engine.by_hand import run_now

    return run_now(context, task, trigger, **how)


def report_sync(context: Context, synced: Synced) -> None:
    """Tells the log and the observers what `tick sync` changed."""
    with Shift(context, "manual") as shift:
        shift.synced(synced)
