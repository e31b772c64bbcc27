"""Runs `tick` with a safeguard cut out, to show that the checker notices.

python -m tests.faults.campaign.sabotage token run
"""

import inspect
import sys

CUTS = {
    # A tick saves its outcome without asking whether the task is still its own. The claim's number would tell it too.
    "token": {
        "task.c.id, version).where(_carries(token))": "task.c.id, version)",
        "elif rows[id].claim == ending.claim.task.claim:": "else:",
    },
    # A tick that has won a lock row trusts its earlier sight of the task, and stamps whatever version is there.
    "reread": {
        "in locked], *_TO_STAMP).where(claimable))": "in locked], *_TO_STAMP))",
        "bulk.by_version(tx, won, _NEXT_VERSION)": "[tx.among(task.c.id, [t.id for t in won])]",
    },
}


def cut(source, name):
    for old, new in CUTS[name].items():
        if source.count(old) != 1:
            raise LookupError(f"tick/store/claims.py no longer holds {old!r} exactly once: update CUTS")
        source = source.replace(old, new)
    return source


if __name__ == "__main__":
    from tick.cli import main
    from tick.store import claims

    exec(compile(cut(inspect.getsource(claims), sys.argv.pop(1)), claims.__file__, "exec"), vars(claims))
    main()
