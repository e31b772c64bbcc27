"""Narrows repeated crashes down to the one task that causes them.

The usual cause of a loss is a reboot, so a first loss costs a task nothing. A task that is lost twice in a row is
a suspect, until it completes a run. Its column `losses` says how it is then claimed:

- IN_SMALL_BATCHES, if it was lost among many: at most SMALL_BATCH such tasks are held at once.
- 0 or more, after a further loss or one among few: it runs by itself, and the number counts its losses alone.
"""

from tick.model import Outcome, Task

LIMIT = 3
"""Losses alone after which a task is given up."""

IN_SMALL_BATCHES = -1
SMALL_BATCH = 64
_FEW = 8


def after(task: Task, outcome: Outcome) -> int | None:
    """The task's `losses` after this outcome."""
    if not outcome.crashed_among:
        proved_nothing = outcome.status == "lost" or (outcome.status == "skipped" and outcome.later is None)
        return task.losses if proved_nothing else None
    if task.losses is None:
        if task.last_status != "lost":
            return None
        if outcome.crashed_among > _FEW:
            return IN_SMALL_BATCHES
    return max(task.losses or 0, 0) + (outcome.crashed_among == 1)


def runs_alone(losses: int | None) -> bool:
    return losses is not None and losses >= 0


def is_bystander(one_off: bool, last_status: str | None, losses: int | None) -> bool:
    """Recurring tasks are never held back for a suspect's sake, so one with a clean record is no company for it."""
    return not one_off and last_status != "lost" and losses is None
