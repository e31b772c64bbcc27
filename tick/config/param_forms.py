"""Describes a parameter to people, and reads what they type for it."""

import inspect
import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from typing import Any

from tick.config import param_types
from tick.config.param_types import ParamType
from tick.config.scalars import parse_flag
from tick.errors import Invalid
from tick.schedule.durations import parse_duration

_KINDS = {
    "StrType": ("text", "text"),
    "IntType": ("integer", "whole number"),
    "FloatType": ("number", "number"),
    "DecimalType": ("decimal", "decimal number"),
    "BoolType": ("flag", "true or false"),
    "DateType": ("date", "date"),
    "TimeType": ("time", "time of day"),
    "DateTimeType": ("datetime", "date and time"),
    "TimeDeltaType": ("duration", "duration"),
    "UUIDType": ("uuid", "UUID"),
    "BytesType": ("text", "base64 text"),
    "AnyType": ("any", "text or JSON"),
    **dict.fromkeys(
        ("ListType", "SetType", "FrozenSetType", "TupleType", "VarTupleType", "NamedTupleType"), ("json", "JSON list")
    ),
}
"""By the name of msgspec's description of a type: the kind of field, and its label."""

_TYPED_BY_PEOPLE: dict[str, Callable[[str], Any]] = {
    "flag": parse_flag,
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "datetime": datetime.fromisoformat,
    "duration": lambda text: timedelta(seconds=parse_duration(text)),
}


class Parameter:
    def __init__(self, name: str, type: ParamType, required: bool, default: Any, annotation: Any) -> None:
        if annotation is inspect.Parameter.empty and default.__class__ in (str, int, float, bool, list, dict):
            type = param_types.of(default.__class__)  # The default is the only hint of what is meant.
        self.name, self.required, self.default, self._type = name, required, default, type
        members = [each for each in type.members if each.__class__.__name__ != "NoneType"]
        described = dict.fromkeys(map(_describe, members)) or [_KINDS["AnyType"]]
        self.label = " or ".join(label for _, label in described)
        self._kinds = [kind for kind, _ in described]
        listed = [_values(each) for each in members]
        self._values = [value for values in listed for value in values] if all(listed) else []
        self.kind = self._kinds[0] if len(set(self._kinds)) == 1 else "any"
        if self._values and self.kind != "flag":
            self.kind = "choice"

    @property
    def choices(self) -> list[str]:
        return [self.show(value) for value in self._values]

    @property
    def placeholder(self) -> str:
        if self.default is inspect.Parameter.empty or self.default is None:
            return ""
        try:
            return self.show(param_types.to_plain(self.default))
        except TypeError:
            return ""

    def show(self, value: Any) -> str:
        """The text that `read` turns back into this JSON value."""
        if isinstance(value, str) and ("any" not in self._kinds or self.read(value) == value):
            return value
        return json.dumps(value, ensure_ascii=False, default=str)

    def read(self, text: str) -> Any:
        """The JSON value that a person means by this text."""
        reason = ""
        for raw in self._readings(text):
            try:
                value = self._type.read(raw)
            except Invalid as error:
                reason = reason or f" ({error})"
            else:
                return json.loads(raw if self._type.is_plain else param_types.encode(value))
        detail = reason if self.kind == "json" else ""
        takes = ", ".join(self.choices) if self.kind == "choice" else self.label
        raise Invalid(f"{text[:60]!r} does not fit{detail}; {self.name} takes: {takes}", f"param.{self.name}")

    def _readings(self, text: str) -> Iterator[bytes]:
        """What the text may mean, as JSON, the likeliest first."""
        with suppress(ValueError, RecursionError):
            if "any" in self._kinds or not isinstance(json.loads(text), str | None):
                yield (
                    json.dumps(json.loads(text, parse_constant=int)).encode() if self._type.is_plain else text.encode()
                )
        yield json.dumps(text).encode()
        word = text.strip()
        yield json.dumps(word).encode()
        yield from (json.dumps(value).encode() for value in self._values if str(value).lower() == word.lower())
        for kind in self._kinds:
            with suppress(KeyError, ValueError):
                yield param_types.encode(_TYPED_BY_PEOPLE[kind](word))


def _values(info: Any) -> list[Any]:
    """All that a type can hold, if that is a short list."""
    if type(info).__name__ == "EnumType":
        return [member.value for member in info.cls]
    return [True, False] if type(info).__name__ == "BoolType" else list(getattr(info, "values", ()))


def _describe(info: Any) -> tuple[str, str]:
    name = type(info).__name__
    if name in ("LiteralType", "EnumType"):
        return _KINDS["StrType" if isinstance(_values(info)[0], str) else "IntType"]
    if name == "CustomType" and hasattr(info.cls, "__fspath__"):
        return "text", "path"
    return _KINDS.get(name, ("json", "JSON object"))
