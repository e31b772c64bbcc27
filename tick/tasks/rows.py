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
from tick.schedule import slots
from tick.schedule.times import parse_time
from tick.tasks.context import Context

_SEEN_BY_SQL = ("priority", "hosts", "user", "group", "plugin", "category")


def complete(context: Context, values: Values, now: datetime | None) -> Values:
    """Fills in what the row itself must say: its zone, its time, and those of its action's defaults that SQL needs."""
    for name in ("name", "action"):
        if not values.get(name):
            raise Invalid(f"{name}: a task needs one", name)
    defaults = context.registry.defaults(values["action"])
    values = {name: defaults[name] for name in _SEEN_BY_SQL if name in defaults} | values
    zone = values.get("timezone") or context.db.can.timezone
    if values.get("cron") or values.get("every"):
        values["timezone"] = zone
    if values.get("at") and now:
        try:
            values["at"] = parse_time(values["at"], zone, now)
        except Invalid as error:
            raise Invalid(f"at: {error}", "at") from None
    return values


def check_runnable(context: Context, spec: Spec) -> None:
    """Refuses what could be stored but would never run."""
    if not context.settings.allow_commands and (spec.action in NEEDS_PERMISSION or spec.when):
        what = f"the {spec.action} action" if spec.action in NEEDS_PERMISSION else "a stored `when` command"
        raise Forbidden(
            f"{what} is not allowed here: whoever can write to the database could then run code on every host."
            " Set allow_commands = true on the hosts that should run it, or declare it in the app's code"
        )
    _check_params(context, spec.action, spec.params)


def _check_params(context: Context, name: str, params: Mapping[str, Any] | None) -> None:
    if name in BUILT_IN:
        actions.check(name, context.db, params)
    elif action := context.registry.actions.get(name):
        action.check(params)
        if action.calls:
            if action.calls[0] not in (*BUILT_IN, *context.registry.actions):
                raise Invalid(f"there is no action {action.calls[0]!r}", "action")
            _check_params(context, *action.calls)


def new(context: Context, values: Values, now: datetime, *, whole_minute: bool = False) -> Changes:
    return options.to_columns(values) | slots.plan(context.spec(values), now, whole_minute=whole_minute)


def revised(context: Context, task: Task, values: Values, now: datetime, *, whole_minute: bool = False) -> Changes:
    """The columns that change. The next time moves only if the schedule does, or the task is switched back on."""
    spec = context.spec(values)
    before = None
    with suppress(Invalid):
        before = options.check({"timezone": context.db.can.timezone} | options.values_of(task._replace(params=None)))
    timing: Changes = {}
    unplanned = task.next_run_at is None and task.hold not in (Hold.WAITING, Hold.TEMPLATE)
    if spec.at or unplanned or before is None or _schedule(before) != _schedule(spec):
        timing = slots.plan(spec, now, whole_minute=whole_minute, task=task)
    elif task.mode != "auto" and spec.mode == "auto":
        timing = slots.resume(spec, task, now)
    elif task.hold in (Hold.INVALID, Hold.RETIRED):
        timing = {"hold": None, "problem": None}
    elif before.jitter != spec.jitter and task.slot and not (task.attempts or task.token or spec.one_off):
        timing = slots.at_slot(spec, task.name, task.slot)
    return {key: value for key, value in (options.to_columns(values) | timing).items() if getattr(task, key) != value}


def _schedule(spec: Spec) -> tuple[Any, ...]:
    return (
        spec.cron,
        spec.cron and spec.timezone,
        spec.every,
        spec.after_finish,
        spec.after,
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
    return values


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
