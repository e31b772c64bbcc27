"""Retrying, cancelling and removing single runs and tasks."""

import json
from pathlib import Path

import pytest

from tests.admin.seeds import record
from tests.support.site import wait_for
from tick.errors import Conflict, NeedsForce, NotFound


@pytest.fixture
def admin(app):
    @app.task()
    def report(month):
        print(month)
        assert Path("mended").exists()

    return app.admin


def test_triggering_a_function_that_has_no_task_names_the_way_out(admin):
    with pytest.raises(NotFound, match="without a schedule; enqueue it"):
        admin.trigger("report")


def test_a_retry_repeats_what_its_original_shows_and_only_once(admin):
    admin.add({"name": "t", "action": "report", "params": {"month": "May"}, "cron": "@yearly"})
    original = admin.trigger("t", operator="ada")
    admin.edit("t", {"params": {"month": "June"}})
    failed_again = admin.retry(original.id)
    Path("mended").touch()
    again = admin.retry(failed_again.id, operator="bob")
    assert (again.status, again.output, again.params) == ("ok", "May\n", original.params)
    assert admin.view(admin.task("t"))["params"] == {"month": "June"}
    newest, middle, oldest = admin.run_views(admin.runs())
    assert (newest["retry_of"], newest["retried_by"], newest["operator"]) == (failed_again.id, None, "bob")
    assert (middle["retry_of"], middle["retried_by"]) == (original.id, again.id)
    assert (oldest["retry_of"], oldest["retried_by"], oldest["operator"]) == (None, failed_again.id, "ada")
    for run, cause in ((again, "succeeded"), (original, f"put right by run {again.id}")):
        with pytest.raises(NeedsForce, match=cause):
            admin.retry(run.id)
    assert admin.retry(again.id, force=True).output == "May\n"


def test_a_failed_one_off_that_has_no_row_is_retried_from_history(app, admin):
    """The first release deleted a one-off that failed."""
    record(app, {"action": "report", "params": {"month": "May"}, "options": '{"timeout":60.0}', "status": "failed"})
    [original] = admin.runs()
    assert admin.retry(original.id).status == "failed"
    assert [admin.view(task)["state"] for task in admin.tasks()] == ["failed"]
    admin.edit("t", {"params": {"month": "June"}})
    with pytest.raises(Conflict, match="other parameters"):
        admin.retry(original.id)
    admin.edit("t", {"params": {"month": "May"}})
    Path("mended").touch()
    again = admin.retry(original.id)
    assert (again.status, again.scheduled_for, again.options) == ("ok", original.scheduled_for, original.options)
    with pytest.raises(NeedsForce):
        admin.retry(original.id)
    assert admin.count() == 0


GATED = "echo in >> ledger.txt; until [ -e go ]; do sleep 0.05; done; echo out >> ledger.txt"


def test_cancelling_a_run_that_has_ended_spares_the_next(site, app):
    admin = app.admin
    site.tick("add", "t", "--cron", "@yearly", "--", GATED)
    for count in (1, 2):
        process = site.start("trigger", "t")
        wait_for(lambda count=count: len(site.ledger()) == count)
        running, *ended = admin.runs()
        for run in ended:
            with pytest.raises(Conflict, match="already ended"):
                admin.cancel_run(run.id)
            with pytest.raises(Conflict, match="already ended"):
                admin.cancel("t", claim=run.claim)
        assert not admin.task("t").cancelled
        admin.cancel_run(running.id)
        assert process.wait() == 1 and admin.run(running.id).status == "cancelled"


def test_a_task_that_is_removed_and_added_again_does_not_overlap_its_run(site):
    site.tick("add", "t", "--at", "now", "--", GATED)
    first = site.start("run")
    wait_for(site.ledger)
    assert "will finish" in site.tick("rm", "t").stdout
    assert site.json("ls") == site.json("export")["tasks"] == []
    site.tick("add", "t", "--at", "now", "--", "echo new >> ledger.txt")
    site.tick("run", "--once")
    (site.path / "go").touch()
    first.wait()
    site.tick("run")
    assert (site.ledger(), site.task("t")) == (["in", "out", "new"], None)


def test_a_run_by_hand_shows_its_progress_and_the_attempt_that_the_task_saw(lite):
    lite.write_app("""
        @app.task(retries=3, retry_delay="1h")
        def job():
            note(current().attempt)
            current().progress(1, 4, "charging")
            raise OSError
    """)
    lite.tick("add", "t", "--at", "now", "--action", "job")
    lite.tick("run")
    run = json.loads(lite.tick("trigger", "t", "--json", env={"SUDO_USER": "ada"}, check=1).stdout)
    assert lite.ledger() == ["1", str(run["attempt"])]
    assert (run["operator"], run["progress"]) == ("ada", {"done": 1, "total": 4, "message": "charging"})
    assert "charging" in (shown := lite.tick("log", "--run", run["id"]).stdout) and "by ada" in shown


def test_resuming_mends_a_task_that_was_set_aside_and_does_not_repeat_its_work(lite):
    lite.tick("add", "t", "--at", "now", "--", "echo ran >> ledger.txt")
    lite.database.sql("CREATE TRIGGER keep BEFORE DELETE ON tick_task BEGIN SELECT RAISE(ABORT, 'in use'); END")
    lite.tick("run", check=1)
    [task] = lite.json("ls", "--state", "attention")
    assert task["state"] == "set_aside" and "in use" in task["problem"]
    lite.database.sql("DROP TRIGGER keep")
    lite.tick("resume", "t")
    lite.tick("run")
    assert lite.json("ls") == [] and lite.json("status")["healthy"] and lite.ledger() == ["ran"]
