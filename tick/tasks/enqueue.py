"""Adds one-offs for the application."""

import os
import time
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

from tick.config import options
from tick.errors import Invalid
from tick.model import NAME_LIMIT, Spec
from tick.registry import BUILT_IN
from tick.schedule.durations import parse_duration
from tick.store import queue
from tick.tasks import rows
from tick.tasks.context import Context

Params = Mapping[str, Any] | None


def enqueue(
    context: Context, action: str, many: Iterable[Params], given: Mapping[str, Any], *, connection: Any = None
) -> list[str]:
    """Adds a task for each set of parameters, all or none, and returns their names. `given` may hold `delay`."""
    delay = given.get("delay")
    values = options.clean({key: value for key, value in given.items() if key != "delay" and value is not None})
    if refused := {"cron", "every", "after", "params", "action"} & values.keys():
        raise Invalid(f"enqueue adds one-offs, and takes no {min(refused)}", min(refused))
    if delay is not None and values.get("at"):
        raise Invalid("at and delay are both given; choose one", "delay")
    name, action = values.get("name"), options.parse_option("action", action)
    if "name" in values and not name:
        raise Invalid("name: it is blank; leave it out to have one made up", "name")
    now = context.db.clock() if context.db.clock else datetime.now(UTC)
    values = rows.complete(context, values | {"name": name or "-", "action": action}, now)
    spec = context.spec(values)
    # Names that grow with time keep the index of names cheap to write.
    prefix = f"{action[: NAME_LIMIT - 36]}:{time.time_ns() // 1_000_000:x}{os.urandom(5).hex()}"
    checked: set[tuple[str, ...]] = set()
    items = []
    for number, params in enumerate(many):
        text = options.dump_params(params)
        if (keys := tuple(params or ())) not in checked or action in BUILT_IN:
            rows.check_runnable(context, Spec(action=action, params=params, when=spec.when))
            checked.add(keys)
        items.append((name or (f"{prefix}-{number:06x}" if number else prefix), text))
    if items:
        shared = {key: value for key, value in options.to_columns(values).items() if key not in ("name", "params")}
        when = spec.at or _seconds(delay)
        queue.enqueue(context.db, items, shared, when, named=bool(name), connection=connection)
    return [item[0] for item in items]


def _seconds(delay: Any) -> float:
    try:
        return parse_duration(0 if delay is None else delay)
    except Invalid as error:
        raise Invalid(f"delay: {error}", "delay") from None
