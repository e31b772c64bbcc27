"""Keys that let a request to the backoffice be carried out once, and keep its answer for whoever repeats it."""

import json
import os
from datetime import timedelta
from typing import Any

import sqlalchemy as sa

from tick.store import bulk
from tick.store.database import Tx, reading, writing
from tick.store.tables import key

_KIND = "request"
_LIFETIME = timedelta(days=1)


def _named(name: str) -> sa.ColumnElement[bool]:
    return (key.c.kind == _KIND) & (key.c.name == name)


@writing
def take(tx: Tx, name: str) -> bool:
    """True for the first caller alone, on whichever host."""
    taken = json.dumps({"taken_by": os.urandom(16).hex()})
    row = (_KIND, name, taken, tx.now() + _LIFETIME)
    bulk.insert(tx, key, ("kind", "name", "value", "expires_at"), [row], ignore=True)
    return bool(tx.scalar(sa.select(key.c.value).where(_named(name))) == taken)


@writing
def answer(tx: Tx, name: str, value: dict[str, Any]) -> None:
    """Keeps `value`, and adds `answered_at` to it."""
    stored = {"answer": value | {"answered_at": tx.now().isoformat()}}
    tx.execute(key.update().where(_named(name)).values(value=json.dumps(stored)))


@reading
def answer_of(tx: Tx, name: str) -> dict[str, Any] | None:
    """None until there is one."""
    found: dict[str, Any] | None = json.loads(tx.scalar(sa.select(key.c.value).where(_named(name))) or "{}").get(
        "answer"
    )
    return found


@writing
def release(tx: Tx, name: str) -> None:
    tx.execute(key.delete().where(_named(name)))
