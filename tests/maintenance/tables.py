"""Writes rows as another program would, and counts what MySQL reads."""

from tick.store import tables


def insert(database, table, **row):
    with database.engine.begin() as connection:
        connection.execute(table.insert().values(row))


def insert_tasks(database, count=1, *, name, action="job", **columns):
    rows = [{"name": f"{name}{n or ''}", "action": action, **columns} for n in range(count)]
    with database.engine.begin() as connection:
        connection.execute(tables.task.insert(), rows)


def insert_failed(database, count, at, **columns):
    insert_tasks(database, count, hold="failed", held_since=at, next_run_at=at, last_error="boom", **columns)


def rows_read(app):
    """So far, on the one connection that the app has."""
    status = app.open().db.call(lambda tx: tx.sql("SHOW SESSION STATUS LIKE 'Handler_read%'"), transaction=False)
    return sum(int(count) for _, count in status)
