"""Puts new names into history and queued work, a batch at a time, so that no tick waits for long."""

import json
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any

import sqlalchemy as sa

from tick.store.database import Database, Tx, reading, writing
from tick.store.idle_check import upsert
from tick.store.tables import key, run, task

Names = Mapping[str, str]  # the new name, by the old
_BATCH = 5000
_KIND = "renamed_action"


def rename_tasks_in_history(db: Database, names: Names, after_batch: Callable[[], object]) -> None:
    _rewrite(db, run.c.task, names, after_batch)


def rename_actions(db: Database, names: Names, after_batch: Callable[[], object]) -> None:
    """Declared tasks are left out, since their declarations say what they run."""
    _rewrite(db, task.c.action, names, after_batch, task.c.owner.is_(None), version=task.c.version + 1)
    _rewrite(db, run.c.action, names, after_batch)


def _rewrite(
    db: Database,
    column: sa.Column[str],
    names: Names,
    after_batch: Callable[[], object],
    *conditions: sa.ColumnElement[bool],
    **also: Any,
) -> None:
    table = column.table

    @reading
    def find(tx: Tx, after: int) -> list[Any]:
        query = sa.select(table.c.id, column).where(tx.among(column, names), table.c.id > after, *conditions)
        return list(tx.rows(query.order_by(table.c.id).limit(_BATCH)))

    @writing
    def write(tx: Tx, found: list[Any]) -> None:
        ids: dict[str, list[int]] = {}
        for id, old in found:
            ids.setdefault(old, []).append(id)
        for old, some in ids.items():
            update = table.update().where(tx.among(table.c.id, some), column == old)
            tx.execute(update.values({column.key: names[old], **also}))

    last = 0
    while names and (found := find(db, last)):
        write(db, found)
        last = found[-1][0]
        after_batch()


@writing
def remember(tx: Tx, app: str, actions: Names, seconds: float) -> None:
    """Notes that actions were renamed, for code that is rolled back and so cannot know it."""
    until = tx.now() + timedelta(seconds=seconds)
    for old, new in actions.items():
        upsert(tx, "tick_key", {"kind": _KIND, "name": old}, {"value": json.dumps([app, new]), "expires_at": until})


@reading
def remembered(tx: Tx, app: str) -> dict[str, str]:
    rows = tx.rows(sa.select(key.c.name, key.c.value).where(key.c.kind == _KIND))
    return {old: new for old, value in rows for of_app, new in [json.loads(value)] if of_app == app}
