"""Creating and migrating the tables."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tick.errors import Unavailable
from tick.model import Run, Task
from tick.store import schema, tables


def test_schema_sql_is_what_the_tables_generate():
    assert (Path(__file__).parents[1] / "schema.sql").read_text() == schema.ddl("postgresql")


def test_the_records_have_the_columns_of_their_tables():
    assert [*Task._fields, "lane"] == tables.task.c.keys()
    assert list(Run._fields) == tables.run.c.keys()


@pytest.mark.databases("sqlite", "postgresql", "mariadb", "mysql", "mysql57")
def test_the_printed_schema_makes_a_working_database(app, database):
    script = schema.ddl(database.kind.removesuffix("57"))
    if database.kind == "sqlite":
        with closing(sqlite3.connect(database.engine.url.database)) as connection:
            connection.executescript(script)
    else:
        for statement in script.split(";\n")[:-1]:
            database.sql(statement)
    app.enqueue("command", {"command": "true"})
    assert app.run().counts == {"ok": 1}


def test_a_newer_schema_is_refused(app, database):
    app.init()
    app.close()
    database.sql("UPDATE tick_meta SET value = '99' WHERE name = 'version'")
    with pytest.raises(Unavailable, match=r"version 99.*upgrade tick"):
        app.run()


def test_a_migration_runs_once_and_keeps_the_data(app, database, monkeypatch):
    app.enqueue("kept", name="kept")
    app.close()
    steps = [lambda tx, _: tx.connection.exec_driver_sql("ALTER TABLE tick_task ADD COLUMN added INTEGER")]
    monkeypatch.setattr(schema, "MIGRATIONS", schema.MIGRATIONS + steps)
    monkeypatch.setattr(schema, "VERSION", schema.VERSION + 1)
    for _ in range(2):
        app.init()
        app.close()
    assert database.sql("SELECT name, added FROM tick_task") == [("kept", None)]


@pytest.mark.databases("sqlite", "postgresql", "mariadb")
def test_the_first_hosts_zone_becomes_the_default_for_all(site):
    site.configure(timezone=None)
    site.tick("init", env={"TZ": "Asia/Tokyo"})
    site.tick("add", "job", "--cron", "0 9 * * *", "--", "true", env={"TZ": "America/Lima"})
    (task,) = site.json("ls")
    assert task["timezone"] == "Asia/Tokyo" and task["next_run_at"].endswith("T00:00:00+00:00")


def test_ids_are_never_reused(app):
    first = app.admin.task(app.enqueue("job", name="job"))
    app.admin.remove("job")
    assert app.admin.task(app.enqueue("job", name="job")).id > first.id
