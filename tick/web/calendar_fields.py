"""The fields that choose minutes, days and a time, and the cron expression that they stand for."""

import re
from collections.abc import Mapping

from tick.errors import Invalid

REPEATS = {
    "minutes": "Every few minutes",
    "hourly": "Every hour",
    "daily": "Every day",
    "weekly": "On days of the week",
    "monthly": "On days of the month",
    "cron": "By a cron expression",
}
STEPS = ("1", "2", "3", "4", "5", "6", "10", "12", "15", "20", "30")  # those that divide an hour evenly
WEEKDAYS = {"1": "Mon", "2": "Tue", "3": "Wed", "4": "Thu", "5": "Fri", "6": "Sat", "0": "Sun"}
MONTH_DAYS = {str(day): str(day) for day in range(1, 32)} | {"L": "Last"}
DEFAULTS = {"repeat": "daily", "step": "15", "minute": "0", "time": "03:00", "weekdays": "1", "days": "1"}

_ALIASES = {"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@weekly": "0 0 * * 0", "@monthly": "0 0 1 * *"}


def to_cron(fields: Mapping[str, str]) -> str:
    repeat = fields.get("repeat", "")
    if repeat == "minutes":
        if (step := fields.get("step")) not in STEPS:
            raise Invalid(f"Choose one of {', '.join(STEPS)} minutes", "step")
        return "* * * * *" if step == "1" else f"*/{step} * * * *"
    if repeat == "hourly":
        if not re.fullmatch("[0-5]?[0-9]", minute := fields.get("minute", "").strip()):
            raise Invalid("Give a minute from 0 to 59", "minute")
        return f"{int(minute)} * * * *"
    if repeat not in ("daily", "weekly", "monthly"):
        raise Invalid("Fill this in, or choose how it repeats", "cron")
    if not (time := re.fullmatch("([01]?[0-9]|2[0-3]):([0-5][0-9])(:00)?", fields.get("time", "").strip())):
        raise Invalid("Give a time of day, such as 03:00", "time")
    days = _chosen(fields, "days", MONTH_DAYS) if repeat == "monthly" else "*"
    weekdays = _chosen(fields, "weekdays", WEEKDAYS) if repeat == "weekly" else "*"
    return f"{int(time[2])} {int(time[1])} {days} * {weekdays}"


def _chosen(fields: Mapping[str, str], name: str, choices: Mapping[str, str]) -> str:
    if not (chosen := [day for day in choices if day in fields.get(name, "").split(",")]):
        raise Invalid("Choose at least one day", name)
    return ",".join(chosen)


def from_cron(expression: str) -> dict[str, str]:
    """The fields that say the same as an expression. If none can, `repeat` is "cron"."""
    return DEFAULTS | (_fields(_ALIASES.get(expression, expression).split()) or {"repeat": "cron"})


def _fields(words: list[str]) -> dict[str, str] | None:
    if len(words) != 5 or words[3] != "*":
        return None
    minute, hour, days, _, weekdays = words
    if hour == days == weekdays == "*":
        if (step := "1" if minute == "*" else minute.partition("*/")[2]) in STEPS and minute.startswith("*"):
            return {"repeat": "minutes", "step": step}
        return {"repeat": "hourly", "minute": minute} if minute.isdecimal() else None
    if not (minute.isdecimal() and hour.isdecimal()):
        return None
    time = {"time": f"{hour:0>2}:{minute:0>2}"}
    if days == weekdays == "*":
        return time | {"repeat": "daily"}
    if days == "*" and (listed := _listed(weekdays, WEEKDAYS)):
        return time | {"repeat": "weekly", "weekdays": listed}
    if weekdays == "*" and (listed := _listed(days, MONTH_DAYS)):
        return time | {"repeat": "monthly", "days": listed}
    return None


def _listed(text: str, choices: Mapping[str, str]) -> str | None:
    """A cron field with its ranges written out, if it names nothing but these choices."""
    days = []
    for item in text.upper().split(","):
        span = re.fullmatch("([0-9]{1,2})-([0-9]{1,2})", item)
        days += [str(day) for day in range(int(span[1]), int(span[2]) + 1)] or [item] if span else [item]
    return ",".join(day for day in choices if day in days) if {*days} <= choices.keys() else None
