"""Each task stands in one lane of the one index that ticks search."""

from enum import IntEnum

from tick.model import Hold


class Lane(IntEnum):
    """Among runnable tasks, a lower lane goes first."""

    UNPLANNED = 1
    INVALID = 2
    WAITING = 3
    TEMPLATE = 4
    RETIRED = 5
    RESTING = 6
    SUSPECT = 7  # lost twice in a row; see `schedule/losses.py`
    RECURRING = 100_000  # less the priority
    ONE_OFF = 200_000


RECURRING_LANES = range(Lane.RECURRING - 50_000, Lane.RECURRING + 50_000)

LANE_SQL = f"""CASE
        WHEN hold = '{Hold.RETIRED}' THEN {Lane.RETIRED}
        WHEN hold = '{Hold.TEMPLATE}' THEN {Lane.TEMPLATE}
        WHEN hold = '{Hold.INVALID}' THEN {Lane.INVALID}
        WHEN mode <> 'auto' THEN {Lane.RESTING}
        WHEN hold = '{Hold.WAITING}' THEN {Lane.WAITING}
        WHEN hold IS NOT NULL THEN {Lane.RESTING}
        WHEN next_run_at IS NULL THEN {Lane.UNPLANNED}
        WHEN losses IS NOT NULL THEN {Lane.SUSPECT}
        WHEN cron IS NULL AND every_seconds IS NULL AND after_tasks IS NULL THEN {Lane.ONE_OFF} - priority
        ELSE {Lane.RECURRING} - priority
    END"""
