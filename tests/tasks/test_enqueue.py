"""One-offs from the application, also inside its own transactions."""

import json
import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest
import sqlalchemy as sa
from sqlalchemy.orm import Session

from tests.support.site import wait_for
from tick import Tick, TickError
from tick.errors import Conflict, Invalid

TRANSACTIONAL = pytest.mark.databases("sqlite", "postgresql", "mariadb", "mysql")


def names(app):
    return [task.name for task in app.admin.tasks()]


def test_a_delay_counts_on_the_databases_clock(app):
    task = app.admin.task(app.enqueue("ping", delay="10m"))
    assert abs(task.next_run_at - app.admin.now() - timedelta(minutes=10)) < timedelta(seconds=5)


def test_a_name_moves_the_waiting_task_and_a_recurring_ones_is_refused(app):
    app.enqueue("ping", {"n": 1}, name="ping:7", delay="1h")
    app.enqueue("ping", {"n": 2}, name="ping:7", delay="2h", priority=3)
    (task,) = app.admin.tasks()
    assert (json.loads(task.params), task.priority) == ({"n": 2}, 3)
    assert task.next_run_at - app.admin.now() > timedelta(minutes=119)
    nightly = app.admin.add({"name": "nightly", "action": "ping", "cron": "@daily"})
    with pytest.raises(Conflict, match="recurring"):
        app.enqueue("other", {"n": 3}, name="nightly")
    assert app.admin.task("nightly") == nightly


def test_a_waiting_one_off_is_cancelled_by_name(app):
    app.enqueue("ping", name="job", delay="1h")
    assert app.cancel("job") is False
    assert names(app) == [] and [run.status for run in app.admin.runs()] == ["cancelled"]


@TRANSACTIONAL
@pytest.mark.parametrize("kind", ["core", "session", "dbapi"])
def test_a_task_commits_or_rolls_back_with_the_caller(app, database, kind):
    engine = database.engine
    with closing(
        {"core": engine.connect, "session": lambda: Session(engine), "dbapi": engine.raw_connection}[kind]()
    ) as conn:
        app.enqueue("ping", {"q": "100%"}, name="no", connection=conn)
        app.enqueue_many("ping", [{}] * 3, connection=conn)
        conn.rollback()
        app.admin.add({"name": "nightly", "action": "ping", "cron": "@daily"})
        app.enqueue("ping", name="yes", delay="1m", connection=conn)
        app.enqueue("ping", name="yes", at="2020-01-01", connection=conn)
        with pytest.raises(Conflict):
            app.enqueue("ping", name="nightly", connection=conn)
        assert names(app) == ["nightly"]
        conn.commit()
    assert names(app) == ["yes", "nightly"]


@pytest.mark.databases("myisam")
def test_tables_that_cannot_roll_back_are_refused(app, database):
    with database.engine.connect() as connection, pytest.raises(Invalid, match="cannot roll back"):
        app.enqueue("ping", connection=connection)
    assert names(app) == []


@pytest.mark.databases("postgresql")
def test_a_connection_to_another_kind_of_database_is_refused(app):
    with closing(sqlite3.connect(":memory:")) as connection, pytest.raises(Invalid, match="is to sqlite"):
        app.enqueue("ping", connection=connection)


@pytest.mark.databases("sqlite")
def test_missing_tables_behind_the_callers_own_lock_are_explained(app, database):
    with closing(sqlite3.connect(database.engine.url.database)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        with pytest.raises(TickError, match=r"app\.init"):
            app.enqueue("ping", connection=connection)
        assert connection.in_transaction


@pytest.mark.parametrize("commit", ["before", "after"])
def test_enqueueing_a_running_task_runs_it_once_more_with_the_newest_parameters(site, app, commit):
    site.write_app("""
        @app.task()
        def job(n):
            note(f"start {n}")
            while not Path("go").exists():
                time.sleep(0.02)
            note(f"end {n}")
    """)
    app.enqueue("job", {"n": 1}, name="job")
    process = site.start("run")
    wait_for(site.ledger)
    app.enqueue("job", {"n": 2}, name="job")
    with site.database.engine.connect() as connection:
        app.enqueue("job", {"n": 3}, name="job", connection=None if site.database.kind == "myisam" else connection)
        if commit == "after":
            (site.path / "go").touch()
            wait_for(lambda: "end 1" in site.ledger())
        connection.commit()
    (site.path / "go").touch()
    assert process.wait() == 0
    assert site.ledger() == ["start 1", "end 1", "start 3", "end 3"]
    assert [run["params"] for run in site.runs()] == ['{"n":1}', '{"n":3}'] and site.task("job") is None


def test_parameters_of_a_megabyte_work_and_larger_ones_are_refused(app):
    app.task(name="size")(lambda text: len(text))
    app.enqueue_many("size", [{"text": "é" * 500_000}] * 6)
    with pytest.raises(Invalid, match="limit of 1 MB"):
        app.enqueue_many("size", [{"text": ""}, {"text": "é" * 530_000}])
    assert app.run().counts == {"ok": 6} and app.admin.runs()[0].result == "500000"


@pytest.mark.databases("sqlite")
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"params": {"url": object()}}, "must be JSON"),
        ({"params": {"url": float("nan")}}, "must be JSON"),
        ({"params": ["x"]}, "JSON object"),
        ({"params": {"uri": "x"}}, "ping takes url"),
        ({"name": "n" * 192}, "limit of 191"),
        ({"name": "a\nb"}, "character"),
        ({"name": " "}, "blank"),
        ({"delay": "soon"}, "delay"),
        ({"delay": 1, "at": "now"}, "choose one"),
        ({"cron": "@daily"}, "one-offs"),
        ({"priority": 1000}, "-100 to 100"),
        ({"retrys": 1}, "did you mean 'retries'"),
        ({"user": "nobody"}, "only to commands"),
    ],
)
def test_bad_input_is_refused_with_its_cause(app, arguments, cause):
    app.task(name="ping")(lambda url="": None)
    with pytest.raises(Invalid, match=cause):
        app.enqueue("ping", **arguments)
    assert names(app) == []


@pytest.mark.databases("sqlite")
def test_an_actions_options_apply_also_when_the_enqueuer_lacks_the_code(app, database):
    app.task(name="flaky", retries=1, retry_delay=0)(lambda: 1 / 0)
    with closing(Tick(database.url)) as stranger:
        stranger.enqueue("flaky", name="inherits")
        stranger.enqueue("flaky", name="overrides", retries=0)
    app.run()
    assert sorted(run.task for run in app.admin.runs()) == ["inherits", "inherits", "overrides"]


def test_a_finished_one_off_is_retried_from_history(app, tmp_path):
    app.enqueue("command", {"command": "cat flag", "cwd": str(tmp_path)}, name="job", timeout="1m")
    app.run()
    (tmp_path / "flag").write_text("there")
    failed = app.admin.runs()[0]
    assert [problem.kind for problem in app.admin.status().problems] == ["abandoned"]
    again = app.admin.retry(failed.id)
    assert (again.status, again.output, again.trigger) == ("ok", "there", "retry")
    assert (again.scheduled_for, again.options) == (failed.scheduled_for, failed.options)
    assert names(app) == [] and app.admin.status().problems == []


def test_a_missing_url_is_an_error_and_not_the_default_database():
    with pytest.raises(TickError, match="missing"):
        Tick(None)
    with pytest.raises(TickError, match=r"tick\.toml"):
        Tick().enqueue("ping")


@pytest.mark.databases("sqlite")
def test_a_sqlalchemy_url_object_works(database):
    with closing(Tick(sa.make_url(database.url))) as app:
        assert app.admin.task(app.enqueue("ping")).action == "ping"


@pytest.mark.databases("sqlite")
def test_a_refused_retry_does_not_run_later(app):
    app.enqueue("command", {"command": "false"}, name="job")
    app.run()
    app.admin.pause_all()
    with pytest.raises(Conflict, match="paused"):
        app.admin.retry(app.admin.runs()[0].id)
    assert app.admin.task("job").hold == "failed"
