"""Reads tasks in plain SQL, for what even an idle tick must look at."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from tick.model import Hold, Task
from tick.store.database import Tx, plain_reading
from tick.store.lanes import Lane

_TIMES = ("next_run_at", "slot_at", "held_since", "last_run_at", "last_success_at", "last_slot_at", "claimed_at")
_TIME_PLACES = [Task._fields.index(name) for name in _TIMES]
_LARGE = ("params", "declared", "checkpoints", "description")
_MOST_VALUES = 5000


def storable(names: Collection[str]) -> list[str]:
    """The names that a database can be asked for. No task has any of the others."""
    return [n for n in names if n.isprintable() or ("\0" not in n and n.encode(errors="replace").decode() == n)]


def _among(column: str, values: Sequence[Any]) -> Iterator[tuple[str, Sequence[Any]]]:
    for start in range(0, len(values), _MOST_VALUES):
        chunk = values[start : start + _MOST_VALUES]
        yield f"{column} IN ({', '.join('?' * len(chunk))})", chunk


def where(tx: Tx, condition: str, *values: Any, whole: bool = False) -> list[Task]:
    """Tasks that meet a condition. Their large columns are None, unless they are wanted `whole`."""
    columns = ", ".join("NULL" if name in _LARGE and not whole else name for name in Task._fields)
    found = []
    for row in map(list, tx.sql(f"SELECT {columns} FROM tick_task WHERE {condition}", *values)):
        for place in _TIME_PLACES:
            row[place] = tx.time(row[place])
        found.append(Task._make(row))
    return found


def having(tx: Tx, column: str, values: Sequence[Any], *, whole: bool = False) -> list[Task]:
    return [task for condition, chunk in _among(column, values) for task in where(tx, condition, *chunk, whole=whole)]


@plain_reading
def named(tx: Tx, names: Collection[str], *, whole: bool = False) -> dict[str, Task]:
    return {task.name: task for task in having(tx, "name", storable(names), whole=whole) if task.hold != Hold.REMOVED}


@plain_reading
def in_lane(tx: Tx, lane: Lane, *, whole: bool = False) -> list[Task]:
    return where(tx, f"lane = {lane:d}", whole=whole)


@plain_reading
def missing(tx: Tx, owner: str, names: Collection[str]) -> set[str]:
    """Those of the names under which `owner` has no active task. It goes by name, since no index holds owners."""
    wanted = storable(names)
    absent = {*names} - {*wanted}
    active = f"owner = ? AND COALESCE(hold, '') NOT IN ('{Hold.RETIRED}', '{Hold.REMOVED}')"
    for condition, chunk in _among("name", wanted):
        source = f"FROM tick_task WHERE {condition} AND {active}"
        if tx.sql(f"SELECT COUNT(*) {source}", *chunk, owner)[0][0] < len(chunk):
            absent |= {*chunk} - {name for (name,) in tx.sql(f"SELECT name {source}", *chunk, owner)}
    return absent
