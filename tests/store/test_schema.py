"""Creating and migrating the tables."""

from contextlib import closing
from pathlib import Path

import pytest

from tick import Tick, TickError
from tick.errors import Unavailable
from tick.model import Run, Task
from tick.store import opening, schema, tables


def test_schema_sql_is_what_the_tables_generate():
    assert (Path(__file__).parents[2] / "schema.sql").read_text() == schema.ddl("postgresql")
    assert len(schema.MIGRATIONS) == opening.VERSION
    assert {name: tables.version_of(table) for name, table in tables.metadata.tables.items()} == opening.TABLES


def test_the_records_have_the_columns_of_their_tables():
    assert [*Task._fields, "lane"] == tables.task.c.keys()
    assert list(Run._fields) == tables.run.c.keys()


@pytest.mark.databases("sqlite", "postgresql", "mariadb", "mysql", "mysql57")
def test_the_printed_schema_makes_a_working_database(app, database):
    database.script(schema.ddl(database.engine.name))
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
    monkeypatch.setattr(opening, "VERSION", opening.VERSION + 1)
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


@pytest.mark.databases("mysql")
@pytest.mark.parametrize(
    ("option", "outcome"),
    [
        ("", "encrypted"),
        ("?ssl-mode=REQUIRED&charset=latin1&connect_timeout=5", "encrypted"),
        ("?ssl_disabled=true", "plain"),
        ("?ssl-mode=VERIFY_IDENTITY", "CERTIFICATE_VERIFY_FAILED"),
        ("?ssl_verify_cert=ture", "must be true or false"),
        ("?sslmode=always", "not one of"),
        ("?pool=5", "option pool"),
    ],
)
def test_a_mysql_urls_options_are_honoured_or_refused(database, option, outcome):
    with closing(Tick(database.url + option)) as app:
        try:
            cipher = app.open().db.call(lambda tx: tx.sql("SHOW STATUS LIKE 'Ssl_cipher'"), transaction=False)[0][1]
            found = "encrypted" if cipher else "plain"
        except TickError as error:
            found = str(error)
    assert outcome in found


@pytest.mark.databases("postgresql", "mariadb")
def test_a_dropped_connection_is_replaced_unnoticed(app, database):
    for _ in range(3):
        app.enqueue("job")
        database.server.drop_connections(database.url)
        app.admin.count()
        database.server.drop_connections(database.url)
    assert app.admin.count() == 3
