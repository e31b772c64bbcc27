"""Turns options into a new row, or into the changes to an existing one. Operators and declarations share this."""

import json
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

from tick import actions
from tick.config import options
from tick.errors import Forbidden, Invalid
from tick.model import EVERY_HOST, Changes, Hold, Spec, Task, Values
from tick.registry import BUILT_IN, NEEDS_PERMISSION
from tick.schedule import series, slots
from tick.schedule.times import parse_time, spell_time
from tick.tasks.context import Context

_SEEN_BY_SQL = [option.name for option in options.OPTIONS.values() if option.column]
_WITHOUT_A_TIME = (Hold.WAITING, Hold.TEMPLATE, Hold.MANUAL, Hold.ENDED)


def complete(context: Context, values: Values, now: datetime | None) -> Values:
    """Fills in what the row itself must say: its zone, its times, and those of its action's defaults that SQL needs."""
    for name in ("name", "action"):
        if not values.get(name):
            raise Invalid(f"{name}: a task needs one", name)
    defaults = context.registry.defaults(values["action"])
    values = {name: defaults[name] for name in _SEEN_BY_SQL if name in defaults} | values
    zone = values.get("timezone") or context.db.can.timezone
    if values.get("cron") or values.get("every"):
        values["timezone"] = zone
    for name, read in (("at", parse_time), ("starts", spell_time), ("ends", spell_time)):
        try:
            if values.get(name):
                values[name] = read(values[name], zone, now)
        except Invalid as error:
            raise Invalid(f"{name}: {error}", name) from None
    return values


def check_runnable(context: Context, spec: Spec, *, stored: bool = False) -> None:
    """Refuses what could be stored but would never run. With `stored`, it is as tolerant of parameters as a worker."""
    if not context.settings.allow_commands and (spec.action in NEEDS_PERMISSION or spec.when):
        what = f"the {spec.action} action" if spec.action in NEEDS_PERMISSION else "a stored `when` command"
        raise Forbidden(
            f"{what} is not allowed here: whoever can write to the database could then run code on every host."
            " Set allow_commands = true on the hosts that should run it, or declare it in the app's code"
        )
    _check_params(context, spec.action, spec.params, stored)


def _check_params(context: Context, name: str, params: Mapping[str, Any] | None, stored: bool) -> None:
    if name in BUILT_IN:
        actions.check(name, context.db, params)
    elif action := context.registry.actions.get(name):
        action.check(params, stored=stored)
        if action.calls:
            if action.calls[0] not in (*BUILT_IN, *context.registry.actions):
                raise Invalid(f"there is no action {action.calls[0]!r}", "action")
            _check_params(context, *action.calls, stored)


def new(
    context: Context, values: Values, now: datetime, *, whole_minute: bool = False, last_run: datetime | None = None
) -> Changes:
    timing = slots.plan(context.spec(values), now, whole_minute=whole_minute, last_run=last_run)
    return options.to_columns(values) | timing


def revised(context: Context, task: Task, values: Values, now: datetime, *, whole_minute: bool = False) -> Changes:
    """The columns that change. The next time moves only if the schedule does, or the task is switched back on."""
    before = None
    with suppress(Invalid):
        before = options.check({"timezone": context.db.can.timezone} | options.values_of(task._replace(params=None)))
    timing = _revised_timing(task, before, context.spec(values), now, whole_minute)
    return {key: value for key, value in (options.to_columns(values) | timing).items() if getattr(task, key) != value}


def _revised_timing(task: Task, before: Spec | None, spec: Spec, now: datetime, whole_minute: bool) -> Changes:
    if task.hold in (Hold.SET_ASIDE, Hold.REMOVED) or (task.hold == Hold.FAILED and spec.one_off and not spec.at):
        return {}
    unplanned = task.next_run_at is None and task.hold not in _WITHOUT_A_TIME
    if spec.at or unplanned or before is None or _schedule(before) != _schedule(spec):
        return slots.plan(spec, now, whole_minute=whole_minute, task=task)
    new_end = (before.ends, before.timezone) != (spec.ends, spec.timezone)
    if (task.mode != "auto" and spec.mode == "auto") or (task.hold == Hold.ENDED and new_end):
        return slots.resume(spec, task, now)
    timing: Changes = {"hold": None, "problem": None} if task.hold in (Hold.INVALID, Hold.RETIRED) else {}
    if not (task.slot and (spec.cron or spec.every)):
        return timing
    if series.ended(spec, task.slot) or (before.jitter != spec.jitter and not (task.attempts or task.token)):
        timing |= slots.at_slot(spec, task.name, task.slot, task)
    if before.timezone != spec.timezone:
        timing["slot_local"] = series.local_text(spec, task.slot, None)
    return timing


def _schedule(spec: Spec) -> tuple[Any, ...]:
    return (
        spec.cron,
        (spec.cron or spec.starts) and spec.timezone,
        spec.every,
        spec.after_finish,
        spec.starts,
        spec.after,
        spec.manual,
        spec.hosts == (EVERY_HOST,),
    )


def readable_values(task: Task) -> Values:
    """Those of a row's options that are valid, so that an edit can replace the others."""
    values: Values = {}
    with suppress(Invalid):
        values = options.load_values(task.options)
    for name, value in options.stored_values(task).items():
        with suppress(Invalid):
            values[name] = options.parse_option(name, value)
    return values | {"mode": task.mode}  # or its action's default would pause a task that was resumed


def declared_values(task: Task) -> Values:
    values = json.loads(task.declared or "{}")
    values.pop("command", None)
    return options.clean({name: value for name, value in values.items() if name in options.OPTIONS})


def edits(task: Task) -> Values:
    """Where a declared task differs from its declaration."""
    if task.declared is None:
        return {}
    declared, current = declared_values(task), readable_values(task)
    differences = ((o.name, current.get(o.name, o.default), o) for o in options.OPTIONS.values())
    return {name: value for name, value, o in differences if value != declared.get(name, o.default)}
