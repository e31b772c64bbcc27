"""The state of a task in one word. One table of rules gives it both for a row in hand and in SQL."""

from typing import NamedTuple

from tick.model import Hold, Task


class _Rule(NamedTuple):
    state: str
    column: str
    test: str  # in SQL; without one, the column must hold the name of the state


def _named(column: str, *states: str) -> list[_Rule]:
    return [_Rule(str(state), column, "") for state in states]


_IDLE_HOLDS = (Hold.MANUAL, Hold.TEMPLATE, Hold.WAITING)
"""These say only how a task gets its turn, so its mode is the more telling fact."""

# The first rule that fits wins.
_RULES = (
    *_named("hold", Hold.REMOVED),
    _Rule("running", "token", "IS NOT NULL"),
    *_named("hold", *(hold for hold in Hold if hold not in (Hold.REMOVED, *_IDLE_HOLDS))),
    *_named("mode", "paused", "disabled"),
    *_named("hold", *_IDLE_HOLDS),
    _Rule("retrying", "attempts", "<> 0"),
)
_OTHERWISE = "scheduled"

STATES = (*(rule.state for rule in _RULES), _OTHERWISE)

SQL = "CASE {} ELSE '{}' END".format(
    " ".join(f"WHEN {column} {test or f'= {state!r}'} THEN '{state}'" for state, column, test in _RULES), _OTHERWISE
)
"""The state of a row of tick_task."""


def of(task: Task) -> str:
    for state, column, test in _RULES:
        value = getattr(task, column)
        if value if test else value == state:
            return state
    return _OTHERWISE
