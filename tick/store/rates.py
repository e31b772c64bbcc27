"""When the next run under each rate may start. Times are microseconds since 1970."""

from collections.abc import Collection, Mapping

import sqlalchemy as sa

from tick.store import bulk
from tick.store.database import Tx, reading, writing
from tick.store.tables import rate


@reading
def next_starts(tx: Tx, names: Collection[str]) -> dict[str, int]:
    return dict(tx.rows(sa.select(rate.c.name, rate.c.next_start).where(tx.among(rate.c.name, names))))


@writing
def advance(tx: Tx, moves: Mapping[str, tuple[int, int]]) -> set[str]:
    """Moves each time from the one that was read to a later one. Returns the rates that no one else moved first."""
    new = [(name, 0) for name, (old, _) in sorted(moves.items()) if not old]
    bulk.insert(tx, rate, ("name", "next_start"), new, ignore=True)
    return {
        name
        for name, (old, later) in sorted(moves.items())
        if tx.count(rate.update().where(rate.c.name == name, rate.c.next_start == old).values(next_start=later))
    }
