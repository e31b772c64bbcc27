"""A write that the database will always refuse is told apart from an outage."""

from contextlib import closing

import pytest

from tests.faults.test_outages import account
from tick import Tick
from tick.errors import Refused, Unavailable

ALL = pytest.mark.databases("sqlite", "postgresql", "mariadb", "myisam", "mysql", "mysql57")


def write(app, statement, *values):
    return app.open().db.call(lambda tx: tx.sql(statement, *values), transaction=True)


def raising_trigger(kind):
    if kind == "sqlite":
        return ["CREATE TRIGGER no BEFORE DELETE ON tick_task BEGIN SELECT RAISE(ABORT, 'kept for audit'); END"]
    if kind == "postgresql":
        body = "BEGIN RAISE 'kept for audit' USING ERRCODE = 'AU001'; END"
        return [
            f"CREATE FUNCTION no() RETURNS trigger LANGUAGE plpgsql AS $$ {body} $$",
            "CREATE TRIGGER no BEFORE DELETE ON tick_task FOR EACH ROW EXECUTE FUNCTION no()",
        ]
    signal = "SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'kept for audit'"
    return [f"CREATE TRIGGER no BEFORE DELETE ON tick_task FOR EACH ROW {signal}"]


@ALL
def test_constraints_triggers_and_values_that_do_not_fit_are_refusals(app, database):
    app.enqueue("job", name="job")
    for statement in raising_trigger(database.kind):
        database.sql(statement)
    with pytest.raises(Refused, match="kept for audit"):
        write(app, "DELETE FROM tick_task")
    with pytest.raises(Refused):
        write(app, "INSERT INTO tick_task (name, action) VALUES ('job', 'again')")
    with pytest.raises(Refused):
        write(app, "UPDATE tick_task SET action = NULL")
    if database.kind in ("sqlite", "postgresql"):
        with pytest.raises(Refused):
            write(app, "UPDATE tick_task SET params = ?", "\ud800")
    if database.kind != "sqlite":
        with pytest.raises(Refused):
            write(app, "UPDATE tick_task SET hold = ?", "x" * 17)
    assert database.sql("SELECT name, action FROM tick_task") == [("job", "job")]


@pytest.mark.databases("mariadb", "mysql57")
def test_too_large_a_packet_and_a_character_that_a_column_lacks_are_refusals(app, database):
    app.enqueue("job")
    ((limit,),) = database.sql("SELECT @@max_allowed_packet")
    with pytest.raises(Refused, match="max_allowed_packet"):
        write(app, "UPDATE tick_task SET params = ?", "é" * (limit // 2))
    database.sql("ALTER TABLE tick_task MODIFY last_error TEXT CHARACTER SET latin1")
    with pytest.raises(Refused):
        write(app, "UPDATE tick_task SET last_error = ?", "😀")


@pytest.mark.databases("postgresql", "mariadb")
def test_a_missing_privilege_is_a_refusal_and_an_outage_is_not(app, database):
    url = account(database)
    app.init()
    with closing(Tick(url)) as limited, pytest.raises(Refused):
        write(limited, "TRUNCATE TABLE tick_lock")

    def read_only(tx):
        tx.sql("START TRANSACTION READ ONLY")
        tx.sql("DELETE FROM tick_lock")

    def cut_off(tx):
        database.server.drop_connections(database.url)
        tx.sql("DELETE FROM tick_lock")

    for work, transaction in ((read_only, False), (cut_off, True)):
        with pytest.raises(Unavailable) as caught:
            app.open().db.call(work, transaction=transaction)
        assert type(caught.value) is Unavailable
