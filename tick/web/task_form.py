"""The task form as data: what it shows for a task, and which options a submitted form changes."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from hashlib import blake2b
from typing import Any

from werkzeug.datastructures import MultiDict

from tick.config import options
from tick.config.options import OPTIONS, SCHEDULES
from tick.errors import Invalid
from tick.model import Task
from tick.web import calendar_fields, clock, option_fields, parameter_fields

NOT_FILLED_IN = "Fill this in, or choose another kind of schedule"
_OF_RECURRING = ("starts", "ends")


def texts_of(task: Task, view: Mapping[str, Any]) -> dict[str, str]:
    texts = option_fields.option_texts(view) | parameter_fields.texts_of(task.action, view["params"])
    texts["kind"] = next((kind for kind in SCHEDULES if texts.get(kind)), "at")
    if texts["kind"] == "at" and task.next_run_at:
        texts["at"] = clock.for_field(clock.local(task.next_run_at, view["timezone"]))
    for name in _OF_RECURRING:
        texts[name] = re.sub(r"^(\S{10}) (\d\d:\d\d)(?::00|(:\d\d))?$", r"\1T\2\3", texts.get(name, ""))
    texts |= calendar_fields.from_cron(task.cron) if task.cron else calendar_fields.DEFAULTS
    return {name: _as_sent_back(text) for name, text in texts.items()}


def texts_in(form: MultiDict[str, str]) -> dict[str, str]:
    """One text for each field of a submitted form, also where several inputs make up the field."""
    texts = {name: _lines(text) for name, text in form.items() if not name.startswith("row.")}
    for name in ("weekdays", "days"):
        if name in form:
            texts[name] = ",".join(filter(None, form.getlist(name)))
    for name in parameter_fields.ROWS:
        if f"row.{name}.name" in form:
            rows = zip(form.getlist(f"row.{name}.name"), form.getlist(f"row.{name}.value"), strict=False)
            texts[f"param.{name}"] = parameter_fields.rows_text(rows)
    if "after" in form:  # the ticked boxes, and last the field for other names
        *ticked, others = form.getlist("after")
        texts["after"] = option_fields.option_text(OPTIONS["after"], tuple(sorted({*ticked, *names_in(others)})))
    return texts


def names_in(text: str) -> tuple[str, ...]:
    try:
        return tuple(options.parse_option("after", text))
    except Invalid:
        return (text,)


def _lines(text: str) -> str:
    return re.sub(r"\r\n?", "\n", text)  # browsers send CRLF, which a shell would take for part of the command


def _as_sent_back(text: str) -> str:
    """A page cannot hold NUL or half a surrogate pair, and a field that had one must not pass for touched."""
    return _lines(text).encode(errors="backslashreplace").decode().replace("\0", "\ufffd")


def digests(texts: Mapping[str, str]) -> dict[str, str]:
    """What a form carries to tell which of its fields were touched."""
    return {name: blake2b(json.dumps(text).encode(), digest_size=8).hexdigest() for name, text in texts.items() if text}


class TaskForm:
    """A form as it was submitted. Only the fields that differ from what it first showed are saved."""

    def __init__(self, current: Mapping[str, str], submitted: Mapping[str, str], shown: Mapping[str, str]) -> None:
        typed = digests(submitted)
        self.touched = {name for name in submitted if typed.get(name) != shown.get(name)}
        self.texts = {**current, **submitted}
        self.errors: dict[str, str] = {}

    def _attempt(self, read: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return read(*arguments)
        except Invalid as error:
            self.errors[error.field or ""] = str(error)
            return None

    def _any_touched(self, names: Iterable[str]) -> bool:
        return not self.touched.isdisjoint(names)

    def changes(self, params: Any, *, is_new: bool) -> dict[str, Any]:
        """The options to save, given the parameters that the form first showed. Notes every field at fault."""
        apart = (*SCHEDULES, *_OF_RECURRING, "after_finish", "params")
        given: dict[str, Any] = {
            name: self.texts[name] for name in OPTIONS if name in self.touched and name not in apart
        }
        given |= self._attempt(self._schedule, is_new) or {}
        for name, text in given.items():
            self._attempt(options.parse_option, name, text)
        if not self.texts.get("name", "").strip():
            self.errors["name"] = "A task needs a name"
        if is_new or self._any_touched(name for name in self.texts if re.match(r"action$|param[.s]", name)):
            given["params"] = self._params(params)
        return given

    def _schedule(self, is_new: bool) -> dict[str, Any]:
        """The chosen kind of schedule alone, whatever was typed for the others."""
        typed = self.texts
        kind = typed.get("kind") or next((kind for kind in SCHEDULES if typed.get(kind)), "at")
        if kind not in SCHEDULES:
            raise Invalid(f"{kind!r} is not one of {', '.join(SCHEDULES)}")
        extras = {"cron": _OF_RECURRING, "every": (*_OF_RECURRING, "after_finish")}.get(kind, ())
        given: dict[str, Any] = {name: "" for name in _OF_RECURRING if typed.get(name) and not (extras or is_new)}
        given |= {name: typed[name] for name in extras if name in self.touched}
        # A time means another moment in another zone.
        bearing = {"cron": calendar_fields.DEFAULTS, "at": ("timezone",)}.get(kind, ())
        if not (is_new or self._any_touched(["kind", kind, *bearing])):
            return given
        text = typed.get(kind, "").strip()
        if kind == "cron" and not (text and (typed.get("repeat") == "cron" or "cron" in self.touched)):
            text = calendar_fields.to_cron(typed)
        if not text and kind != "at":
            raise Invalid(NOT_FILLED_IN, kind)
        return given | {kind: text or "now"}

    def _params(self, shown: Any) -> dict[str, Any]:
        action = self.texts.get("action", "")
        params: dict[str, Any] = self._attempt(options.parse_option, "params", self.texts.get("params")) or {}
        kept = shown if isinstance(shown, dict) and "action" not in self.touched else {}
        for parameter in parameter_fields.parameters_of(action):
            field = f"param.{parameter.name}"
            if parameter.name in kept and field not in self.touched:
                params[parameter.name] = kept[parameter.name]
            elif self.texts.get(field):
                params[parameter.name] = self._attempt(parameter_fields.read, action, parameter, self.texts[field])
            elif parameter.required and parameter.name not in params:
                self.errors[field] = "This needs a value"
        return params
