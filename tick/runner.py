"""One tick, top to bottom: check in, reconcile, recover, claim, run, finish, alert, prune.

Most ticks find nothing to do, so each duty is imported when its turn comes.
"""

import json
from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import datetime, timedelta

from tick.duties import pruning
from tick.duties.context import Context
from tick.duties.shift import Shift, log
from tick.errors import Busy
from tick.model import Host, Report
from tick.store import routine
from tick.store.lanes import TENDED_LANES, Lane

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
    db, version = context.db, context.fingerprint()
    host, winner = routine.check_in(db, context.settings.host, context.app or "", trigger, version)
    with Shift(context, trigger, inline=inline) as shift:
        if shift.observers:
            shift.observers.tick_started(trigger)

        # While a newer deploy is about, what that declares stands.
        suppliers: Collection[str] = ()
        if version and version == winner:
            suppliers = context.registry.suppliers
            if routine.read_meta(db).get(f"applied:{context.app}") != version:
                from tick.duties import declared

                shift.synced(declared.sync_app(context, version))

        start = host.last_tick_at
        early, horizon = start + EARLY, start + timedelta(seconds=min(context.settings.budget, 60))
        survey = routine.survey(db)
        shift.report.paused = survey.paused
        left = host._replace(unknown=None, behind_since=None)
        if suppliers or _has_work(survey, max(early, horizon)):
            from tick.duties.loop import Loop, Times

            # Slots that ticks have been too busy to start were noticed when that began, and so are not late.
            noticed = (host.gap is not None and host.gap < _STILL_BEHIND and host.behind_since) or start
            loop = Loop(shift, Times(noticed, None if inline else early, horizon, stay=not once))
            loop.run(suppliers, on_progress)
            shift.dismiss()
            left = _note_what_is_left(host, loop.picker.reach.actions, noticed if loop.picker.behind else None)

        if not shift.signals:
            with suppress(Busy):  # none of this is worth failing for: the next tick does it
                if left != host:
                    routine.check_out(db, left)
                _alert(shift)
                pruning.prune(context, host, shift.report.total)
            _beat(shift)
        shift.report.duration = shift.elapsed
        if shift.observers:
            shift.observers.tick_stopped(shift.report)
    return shift.report


def _has_work(survey: routine.Survey, until: datetime) -> bool:
    heads = (head for lane, head in survey.lanes.items() if lane >= Lane.SUSPECT)
    tended = any(lane in survey.lanes for lane in TENDED_LANES)
    return survey.leftovers or tended or any(head and head <= until for head in heads)


def _note_what_is_left(host: Host, unknown_actions: Collection[str], behind_since: datetime | None) -> Host:
    unknown = sorted(unknown_actions)[:1000]
    for action in sorted({*unknown} - {*json.loads(host.unknown or "[]")}):
        log.warning("tasks of the action %s are left for another host: this one may not run it, or lacks it", action)
    return host._replace(unknown=json.dumps(unknown) if unknown else None, behind_since=behind_since)


def _alert(shift: Shift) -> None:
    if shift.context.settings.alerts:
        from tick.duties import alerting

        alerting.notify(shift)


def _beat(shift: Shift) -> None:
    if (url := shift.context.settings.heartbeat_url) and shift.report.ok:
        from tick import alerts

        if failure := alerts.beat(url):
            shift.problem(failure)
