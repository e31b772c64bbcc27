"""What a second import of a crontab needs, to find the tasks of the first."""

from datetime import UTC, datetime

import sqlalchemy as sa

from tick.model import Task
from tick.store import bulk
from tick.store.database import Tx, reading, scanning, writing
from tick.store.tables import key, task
from tick.store.tasks import TASK_COLUMNS

_RENAMED = "renamed"
_NEVER = datetime(9000, 1, 1, tzinfo=UTC)


@scanning
def commands(tx: Tx) -> list[Task]:
    """The stored commands that may have come from a crontab. An import gives each a category, and a user."""
    marked = task.c.category.is_not(None) | task.c.run_as.is_not(None)
    wanted = (task.c.action == "command", marked, task.c.owner.is_(None), task.c.parent.is_(None))
    return tx.records(Task, sa.select(*TASK_COLUMNS).where(*wanted))


@writing
def note_rename(tx: Tx, old: str, new: str) -> None:
    """Keeps the name that a task was first given, since an imported one says which line it came from."""
    first = tx.scalar(sa.select(key.c.value).where(key.c.kind == _RENAMED, key.c.name == old)) or old
    tx.execute(key.delete().where(key.c.kind == _RENAMED, key.c.name.in_([old, new])))
    bulk.insert(tx, key, ("kind", "name", "value", "expires_at"), [(_RENAMED, new, first, _NEVER)], ignore=True)


@reading
def first_names(tx: Tx) -> dict[str, str]:
    """By the names that they have now."""
    return {row[0]: row[1] for row in tx.rows(sa.select(key.c.name, key.c.value).where(key.c.kind == _RENAMED))}
