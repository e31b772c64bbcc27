"""Notes what a tick had to leave undone, for `status` and for the host's next tick."""

import json
from collections.abc import Collection
from contextlib import suppress
from datetime import datetime

from tick.engine.report import log
from tick.errors import Unavailable
from tick.model import Host
from tick.store import check_in, problems
from tick.tasks.context import Context

_MOST_ACTIONS_NOTED = 10_000


def note_leftovers(
    context: Context,
    before: Host,
    unknown_actions: Collection[str] = (),
    behind_since: datetime | None = None,
    no_workers: str | None = None,
    *,
    full: bool = False,
) -> Host:
    """`no_workers` is why due tasks got no worker: the host is `full`, or none would start. Returns the host's row."""
    unknown = sorted(unknown_actions)[:_MOST_ACTIONS_NOTED]
    for action in sorted({*unknown} - {*json.loads(before.unknown or "[]")}):
        log.warning("tasks of the action %s are left for another host: this one may not run it, or lacks it", action)
    row = before._replace(unknown=json.dumps(unknown) if unknown else None, behind_since=behind_since)
    with suppress(Unavailable):  # this is not worth failing for: the next tick does it
        _write(context, before, row, no_workers, full)
    return row


def _write(context: Context, before: Host, row: Host, no_workers: str | None, full: bool) -> None:
    if no_workers or before.behind_since:  # a tick that notes such a problem is always behind
        problems.put(context.db, "host_full", before.host, no_workers if full else None)
        problems.put(context.db, "no_workers", before.host, None if full else no_workers)
    if row != before:
        check_in.check_out(context.db, row)
