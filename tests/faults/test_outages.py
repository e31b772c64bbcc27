"""A database that goes away, fills up, turns read-only, sits behind a pooler or withholds privileges."""

import contextlib
import resource
import subprocess
import time
import uuid

import pytest
import sqlalchemy as sa

from tests.conftest import opened
from tests.support.servers import HOST, PASSWORD
from tests.support.site import Site, wait_for
from tick.store.leases import grace

SERVERS = ("postgresql", "pgbouncer", "mariadb", "myisam", "mysql", "mysql57")
OUTLASTS_LEASE = 1 + grace(1) + 0.5

GATED = """
def wait_while(name):
    while Path(name).exists():
        time.sleep(0.01)


wait_while("hold-tick")


@app.task(every="365d")
def job():
    note("start")
    wait_while("hold-run")
    note("end")
"""


def start_run(site):
    site.write_app(GATED)
    (site.path / "hold-run").touch()
    tick = site.start("run", "--once")
    wait_for(site.runs)
    return tick


def end_run(site):
    (site.path / "hold-run").unlink()
    wait_for(lambda: "end" in site.ledger())


def assert_ran_once(site, tick=None):
    if tick:
        assert (tick.communicate(), tick.returncode) == (("", ""), 0)
    site.tick("run", "--once")
    assert site.ledger() == ["start", "end"]
    assert [run["status"] for run in site.runs()] == ["ok"]
    assert site.task("job")["token"] is None


def assert_refused(stderr, *causes):
    assert any(cause in stderr for cause in causes), stderr
    assert "Traceback" not in stderr
    assert PASSWORD not in stderr


@pytest.mark.databases(*SERVERS)
def test_a_result_is_saved_though_the_server_dropped_the_connections(site, database):
    tick = start_run(site)
    database.server.drop_connections(database.url)
    end_run(site)
    assert_ran_once(site, tick)


@pytest.mark.own_server
@pytest.mark.databases(*SERVERS)
def test_a_run_outlives_a_restart_and_its_result_waits_for_the_server(site, database):
    tick = start_run(site)
    database.server.restart(kill=database.kind != "myisam")  # MyISAM does not itself survive a crash
    database.server.stop()
    end_run(site)
    database.server.start()
    assert_ran_once(site, tick)


@pytest.mark.databases("pgbouncer", "mysql57")
def test_eight_first_ticks_share_the_work_and_run_each_task_once(site):
    site.write_app("""
        @app.task()
        def item(number):
            note(number)

        @app.task(every="365d")
        def fill():
            app.enqueue_many(item, ({"number": number} for number in range(2000)))
    """)
    for _ in range(2):  # the first eight create the tables, and may be gone before there is work
        for tick in [site.start("run", "--once", env={"TICK_HOST": f"host{number}"}) for number in range(8)]:
            assert (tick.communicate(), tick.returncode) == (("", ""), 0)
    assert sorted(map(int, site.ledger())) == list(range(2000))
    assert [run["status"] for run in site.runs()] == ["ok"] * 2001


@pytest.mark.databases("mysql57")
def test_mysql_57_claims_through_the_lock_table(site, database):
    tick = start_run(site)
    job = site.task("job")
    assert database.sql("SELECT name, token FROM tick_lock") == [(f"task:{job['id']}", job["token"])]
    end_run(site)
    assert_ran_once(site, tick)
    assert database.sql("SELECT name FROM tick_lock") == []


@pytest.fixture
def cramped(tmp_path):
    """A site on SQLite, and a context in which a tick finds the disk full.

    That is a small filesystem where one may be mounted, and otherwise a limit on the size of the tick's files.
    """
    disk = tmp_path / "disk"
    disk.mkdir()
    mounted = not subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=1m", "tick", disk], capture_output=True
    ).returncode

    @contextlib.contextmanager
    def filled(_):
        with pytest.raises(OSError, match="No space"):
            (disk / "filler").write_bytes(bytes(2 << 20))
        yield
        (disk / "filler").unlink()

    @contextlib.contextmanager
    def limited(tick):
        soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.prlimit(tick.pid, resource.RLIMIT_FSIZE, (0, hard))
        yield
        if tick.poll() is None:
            resource.prlimit(tick.pid, resource.RLIMIT_FSIZE, (soft, hard))

    with contextlib.ExitStack() as stack:
        if mounted:
            stack.callback(subprocess.run, ["umount", "--lazy", disk], check=True)
        database = stack.enter_context(opened("sqlite", f"sqlite:///{disk}/tick.db"))
        yield stack.enter_context(Site(tmp_path / "site", database)), filled if mounted else limited


def test_a_tick_on_a_full_disk_says_so_and_leaves_the_slot_due(cramped):
    site, full = cramped
    site.write_app(GATED)
    site.tick("sync")
    (site.path / "hold-tick").touch()
    tick = site.start("run", "--once")
    with full(tick):
        (site.path / "hold-tick").unlink()
        assert_refused(tick.communicate()[1], "disk is full", "disk I/O error")
    assert (tick.returncode, site.ledger()) == (3, [])
    assert_ran_once(site)


def test_a_disk_that_fills_during_a_run_neither_stops_nor_repeats_it(cramped):
    site, full = cramped
    site.configure(lease="1s")
    tick = start_run(site)
    with full(tick):
        time.sleep(OUTLASTS_LEASE)
        site.tick("run", "--once", check=None)
        end_run(site)
        assert site.runs()[0]["status"] == "running"
    assert_ran_once(site, tick)


def account(database):
    """The URL for a new account that may read and write rows, and do nothing else."""
    user, url = f"user_{uuid.uuid4().hex[:8]}", sa.make_url(database.url)
    rows = "SELECT, INSERT, UPDATE, DELETE"
    if database.kind == "postgresql":
        database.sql(f"CREATE USER {user} PASSWORD '{PASSWORD}'")
        database.sql("REVOKE CREATE ON SCHEMA public FROM PUBLIC")
        database.sql(f"ALTER DEFAULT PRIVILEGES GRANT {rows} ON TABLES TO {user}")
        database.sql(f"ALTER DEFAULT PRIVILEGES GRANT USAGE ON SEQUENCES TO {user}")
    else:
        database.sql(f"CREATE USER '{user}'@'{HOST}' IDENTIFIED BY '{PASSWORD}'")
        database.sql(f"GRANT {rows} ON {url.database}.* TO '{user}'@'{HOST}'")
    return url.set(username=user).render_as_string(hide_password=False)


@pytest.mark.databases("postgresql", "mariadb", "mysql", "mysql57")
@pytest.mark.parametrize("way", ["init", "schema"])
def test_an_account_that_may_not_create_tables_works_once_someone_has(site, database, way):
    site.write_app(GATED)
    site.configure(database_url=account(database))
    stderr = site.tick("run", check=3).stderr
    assert_refused(stderr, "permission denied", "(1142,")
    assert "tick init" in stderr
    assert "tick schema" in stderr
    if way == "init":
        site.tick("init", env={"TICK_DATABASE_URL": database.url})
    else:
        script = site.tick("schema", "--dialect", database.server.scheme).stdout
        for statement in filter(str.strip, script.split(";\n")):
            database.sql(statement)
    assert_ran_once(site)


@contextlib.contextmanager
def read_only(database):
    url = sa.make_url(database.url)

    def switch(on):
        if database.kind == "sqlite":  # root ignores a file's mode, but nobody writes a format of the future
            with contextlib.closing(database.engine.raw_connection()) as idle, open(url.database, "r+b") as file:
                idle.execute("BEGIN EXCLUSIVE" if on else "SELECT 1")
                header = bytearray(file.read(28))
                header[18] = 3 if on else 1
                header[27] ^= 0x80  # the change counter, so that open connections look again
                file.seek(0)
                file.write(header)
        elif database.kind == "postgresql":
            database.server.admin(f"ALTER DATABASE {url.database} SET default_transaction_read_only = {on}")
            database.server.drop_connections(database.url)
        else:
            database.server.admin(f"SET GLOBAL read_only = {on}")

    switch(True)
    yield
    switch(False)


@pytest.mark.own_server
@pytest.mark.databases("sqlite", "postgresql", "mariadb", "myisam", "mysql")
def test_a_read_only_database_starts_no_run_and_loses_none(site, database):
    site.write_app(GATED)
    if database.server:  # MySQL lets its administrator write regardless
        site.configure(database_url=account(database))
    site.tick("sync", env={"TICK_DATABASE_URL": database.url})
    with read_only(database):
        assert_refused(site.tick("run", check=3).stderr, "read-only", "readonly", "read_only")
        assert [task["name"] for task in site.json("ls")] == ["job"]
    assert site.ledger() == []

    site.configure(lease="1s")
    tick = start_run(site)
    with read_only(database):
        time.sleep(OUTLASTS_LEASE)
        end_run(site)
        assert site.runs()[0]["status"] == "running"
    assert_ran_once(site, tick)
