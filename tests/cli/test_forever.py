"""`tick run --forever`, with real ticks."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.site import alive, tool, wait_for

APP = """
    @app.task()
    def say():
        note("one " + os.environ.get("MOOD", ""))

    @app.task()
    def gated():
        note("at the gate")
        while not Path("gate").exists():
            time.sleep(0.02)
"""
FOREVER = (sys.executable, "-m", "tick", "run", "--forever")


def with_short_times(**times):
    """The command of a watchdog that does not count in minutes."""
    ticks = [*FOREVER[:-1], "--stay"]
    return sys.executable, "-c", f"from tick.cli.forever import Watchdog; Watchdog({ticks}, **{times}).run()"


def children(pid):
    return [int(child) for child in subprocess.run(["pgrep", "-P", str(pid)], capture_output=True).stdout.split()]


@contextlib.contextmanager
def watchdog(site, *command):
    """Yields the process, and a function that returns what it and its ticks have said."""
    log = site.path / "watchdog.log"
    with log.open("w") as output, subprocess.Popen(command, cwd=site.path, stdout=output, stderr=output) as process:
        try:
            yield process, log.read_text
        finally:
            (site.path / "gate").touch()
            process.terminate()
            print(log.read_text())


def enqueue(site, action):
    site.database.sql(
        "INSERT INTO tick_task (name, action, next_run_at) VALUES (:name, :action, '2020-01-01 00:00:00')",
        name=os.urandom(4).hex(),
        action=action,
    )


def said(site):
    """What a run of `say` notes, when it is enqueued now."""
    before = len(site.ledger())
    enqueue(site, "say")
    return wait_for(lambda: site.ledger()[before:], timeout=50)[0].strip()


@pytest.fixture
def project(lite):
    lite.write_app(APP)
    lite.tick("init")
    return lite


def test_it_replaces_a_dead_tick_at_once_and_lets_runs_finish_when_told_to_stop(project):
    (project.path / "wrapper.py").write_text("import os; os.environ['MOOD'] = 'wrapped'\nimport tick.__main__")
    with watchdog(project, sys.executable, "wrapper.py", "run", "--forever", "--workers", "2") as (process, log):
        assert said(project) == "one wrapped"
        wait_for(lambda: [run["status"] for run in project.runs()] == ["ok"])
        for tick in children(process.pid):
            os.kill(tick, signal.SIGKILL)
        wait_for(lambda: "was ended by signal 9 (Killed); starting another now" in log())
        enqueue(project, "gated")
        wait_for(lambda: "at the gate" in project.ledger())
        ticks = children(process.pid)
        process.terminate()
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.5)
        (project.path / "gate").touch()
        assert process.wait() == 0 and not any(map(alive, ticks))
    assert [(run["status"], run["started_by"]) for run in project.runs()] == [("ok", "forever")] * 2


def test_each_period_brings_a_tick_with_fresh_code_and_older_ones_leave(project):
    with watchdog(project, *with_short_times(period=3)) as (process, log):
        enqueue(project, "gated")
        wait_for(project.ledger)
        project.write_app(APP.replace("one", "two"))
        wait_for(lambda: said(project) == "two")
        (project.path / "gate").touch()
        older = children(process.pid)
        wait_for(lambda: not any(map(alive, older)))
        assert log() == ""
    assert {run["status"] for run in project.runs()} == {"ok"}


def test_ticks_that_crash_or_hang_as_they_start_neither_spin_nor_pile_up(project):
    project.write_app("os._exit(9)")
    with watchdog(project, *with_short_times(period=10**12)) as (_, log):
        wait_for(lambda: "in 2s" in log())
        assert [line.partition("; ")[2] for line in log().splitlines()[:3]] == [
            f"starting another {when}" for when in ("now", "in 1s", "in 2s")
        ]
    project.write_app("signal.signal(signal.SIGTERM, signal.SIG_IGN); note(os.getpid()); time.sleep(600)")
    with watchdog(project, *with_short_times(period=2, start_limit=3)) as (process, log):
        first = int(wait_for(project.ledger)[0])
        wait_for(lambda: not alive(first))
        assert "has not started up in 3s" in log()
        process.terminate()
        assert process.wait() == 0 and not any(alive(int(pid)) for pid in project.ledger())


@pytest.mark.own_server
@pytest.mark.databases("postgresql")
def test_it_outlives_a_database_outage(site):
    site.write_app(APP + "\n    Path('imported').touch()")
    site.tick("init")
    with watchdog(site, *FOREVER) as (process, _):
        assert said(site) == "one"
        wait_for(lambda: [run["status"] for run in site.runs()] == ["ok"])
        site.database.server.stop()
        (site.path / "imported").unlink()
        for tick in children(process.pid):
            os.kill(tick, signal.SIGKILL)
        wait_for((site.path / "imported").exists)
        site.database.server.start()
        assert said(site) == "one"


def test_reload_follows_saved_source_and_settings_through_a_broken_import(project):
    source, variables = project.path / "tasks.py", project.path / "variables"
    project.write_app(APP + '\n    app.command("nightly", "true", cron="0 1 1 1 *")')
    variables.write_text("MOOD=calm")
    project.configure(env_file=variables)
    original, saved = source.read_text(), source.stat().st_mtime_ns

    def save(text):
        """As if within the same second, which is all that a .pyc file records beside the size."""
        draft = source.with_name(".draft")
        draft.write_text(text)
        os.utime(draft, ns=(saved, saved))
        draft.replace(source)

    with watchdog(project, *FOREVER, "--reload") as (_, log):
        assert said(project) == "one calm"
        save(original.replace("one", "two").replace("0 1 1 1", "0 2 1 1"))
        wait_for(lambda: project.task("nightly")["cron"] == "0 2 1 1 *", timeout=20)
        wait_for(lambda: said(project) == "two calm", timeout=20)
        save(f"{original}\nimport nope")
        wait_for(lambda: "No module named 'nope'" in log(), timeout=20)
        save(original)
        wait_for(lambda: project.task("nightly")["cron"] == "0 1 1 1 *", timeout=20)
        variables.write_text("MOOD=wild")
        wait_for(lambda: said(project) == "one wild", timeout=20)
        assert log().count(f"{source} has changed") == 3


if sys.platform == "linux":

    @pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
    def test_as_process_1_it_reaps_orphans_and_obeys_signals(project, stop):
        project.write_app(APP + "\n    subprocess.run('until [ -e gate ]; do sleep 0.05; done &', shell=True)")
        namespace = [tool("unshare"), "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"]
        with watchdog(project, *namespace, *FOREVER) as (process, _):
            try:
                assert said(project) == "one"
                [init] = children(process.pid)
                assert Path(f"/proc/{init}/status").read_text().partition("NSpid:")[2].split("\n")[0].endswith("\t1")
                orphans = subprocess.check_output(["pgrep", "-P", str(init), "-x", "sh"], text=True).split()
                (project.path / "gate").touch()
                wait_for(lambda: not any(Path(f"/proc/{pid}").exists() for pid in orphans))
                os.kill(init, stop)
                assert process.wait(30) == 0
            finally:
                process.kill()


@pytest.mark.parametrize("flags", [("--reload",), ("--forever", "--once")])
def test_options_that_contradict_each_other_are_refused(lite, flags):
    assert "--forever" in lite.tick("run", *flags, check=2).stderr
