"""Checks that the built-in actions share."""

from collections.abc import Mapping
from typing import Any

from tick.errors import Invalid


def refuse(name: str, cause: str) -> Invalid:
    return Invalid(f"params: {name} {cause}", "params")


def expect_text(params: Mapping[str, Any], *names: str) -> None:
    for name in names:
        value = params.get(name)
        if value is not None and (not isinstance(value, str) or "\0" in value):
            raise refuse(name, "must be text, without NUL characters")


def expect_text_by_name(params: Mapping[str, Any], name: str) -> Mapping[str, str]:
    values = params.get(name) or {}
    if not isinstance(values, Mapping) or not all(isinstance(v, str) and "\0" not in k + v for k, v in values.items()):
        raise refuse(name, "must be an object whose values are text")
    return values
