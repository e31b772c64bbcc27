"""What a run writes to its own task, often in the transaction that does its work.

Each write is conditional on the claim and locks the row. So either it comes first, and whoever ends the claim waits
for its transaction and sees it, or the claim has ended first, and it matches nothing.
"""

from tick.store.caller import Statement, Steps

_WHILE_CLAIMED = "version = version + 1 WHERE id = ? AND token = ? AND claim = ?"


def complete(task_id: int, token: str | None, claim: int | None) -> Steps[bool]:
    reply = yield Statement(f"UPDATE tick_task SET completed = 1, {_WHILE_CLAIMED}", (task_id, token, claim))
    return reply.matched == 1


def checkpoint(task_id: int, token: str | None, claim: int | None, stored: str) -> Steps[bool]:
    reply = yield Statement(f"UPDATE tick_task SET checkpoints = ?, {_WHILE_CLAIMED}", (stored, task_id, token, claim))
    return reply.matched == 1
