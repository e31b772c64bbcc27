"""Rows that other programs write."""

import json
from datetime import UTC, datetime

import pytest
import sqlalchemy as sa

from tick import Tick
from tick.errors import Busy, Forbidden
from tick.model import RunFilter
from tick.store import tasks
from tick.tasks import plan, rows
from tick.testing import Simulation


def insert(database, **columns):
    database.sql(f"INSERT INTO tick_task ({', '.join(columns)}) VALUES (:{', :'.join(columns)})", **columns)


@pytest.fixture
def ready(app):
    app.task(name="echo")(lambda **params: params)
    app.init()
    return app


def test_rows_written_by_sql_are_planned_and_run_by_the_next_tick(ready, database):
    insert(database, name="cron", action="echo", params='{"a": 1}', cron="* * * * *")
    insert(database, name="every", action="echo", every_seconds=3600)
    insert(database, name="once", action="echo", params='{"b": 2}')
    insert(database, name="yearly", action="echo", cron="0 0 29 2 *", timezone="asia/tokyo")
    assert ready.run().ok
    results = {run.task: json.loads(run.result) for run in ready.admin.runs()}
    assert results == {"cron": {"a": 1}, "every": {}, "once": {"b": 2}}
    assert {task.name for task in ready.admin.tasks()} == {"cron", "every", "yearly"}
    assert ready.admin.task("yearly").next_run_at.strftime("%m-%d %H") == "02-28 15"


def test_bad_rows_are_flagged_with_their_cause_and_stop_no_other(ready, database):
    bad = {
        "never": ({"cron": "0 0 30 2 *"}, "never"),
        "zone": ({"cron": "* * * * *", "timezone": "Mars/Base"}, "Mars/Base"),
        "json": ({"params": "{oops"}, "JSON"),
        "list": ({"params": "[1]"}, "object"),
        "zero": ({"every_seconds": 0}, "at least 1"),
        "both": ({"every_seconds": 60, "cron": "* * * * *"}, "one schedule"),
        "option": ({"options": '{"retrys": 1}'}, "retries"),
        "timed": ({"cron": "61 * * * *", "next_run_at": "2020-01-01 00:00:00"}, "61"),
    }
    for name, (columns, _) in bad.items():
        insert(database, name=name, action="echo", **columns)
    insert(database, name="good", action="echo")
    report = ready.run()
    assert report.counts == {"ok": 1} and len(report.problems) == len(bad)
    problems = {problem.task: problem.message for problem in ready.admin.status().problems}
    assert all(cause in problems[name] for name, (_, cause) in bad.items()), problems
    assert len([ready.admin.view(task) for task in ready.admin.tasks()]) == len(bad)
    assert ready.run().ok  # told once, and not every minute

    database.sql("UPDATE tick_task SET every_seconds = 3600 WHERE name = 'zero'")
    ready.admin.edit("json", {"params": {}})
    assert ready.run().counts == {"ok": 2}


def test_names_differ_by_case_and_accent(ready):
    for name in ("aaa", "AAA", "ääa", "😀" * 191):
        ready.enqueue("echo", {"name": name}, name=name)
    assert ready.admin.task("AAA").name == "AAA"
    assert ready.run().counts == {"ok": 4}


def test_an_unknown_action_is_left_for_a_host_that_knows_it(app, database):
    app.enqueue_many("elsewhere", [{}] * 50)
    app.enqueue("command", {"command": "true"})
    assert app.run().counts == {"ok": 1}
    (problem,) = app.admin.status().problems
    assert problem.kind == "unknown_action" and "no host knows the action elsewhere" in problem.message
    other = Tick(database.url, host="other")
    other.task(name="elsewhere")(lambda: None)
    assert other.run().counts == {"ok": 50} and app.admin.status().healthy
    other.close()


@pytest.mark.databases("postgresql", "mariadb")
def test_on_a_server_stored_commands_need_the_setting(database, tmp_path):
    app = Tick(database.url)
    app.task(name="echo")(lambda: None)
    touch = f"touch {tmp_path}/ran"
    for values in ({"action": "command", "params": {"command": touch}}, {"action": "echo", "when": touch}):
        with pytest.raises(Forbidden, match="allow_commands"):
            app.admin.add({"name": "x", **values})
    insert(database, name="shell", action="command", params=json.dumps({"command": touch}))
    insert(database, name="when", action="echo", options=json.dumps({"when": touch}))
    insert(database, name="import", action="os.system", params=json.dumps({"command": touch}))
    assert app.run().total == 0 and not (tmp_path / "ran").exists()
    for name in ("shell", "when"):
        with pytest.raises(Forbidden):
            app.admin.trigger(name)
    assert any("allow_commands is off" in problem.message for problem in app.admin.status().problems)
    app.close()


@pytest.mark.databases("sqlite")
@pytest.mark.parametrize(
    "typed", ["2027-01-02T01:00:00", 1798851600, "2027-01-02 01:00:00+02:00", "2027-02-30 01:00:00"]
)
def test_sqlite_refuses_times_that_would_compare_wrongly(ready, database, typed):
    with pytest.raises(sa.exc.IntegrityError, match="next_run_at_is_utc"):
        insert(database, name="job", action="echo", next_run_at=typed)


def test_times_survive_a_server_in_another_zone_and_the_year_2038(ready):
    at = datetime(2050, 7, 1, 12, 30, 15, 123456, UTC)
    assert ready.admin.task(ready.enqueue("echo", at=at)).next_run_at == at
    assert abs((ready.admin.now() - datetime.now(UTC)).total_seconds()) < 5


@pytest.mark.parametrize(
    ("columns", "runs"),
    [
        ({"cron": ""}, True),
        ({"after_tasks": "[]"}, True),
        ({"action": "echo "}, True),
        ({"action": "ech\ufffd"}, False),
        ({"limit_group": "g" * 190}, False),
        ({"every_seconds": 60, "cron": " "}, True),
        ({"timezone": "Mars/Base", "problem": "stale"}, False),
    ],
)
def test_an_odd_row_that_is_already_due_is_tidied_or_flagged_and_stops_no_other(ready, database, columns, runs):
    insert(database, **{"name": "odd", "action": "echo", "next_run_at": "2027-01-01 00:00:00"} | columns)
    ready.enqueue_many("echo", [{}] * 40)
    report = ready.run(once=True)
    assert report.counts["ok"] >= 40 + runs and len(report.problems) == (not runs)
    assert len(ready.admin.runs(RunFilter(task="odd"))) >= runs
    if not runs:
        database.sql("UPDATE tick_task SET hold = NULL")
        assert ready.run().total == 0 and ready.admin.task("odd").hold == "invalid"


@pytest.mark.databases("sqlite", "mariadb")
def test_absurd_times_stop_nothing(ready, database):
    insert(database, name="zero", action="echo", cron="@daily", next_run_at="0001-01-01 00:00:00")
    insert(database, name="never", action="echo", every_seconds=60, next_run_at="9999-12-31 23:59:59")
    insert(database, name="typed", action="echo", last_run_at="2027-01-01T00:00:00" + "Z" * (database.kind == "sqlite"))
    assert ready.run().counts == {"ok": 2}
    assert len(ready.admin.upcoming(ready.admin.task("never"), 3, ready.admin.now())) == 3


def test_values_that_no_tick_could_handle_are_refused_by_the_table(ready, database):
    refused = [{"priority": 9999}, {"mode": "off"}]
    refused += {"postgresql": [{"last_run_at": "-infinity"}], "sqlite": [{"action": b"echo"}]}.get(database.kind, [])
    for columns in refused:
        with pytest.raises(sa.exc.DBAPIError):
            insert(database, **{"name": "odd", "action": "echo"} | columns)


def test_a_schedule_changed_by_sql_during_a_run_stands(database):
    app = Tick(name="sql")
    app.task(name="change")(lambda: database.sql("UPDATE tick_task SET cron = '0 * * * *', next_run_at = NULL"))
    with Simulation(app, "2026-12-31 23:59", database_url=database.url) as sim:
        insert(database, name="job", action="change", cron="@yearly")
        assert len(sim.advance("2m")) == 1
        assert app.admin.task("job").next_run_at == datetime(2027, 1, 1, 1, tzinfo=UTC)


def test_a_token_without_a_lease_is_recovered_within_the_hour(database):
    app = Tick(name="restored")
    app.task(name="echo")(lambda: None)
    with Simulation(app, "2027-03-01", database_url=database.url) as sim:
        insert(database, name="job", action="echo", token="restored", next_run_at="2027-01-01 00:00:00")
        assert [run.status for run in sim.advance("1h") + sim.advance("1m")] == ["lost", "ok"]


def test_a_failure_to_set_a_row_aside_strands_no_other_claim(ready, database, monkeypatch):
    insert(database, name="bad", action="echo", options="{", next_run_at="2020-01-01 00:00:00")
    ready.enqueue("echo", name="good")
    failures = [Busy("locked")]

    def update(*args, real=tasks.update):
        if failures:
            raise failures.pop()
        return real(*args)

    monkeypatch.setattr(tasks, "update", update)
    assert ready.run().counts == {"ok": 1} and not failures
    assert [(task.name, task.hold, task.token) for task in ready.admin.tasks()] == [("bad", "invalid", None)]


@pytest.mark.databases("sqlite")
def test_a_mended_row_is_taken_up_behind_any_number_of_invalid_ones(ready, database, monkeypatch):
    monkeypatch.setattr(tasks, "PAGE", 10)
    for number in range(35):
        insert(database, name=f"bad{number}", action="echo", params="{")
    assert len(ready.run().problems) == 35
    database.sql("UPDATE tick_task SET params = NULL WHERE name = 'bad34'")
    assert ready.run().counts == {"ok": 1}


@pytest.mark.parametrize("due", [None, "2027-01-01 00:00:00"])
def test_oversized_parameters_set_a_row_aside_and_stay_as_they_are(ready, database, due):
    params = json.dumps({"text": "x" * 1_500_000})
    insert(database, name="large", action="echo", params=params, next_run_at=due)
    insert(database, name="good", action="echo")
    assert ready.run().counts == {"ok": 1}
    ((hold, problem, kept),) = database.sql("SELECT hold, problem, params FROM tick_task")
    assert (hold, kept == params) == ("invalid", True) and "over the limit of 1 MB" in problem


@pytest.mark.databases("postgresql", "mariadb", "mysql")
def test_a_locked_row_keeps_no_other_from_being_planned(ready, database):
    for name in ("locked", "free"):
        insert(database, name=name, action="echo")
    with database.engine.begin() as connection:
        connection.execute(sa.text("UPDATE tick_task SET description = 'mine' WHERE name = 'locked'"))
        assert ready.run(once=True).counts == {"ok": 1}
    assert ready.run().counts == {"ok": 1}


def test_a_name_that_is_removed_and_added_during_its_run_does_not_overlap(database):
    app = Tick(name="reuse")
    app.task(name="echo")(lambda: None)

    @app.task()
    def replace():
        app.admin.remove("job")
        assert not list(app.admin.tasks())
        app.admin.add({"name": "job", "action": "echo"})
        assert sim.tick().total == 0

    with Simulation(app, "2027-03-01", database_url=database.url) as sim:
        app.admin.add({"name": "job", "action": "replace", "every": "1h", "retries": 2})
        assert [(run.action, run.status) for run in sim.advance("2h")] == [("replace", "ok"), ("echo", "ok")]
        assert database.sql("SELECT name FROM tick_task") == []


@pytest.mark.databases("sqlite")
@pytest.mark.parametrize("hold", ["failed", "set_aside", "removed"])
def test_planning_leaves_a_held_row_alone(ready, database, hold):
    insert(database, name="job", action="echo", hold=hold, cron="@DAILY" if hold != "failed" else None)
    context, now = ready.open(), ready.admin.now()
    (task,) = tasks.by_ids(context.db, [1])
    assert not plan.replan(context, [task], now, print)
    assert not {"hold", "next_run_at"} & rows.revised(context, task, rows.readable_values(task), now).keys()
