"""Notices when two projects on one host go by the same app name, as two that each have a jobs.py do.

At first that looks like a deploy into a new folder. The difference is that after a deploy the old folder stops ticking.
"""

import os
from datetime import datetime, timedelta
from itertools import pairwise
from typing import NamedTuple

from tick.store import check_in
from tick.tasks.context import Context


class Namesakes(NamedTuple):
    files: tuple[str, ...] = ()  # other files that lately made an app of this name, with other code
    returned: bool = False  # this file ticked before them too, as after a rollback
    problem: str | None = None  # set once they are seen to take turns


def look(context: Context, version: str, now: datetime) -> Namesakes:
    """Records where this tick has its app from. An app that was given a name is taken at its word."""
    if not (context.app and context.registry.file):
        return Namesakes()
    own = check_in.Turn(os.path.realpath(context.registry.file), version, now.timestamp())
    keep = timedelta(seconds=context.settings.forget_hosts)
    turns = check_in.take_turn(context.db, context.app, context.settings.host, own, keep)
    lately = (now - check_in.CONTEST).timestamp()
    recent = [turn for turn, successor in pairwise(turns) if successor.since > lately]
    latest = {turn.file: turn.fingerprint for turn in recent if turn.file != own.file}
    files = tuple(file for file, fingerprint in latest.items() if _is_other_code(file, fingerprint, own))

    def has_returned(file: str, fingerprint: str) -> bool:
        *earlier, _ = (turn for turn in turns if turn.file == file)
        return any(turn in recent or turn.fingerprint == fingerprint for turn in earlier)

    returned = bool(files) and has_returned(own.file, version)
    rivals = [file for file in files if returned and has_returned(file, latest[file])]
    if not rivals:
        return Namesakes(files, returned)
    problem = (
        f"{' and '.join(sorted([own.file, *rivals]))} each make an app named {context.app} on this database, so tick"
        ' cannot tell their tasks apart and retires none; give each its own name with Tick(name="...")'
    )
    return Namesakes(files, returned, problem)


def _is_other_code(file: str, fingerprint: str, own: check_in.Turn) -> bool:
    import filecmp

    try:
        return not filecmp.cmp(file, own.file, shallow=False) or fingerprint != own.fingerprint
    except OSError:  # a folder that is gone was an earlier deploy
        return False
