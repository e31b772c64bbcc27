"""`tick export` and `tick import tasks`."""

import json
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing

import pytest

from tests.support.manual import ROOT
from tests.support.site import wait_for

APP = """
@app.task(cron="0 3 1 1 *", tz="Asia/Tokyo", jitter="1h")
def nightly(): ...

@app.task(after=["nightly"])
def report(): ...

@app.task(every="1h", hosts="*")
def rotate(): ...

@app.task(retries=3, retry_delay="1h")
def flaky(n): raise ValueError("née")
"""


def exported(site):
    return json.loads(site.tick("export").stdout)["tasks"]


def populate(site):
    site.write_app(APP + '\napp.schedule("old", "nightly", every="1h")')
    site.tick("sync")
    site.write_app(APP)
    site.tick("sync")
    site.tick("add", "once", "--at", "now", "--action", "flaky", "--params", '{"n": "😀"}')
    site.tick("add", "Backup", "--cron", "@yearly", "--paused", "--env", "KEY=s3cret", "--", "date +%F")
    site.tick("edit", "nightly", "--retries", "2")
    site.database.sql("INSERT INTO tick_task (name, action, params, cron) VALUES ('bad', 'flaky', '{oops', '61 *')")
    site.tick("run", "--once", check=1)


def test_every_task_moves_there_and_back_unchanged(lite, site):
    populate(lite)
    lite.tick("export", "tasks.json")
    file = lite.path / "tasks.json"
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert "s3cret" in file.read_text()
    site.tick("import", "tasks", file)
    assert "0 tasks" in site.tick("import", "tasks", file).stdout
    site.tick("import", "tasks", "-", input=site.tick("export").stdout, env={"TICK_DATABASE_URL": "back.db"})

    def rows(file):
        columns = [key for key in lite.task("bad") if key not in ("id", "version", "claim", "claimed_at")]
        with closing(sqlite3.connect(file)) as connection:
            return connection.execute(f"SELECT {', '.join(columns)} FROM tick_task ORDER BY name").fetchall()

    assert rows(site.path / "back.db") == rows(lite.database.engine.url.database)
    moved = {task["name"]: task for task in exported(site)}
    assert {task.get("hold") for task in moved.values()} == {None, "retired", "waiting", "template", "invalid"}
    assert moved["once"]["attempts"] == 1
    assert "slot_at" in moved["nightly"]
    assert any(task.get("parent") == "rotate" for task in moved.values())

    site.write_app(APP)
    site.tick("run", "--once", check=None)
    assert site.runs() == []
    assert {task["name"]: task for task in exported(site)} == moved


def test_a_claim_stays_behind(lite):
    lite.tick("add", "slow", "--at", "now", "--", "until [ -e go ]; do sleep 0.05; done")
    tick = lite.start("run", "--once")
    wait_for(lambda: lite.task("slow")["token"])
    done = lite.tick("export")
    refused = lite.tick("import", "tasks", "-", "--replace", input=done.stdout, check=1)
    (lite.path / "go").touch()
    tick.communicate()
    assert "slow was running" in done.stderr
    assert "is running here" in refused.stderr
    lite.tick("import", "tasks", "-", input=done.stdout)
    assert (lite.task("slow")["token"], lite.task("slow")["claim"]) == (None, None)


def test_a_redirected_export_is_private_too(lite):
    lite.tick("init")
    subprocess.run(["sh", "-c", 'umask 022; "$0" -m tick export >out', sys.executable], cwd=lite.path, check=True)
    assert stat.S_IMODE((lite.path / "out").stat().st_mode) == 0o600
    assert json.loads((lite.path / "out").read_text())["tasks"] == []
    assert "database itself" in lite.tick("export", lite.database.engine.url.database, check=2).stderr


def document(*tasks, **more):
    return json.dumps({"format": "tick-tasks", "version": 1, "timezone": "UTC", "tasks": tasks} | more)


def test_a_different_task_of_the_same_name_is_overwritten_only_on_request(site):
    site.tick("add", "a", "--every", "1h", "--action", "upkeep")
    text = document({"name": "b", "action": "x"}, {"name": "a", "action": "x"})
    assert "--replace" in site.tick("import", "tasks", "-", input=text, check=1).stderr
    site.tick("import", "tasks", "-", "--replace", "--dry-run", input=text)
    assert [task["action"] for task in exported(site)] == ["upkeep"]
    site.tick("import", "tasks", "-", "--replace", input=text)
    assert [task["action"] for task in exported(site)] == ["x", "x"]


@pytest.mark.parametrize(
    "task", [{"action": "command"}, {"options": '{"when":"true"}'}, {"options": '{"\\u0077hen":"true"}'}]
)
def test_stored_code_needs_allow_commands(lite, task):
    lite.configure(allow_commands=False)
    text = document({"name": "fine", "action": "x"}, {"name": "a", "action": "x"} | task)
    assert "allow_commands" in lite.tick("import", "tasks", "-", input=text, check=2).stderr
    assert exported(lite) == []


def test_a_row_without_a_zone_keeps_its_times_where_the_default_differs(lite):
    text = document({"name": "a", "action": "x", "cron": "@daily"}, timezone="Asia/Tokyo")
    lite.tick("import", "tasks", "-", input=text)
    assert lite.task("a")["timezone"] == "Asia/Tokyo"


def test_a_damaged_file_is_refused_with_the_task_and_the_cause(lite):
    lite.tick("init")
    good = {"name": "a", "action": "x"}
    bad = [{"name": "a", "action": "y"}, {"name": "b"}, good | {"token": "t"}, good | {"next_run_at": "1/2/27"}]
    bad += [good | {"attempts": 2**40}, good | {"name": "n" * 200}, good | {"mode": "on"}, 7]
    error = lite.tick("import", "tasks", "-", input=document(good, *bad), check=2).stderr
    assert [line.split()[1].rstrip(":") for line in error.splitlines()[1:]] == list("23456789")
    for text, cause in ((document(good)[:-5], "cut short"), ("[]", "not written by"), (document(version=2), "upgrade")):
        assert cause in lite.tick("import", "tasks", "-", input=text, check=2).stderr
    assert exported(lite) == []


def test_an_export_and_the_settings_read_the_same_as_people_save_them(lite):
    lite.tick("add", "été", "--every", "1h", "--", "echo Ünï")
    clean = lite.tick("export").stdout
    edited = json.dumps(json.loads(clean), indent=2, ensure_ascii=False)
    settings = 'database_url = "copié{}.db"\ntimezone = "UTC"\n'
    ways = [lambda t: t.replace("\n", "\r\n"), "\ufeff".__add__, lambda t: t.replace("\n", "  \n "), str.rstrip]
    for number, saved in enumerate(ways):
        (lite.path / "other.toml").write_bytes(saved(settings.format(number)).encode())
        lite.tick("import", "tasks", "-", "--config", "other.toml", input=saved(edited))
        assert lite.tick("export", "--database-url", f"copié{number}.db").stdout == clean


def test_many_tasks_keep_their_order(lite):
    many = [{"name": f"t{number}", "action": "x", "priority": number % 3 + 1} for number in range(12_000)]
    lite.tick("import", "tasks", "-", input=document(*many))
    assert exported(lite) == many


def test_a_file_that_the_first_release_wrote_is_imported_whole(site):
    file = ROOT / "tests/data/export-0.1.0.json"
    site.tick("import", "tasks", file)
    assert exported(site) == json.loads(file.read_text())["tasks"]
    assert {task["state"] for task in site.json("ls")} == {
        *("scheduled", "waiting", "template", "retrying", "paused", "disabled", "invalid")
    }


def test_newer_options_and_states_are_shown_and_exported(lite):
    window = ["--starts", "2090-03-01 09:00", "--ends", "2091-01-01"]
    lite.tick("add", "a", "--every", "2w", *window, "--rate", "600/m", "--concurrency", "3", "--action", "x")
    lite.tick("add", "b", "--manual", "--action", "x")
    lite.tick("add", "c", "--at", "in 1h", "--unique-for", "1d", "--action", "x")
    lite.database.sql("""UPDATE tick_task SET hold = 'failed', checkpoints = '{"s": 1}' WHERE name = 'c'""")
    a, b, c = sorted(tasks := lite.json("ls"), key=lambda task: task["name"])
    assert (a["starts"], a["ends"], a["rate"], a["concurrency"]) == ("2090-03-01 09:00:00", "2091-01-01", "600/m", 3)
    assert (b["manual"], b["state"], c["unique_for"], c["state"]) == (True, "manual", 86400, "failed")
    other = {"TICK_DATABASE_URL": "other.db"}
    lite.tick("import", "tasks", "-", input=lite.tick("export").stdout, env=other)
    assert json.loads(lite.tick("ls", "--json", env=other).stdout) == tasks
    assert json.loads(lite.tick("export", env=other).stdout)["tasks"][2]["checkpoints"] == '{"s": 1}'
