"""The built-in actions."""

import json
import re
from contextlib import closing
from itertools import repeat

import pytest

from tests.support.peers import web_server
from tick import Tick
from tick.admin import views
from tick.errors import Invalid

SQLITE = pytest.mark.databases("sqlite")


def run(app, action, **params):
    return app.admin.trigger(app.enqueue(action, params))


@SQLITE
def test_http_sends_the_request_and_keeps_the_reply(app):
    with web_server() as server:
        url = f"http://me:pw@{server.address}/hook?token=abc"
        done = run(app, "http", url=url, method="post", headers={"X-Key": "secret"}, body={"a": 1})
    ((method, _, headers, body),) = server.requests
    assert (method, headers["X-Key"], json.loads(body)) == ("POST", "secret", {"a": 1})
    assert (done.status, done.output, done.result) == ("ok", "fine", '{"status":200}')
    task = app.admin.add({"name": "hook", "action": "http", "params": done.params, "cron": "@daily"})
    shown = app.admin.view(task)["params"]
    assert not any(secret in json.dumps(shown) for secret in ("pw", "abc", "secret"))
    edited = app.admin.edit("hook", {"params": shown | {"method": "PUT"}})
    assert json.loads(edited.params) == json.loads(done.params) | {"method": "PUT"}


@SQLITE
def test_http_checks_the_status_and_bounds_time_and_size(app):
    with web_server() as server:
        server.replies |= {
            "/moved": (302, [], 0),
            "/slow": (200, repeat(b"."), 0.1),
            "/big": (200, repeat(b"x" * 65536), 0),
        }
        url = f"http://{server.address}"
        assert "HTTP 302" in run(app, "http", url=f"{url}/moved").error
        assert run(app, "http", url=f"{url}/moved", expect=[301, 302]).status == "ok"
        assert run(app, "http", url=f"{url}/slow", timeout="500ms").error == "no whole reply within 500ms"
        assert len(run(app, "http", url=f"{url}/big").output) <= 65536
    assert "ConnectError" in run(app, "http", url=url).error


@SQLITE
@pytest.mark.parametrize(
    "params",
    [
        {"url": "http://bob:hunter/2@127.0.0.1"},
        {"url": "http://127.0.0.1:/hunter2@127.0.0.1"},
        {"url": "http://127.0.0.1:1", "headers": {"Authorization: hunter2": ""}},
        {"url": "http://127.0.0.1:1", "headers": {"Authorization": "hunter2\n"}},
        {"url": "http://127.0.0.1:1", "headers": "Authorization: hunter2"},
    ],
    ids=json.dumps,
)
def test_a_request_that_cannot_be_read_is_refused_without_its_secret_also_in_a_row_written_by_sql(
    app, database, params
):
    with pytest.raises(Invalid) as refusal:
        app.enqueue("http", params)
    insert = "INSERT INTO tick_task (name, action, params, next_run_at) VALUES ('t', 'http', :params, datetime('now'))"
    database.sql(insert, params=json.dumps(params))
    app.run()
    (failed,) = app.admin.runs()
    assert failed.status == "failed" and "hunter" not in f"{refusal.value} {views.run_view(failed)}"


@SQLITE
@pytest.mark.parametrize(
    ("action", "params", "cause"),
    [
        ("http", {"url": "example.org"}, "http://"),
        ("http", {"url": "http://a", "headers": {"A": "b\r\nC: d"}}, "one line"),
        ("http", {"url": "http://a", "expect": "ok"}, "status"),
        ("http", {}, "url"),
        ("sql", {"sql": " "}, "statement"),
        ("command", {"command": []}, "not empty"),
        ("command", {"command": "true", "env": {"A": 1}}, "text"),
        ("upkeep", {"table": "users"}, "no parameters"),
    ],
)
def test_bad_parameters_are_refused_before_they_are_stored(app, action, params, cause):
    with pytest.raises(Invalid, match=cause):
        app.enqueue(action, params)


def test_sql_runs_in_one_transaction_on_ticks_database(app, database):
    database.sql("CREATE TABLE things (name VARCHAR(20))")
    assert run(app, "sql", sql="INSERT INTO things VALUES ('50% :off')").result == '{"rows":1}'
    assert run(app, "sql", sql="INSERT INTO things VALUES (:name)", values={"name": "it's"}).status == "ok"
    failed = run(app, "sql", sql=["DELETE FROM things", "SELECT 1 FROM nowhere"])
    assert failed.status == "failed" and "nowhere" in failed.error
    assert run(app, "sql", sql="SELECT name FROM things ORDER BY name").output == "50% :off\nit's\n"


def test_sql_reaches_a_named_database_and_creates_none(database, tmp_path):
    databases = {"shop": database.url, "typo": str(tmp_path / "typo.db")}
    database.sql("CREATE TABLE things (n INTEGER)")
    with closing(Tick(tmp_path / "tick.db", databases=databases)) as app:
        assert run(app, "sql", sql="INSERT INTO things VALUES (1)", database="Shop").status == "ok"
        assert "not among" in run(app, "sql", sql="SELECT 1", database="other").error
        assert run(app, "sql", sql="SELECT 1", database="typo").status == "failed"
    assert database.sql("SELECT n FROM things") == [(1,)] and not (tmp_path / "typo.db").exists()


def test_upkeep_touches_only_ticks_tables(app, database):
    alone = run(app, "upkeep")
    assert alone.status == "ok" and re.search("VACUUM|(OPTIMIZE|ALTER) TABLE tick_run", alone.output)
    database.sql("CREATE TABLE things (n INTEGER)")
    shared = run(app, "upkeep")
    assert shared.status == "ok"
    assert all("tick_" in line or "wal_checkpoint" in line for line in shared.output.splitlines())


@SQLITE
def test_another_action_cannot_inherit_parameters_that_are_masked(app):
    app.enqueue("command", {"command": "true", "env": {"KEY": "secret"}}, name="job", delay="1h")
    with pytest.raises(Invalid, match="secrets"):
        app.admin.edit("job", {"action": "comand"})
    shown = app.admin.view(app.admin.task("job"))["params"]
    assert "secret" not in app.admin.edit("job", {"action": "comand", "params": shown}).params


@pytest.mark.databases("postgresql")
def test_sql_and_conditions_declared_in_code_need_no_permission_and_ignore_their_row(database):
    with closing(Tick(database.url)) as app:
        app.task(name="double")(lambda n: 2 * n)
        app.schedule("query", "sql", {"sql": "SELECT 'code'"}, every="1h")
        app.schedule("guarded", "double", {"n": 4}, every="1h", when="true")
        app.admin.sync()
        database.sql("""UPDATE tick_task SET params = '{"sql": "SELECT 1", "n": 0}'""")
        app.run()
        assert {run.task: run.output or run.result for run in app.admin.runs()} == {"query": "code\n", "guarded": "8"}
