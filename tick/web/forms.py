"""Options and parameters as the text of form fields, and back."""

import inspect
import json
import types
import typing
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tick.config.options import OPTIONS, SCHEDULES, Option
from tick.errors import Invalid
from tick.registry import Action
from tick.schedule.durations import format_duration

_TYPES: dict[type, str] = {
    str: "text",
    int: "whole number",
    float: "number",
    bool: "true or false",
    list: "JSON list",
    dict: "JSON object",
}


@dataclass(frozen=True)
class Parameter:
    """A parameter of an action. Without `accepted` types, it takes any JSON or else text."""

    name: str
    accepted: tuple[type, ...]
    default: Any = inspect.Parameter.empty
    literals: tuple[Any, ...] = ()

    @property
    def required(self) -> bool:
        return self.default is inspect.Parameter.empty

    @property
    def label(self) -> str:
        return " or ".join(_TYPES[kind] for kind in self.accepted) or "text or JSON"

    @property
    def choices(self) -> list[str]:
        return [self.show(value) for value in self.literals or ((True, False) if self.accepted == (bool,) else ())]

    @property
    def placeholder(self) -> str:
        return "" if self.required or self.default is None else self.show(self.default)

    def show(self, value: Any) -> str:
        if isinstance(value, str) and (self.accepted or self.read(value) == value):
            return value
        return json.dumps(value, ensure_ascii=False, default=str)

    def read(self, text: str) -> Any:
        with suppress(ValueError, RecursionError):
            value = json.loads(text.lower() if self.accepted == (bool,) else text, parse_constant=int)
            kind = float if type(value) is int and int not in self.accepted else type(value)
            if not self.accepted or (kind in self.accepted and kind is not str):
                return value
        if self.accepted and str not in self.accepted:
            raise Invalid(f"{text[:60]!r} does not fit; {self.name} takes: {self.label}", f"param.{self.name}")
        return text


def _members(annotation: Any) -> list[Any]:
    origin, inner = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        return [member for each in inner for member in _members(each) if member is not type(None)]
    return _members(inner[0]) if origin is typing.Annotated else [annotation]


def _parameter(declared: inspect.Parameter, namespace: dict[str, Any]) -> Parameter:
    annotation = type(declared.default) if declared.annotation is declared.empty else declared.annotation
    with suppress(Exception):  # a postponed annotation may name what only a type checker imports
        annotation = typing.get_type_hints(types.SimpleNamespace(__annotations__={"it": annotation}), namespace)["it"]
    members = _members(annotation)
    if all(typing.get_origin(member) is typing.Literal for member in members):
        literals = tuple(value for member in members for value in typing.get_args(member))
        kinds: list[Any] = list(map(type, literals))
    else:
        literals, kinds = (), [typing.get_origin(member) or member for member in members]
    known = all(isinstance(kind, type) and kind in _TYPES for kind in kinds)
    return Parameter(declared.name, tuple(dict.fromkeys(kinds)) if known else (), declared.default, literals)


def _function(action: Action) -> Any:
    return action.function and inspect.unwrap(getattr(action.function, "func", action.function))


def parameters(action: Action) -> list[Parameter]:
    named = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    namespace = getattr(_function(action), "__globals__", {})
    return [_parameter(each, namespace) for each in action.signature.parameters.values() if each.kind in named]


def takes_any(action: Action) -> bool:
    return any(each.kind == each.VAR_KEYWORD for each in action.signature.parameters.values())


def summary(action: Action) -> str:
    text = action.options.get("description") or (action.function and inspect.getdoc(_function(action)))
    return str(text or "").partition("\n")[0]


def option_text(option: Option, value: Any) -> str:
    """The text that the option's parser reads back to the same value."""
    if value is None:
        return ""
    if option.kind == "flag":
        return "yes" if value else "no"
    if option.kind in ("duration", "limit", "lease", "interval") and isinstance(value, int | float):
        return format_duration(value)
    if isinstance(value, tuple):
        ambiguous = any("," in name or name.startswith("[") for name in value)
        return json.dumps(value, ensure_ascii=False) if ambiguous else ", ".join(value)
    return str(value)


def option_texts(view: Mapping[str, Any]) -> dict[str, str]:
    """The options of a task that are not at their defaults."""
    values = {**view, "every": view["every_seconds"], "at": None, "params": None}
    return {name: option_text(o, values[name]) for name, o in OPTIONS.items() if values[name] != o.default}


def chosen_options(view: Mapping[str, Any]) -> dict[str, str]:
    """Those that a task's page does not show elsewhere."""
    elsewhere = (*SCHEDULES, "name", "action", "mode", "description")
    return {name: text for name, text in option_texts(view).items() if name not in elsewhere}
