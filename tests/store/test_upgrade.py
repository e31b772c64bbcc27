"""From the tables of the first release, as that release's own code made and filled them, to today's."""

import itertools
import json
import multiprocessing
import os
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sa

from tests.conftest import MARIADB_ENGINES
from tests.faults.test_outages import account
from tests.support.peers import web_server
from tests.support.servers import wait_for
from tick import Tick
from tick.errors import Unavailable
from tick.store import opening, schema

RELEASE = "93cbfed"
EVERYWHERE = pytest.mark.databases("sqlite", "postgresql", "mariadb", "myisam", "aria", "mysql", "mysql57")


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """The variables with which `python -m tick` is the released code."""
    folder = tmp_path_factory.mktemp("released")
    archive = subprocess.check_output(["git", "archive", RELEASE, "tick"], cwd=Path(__file__).parents[2])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return {"PYTHONPATH": str(folder)}


def drop_tables(database):
    for table in opening.TABLES:
        database.sql(f"DROP TABLE IF EXISTS {table}")


def install_release(site, released):
    drop_tables(site.database)
    engine = MARIADB_ENGINES.get(site.database.kind)
    site.tick("init", *(["--engine", engine] if engine else []), env=released)
    assert version(site.database) == 1


def version(database):
    return int(database.sql("SELECT value FROM tick_meta WHERE name = 'version'")[0][0])


def layout(database):
    """All that the server says about the tables."""
    found, inspector = {}, sa.inspect(database.engine)
    for table in inspector.get_table_names():
        columns = [{key: repr(value) for key, value in column.items()} for column in inspector.get_columns(table)]
        indexes = [
            (
                index["name"],
                index["column_names"],
                index["unique"],
                *map(str, index.get("dialect_options", {}).values()),
            )
            for index in inspector.get_indexes(table)
        ]
        keys = inspector.get_pk_constraint(table), inspector.get_unique_constraints(table)
        engine = inspector.get_table_options(table) if database.engine.name == "mysql" else None
        found[table] = (
            columns,
            sorted(indexes),
            keys,
            sorted(c["name"] for c in inspector.get_check_constraints(table)),
            engine,
        )
    return found


def init(database):
    with closing(Tick(database.url)) as app:
        app.init(MARIADB_ENGINES.get(database.kind))


def init_until_killed(database, count):
    """Has a process create or upgrade the tables, and kills it after so many changes. False if it needed fewer."""

    def child():
        changes = itertools.count(1)

        @sa.event.listens_for(sa.Engine, "after_cursor_execute")
        def die(connection, cursor, statement, *_):
            if statement.startswith(("CREATE", "ALTER")) and next(changes) == count:
                os.kill(os.getpid(), signal.SIGKILL)

        init(database)

    database.engine.dispose()
    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return bool(process.exitcode)


def kill_at_each_step(database):
    # MySQL keeps what was done, so there the first change of each process is the next step.
    counts = itertools.repeat(1, 50) if database.engine.name == "mysql" else range(1, 50)
    kills = sum(1 for _ in itertools.takewhile(lambda count: init_until_killed(database, count), counts))
    assert 5 < kills < 49 and version(database) == opening.VERSION


@EVERYWHERE
def test_every_way_to_the_tables_ends_alike_even_if_killed_at_each_step(site, database, released, monkeypatch):
    drop_tables(database)
    init(database)
    fresh, engine = layout(database), MARIADB_ENGINES.get(database.kind)

    install_release(site, released)
    first = layout(database)
    kill_at_each_step(database)
    assert layout(database) == fresh

    drop_tables(database)
    with monkeypatch.context() as patch:
        patch.setattr(schema, "MIGRATIONS", schema.MIGRATIONS[:1])
        patch.setattr(opening, "VERSION", 1)
        init(database)
    assert layout(database) == first
    database.script(schema.ddl(database.engine.name, engine, start=1))
    assert (layout(database), version(database)) == (fresh, opening.VERSION)

    drop_tables(database)
    database.script(schema.ddl(database.engine.name, engine))
    assert layout(database) == fresh

    if database.kind in ("sqlite", "myisam"):
        drop_tables(database)
        kill_at_each_step(database)
        assert layout(database) == fresh


@pytest.mark.databases("postgresql", "mariadb")
def test_an_account_that_may_not_change_tables_is_told_the_script(site, database, released):
    url = account(database)
    install_release(site, released)
    with closing(Tick(url, allow_commands=True)) as app:
        command = f"tick schema --dialect {database.engine.name} --from 1"
        with pytest.raises(Unavailable, match=f"could not upgrade its tables from version 1 to 2.*`{command}`"):
            app.run()
        database.script(site.tick(*command.split()[1:]).stdout)
        app.enqueue("command", {"command": "true"})
        assert app.run().counts == {"ok": 1}


GATED = """
    @app.task(every="365d")
    def long():
        note("long")
        while not Path("go").exists():
            time.sleep(0.02)

    @app.task()
    def item(number):
        note(number)
"""


@pytest.mark.databases("sqlite", "postgresql", "mariadb", "myisam", "mysql")
def test_eight_ticks_upgrade_at_once_while_a_released_one_finishes_its_run(site, database, released):
    install_release(site, released)
    site.write_app(GATED)
    old = site.start("run", "--once", "--workers", "1", env=released)
    wait_for(site.runs)
    for number in range(16):
        database.sql(
            f"INSERT INTO tick_task (name, action, params) VALUES ('{number}', 'item', :p)", p=f'{{"number": {number}}}'
        )
    for tick in [site.start("run", "--once", "--workers", "1", env={"TICK_HOST": f"h{n}"}) for n in range(8)]:
        assert (tick.communicate(), tick.returncode) == (("", ""), 0)
    assert version(database) == opening.VERSION and old.poll() is None
    (site.path / "go").touch()
    assert (old.communicate(), old.returncode) == (("", ""), 0)
    assert sorted(site.ledger()) == sorted(["long", *map(str, range(16))])
    assert [run["status"] for run in site.runs()] == ["ok"] * 17


APP = """
    @app.task(cron="0 3 * * *", tz="Europe/Paris", timeout="5m")
    def nightly():
        print("é 😀")
        return {"rows": 3}

    @app.task(after=[nightly])
    def afterwards(): ...

    @app.task(every="1h", hosts="*", group="pool", limit=2)
    def everywhere(): ...

    @app.task(every="1d", retries=2, retry_delay="1h")
    def flaky():
        assert Path("upgraded").exists()

    @app.task(every="1d", lease="1s")
    def fatal():
        note("fatal")
        while not Path("upgraded").exists():
            time.sleep(0.02)

    @app.task()
    def mail(to, tags=()):
        assert to != "nobody"
        note(f"{to} {list(tags)}")

    @app.supplier
    def customers():
        return [{"name": "customer:1", "action": "mail", "params": {"to": "one"}, "cron": "0 4 1 1 *"}]

    app.command("declared-command", "true", cron="@yearly")
    if not Path("filled").exists():
        app.command("dropped", "true", cron="@yearly")
"""

FILL = """
import sys
from pathlib import Path
from tasks import app

admin, secret = app.admin, {"command": 'test ${#KEY} = 6', "env": {"KEY": "s3cr3t"}}
admin.sync()
admin.set_mode("fatal", "paused")
admin.add({"name": "shell", "action": "command", "params": secret, "every": "2w"})
request = {"url": sys.argv[1], "headers": {"X-Key": "s3cr3t"}}
admin.add({"name": "web", "action": "http", "cron": "@yearly", "params": request})
admin.add({"name": "query", "action": "sql", "params": {"sql": "SELECT 7"}, "cron": "@yearly", "mode": "paused"})
admin.add({"name": "tidy", "action": "upkeep", "cron": "@yearly", "mode": "disabled"})
admin.edit("nightly", {"cron": "30 4 1 1 *", "description": "edited"})
app.enqueue("mail", {"to": "nobody"}, name="bounced")
app.enqueue("mail", {"to": "later", "tags": ["a", 1]}, name="reminder", delay="1h", priority=5)
app.wake("nightly")
app.run(once=True)
Path("filled").touch()
admin.sync()
admin.set_mode("fatal", "auto")
app.wake("fatal")
"""


@pytest.mark.databases("sqlite", "postgresql", "mariadb", "myisam", "mysql", "mysql57")
def test_all_that_the_release_stored_opens_whole_and_runs(site, database, released):
    install_release(site, released)
    site.write_app(APP)
    with web_server() as web:
        subprocess.run(
            [sys.executable, "-c", FILL, f"http://{web.address}"], cwd=site.path, env=os.environ | released, check=True
        )
        doomed = site.start("run", "--once", env=released)
        wait_for(lambda: site.runs("fatal"))
        doomed.kill()
        doomed.communicate()
        stored = {table: database.sql(f"SELECT * FROM {table} ORDER BY id") for table in ("tick_task", "tick_run")}
        shown = {command: site.tick(command, "--json", env=released).stdout for command in ("ls", "log")}

        site.tick("init")
        for table, rows in stored.items():
            assert database.sql(f"SELECT {', '.join(rows[0]._fields)} FROM {table} ORDER BY id") == rows
        for command, text in shown.items():
            today = site.tick(command, "--json").stdout
            assert "s3cr3t" not in today
            key = "name" if command == "ls" else "id"
            now = {each[key]: each for each in json.loads(today)}
            for old in json.loads(text):
                assert {field: now[old[key]].get(field) for field in old} == old

        (site.path / "upgraded").touch()
        last = site.runs()[-1]["id"]
        past = "(SELECT MIN(started_at) FROM tick_run)"
        database.sql(f"UPDATE tick_task SET next_run_at = {past} WHERE name IN ('flaky', 'reminder')")
        with closing(Tick(database.url)) as app:
            for name in ("nightly", "everywhere", "shell", "web", "customer:1"):
                app.wake(name)

        def recovered():
            site.tick("run", "--once", check=None)
            return len(site.runs("fatal")) == 2

        wait_for(recovered, timeout=90)
        assert web.requests[-1][2]["X-Key"] == "s3cr3t"

    new = {run["task"].partition("@")[0]: run for run in site.runs() if run["id"] > last}
    ran = ("nightly", "afterwards", "everywhere", "shell", "web", "customer:1", "flaky", "reminder", "fatal")
    assert {name: run["status"] for name, run in new.items()} == dict.fromkeys(ran, "ok")
    assert new["flaky"]["attempt"] == 2 and "later ['a', 1]" in site.ledger()
    assert [run["status"] for run in site.runs("fatal")] == ["lost", "ok"]
    assert (site.task("nightly")["cron"], site.task("nightly")["description"]) == ("30 4 1 1 *", "edited")
    assert [site.task(name)["mode"] for name in ("query", "tidy")] == ["paused", "disabled"]
    assert [row["name"] for row in map(site.task, ("dropped", "declared-command")) if row["hold"]] == ["dropped"]
    assert "nobody" in site.tick("retry", site.runs("bounced")[0]["id"], "--json", check=1).stdout
