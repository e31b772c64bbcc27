"""A task's checkpoints: one JSON object, with an entry for each slot that was begun and has not succeeded."""

import json
from typing import Any

from tick.model import Claim

ONE_OFF = "once"
UNSCHEDULED = "extra"
"""The key of a run outside its task's schedule, which has no slot that a later attempt could name."""

_MOST_SLOTS = 4


def key(claim: Claim) -> str:
    if claim.task.one_off:
        return ONE_OFF
    spec = claim.spec
    if claim.slot.extra and claim.task.by_hand != "retry" and (spec.cron or spec.every or spec.mode != "auto"):
        return UNSCHEDULED
    return str(int(claim.slot.scheduled_for.timestamp()))


def _load(stored: str | None) -> dict[str, Any]:
    try:
        return dict(json.loads(stored or "{}"))
    except (TypeError, ValueError):  # another program has overwritten it
        return {}


def read(stored: str | None, key: str) -> Any:
    return _load(stored).get(key)


def with_value(stored: str | None, key: str, value: Any) -> str:
    """A few failed slots keep theirs, for an operator who retries one."""
    others = [item for item in _load(stored).items() if item[0] != key]
    return json.dumps(dict([*others, (key, value)][-_MOST_SLOTS:]), separators=(",", ":"))


def without(stored: str | None, key: str) -> str | None:
    others = {name: value for name, value in _load(stored).items() if name != key}
    return json.dumps(others, separators=(",", ":")) if others else None
