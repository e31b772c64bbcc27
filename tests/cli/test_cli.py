"""The command, as a person and as cron use it."""

import json
import os
import pty
import signal
import stat
import subprocess
import sys
from contextlib import closing
from datetime import datetime
from pathlib import Path

import pytest

from tests.support.servers import free_port
from tests.support.site import wait_for
from tick import Tick


def bare(*args, cwd="/", **env):
    """As cron starts it."""
    env = {"PATH": "/usr/bin:/bin", "HOME": os.environ["HOME"]} | env
    return subprocess.run([sys.executable, "-m", "tick", *args], env=env, cwd=cwd, capture_output=True, text=True)


def on_terminal(site, *args):
    ours, theirs = pty.openpty()
    env = os.environ | {"COLUMNS": "100", "TERM": "xterm"}
    process = subprocess.Popen(
        [sys.executable, "-m", "tick", *args], cwd=site.path, env=env, stdout=theirs, stderr=theirs
    )
    os.close(theirs)
    shown = b""
    with open(ours, "rb", buffering=0) as terminal, pytest.raises(OSError):
        while True:
            shown += terminal.read(4096)
    process.wait()
    return shown.decode()


def test_a_tasks_whole_life(site):
    added = site.tick("add", "job", "--cron", "30 2 * * MON", "--tz", "europe/paris", "--", "echo hi; exit 4").stdout
    assert "Monday" in added and added.count(" 02:30:00 CE") == 3 and "* * * * * " in added
    (task,) = site.json("ls")
    assert (task["name"], task["action"], task["command"]) == ("job", "command", "echo hi; exit 4")
    assert (task["cron"], task["every_seconds"], task["timezone"]) == ("30 2 * * MON", None, "Europe/Paris")
    failed = site.tick("trigger", "job", check=1)
    assert failed.stdout == "hi\n" and "exit 4" in failed.stderr
    site.tick("edit", "job", "--timeout", "5 min", "--", "echo fixed")
    site.tick("pause", "job")
    assert site.tick("retry", site.json("log")[0]["id"]).stdout == "fixed\n"
    newest, oldest = site.json("log", "job")
    assert (newest["status"], oldest["status"], oldest["error"], oldest["output"]) == ("ok", "failed", "exit 4", "hi\n")
    assert site.json("log", "--host", newest["host"].upper()) == [newest, oldest]
    assert datetime.fromisoformat(newest["started_at"]).utcoffset() is not None
    site.tick("resume", "job")
    shown = site.json("show", "job")
    assert (shown["next_run_at"], shown["timeout"], shown["fail_count"]) == (task["next_run_at"], 300, 1)
    site.tick("rm", "job")
    assert site.json("ls") == [] and len(site.json("log")) == 2


def test_a_task_added_in_a_shell_runs_the_same_from_crons_bare_environment(tmp_path):
    (tmp_path / "mine").write_text("#!/bin/sh\npwd")
    (tmp_path / "mine").chmod(0o755)
    shell = {"PATH": f"{tmp_path}:/usr/bin:/bin", "XDG_DATA_HOME": str(tmp_path / "xdg")}
    added = bare("add", "job", "--every", "1h", "--", "mine", cwd=tmp_path, **shell)
    database = Path.home() / ".local/share/tick/tick.db"
    assert str(database) in added.stdout and stat.S_IMODE(database.stat().st_mode) == 0o600
    ticked = bare("run")
    assert (ticked.returncode, ticked.stdout, ticked.stderr) == (0, "", "")
    assert json.loads(bare("log", "--json").stdout)[0]["output"] == f"{tmp_path}\n"


@pytest.mark.parametrize("command", [["run"], ["status"], ["ls"], ["add", "x", "--every", "often", "--", "true"]])
def test_a_missed_settings_file_is_an_error_and_creates_nothing(lite, command):
    lite.tick("init")
    missed = bare(*command)
    assert missed.returncode == 2 and ("often" if "add" in command else "/etc/tick/tick.toml") in missed.stderr
    assert list(Path.home().iterdir()) == []


@pytest.mark.parametrize(
    "command", ["ls", "log", "status", "export", "retry --failed", "rm x", "pause --all", "silence 1h", "trigger x"]
)
def test_a_mistyped_database_is_an_error_and_is_not_created(lite, command):
    assert "tikc.db does not exist" in lite.tick(*command.split(), "--database-url", "tikc.db", check=2).stderr
    assert not (lite.path / "tikc.db").exists()


def test_an_app_that_fails_to_import_is_named_as_the_cause(lite):
    source = "@app.task(cron='@yearly')\ndef job(): pass\n"
    lite.write_app(source)
    lite.tick("run")
    lite.write_app(source + "import nope")
    assert "nope" in lite.tick("status", check=1).stdout
    assert "nope" in lite.tick("ls").stderr
    assert "nope" in lite.tick("trigger", "job", check=1).stderr.partition("does not know the action job")[2]


def test_the_settings_can_be_named_before_or_after_the_command(lite):
    lite.write_app("@app.task(every='1h')\ndef job(): note('ran')")
    config = str(lite.path / "tick.toml")
    assert bare("--config", config, "run").returncode == 0 and lite.ledger() == ["ran"]
    assert bare("ls", "--config", config).stdout.splitlines()[1].split("\t")[:3] == ["job", "Every 1h", "scheduled"]


@pytest.mark.parametrize("scheme", ["postgres", "mariadb"])
def test_no_database_exits_with_3_and_shows_no_password(lite, scheme):
    url = f"{scheme}://me:p@ss%word@127.0.0.1:{free_port()}/db"
    failed = lite.tick("run", env={"TICK_DATABASE_URL": url}, check=3)
    assert "refused" in failed.stderr and "word" not in failed.stderr and "Traceback" not in failed.stderr


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["add", "x", "--cron", "0 25 * * *", "--", "true"], "hour 25"),
        (["add", "x", "--cron", "0 3 * * * backup.sh", "--", "true"], "command"),
        (["add", "x", "--", "true"], "needs a schedule"),
        (["add", "x", "--every", "1h"], "something to run"),
        (["add", "x", "--every", "1h", "--cron", "@daily", "--", "true"], "one schedule"),
        (["add", "x", "--every", "5", "min", "--action", "a"], "quote"),
        (["add", "x", "--at", "2027-03-28 2:30", "--tz", "Europe/Paris", "--", "true"], "not exist"),
        (["add", "x", "--at", "2027-10-31 2:30", "--tz", "Europe/Paris", "--", "true"], "twice"),
        (["add", "x", "--at", "now", "--action", "a", "--params", "{a: 1}"], "JSON"),
        (["add", "x" * 192, "--at", "now", "--", "true"], "191"),
        (["show", "x\udcff"], "no task"),
        (["log", "nope"], "no task"),
        (["retry", "7"], "no run 7"),
        (["run", "--workers", "0"], "workers"),
        (["next", "0 0 30 2 *"], "never"),
        (["sync"], "no app"),
    ],
)
def test_mistakes_exit_with_2_and_name_their_cause(lite, words, cause):
    with closing(Tick(lite.database.url)) as app:
        app.init()
    failed = lite.tick(*words, check=2)
    assert cause in failed.stderr and "Traceback" not in failed.stderr


def test_next_shows_words_and_times(lite):
    words = ["next", "*/45 3 * * *", "--tz", "utc", "--after", "2027-03-01", "-n", "3"]
    assert [time[8:16] for time in lite.json(*words)] == ["01T03:00", "01T03:45", "02T03:00"]
    assert "45 minutes" in lite.tick(*words).stdout


def test_status_and_run_answer_in_json_and_by_exit_code(lite):
    lite.tick("add", "bad", "--every", "1h", "--", "false")
    assert "no tick has come yet" in lite.tick("status", check=1).stdout
    report = json.loads(lite.tick("run", "--json", check=1).stdout)
    assert (report["counts"], report["failures"][0]["task"]) == ({"failed": 1}, "bad")
    status = json.loads(lite.tick("status", "--json", check=1).stdout)
    assert [problem["kind"] for problem in status["problems"]] == ["failing"] and status["hosts"][0][
        "trigger"
    ] == "cron"
    lite.tick("disable", "bad")
    assert "Everything is fine" in lite.tick("status").stdout


def test_a_terminal_gets_progress_and_tables_but_no_tasks_escape_codes(lite):
    lite.tick("add", "[bold]job", "--every", "1h", "--", r"sleep 1; printf '\033]0;title\007'; exit 1")
    ran = on_terminal(lite, "run")
    assert "so far" in ran and "1 failed in" in ran
    table, log = on_terminal(lite, "ls"), on_terminal(lite, "log", "-o")
    assert "\t" not in table and "[bold]job" in table and "\x1b[31mfailed" in table
    assert "\x1b]" not in ran + log and r"\x1b]0;title" in log


def test_log_follow_prints_output_as_it_comes(lite):
    lite.tick("add", "job", "--at", "now", "--", "echo one; until [ -e go ]; do sleep .1; done; echo two")
    following = lite.start("log", "--follow")
    lite.start("run")
    assert "running" in following.stdout.readline() and following.stdout.readline() == "one\n"
    (lite.path / "go").touch()
    assert following.stdout.readline() == "two\n" and "  ok  " in following.stdout.readline()


def test_interrupting_trigger_cancels_the_run(lite):
    lite.tick("add", "job", "--cron", "@yearly", "--", "echo begun; sleep 600")
    process = lite.start("trigger", "job")
    assert process.stdout.readline() == "begun\n"
    process.send_signal(signal.SIGINT)
    assert process.wait() == 1
    wait_for(lambda: [run["status"] for run in lite.runs()] == ["cancelled"])


def test_an_idle_tick_imports_only_what_it_uses(site):
    site.write_app("@app.task(cron='0 0 29 2 *')\ndef job(): pass")
    site.tick("run")
    imported = {
        line.split("|")[-1].strip() for line in site.tick("run", env={"PYTHONPROFILEIMPORTTIME": 1}).stderr.splitlines()
    }
    heavy = {
        "click",
        "rich",
        "flask",
        "httpx",
        "apprise",
        "croniter",
        "tzlocal",
        "dotenv",
        "tick.workers.pool",
        "tick.admin",
    }
    assert "tick.store.idle_check" in imported and not {"sqlalchemy", *heavy} & imported


def test_an_apps_relative_paths_do_not_depend_on_where_the_tick_starts(lite):
    lite.configure(database_url=None, app="jobs.py")
    (lite.path / "jobs.py").write_text("""
import os, tick
app = tick.Tick("sqlite:///own.db")
for name in "ab":
    app.task(name=name, every="1h")(lambda: print(os.getcwd(), os.chdir("/")))
""")
    assert bare("run", "--workers", "1", "--config", str(lite.path / "tick.toml"), cwd=Path.home()).returncode == 0
    assert [run["output"] for run in lite.json("log")] == [f"{lite.path} None\n"] * 2


def test_a_declared_task_can_be_triggered_before_the_first_tick(lite):
    lite.write_app("@app.task(cron='@yearly')\ndef job(): print('hi')")
    assert lite.tick("trigger", "job").stdout == "hi\n"


def test_add_warns_of_what_is_probably_a_typo(lite):
    assert "does not know the action nope" in lite.tick("add", "a", "--every", "1h", "--action", "nope").stderr
    assert "in the past" in lite.tick("add", "b", "--at", "2020-01-01 9:00", "--", "true").stderr
