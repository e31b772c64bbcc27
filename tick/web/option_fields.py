"""A task's options as the text of form fields."""

import json
from collections.abc import Mapping
from typing import Any

from tick.config.options import OPTIONS, SCHEDULES, Option
from tick.schedule.durations import format_duration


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
