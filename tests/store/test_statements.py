"""Statements that change many rows, and the rows that they leave alone."""

import threading
from datetime import UTC, datetime
from pathlib import Path

import pytest
import sqlalchemy as sa

from tests.support.servers import wait_for
from tick.store import bulk, tables, tasks


def test_many_rows_are_updated_by_id_where_they_meet_a_condition(app, database):
    at, db = datetime(2027, 1, 1, tzinfo=UTC), app.open().db
    keys = ("id", "task", "action", "status", "trigger", "host", "scheduled_for", "started_at", "output")
    rows = [(id, "t", "a", "lost" if id == 2 else "running", "cron", "h", at, at, None) for id in range(1, 301)]
    changes = [
        (id, "ok", "manual", f"100% of {id}" if id > 1 else None, at.replace(day=id % 9 + 1)) for id in range(1, 300)
    ]

    def work(tx):
        bulk.insert(tx, tables.run, keys, rows)
        return bulk.update(tx, tables.run, ("status", "trigger", "output", "retry_at"), changes, "status = 'running'")

    assert db.call(work, transaction=True) == 298
    runs = [app.admin.run(id) for id in (1, 2, 299, 300)]
    assert [(run.status, run.trigger, run.output, run.retry_at) for run in runs] == [
        ("ok", "manual", None, at.replace(day=2)),
        ("lost", "cron", None, None),
        ("ok", "manual", "100% of 299", at.replace(day=3)),
        ("running", "cron", None, None),
    ]


@pytest.mark.databases("postgresql", "mariadb", "mysql", "mysql57")
@pytest.mark.parametrize("count", [1, 3, 20, 1500])
def test_no_write_waits_for_a_row_that_it_does_not_name(app, database, count):
    app.enqueue("job", name="first")
    app.enqueue_many("job", [None] * count)
    db, task = app.open().db.with_patience(0), tables.task
    ids = [id for (id,) in database.sql("SELECT id FROM tick_task WHERE name <> 'first' ORDER BY id")]
    with database.engine.connect() as open_transaction:
        open_transaction.execute(sa.text("UPDATE tick_task SET priority = 1 WHERE name = 'first'"))
        app.enqueue("job", name="last", connection=open_transaction)

        def work(tx):
            named = tx.among(task.c.id, ids)
            assert len(tx.rows(sa.select(task.c.id).where(named).with_for_update())) == count
            assert tx.count(task.update().where(named, task.c.hold.is_(None)).values(token="mine")) == count
            assert bulk.update_tasks(tx, [(row, {"attempts": row.id}) for row in tasks.by_ids(tx, ids)])
            rows = tasks.by_ids(tx, ids)
            assert (
                tx.count(task.update().where(tx.among(task.c.name, [row.name for row in rows])).values(woken=1))
                == count
            )
            assert bulk.delete_tasks(tx, rows)

        db.call(work, transaction=True)


@pytest.mark.databases("mariadb", "mysql", "mysql57")
def test_an_open_enqueue_holds_up_no_tick(app, database):
    app.task(name="job")(lambda: None)
    app.enqueue_many("job", [None] * 20)
    with database.engine.connect() as open_transaction:
        app.enqueue("job", connection=open_transaction)
        assert app.run(once=True).counts == {"ok": 20}
        assert database.sql("SELECT name FROM tick_task") == []


@pytest.mark.databases("sqlite")
def test_closing_leaves_no_connection_open_though_another_thread_was_using_one(app):
    db, began, closer = app.open().db, threading.Event(), threading.Thread(target=app.close)

    def work(tx):
        began.set()
        wait_for(closer.is_alive)
        closer.join(0.1)

    user = threading.Thread(target=db.call, args=[work], kwargs={"transaction": True})
    user.start()
    began.wait()
    closer.start()
    closer.join()
    assert db.file not in {link.resolve() for link in Path("/dev/fd").iterdir()}
    user.join()
