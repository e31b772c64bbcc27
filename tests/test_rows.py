"""Rows that other programs write."""

import json
from datetime import UTC, datetime

import pytest
import sqlalchemy as sa

from tick import Tick
from tick.errors import Forbidden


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
