"""The `sql` and `upkeep` actions: one transaction, and nothing left running on the server."""

import os
import signal
from contextlib import suppress

import pytest
import sqlalchemy as sa

from tests.support.servers import PASSWORD, Proxy, wait_for
from tick import Tick

ENDLESS = {
    "sqlite": "INSERT INTO things WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT MAX(i) FROM n",
    "postgresql": "INSERT INTO things SELECT 1 FROM pg_sleep(100)",
    "mysql": "INSERT INTO things SELECT SLEEP(100)",
}


def running(database, start):
    """How many statements that begin so the server is running."""
    if database.kind == "sqlite":
        return 0
    query = "SELECT COUNT(*) FROM information_schema.processlist WHERE db = DATABASE() AND info LIKE :start"
    if database.engine.name == "postgresql":
        query = "SELECT COUNT(*) FROM pg_stat_activity WHERE datname = current_database() AND state = 'active'"
        query += " AND query LIKE :start"
    return database.sql(query, start=f"{start}%")[0][0]


def run(app, action, timeout="1m", **params):
    return app.admin.trigger(app.enqueue(action, params, timeout=timeout))


@pytest.mark.databases("sqlite", "postgresql", "pgbouncer", "mariadb", "mysql", "mysql57")
def test_a_statement_is_over_by_the_time_its_run_has_timed_out(app, database):
    database.sql("CREATE TABLE things (n INTEGER)")
    ended = run(
        app, "sql", "1s", sql=[ENDLESS[database.engine.name], "INSERT INTO things VALUES (2)"], transaction=False
    )
    assert ended.status == "timeout" and "KILL" not in ended.error
    assert not running(database, "INSERT INTO things")
    assert database.sql("SELECT n FROM things") == []


@pytest.mark.databases("postgresql", "pgbouncer", "mariadb", "mysql")
def test_the_statement_of_a_killed_worker_is_ended_before_the_retry(site, database):
    database.sql("CREATE TABLE things (n INTEGER)")
    site.write_app(f"""
        from tick.store.sessions import Session

        def execute(self, statement, *rest, execute=Session.execute):
            note(os.getpid())
            retried = current().attempt > 1 and statement.startswith("INSERT")
            return execute(self, "INSERT INTO things VALUES (2)" if retried else statement, *rest)

        Session.execute = execute
        params = {{"sql": {ENDLESS[database.engine.name]!r}, "transaction": False}}
        app.schedule("job", "sql", params, every="365d", retries=1, retry_delay="0.1s")
    """)
    tick = site.start("run")
    wait_for(lambda: running(database, "INSERT INTO things"))
    os.kill(int(site.ledger()[0]), signal.SIGKILL)
    tick.communicate()
    assert [row["status"] for row in site.runs()] == ["failed", "ok"]
    assert not running(database, "INSERT INTO things")
    assert database.sql("SELECT n FROM things") == [(2,)]


@pytest.mark.databases("postgresql", "mariadb", "myisam")
def test_upkeep_that_waits_for_a_lock_is_cancelled_on_the_server(app, database):
    app.init()
    with database.engine.connect() as other:
        if database.kind == "postgresql":
            other.execute(sa.text("LOCK tick_run IN SHARE UPDATE EXCLUSIVE MODE"))
        else:
            other.execute(sa.text("SELECT COUNT(*) FROM tick_run"))
            other.execute(sa.text("HANDLER tick_run OPEN"))
        assert run(app, "upkeep", "1s").status == "timeout"
        assert not any(running(database, word) for word in ("VACUUM", "OPTIMIZE", "ALTER"))


@pytest.mark.databases("sqlite", "postgresql")
def test_a_list_is_one_transaction_whatever_its_first_word(app, database):
    database.sql("CREATE TABLE things (n INTEGER)")
    for first in ("DROP TABLE things", "/* all */ WITH one AS (SELECT 1) INSERT INTO things SELECT * FROM one"):
        assert run(app, "sql", sql=[first, "SELECT 1 FROM nowhere"]).status == "failed"
        assert database.sql("SELECT n FROM things") == []


@pytest.mark.databases("sqlite")
def test_what_sqlite_allows_only_outside_a_transaction_may_come_first(app, database):
    database.sql("CREATE TABLE things (n INTEGER PRIMARY KEY, parent INTEGER REFERENCES things)")
    assert run(app, "sql", sql="-- nightly\nvacuum").status == "ok"
    assert run(app, "sql", sql=["BEGIN", "INSERT INTO things VALUES (1, NULL)", "COMMIT"]).status == "ok"
    orphan = ["PRAGMA foreign_keys = ON", "DELETE FROM things", "INSERT INTO things VALUES (2, 7)"]
    assert "FOREIGN KEY" in run(app, "sql", sql=orphan).error
    assert database.sql("SELECT n FROM things") == [(1,)]


@pytest.mark.databases("postgresql", "mariadb")
def test_a_broken_reply_fails_the_run_with_a_message(database, tmp_path):
    with Proxy(database.server) as proxy:
        app = Tick(tmp_path / "tick.db", databases={"shop": proxy.url(database.url)})
        for words in (b"", b"\x03\x00\x00\x01\xff\x1d\x04"):
            proxy.last_words = lambda reply, words=words: words if b"marker" in reply else None
            error = run(app, "sql", sql="SELECT 'marker'", database="shop").error
            assert error.startswith("database ") and "Traceback" not in error and PASSWORD not in error
        app.close()


@pytest.mark.databases("postgresql")
def test_postgresql_stops_the_statement_of_a_killed_tick_by_itself(site, database):
    database.sql("CREATE TABLE things (n INTEGER)")
    site.write_app(f"""
        note(os.getpid())
        app.schedule("job", "sql", {{"sql": {ENDLESS["postgresql"]!r}, "transaction": False}}, every="365d")
    """)
    site.start("run")
    wait_for(lambda: running(database, "INSERT INTO things"))
    for pid in reversed(site.ledger()):
        with suppress(ProcessLookupError):
            os.kill(int(pid), signal.SIGKILL)
    wait_for(lambda: not running(database, "INSERT INTO things"))
    assert database.sql("SELECT n FROM things") == []
