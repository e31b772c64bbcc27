"""Reads how far a task has come."""

import sqlalchemy as sa

from tick.model import Run, Task
from tick.store import tasks
from tick.store.database import Tx, reading
from tick.store.tables import run


@reading
def latest(tx: Tx, name: str) -> tuple[Task | None, Run | None]:
    """A task's row and its newest run, without the output. The row is read first: if that is gone, its run is there."""
    row = tasks.named(tx, [name]).get(name)
    columns = [sa.null().label(key) if key in ("output", "params") else run.c[key] for key in Run._fields]
    query = sa.select(*columns).where(run.c.task == name).order_by(run.c.started_at.desc(), run.c.id.desc()).limit(1)
    found = tx.rows(query.with_hint(run, "FORCE INDEX (tick_run_task)", "mysql"))
    return row, Run._make(found[0]) if found else None
