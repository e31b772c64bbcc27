"""The form for new and edited tasks."""

import json
from collections.abc import Mapping
from typing import Any

from flask import Blueprint, flash, redirect, request
from flask.typing import ResponseReturnValue

from tick.admin.snapshots import EditConflict
from tick.config.options import OPTIONS, SCHEDULES
from tick.errors import Conflict, Forbidden, Invalid, NotFound, TickError
from tick.model import Task, TaskFilter
from tick.registry import NEEDS_PERMISSION
from tick.schedule.times import zone_names
from tick.web import auth, calendar_fields, edit_conflicts, layout, option_fields, parameter_fields, task_form
from tick.web.backend import admin, backend
from tick.web.present import task_url
from tick.web.task_form import TaskForm

_TIMING = (*SCHEDULES, "timezone", "after_finish", "starts", "ends")
_SECTIONS = {
    "Timing": ("mode", "jitter", "missed", "grace", "priority", "when", "unique_for"),
    "Failures and alerts": ("timeout", "retries", "retry_delay", "on_lost", "lease", "alert_after", "warn_after"),
    "Hosts and limits": ("hosts", "user", "group", "limit", "rate", "concurrency"),
}
_ON_TOP = (*_TIMING, "name", "action", "params", "description")
_SECTIONS["Labels"] = tuple(name for name in OPTIONS if name not in sum(_SECTIONS.values(), _ON_TOP))
_MOST_PARENTS = 300

routes = Blueprint("editor", __name__)
routes.before_request(auth.require_change)


@routes.route("/new", methods=["GET", "POST"])
def new() -> ResponseReturnValue:
    return _answer(None)


@routes.route("/task/edit", methods=["GET", "POST"])
def edit() -> ResponseReturnValue:
    return _answer(admin().task(request.args.get("name", "")))


def _carried(field: str, otherwise: dict[str, Any]) -> dict[str, Any]:
    """What the form has carried in a hidden field since it was first shown."""
    try:
        return dict(json.loads(request.form[field])) if field in request.form else otherwise
    except (ValueError, TypeError, RecursionError):
        raise Invalid("The form is damaged; open it again") from None


def _answer(task: Task | None) -> ResponseReturnValue:
    view = admin().view(task) if task else {}
    actions = list(dict.fromkeys([*([task.action] if task else []), *(action.name for action in admin().actions())]))
    current = task_form.texts_of(task, view) if task else {}
    fresh = {"shown": task_form.digests(current), "seen": admin().snapshot(task) if task else {}}
    carried = {field: _carried(field, value) for field, value in fresh.items()}
    blank = {} if task else calendar_fields.DEFAULTS | {"kind": "cron", "action": actions[0]}
    form = TaskForm(current, task_form.texts_in(request.form) if request.method == "POST" else blank, carried["shown"])
    given = form.changes(carried["seen"].get("params"), is_new=task is None)
    preview = _preview(task, given, form.errors, carried["seen"])

    if request.method != "POST" or "refresh" in request.form:
        form.errors.clear()
    elif not form.errors:
        try:
            if task:
                saved = admin().edit(task.name, given, seen=carried["seen"], refuse_past=True)
            else:
                saved = admin().add(given, refuse_past=True)
            flash(f"{saved.name} is {'saved' if task else 'added'}.", "ok")
            return redirect(task_url(saved.name), 303)
        except EditConflict as conflict:
            form.errors |= edit_conflicts.messages(conflict, current, form.texts)
            edit_conflicts.mark_as_seen(carried, fresh, conflict.fields, form.errors)
        except (Invalid, Conflict, Forbidden, NotFound) as error:
            form.errors[_field_at_fault(error, form.texts, is_new=task is None)] = str(error)
    page = layout.render(
        "edit.html",
        task=task and view,
        typed=form.texts,
        carried=carried,
        errors={field: text.removeprefix(f"{field}: ").removeprefix("params: ") for field, text in form.errors.items()},
        preview=preview,
        actions=actions,
        **_choices(task, form.texts),
    )
    return page, 400 if form.errors else 200


def _field_at_fault(error: TickError, typed: Mapping[str, str], is_new: bool) -> str:
    if isinstance(error, Conflict):
        return "name" if is_new else ""
    field = getattr(error, "field", None) or ""
    if field == "params":  # a built-in action starts its complaint with the parameter's name
        name = getattr(error, "parameter", None) or str(error).removeprefix("params: ").partition(" ")[0]
        return f"param.{name}" if f"param.{name}" in typed else field
    return "" if field == "manual" else field  # that option has no field of its own


def _preview(task: Task | None, given: dict[str, Any], errors: dict[str, str], seen: dict[str, Any]) -> dict[str, Any]:
    """The times that saving would give, worked out from the very options that it would save."""
    if faults := [errors[name] for name in (*_TIMING, "jitter", *calendar_fields.DEFAULTS) if name in errors]:
        return {} if faults[0] == task_form.NOT_FILLED_IN else {"error": faults[0]}
    valid = {name: text for name, text in given.items() if name not in errors}
    try:
        words, times = admin().preview(valid, 5, name=task and task.name, seen=seen or None, refuse_past=True)
    except (Invalid, Conflict) as error:
        return {"error": str(error)}
    zone = given.get("timezone", task and task.timezone) or admin().timezone
    return {"words": words, "times": times, "zone": zone.strip(), "cron": given.get("cron")}


def _choices(task: Task | None, typed: Mapping[str, str]) -> dict[str, Any]:
    """What the fields offer, which depends on the chosen action."""
    name, settings = typed.get("action", ""), backend().settings
    action = parameter_fields.action_named(name)
    defaults = {name: o.default for name, o in OPTIONS.items()} | (action.defaults if action and not task else {})
    chosen = task_form.names_in(typed.get("after", ""))
    recurring = [each.name for each in admin().tasks(TaskFilter(state="recurring"), limit=_MOST_PARENTS)]
    return {
        "options": OPTIONS,
        "sections": _SECTIONS,
        "placeholders": {name: option_fields.option_text(OPTIONS[name], value) for name, value in defaults.items()},
        "summary": action.summary if action else "This host does not know the action.",
        "parameters": parameter_fields.parameters_of(name),
        "takes_any": not action or action.parameters.takes_any,
        "is_code": name in NEEDS_PERMISSION,
        "may_write_code": settings.web_commands and settings.allow_commands,
        "parents": {name: name in chosen for name in (*chosen, *sorted(recurring)) if not task or name != task.name},
        "zones": zone_names(),
        "default_zone": admin().timezone,
        "calendar": calendar_fields,
        "fields": parameter_fields,
    }
