"""Racing, slow, frozen and killed ticks, as real processes."""

import os
import signal
import sqlite3
import time
from collections import Counter
from contextlib import closing

import pytest

from tests.support.site import alive, wait_for
from tick import Tick

SLOW = """
@app.task()
def slow(seconds=0, until=None):
    note(f"start {os.getpid()}")
    time.sleep(seconds)
    while until and not Path(until).exists():
        time.sleep(0.02)
    note(f"end {os.getpid()}")
"""


def statuses(site, name=None):
    return [run["status"] for run in site.runs(name)]


def finish(process, code=0):
    stdout, stderr = process.communicate(timeout=120)
    assert process.returncode == code, stdout + stderr
    return stdout + stderr


def tick_until(site, condition):
    wait_for(lambda: site.tick("run", check=None) and condition(), timeout=90)


def started_pid(site, index=0):
    wait_for(lambda: len(site.ledger()) > index)
    return int(site.ledger()[index].split()[1])


def test_eight_first_ticks_create_the_tables_and_run_one_task_once(site):
    site.write_app("@app.task(every='1h')\ndef only(): note('ran')")
    for process in [site.start("run") for _ in range(8)]:
        assert finish(process) == ""
    assert site.ledger() == ["ran"] and statuses(site) == ["ok"]


@pytest.mark.databases("sqlite", "postgresql", "mariadb", "myisam", "mysql", "mysql57", "aria")
def test_eight_ticks_share_two_thousand_tasks_and_run_each_once(site, app):
    site.write_app("""
        @app.task()
        def work(number):
            note(number)
            time.sleep(0.01)

        import tick.engine.due_work
        in_worker() or Path(f"ready-{os.getpid()}").touch()
        while len(list(Path().glob("ready-*"))) < 8:
            time.sleep(0.05)
    """)
    app.enqueue_many("work", ({"number": number} for number in range(2000)))
    for process in [site.start("run", "--workers", 2, env={"TICK_HOST": f"h{n}"}) for n in range(8)]:
        assert finish(process) == ""
    assert sorted(map(int, site.ledger())) == list(range(2000))
    runs = site.runs()
    assert Counter(run["status"] for run in runs) == {"ok": 2000}
    shares = Counter(run["host"] for run in runs)
    assert len(shares) >= 6 and max(shares.values()) < 1000, shares
    for table in ("tick_task", "tick_lock", "tick_lease"):
        assert site.database.sql(f"SELECT * FROM {table}") == []


def test_the_strategy_follows_the_server_and_the_engine(app, database):
    expected = "lock-table" if database.kind in ("sqlite", "myisam") else "skip-locked"
    assert app.open().db.strategy == expected


def test_a_run_of_many_leases_is_not_taken_by_other_ticks(site, app):
    site.write_app(SLOW)
    site.configure(lease=1)
    app.enqueue("slow", {"seconds": 7})
    first = site.start("run")
    started_pid(site)
    while first.poll() is None:
        app.run()
        time.sleep(0.3)
    finish(first)
    assert len(site.ledger()) == 2 and statuses(site) == ["ok"]


def test_slots_that_pass_during_a_run_are_counted_and_not_queued(site):
    site.write_app("@app.task(every=1)\ndef long():\n note('start'); time.sleep(2.5); note('end')")
    first = site.start("run", "--budget", 1)
    wait_for(site.ledger)
    site.tick("run", "--budget", 0)
    finish(first)
    assert site.ledger()[:2] == ["start", "end"]
    run = site.json("log")[-1]
    assert run["passed"] == int(run["lateness"] + run["duration"]) >= 2


def test_a_frozen_tick_loses_its_run_first_and_its_later_writes_change_nothing(site, app):
    site.write_app(SLOW)
    site.configure(lease=1)
    app.enqueue("slow", {"until": "go"}, name="job")
    frozen = site.start("run")
    worker = started_pid(site)
    wait_for(lambda: statuses(site) == ["running"])
    while True:  # on SQLite, a process that is frozen in the middle of a write holds everyone up
        os.killpg(frozen.pid, signal.SIGSTOP)
        if site.database.kind != "sqlite" or not is_locked(site):
            break
        os.killpg(frozen.pid, signal.SIGCONT)
    successors = []
    wait_for(lambda: successors.append(site.start("run")) or time.sleep(1.5) or len(site.ledger()) == 2, timeout=90)
    assert not alive(worker)
    os.killpg(frozen.pid, signal.SIGCONT)
    assert "could not renew its lease" in finish(frozen, 1)
    (site.path / "go").touch()
    for process in successors:
        process.wait()
    assert [line.split()[0] for line in site.ledger()] == ["start", "start", "end"]
    assert statuses(site) == ["lost", "ok"]


def is_locked(site):
    with closing(sqlite3.connect(site.database.engine.url.database, timeout=0)) as connection:
        try:
            connection.execute("BEGIN EXCLUSIVE")
        except sqlite3.OperationalError:
            return True
    return False


def test_a_lease_that_ends_with_its_run_leaves_one_final_status(site, app):
    site.write_app(SLOW)
    site.configure(lease=1)
    app.enqueue("slow", {"until": "go"}, name="job", on_lost="skip")
    owner = site.start("run")
    started_pid(site)
    site.database.sql("UPDATE tick_lease SET dead = 1")
    (site.path / "go").touch()
    app.run()
    owner.wait()
    app.run()
    assert statuses(site) in (["ok"], ["lost"]) and (site.task("job") or {"token": None})["token"] is None


def test_a_killed_tick_leaves_no_process_and_its_run_is_lost_and_run_again(site):
    site.write_app("""
        @app.task(every="1h")
        def job():
            if current().attempt == 1:
                child = subprocess.Popen(["sleep", "600"])
                print("so far")
                note(f"worker {os.getpid()}\\nchild {child.pid}")
                child.wait()
    """)
    site.configure(lease=1)
    doomed = site.start("run")
    pids = [started_pid(site, 0), started_pid(site, 1)]
    wait_for(lambda: [run["output"] for run in site.runs()] == ["so far\n"])
    doomed.kill()
    wait_for(lambda: not any(map(alive, pids)), timeout=10)
    tick_until(site, lambda: "ok" in statuses(site))
    lost, again = site.runs()
    assert (lost["status"], lost["output"], again["attempt"]) == ("lost", "so far\n", 2)
    assert lost["scheduled_for"] == again["scheduled_for"]
    assert site.task("job")["token"] is None and site.task("job")["attempts"] == 0


def test_a_tick_killed_during_recovery_is_recovered_in_turn(site, app):
    site.write_app("""
        from tick.store import claims

        @app.task()
        def job():
            note(current().attempt)
            if current().attempt == 1:
                os.kill(tick_pid(), signal.SIGKILL)
                time.sleep(600)

        if (flag := Path("die-in-recovery")).exists():
            claims.finish = lambda *a, **k: (flag.unlink(), os.kill(os.getpid(), signal.SIGKILL))
    """)
    site.configure(lease=1)
    app.enqueue("job", name="job")
    site.tick("run", check=-signal.SIGKILL)
    (site.path / "die-in-recovery").touch()
    tick_until(site, lambda: site.task("job") is None)
    assert not (site.path / "die-in-recovery").exists()
    assert site.ledger() == ["1", "2"] and statuses(site) == ["lost", "ok"]


def test_commands_end_even_when_the_tick_its_guardian_and_the_worker_are_killed_at_once(lite):
    lite.tick("add", "job", "--at", "now", "--", "echo worker $PPID >> ledger.txt; echo sh $$ >> ledger.txt; sleep 600")
    doomed = lite.start("run")
    worker, shell = started_pid(lite, 0), started_pid(lite, 1)
    everyone = (doomed.pid, os.getsid(worker), worker)
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in everyone:
            os.kill(pid, number)
    wait_for(lambda: not alive(shell), timeout=10)


def test_an_at_most_once_task_is_not_repeated(site, app):
    site.write_app(SLOW)
    site.configure(lease=1)
    app.enqueue("slow", {"seconds": 600}, name="job", on_lost="skip")
    doomed = site.start("run")
    started_pid(site)
    doomed.kill()
    tick_until(site, lambda: site.task("job")["hold"] == "failed")
    assert len(site.ledger()) == 1 and statuses(site) == ["lost"]


def test_a_host_whose_clock_is_fast_takes_no_live_lease_and_runs_nothing_early(site, app):
    site.write_app(
        SLOW
        + """
if os.environ.get("FAST"):
    real = time.time
    time.time = lambda: real() + 180
    time.time_ns = lambda: int(time.time() * 1e9)
"""
    )
    app.enqueue("slow", {"until": "go"}, name="long")
    app.enqueue("slow", name="soon", delay="2m")
    owner = site.start("run")
    started_pid(site)
    site.tick("run", env={"FAST": 1})
    (site.path / "go").touch()
    finish(owner)
    assert [(run["task"], run["status"]) for run in site.runs()] == [("long", "ok")]


@pytest.mark.parametrize("victim", ["tick", "guardian"])
def test_a_task_that_kills_its_tick_is_given_up_and_takes_no_other_with_it(site, app, victim):
    site.write_app("""
        @app.task()
        def killer(victim):
            time.sleep(0.2)
            os.kill(tick_pid() if victim == "tick" else os.getppid(), signal.SIGKILL)
            time.sleep(600)

        @app.task()
        def innocent():
            time.sleep(1)
    """)
    site.configure(lease=1)
    app.enqueue("killer", {"victim": victim}, name="killer")
    app.enqueue_many("innocent", [{}] * 2)

    def expire():  # its processes are gone, so there is no need to sit out the grace
        site.database.sql("UPDATE tick_lease SET dead = 1")
        return site.task("killer")["hold"] == "given_up" and statuses(site).count("ok") == 2

    tick_until(site, expire)
    # Its first loss is free and its second may be in company. Three losses alone are the limit.
    assert statuses(site, "killer") in (["lost"] * 4, ["lost"] * 5)
    assert site.task("killer")["losses"] == 3
    assert all(statuses(site, run["task"]).count("lost") <= 2 for run in site.runs() if run["task"] != "killer")
    site.tick("run")
    assert "killer was given up" in site.tick("status", check=1).stdout
    site.tick("resume", "killer")
    assert site.task("killer")["hold"] is None


def test_a_backup_that_locks_ticks_own_tables_is_neither_stopped_nor_repeated(site, app):
    site.write_app("""
        import sqlalchemy as sa
        from tick.store.tables import metadata

        @app.task()
        def backup():
            note("start")
            engine = sa.create_engine(app.settings.database_url, isolation_level="AUTOCOMMIT")
            with engine.connect() as connection:
                if engine.name == "sqlite":
                    connection.exec_driver_sql("BEGIN EXCLUSIVE")
                elif engine.name == "mysql":
                    connection.exec_driver_sql("LOCK TABLES " + ", ".join(f"{t} READ" for t in metadata.tables))
                else:
                    connection.exec_driver_sql(f"BEGIN; LOCK TABLE {', '.join(metadata.tables)} IN SHARE MODE")
                time.sleep(8)
                connection.invalidate()
            time.sleep(1)
    """)
    site.configure(lease=1)
    app.enqueue("backup")
    owner = site.start("run")
    wait_for(site.ledger)
    time.sleep(1)
    rivals = [site.start("run") for _ in range(2)]
    for process in (owner, *rivals):
        finish(process)
    assert site.ledger() == ["start"] and statuses(site) == ["ok"]


def test_on_sigterm_short_runs_finish_long_ones_are_lost_and_the_rest_is_handed_back(site, app):
    site.write_app(SLOW)
    site.configure(shutdown_grace=3, workers=2)
    for name, params in (("short", {"until": "go"}), ("long", {"seconds": 600}), ("unstarted", {})):
        app.enqueue("slow", params, name=name)
    process = site.start("run")
    pids = [started_pid(site, 0), started_pid(site, 1)]
    process.terminate()
    time.sleep(0.5)
    (site.path / "go").touch()
    finish(process, 1)
    assert {run["task"]: run["status"] for run in site.runs()} == {"short": "ok", "long": "lost"}
    assert not any(map(alive, pids))
    assert [(site.task(name)["token"], site.task(name)["losses"]) for name in ("long", "unstarted")] == [
        (None, None)
    ] * 2


def test_a_run_is_cancelled_from_another_host(site, app):
    site.write_app(SLOW)
    app.enqueue("slow", {"seconds": 600}, name="job", retries=3)
    owner = site.start("run")
    worker = started_pid(site)
    site.tick("cancel", "job", env={"TICK_HOST": "elsewhere"})
    finish(owner, 1)
    assert statuses(site) == ["cancelled"] and site.task("job") is None and not alive(worker)


def test_a_task_that_is_removed_while_it_runs_stays_removed_and_keeps_its_history(site, app):
    site.write_app(SLOW)
    app.admin.add({"name": "job", "action": "slow", "params": {"until": "go"}, "every": "1h"})
    owner = site.start("run")
    started_pid(site)
    app.admin.remove("job")
    (site.path / "go").touch()
    finish(owner)
    assert statuses(site) == ["ok"] and site.task("job") is None


def test_pause_all_can_wait_for_what_is_running(lite):
    lite.write_app(SLOW)
    with closing(Tick(lite.database.url)) as app:
        app.enqueue("slow", {"until": "go"})
        owner = lite.start("run")
        started_pid(lite)
        pausing = lite.start("pause", "--all", "--wait")
        wait_for(lambda: app.admin.status().paused_since)
        app.enqueue("slow", name="later")
    assert pausing.poll() is None
    (lite.path / "go").touch()
    finish(pausing)
    finish(owner)
    assert statuses(lite) == ["ok"] and lite.task("later")["token"] is None
