"""The form for new and edited tasks."""

import json
from collections.abc import Mapping
from typing import Any

from flask import Blueprint, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from tick.config import options
from tick.config.options import OPTIONS, SCHEDULES
from tick.errors import Conflict, Forbidden, Invalid, TickError
from tick.model import Task
from tick.registry import BUILT_IN, NEEDS_PERMISSION, Action
from tick.web import auth, forms, pages, present
from tick.web.backend import admin, backend

_SECTIONS = {
    "Timing": ("mode", "jitter", "missed", "grace", "priority", "when"),
    "Failures and alerts": ("timeout", "retries", "retry_delay", "on_lost", "lease", "alert_after", "warn_after"),
    "Hosts and limits": ("hosts", "user", "group", "limit"),
}
_ON_TOP = (*SCHEDULES, "name", "action", "params", "timezone", "after_finish", "description")
SECTIONS = _SECTIONS | {"Labels": tuple(n for n in OPTIONS if n not in sum(_SECTIONS.values(), _ON_TOP))}

Texts = Mapping[str, str]

routes = Blueprint("editor", __name__)
routes.before_request(auth.require_change)


def _action(name: str) -> Action | None:
    """None for one that only other hosts know."""
    context = admin().context
    return context.action(name) if name in context.registry.actions or name in BUILT_IN else None


def _parameters(name: str) -> list[forms.Parameter]:
    return forms.parameters(action) if (action := _action(name)) else []


def _texts_of(task: Task, view: Mapping[str, Any]) -> dict[str, str]:
    texts = forms.option_texts(view)
    texts["kind"] = next((kind for kind in SCHEDULES if texts.get(kind)), "at")
    if task.one_off and task.next_run_at:
        texts["at"] = f"{present.local(task.next_run_at, view['timezone']):%Y-%m-%d %H:%M:%S}"
    rest = view["params"]
    if isinstance(rest, dict):
        known = {p.name: p for p in _parameters(task.action) if p.name in rest}
        texts |= {f"param.{name}": _lines(parameter.show(rest[name])) for name, parameter in known.items()}
        rest = {name: value for name, value in rest.items() if name not in known}
    return texts | {"params": json.dumps(rest, indent=2, ensure_ascii=False) if rest else ""}


def _lines(text: str) -> str:
    return text.replace("\r\n", "\n")  # browsers send CRLF, which a shell would take for part of the command


def _schedule(typed: Texts) -> dict[str, Any]:
    """The chosen kind of schedule alone, whatever was typed for the others."""
    kind = typed.get("kind") or next((kind for kind in SCHEDULES if typed.get(kind)), "at")
    if kind not in SCHEDULES:
        raise Invalid(f"{kind!r} is not one of {', '.join(SCHEDULES)}")
    if not (text := typed.get(kind, "").strip()) and kind != "at":
        raise Invalid("Fill this in, or choose another kind of schedule", kind)
    return {kind: text or "now"} | ({"after_finish": typed.get("after_finish", "")} if kind == "every" else {})


def _read(typed: Texts, before: Texts, stored: Any, errors: dict[str, str]) -> dict[str, Any]:
    """The options that were changed, so that the others go on following the code. Notes every field at fault."""

    def changed(field: str) -> bool:
        return typed.get(field, "") != typed.get(f"was.{field}", before.get(field, ""))

    def attempt(read: Any, *arguments: Any) -> Any:
        try:
            return read(*arguments)
        except Invalid as error:
            errors[error.field or ""] = str(error)
            return None

    texts = {name: typed.get(name, "") for name in OPTIONS if name not in (*SCHEDULES, "after_finish", "params")}
    texts |= attempt(_schedule, typed) or {}
    given = {name: text for name, text in texts.items() if changed(name) or (name in SCHEDULES and changed("kind"))}
    for name, text in given.items():
        attempt(options.parse_option, name, text)
    if not texts["name"].strip():
        errors["name"] = "A task needs a name"

    params = attempt(options.parse_option, "params", typed.get("params")) or {}
    kept = stored if isinstance(stored, dict) and not changed("action") else {}
    for parameter in _parameters(texts["action"]):
        field = f"param.{parameter.name}"
        if parameter.name in kept and not changed(field):
            params[parameter.name] = kept[parameter.name]
        elif typed.get(field):
            params[parameter.name] = attempt(parameter.read, typed[field])
        elif parameter.required and parameter.name not in params:
            errors[field] = "This needs a value"
    return given | ({"params": params} if params != stored else {})


def _field_at_fault(error: TickError, typed: Texts, is_new: bool) -> str:
    if isinstance(error, Conflict):
        return "name" if is_new else ""
    field = getattr(error, "field", None) or ""
    if field == "params":  # a built-in action starts its complaint with the parameter's name
        word = str(error).removeprefix("params: ").partition(" ")[0]
        return f"param.{word}" if f"param.{word}" in typed else field
    return field


def _preview(typed: Texts) -> dict[str, Any]:
    try:
        given = _schedule(typed) | {name: typed.get(name) for name in ("timezone", "jitter")}
    except Invalid:
        return {}
    try:
        words, times = admin().preview(given | {"name": typed.get("name", "").strip() or "-"}, 5)
    except Invalid as error:
        return {"error": str(error).removeprefix(f"{error.field}: ")}
    return {"words": words, "times": times, "zone": typed.get("timezone", "").strip() or admin().timezone}


def _form(task: Task | None) -> ResponseReturnValue:
    view = admin().view(task) if task else {"params": {}}
    before = _texts_of(task, view) if task else {}
    if task:  # the form carries what it first showed, so that saving it does not undo what others changed meanwhile
        before |= {f"was.{name}": before.get(name, "") for name in (*OPTIONS, "kind") if name != "params"}
    names = list(dict.fromkeys([*([task.action] if task else []), *(action.name for action in admin().actions())]))
    typed = {"kind": "cron", "action": names[0]} if request.method != "POST" else {}
    typed |= {key: _lines(text) for key, text in (*before.items(), *request.form.items())}
    errors: dict[str, str] = {}
    if request.method == "POST" and "refresh" not in request.form:
        given = _read(typed, before, view["params"], errors)
        try:
            if not errors:
                saved = admin().edit(task.name, given) if task else admin().add(given)
                flash(f"{saved.name} is {'saved' if task else 'added'}.", "ok")
                return redirect(url_for("pages.task", name=saved.name), 303)
        except (Invalid, Conflict, Forbidden) as error:
            errors[_field_at_fault(error, typed, is_new=task is None)] = str(error)
    action, settings = _action(typed.get("action", "")), backend().settings
    defaults = {name: o.default for name, o in OPTIONS.items()} | (action.defaults if action and not task else {})
    page = pages.render(
        "edit.html",
        task=task and view,
        typed=typed,
        errors={field: text.removeprefix(f"{field}: ") for field, text in errors.items()},
        options=OPTIONS,
        placeholders={name: forms.option_text(OPTIONS[name], value) for name, value in defaults.items()},
        sections=SECTIONS,
        actions=names,
        summary=forms.summary(action) if action else "This host does not know the action.",
        parameters=forms.parameters(action) if action else [],
        takes_any=not action or forms.takes_any(action),
        may_write_code=settings.web_commands and settings.allow_commands,
        is_code=typed.get("action") in NEEDS_PERMISSION,
        preview=_preview(typed),
    )
    return page, 400 if errors else 200


@routes.route("/new", methods=["GET", "POST"])
def new() -> ResponseReturnValue:
    return _form(None)


@routes.route("/task/edit", methods=["GET", "POST"])
def edit() -> ResponseReturnValue:
    return _form(admin().task(request.args.get("name", "")))


@routes.get("/preview")
def preview() -> ResponseReturnValue:
    return render_template("preview.html", preview=_preview(request.args))
