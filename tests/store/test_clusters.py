"""Databases of several servers: tick finds the one that takes writes, and keeps its guarantees or refuses."""

from contextlib import closing

import pytest
import sqlalchemy as sa

from tests.conftest import opened
from tests.support.servers import HOST, PASSWORD, USER, free_port, wait_for
from tick import Tick
from tick.errors import BadSettings, Busy, Unavailable


def listing(database, *ports):
    hosts = ",".join(f"{HOST}:{port}" for port in ports)
    return f"{database.server.scheme}://{USER}:{PASSWORD}@{hosts}/{sa.make_url(database.url).database}"


@pytest.mark.own_server
@pytest.mark.databases("standby")
def test_a_run_outlives_the_promotion_of_a_standby(site, database):
    primary, standby = database.server.nodes
    site.configure(database_url=listing(database, standby.port, primary.port))
    site.write_app("""
        @app.task(every="365d")
        def job():
            note("start")
            while not Path("go").exists():
                time.sleep(0.02)
    """)
    tick = site.start("run", "--once")
    wait_for(site.ledger)
    database.server.failover()
    (site.path / "go").touch()
    assert (tick.communicate(), tick.returncode) == (("", ""), 0)
    site.tick("run", "--once")
    assert site.ledger() == ["start"]
    assert [run["status"] for run in site.runs()] == ["ok"]

    alone = listing(database, primary.port)
    assert "read-only" in site.tick("doctor", "--database-url", alone, check=1).stdout


@pytest.mark.databases("postgresql", "mariadb")
def test_a_host_that_is_down_is_passed_over(database):
    with closing(Tick(listing(database, free_port(), database.server.port))) as app:
        app.enqueue("job")
    assert database.sql("SELECT action FROM tick_task") == [("job",)]
    with pytest.raises(Unavailable) as caught:
        Tick(listing(database, free_port(), free_port())).init()
    assert PASSWORD not in str(caught.value)


@pytest.mark.databases("galera")
def test_ticks_on_three_galera_nodes_run_each_task_once(site, database):
    site.write_app("""
        @app.task()
        def item(number):
            note(number)

        @app.task(every="365d")
        def fill():
            app.enqueue_many(item, ({"number": number} for number in range(600)))
    """)
    for _ in range(2):  # The first ones race to create the tables, and may be gone before there is work.
        settings = [
            {"TICK_HOST": f"h{n}", "TICK_DATABASE_URL": url} for n, url in enumerate(database.server.urls(database.url))
        ]
        for tick in [site.start("run", "--once", env=env) for env in settings]:
            assert (tick.communicate(), tick.returncode) == (("", ""), 0)
    database.server.catch_up()
    assert sorted(map(int, site.ledger())) == list(range(600))
    assert [run["status"] for run in site.runs()] == ["ok"] * 601


@pytest.mark.databases("galera")
def test_on_galera_a_conflict_is_tried_again_and_a_read_is_never_stale(app, database):
    app.enqueue("job")
    db, attempts = app.open().db, []
    database.server.catch_up()
    with opened("galera", database.server.urls(database.url)[1]) as other:

        def add_one(tx):
            tx.sql("UPDATE tick_task SET attempts = attempts + 1")
            if not attempts:
                other.sql("UPDATE tick_task SET attempts = attempts + 10")
            attempts.append(tx)

        db.call(add_one, transaction=True)
        assert len(attempts) > 1
        assert database.sql("SELECT attempts FROM tick_task") == [(11,)]

        # This keeps the first node from applying what the second commits.
        with database.engine.connect() as backup:
            backup.exec_driver_sql("SET GLOBAL wsrep_provider_options = 'repl.causal_read_timeout=PT1S'")
            backup.exec_driver_sql("FLUSH TABLES WITH READ LOCK")
            try:
                other.sql("UPDATE tick_task SET attempts = 50")
                with pytest.raises(Busy):
                    db.with_patience(0).call(lambda tx: tx.sql("SELECT attempts FROM tick_task"), transaction=False)
            finally:
                backup.exec_driver_sql("UNLOCK TABLES")
                backup.exec_driver_sql("SET GLOBAL wsrep_provider_options = 'repl.causal_read_timeout=PT30S'")


@pytest.mark.databases("galera")
def test_tables_that_galera_does_not_replicate_are_refused(app, database):
    with pytest.raises(BadSettings, match=r"Galera.*MyISAM.*InnoDB"):
        app.init(engine="MyISAM")
    app.init()
    app.close()
    database.sql("ALTER TABLE tick_lock ENGINE=Aria")
    with pytest.raises(BadSettings, match=r"Galera.*Aria.*InnoDB"):
        app.run()
