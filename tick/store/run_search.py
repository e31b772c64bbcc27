"""Lists runs by a filter, a page at a time."""

import time
from collections.abc import Sequence
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

import sqlalchemy as sa

from tick.model import ANY_FAILURE, FAILURES, Run, RunFilter, Status
from tick.store import history, text_search
from tick.store.database import Database, Tx, scanning
from tick.store.tables import run
from tick.store.text_search import Condition

_FIRST_STRETCH, _LONGEST_STRETCH = 2000, 64_000
_QUICK = 0.05


class RunPage(NamedTuple):
    runs: list[Run]  # newest first
    older: int | None  # the `before` of the next page, if there is one
    newer: int | None  # the `after` of the previous page
    searched_to: datetime | None  # how far the search got, if its time ran out


class _Place(NamedTuple):
    """Where a run stands in the order of history."""

    started_at: datetime
    id: int


_PLACE = (run.c.started_at, run.c.id)


def page(db: Database, wanted: RunFilter, limit: int, *, brief: bool, seconds: float = float("inf")) -> RunPage:
    """No index helps with an action or a text, so history is read in stretches, for about `seconds` at most."""
    walk, deadline = _Walk(db, wanted), time.monotonic() + seconds
    found: list[_Place] = []
    reached, stretch = None, _FIRST_STRETCH
    while True:
        began = time.monotonic()
        more, reached = _read_stretch(db, walk, reached, stretch, limit + 1 - len(found))
        found += more
        if len(found) > limit or reached is None or time.monotonic() > deadline:
            break
        if time.monotonic() - began < _QUICK:
            stretch = min(stretch * 2, _LONGEST_STRETCH)

    is_full = len(found) > limit
    onward = found[limit - 1].id if is_full else reached and reached.id
    start = wanted.after or wanted.before
    back = (found[0].id if found else start) if start else None
    older, newer = (back, onward) if wanted.after else (onward, back)
    runs = history.by_ids(db, [place.id for place in found[:limit]], brief=brief)
    return RunPage(runs, older, newer, None if is_full or reached is None else reached.started_at)


class _Walk:
    """A filter as a walk along one index: the parts of it to read, and what each row must meet besides."""

    def __init__(self, db: Database, wanted: RunFilter) -> None:
        self.newest_first, self.text = not wanted.after, wanted.search
        keys = ("task", "status", "host", "action", "trigger")
        values = {key: [value] for key in keys if (value := getattr(wanted, key))}
        if wanted.status == ANY_FAILURE:
            values["status"] = sorted(map(str, FAILURES))
        # Left to choose, SQLite and MySQL may walk a host's million runs in search of one task's ten.
        selective = ("task", "host", "status") if wanted.status == Status.OK else ("task", "status", "host")
        key = next((key for key in selective if key in values), None)
        self.index = f"tick_run_{key or 'time'}"
        self.parts = [run.c[key] == value for value in values.pop(key)] if key else [sa.true()]
        self.others: list[Condition] = [run.c[key].in_(allowed) for key, allowed in values.items()]
        self.bounds: list[Condition] = []
        if wanted.since:
            self.bounds.append(run.c.started_at >= wanted.since)
        if wanted.until:
            self.bounds.append(run.c.started_at <= wanted.until)
        for id, older in ((wanted.before, True), (wanted.after, False)):
            if id:
                self.bounds.append(_beyond(_Place(history.get(db, id).started_at, id), older=older))

    def query(self, tx: Tx, columns: Sequence[Any], *conditions: Condition) -> sa.Select[Any]:
        """SQLAlchemy cannot name an index to SQLite, so the table is given as text and the columns stand alone."""
        source = "tick_run" + tx.dialect.indexed_by(self.index)
        order = [column.desc() if self.newest_first else column for column in _PLACE]
        query = sa.select(*map(_unbound, columns)).select_from(sa.text(source))
        return query.where(*map(_unbound, conditions)).order_by(*map(_unbound, order))

    def read(self, tx: Tx, within: Sequence[Condition], columns: Sequence[Any], condition: Condition) -> Sequence[Any]:
        return tx.rows(self.query(tx, columns, *within, condition))


def _unbound(expression: Any) -> Any:
    def replace(element: Any, **_: Any) -> Any:
        return sa.column(element.name, element.type) if isinstance(element, sa.Column) else None

    return sa.sql.visitors.replacement_traverse(expression, {}, replace)


def _beyond(place: _Place, *, older: bool, inclusive: bool = False) -> Condition:
    started_at, id = _PLACE
    if older:
        return (started_at <= place.started_at) & ((started_at < place.started_at) | (id < place.id + inclusive))
    return (started_at >= place.started_at) & ((started_at > place.started_at) | (id > place.id - inclusive))


@scanning
def _read_stretch(
    tx: Tx, walk: _Walk, start: _Place | None, length: int, limit: int
) -> tuple[list[_Place], _Place | None]:
    """The first matches among `length` rows of each part, and where those rows end, unless history does."""
    bounds = [*walk.bounds, *([_beyond(start, older=walk.newest_first)] if start else [])]
    end = None
    if walk.others or walk.text:
        lasts = (walk.query(tx, _PLACE, part, *bounds).offset(length - 1).limit(1) for part in walk.parts)
        ends = [_Place(*row) for query in lasts for row in tx.rows(query)]
        end = (max if walk.newest_first else min)(ends, default=None)
    if end:
        bounds.append(_beyond(end, older=not walk.newest_first, inclusive=True))
    found: list[_Place] = []
    for part in walk.parts:
        within = [part, *bounds, *walk.others]
        if walk.text:
            read = partial(walk.read, tx, tuple(within))
            within.append(text_search.matches(tx, walk.text, run.c.task, (run.c.action, run.c.error), read))
        found += map(_Place._make, tx.rows(walk.query(tx, _PLACE, *within).limit(limit)))
    return sorted(found, reverse=walk.newest_first)[:limit], end
