"""Rows that cannot be saved, are locked or change during their run, and code that does not fit them."""

import json
import os
import signal
from datetime import timedelta

import pytest
import sqlalchemy as sa

from tests.support.site import wait_for
from tests.support.triggers import refuse

GATED = """
@app.task()
def job(gated=False, say=None):
    note(f"start {current().task} {current().attempt}")
    print(say or "", end="")
    while gated and not Path("go").exists():
        time.sleep(0.02)
    note(f"end {current().task}")
"""


@pytest.mark.parametrize(
    ("event", "table", "condition", "told", "hold", "history"),
    [
        ("DELETE", "tick_task", "OLD.name = 'odd'", "set aside", "set_aside", ["secret"]),
        ("INSERT UPDATE", "tick_run", "NEW.output = 'secret'", "without parameters, output", None, [None]),
        ("INSERT", "tick_run", "NEW.task = 'odd'", "missing from history", None, []),
    ],
)
def test_what_the_database_refuses_is_saved_with_less_or_set_aside_and_holds_up_nothing(
    site, app, event, table, condition, told, hold, history
):
    site.write_app(GATED)
    app.enqueue_many("job", [{}] * 10)
    app.enqueue("job", {"say": "secret"}, name="odd")
    app.enqueue_many("job", [{}] * 10)
    for each in event.split():
        refuse(site.database.engine, each, table, condition)
    stderr = site.tick("run", check=1).stderr
    assert told in stderr and "not here" in stderr and "Traceback" not in stderr
    site.tick("run")
    assert len(site.ledger()) == 42 and (site.task("odd") or {}).get("hold") == hold
    assert [run["output"] for run in site.runs("odd")] == history and len(site.runs()) == 20 + len(history)
    assert app.admin.status().healthy == (hold is None)


@pytest.mark.databases("sqlite", "postgresql", "mariadb")
def test_a_row_whose_claim_is_refused_or_that_is_too_large_holds_up_nothing(site, app):
    site.write_app(GATED)
    app.enqueue_many("job", [{}] * 10)
    app.enqueue("job", name="odd")
    app.enqueue("job", name="huge")
    app.enqueue_many("job", [{}] * 10)
    site.database.sql("UPDATE tick_task SET params = :text WHERE name = 'huge'", text=json.dumps({"say": "x" * 10**7}))
    refuse(site.database.engine, "UPDATE", "tick_task", "NEW.name = 'odd'")
    stderr = site.tick("run", check=1).stderr
    assert "cannot be claimed" in stderr and "over the limit of 1 MB" in stderr
    assert len(site.runs()) == 20 and site.task("huge")["hold"] == "invalid"


@pytest.mark.databases("postgresql", "mariadb", "mysql57")
def test_rows_that_someone_has_locked_hold_up_no_other(site, app):
    site.write_app(GATED)
    app.enqueue("job", {"gated": True}, name="running")
    tick = site.start("run")
    wait_for(site.ledger)
    with site.database.engine.begin() as locker:
        app.enqueue("job", name="waiting", delay=2)
        for name in ("running", "waiting"):
            locker.execute(
                sa.text("UPDATE tick_task SET description = 'x' WHERE id = :id"), {"id": site.task(name)["id"]}
            )
        (site.path / "go").touch()
        app.enqueue_many("job", [{}] * 4, delay=2)
        wait_for(lambda: [run["status"] for run in site.runs()].count("ok") == 4, timeout=60)
    assert (tick.communicate(), tick.returncode) == (("", ""), 0)
    site.tick("run")
    assert [run["status"] for run in site.runs()] == ["ok"] * 6


@pytest.mark.databases("postgresql", "mariadb")
@pytest.mark.parametrize("limit", [{"group": "g"}, {"rate": "10/s"}])
def test_a_locked_row_does_not_use_up_its_groups_place_or_its_rate(site, app, limit):
    site.write_app(GATED)
    for name in ("locked", "b", "c"):
        app.enqueue("job", name=name, on_lost="skip", **limit)
    with site.database.engine.begin() as locker:
        locker.execute(
            sa.text("UPDATE tick_task SET description = 'x' WHERE id = :id"), {"id": site.task("locked")["id"]}
        )
        assert site.json("run")["counts"] == {"ok": 2}


def test_a_time_that_sql_sets_during_a_run_stands(site, app):
    site.write_app(GATED)
    app.enqueue("job", {"gated": True}, name="once")
    app.admin.add({"name": "hourly", "action": "job", "params": {"gated": True}, "every": "1h"})
    tick = site.start("run")
    wait_for(lambda: len(site.ledger()) == 2)
    site.database.sql("UPDATE tick_task SET next_run_at = '2100-06-01 00:00:00'")
    (site.path / "go").touch()
    assert tick.wait() == 0
    assert [app.admin.task(name).next_run_at.year for name in ("once", "hourly")] == [2100, 2100]


def test_a_name_that_is_removed_and_added_during_its_run_does_not_overlap(site, app):
    site.write_app(GATED)
    app.enqueue("job", {"gated": True}, name="x")
    tick = site.start("run")
    wait_for(site.ledger)
    app.admin.remove("x")
    app.admin.add({"name": "x", "action": "job"})
    site.tick("run")
    (site.path / "go").touch()
    assert tick.wait() == 0 and site.ledger() == ["start x 1", "end x"] * 2 and site.task("x") is None


def test_work_that_does_not_fit_this_code_is_left_for_ten_minutes(site, app):
    site.write_app("@app.task()\ndef job(a: int): note(a)")
    app.enqueue("job", {"a": 1, "b": 2}, name="new")
    app.enqueue("job", {"a": 1, "c": 2}, name="stale", at=app.admin.now() - timedelta(minutes=11))
    app.enqueue("job", {"a": 3}, name="old")
    report = json.loads(site.tick("run", "--json", check=1).stdout)
    assert report["counts"] == {"failed": 1, "ok": 1} and site.runs("new") == []
    assert report["failures"][0]["id"] == site.runs("stale")[0]["id"]
    site.write_app("@app.task()\ndef job(a: int, b: int): note(a + b)")
    site.tick("run")
    assert site.ledger() == ["3", "3"]


def test_failures_follow_fail_and_retry_on_and_a_one_off_that_fails_for_good_stays(site, app):
    site.write_app("""
        from tick import Fail

        @app.task(retries=2, retry_delay=0, retry_on=OSError)
        def job(error):
            note(f"{error} {current().attempt}")
            raise {"OSError": OSError, "KeyError": KeyError, "Fail": Fail}[error]("no")
    """)
    for error in ("OSError", "KeyError", "Fail"):
        app.enqueue("job", {"error": error}, name=error)
    assert site.tick("run", check=1).stderr.count(": failed: ") == 3
    assert sorted(site.ledger()) == ["Fail 1", "KeyError 1", "OSError 1", "OSError 2", "OSError 3"]
    assert site.runs("Fail")[0]["error"] == "no"
    assert {site.task(name)["hold"] for name in ("OSError", "KeyError", "Fail")} == {"failed"}
    site.tick("trigger", "OSError", check=1)
    assert site.ledger()[-1] == f"OSError {site.runs('OSError')[-1]['attempt']}"
    assert site.task("OSError")["hold"] == "failed"


def test_crons_mail_gives_the_total_and_a_healthy_tick_stays_silent_whatever_the_logging(lite, client):
    lite.write_app("""
        import logging
        logging.basicConfig(level=logging.DEBUG)

        @app.task()
        def job(ok):
            assert ok
    """)
    client.enqueue("job", {"ok": True})
    assert lite.tick("run").stderr == ""
    client.enqueue_many("job", [{"ok": False}] * 150)
    stderr = lite.tick("run", check=1).stderr
    assert stderr.count(": failed: ") == 100 and "150 runs failed" in stderr


@pytest.mark.databases("sqlite", "postgresql", "myisam")
def test_a_first_loss_costs_nothing_and_repeated_ones_narrow_down_to_the_cause(site, app):
    site.write_app("""
        @app.task(lease=1)
        def job(kills=False):
            if kills:
                os.kill(tick_pid(), signal.SIGKILL)
                time.sleep(600)
    """)
    app.enqueue_many("job", [{}] * 300)
    app.enqueue("job", {"kills": True}, name="killer")
    app.enqueue_many("job", [{}] * 300)
    suspects = []
    while site.tick("run", check=None).returncode == -signal.SIGKILL:
        suspects.append(site.database.sql("SELECT count(*) FROM tick_task WHERE losses IS NOT NULL")[0][0])
        site.database.sql("UPDATE tick_lease SET dead = 1")
    assert suspects[:2] == [0, 0] and len(suspects) <= 7
    assert site.database.sql("SELECT name, hold FROM tick_task") == [("killer", "given_up")]
    assert [run["status"] for run in site.runs()].count("ok") == 600


def test_tasks_under_different_leases_of_one_tick_were_not_alone(lite, client):
    lite.write_app(GATED)
    for lease in (100, 200):
        client.enqueue("job", {"gated": True}, name=str(lease), lease=lease)
    lite.database.sql("UPDATE tick_task SET last_status = 'lost'")
    tick = lite.start("run")
    wait_for(lambda: len(lite.ledger()) == 2)
    tick.kill()
    client.admin.pause_all()
    for lease in (100, 200):
        lite.database.sql(f"UPDATE tick_lease SET dead = 1 WHERE seconds = {lease}")
        lite.tick("run")
    assert lite.database.sql("SELECT losses, token FROM tick_task") == [(0, None)] * 2


def test_a_frozen_guardian_is_killed_with_its_runs_before_their_lease_can_be_taken(lite, client):
    lite.write_app(GATED + "\nin_worker() and note(os.getppid())")
    lite.configure(lease=1)
    client.enqueue("job", {"gated": True}, name="job")
    tick = lite.start("run")
    wait_for(lite.runs)
    os.kill(int(lite.ledger()[0]), signal.SIGSTOP)
    assert "guardian process died" in tick.communicate(timeout=60)[1]
    (lite.path / "go").touch()
    lite.tick("run")
    assert [run["status"] for run in lite.runs()] == ["lost", "ok"] and lite.ledger().count("end job") == 1
