"""Says a cron expression in words."""

import re
from functools import lru_cache
from itertools import groupby

from tick.schedule.cron_syntax import FIELDS, Field, FieldValues, parse


@lru_cache(maxsize=16384)
def in_words(expression: str) -> str:
    """cron-descriptor words each field from its values; how the two day fields combine is said here."""
    from cron_descriptor import DescriptionTypeEnum, ExpressionDescriptor  # type: ignore[import-untyped]

    def words(part: str, pattern: str) -> str:
        descriptor = ExpressionDescriptor(pattern, use_24hour_time_format=True, locale_code="en_US")
        return str(descriptor.get_description(DescriptionTypeEnum[part])).strip(", ")

    rule = parse(expression)
    minute, hour, day, month, weekday = map(_shortened, FIELDS, rule.fields)
    if rule.either_day and "*" in (day, weekday):
        day = weekday = "*"
    whole_times = len(rule.fields[0].numbers) == 1 and re.fullmatch(r"[0-9,]+", hour)
    if hour[0] != "*" and not whole_times:  # as ranges, or "*/30 9,17" would read "at 09:00 and 17:00"
        hour = ",".join(item if "-" in item else f"{item}-{item}" for item in hour.split(","))
    parts = [words("FULL", f"{minute} {hour} * * *")]
    if day != "*":
        parts.append(" and ".join(words("DAYOFMONTH", f"* * {each} * *") for each in _apart(day)))
    if weekday != "*":
        each_named = (words("DAYOFWEEK", f"* * * * {each}") for each in _apart(re.sub(r"L(.)", r"\1L", weekday)))
        named = " and ".join(each.removeprefix("only ").removeprefix("on ") for each in each_named)
        lead = "" if day == "*" else "and also " if rule.either_day else "but only "
        parts.append(f"{lead}on {named}")
    if month != "*":
        parts.append("only in " + words("MONTH", f"* * * {month} *").removeprefix("only in "))
    if len(parts) == 1 and whole_times:
        parts.append("every day")
    return ", ".join(parts)


def _apart(field: str) -> list[str]:
    """The plain items of a field together, then each of the others, which cron-descriptor can word only alone."""
    special = [item for item in field.split(",") if re.search(r"[LW#]", item)]
    plain = ",".join(item for item in field.split(",") if item not in special)
    return [plain, *special] if plain else special


def _shortened(field: Field, values: FieldValues) -> str:
    """The field as numbers and ranges. A step stays only if it is even: `*/45` is not every 45 minutes."""
    numbers = values.numbers
    if len(numbers) == field.cycle:
        return "*"
    if field in FIELDS[:2] and len(numbers) > 1 and len(numbers) * numbers[1] == field.cycle:
        step = numbers[1]
        if numbers == tuple(range(0, field.cycle, step)):
            return f"*/{step}"
    items = []
    for _, pairs in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        run = [str(number) for _, number in pairs]
        items += [f"{run[0]}-{run[-1]}"] if len(run) > 2 else run
    return ",".join([*items, *values.specials])
