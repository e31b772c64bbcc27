"""Tells other processes whether this host's ticks can import the app."""

import re
from collections.abc import Iterable
from datetime import datetime
from weakref import WeakKeyDictionary

from tick.config.secrets import scrub
from tick.registry import Registry
from tick.store import database, problems
from tick.tasks.context import Context

_first_asked: WeakKeyDictionary[Registry, datetime] = WeakKeyDictionary()


def imported_at(context: Context, now: datetime) -> datetime:
    """By the database's clock, a time soon after this process imported the app, or failed to."""
    return _first_asked.setdefault(context.registry, now)


def describe(context: Context) -> str:
    """The error and its place, without the lines of source, which may hold secrets."""
    error = (context.import_error or "").encode(errors="backslashreplace").decode().replace("\0", "")
    places = re.findall(r'File "(.*)", line ([0-9]+)', error)
    where = " ({}, line {})".format(*places[-1]) if places else ""
    first_line = scrub(error.partition("\n")[0])[:1000]
    return f"on {context.settings.host}, {first_line}{where}"


def note(context: Context, notes: Iterable[problems.Note]) -> None:
    """Notes a failure, or clears the one among the `notes` of this host and app."""
    db, origin = context.db, problems.origin(context.settings)
    if context.import_error:
        problems.put(db, "import", origin, describe(context))
        return
    for found in notes:
        # A process that imported the app before it broke says nothing about the code of today.
        if found.kind == "import" and found.noted_at <= imported_at(context, database.now(db)):
            problems.put(db, "import", origin, None)
