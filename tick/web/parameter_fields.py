"""An action's parameters as the text of form fields, and back."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from tick.config.param_forms import Parameter
from tick.errors import Invalid
from tick.registry import BUILT_IN, Action
from tick.web.backend import admin

ROWS = ("headers", "env")
"""These parameters of built-in actions are edited as rows of a name and a value."""

_DATE, _TIME = r"\d{4}-\d\d-\d\d", r"\d\d:\d\d(:\d\d)?"
_INPUTS = {
    "integer": [("number", r"-?\d+")],
    "number": [("number", r"-?\d+(\.\d+)?")],
    "decimal": [("number", r"-?\d+(\.\d+)?")],
    "date": [("date", _DATE)],
    "time": [("time", _TIME)],
    "datetime": [("datetime-local", f"{_DATE}T{_TIME}"), ("date", _DATE)],
}


def action_named(name: str) -> Action | None:
    """None for one that only other hosts know."""
    context = admin().context
    return context.action(name) if name in context.registry.actions or name in BUILT_IN else None


def parameters_of(name: str) -> list[Parameter]:
    return list(action.parameters) if (action := action_named(name)) else []


def has_rows(action: str, parameter: Parameter) -> bool:
    return action in BUILT_IN and parameter.name in ROWS


def input_type(kind: str, text: str) -> str:
    """The browser's own field for a kind of value, unless it could not hold this text and would drop it."""
    return next((name for name, pattern in _INPUTS.get(kind, ()) if not text or re.fullmatch(pattern, text)), "text")


def texts_of(action: str, params: Any) -> dict[str, str]:
    """A field for each parameter that the action names, and `params` for the rest."""
    texts = {}
    if isinstance(params, dict):
        for parameter in parameters_of(action):
            if (name := parameter.name) in params:
                rows = has_rows(action, parameter) and isinstance(params[name], dict)
                texts[f"param.{name}"] = rows_text(params[name].items()) if rows else parameter.show(params[name])
        params = {name: value for name, value in params.items() if f"param.{name}" not in texts}
    return texts | {"params": json.dumps(params, indent=2, ensure_ascii=False) if params else ""}


def rows_text(rows: Iterable[tuple[str, str]]) -> str:
    """Rows as a JSON object. It is written out here so that a name which comes twice is not lost in silence."""
    pairs = [f"{json.dumps(name.strip())}: {json.dumps(value)}" for name, value in rows if name.strip() or value]
    return f"{{{', '.join(pairs)}}}" if pairs else ""


def rows_in(text: str) -> list[tuple[str, Any]] | None:
    """None if the text is not that of rows."""
    with suppress(ValueError, RecursionError):
        if not text or text.startswith("{"):
            return list(json.loads(text or "{}", object_pairs_hook=list))
    return None


def read(action: str, parameter: Parameter, text: str) -> Any:
    if has_rows(action, parameter):
        for name, count in Counter(name for name, _ in rows_in(text) or ()).items():
            if not name or count > 1:
                cause = f"{name} comes twice; keep one row" if name else "A row has a value but no name"
                raise Invalid(cause, f"param.{parameter.name}")
    return parameter.read(text)
