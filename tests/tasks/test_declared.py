"""Tasks that code declares: deploys, rollbacks, operators' edits, plugins, suppliers and observers."""

import time
from contextlib import suppress
from datetime import timedelta
from functools import partial

import pytest

from tick import Plugin, Tick, TickError, events
from tick.errors import Conflict, Invalid
from tick.model import TaskFilter
from tick.tasks.reconcile import RELOADING
from tick.testing import Simulation


def code(name="shop", **tasks):
    app = Tick(name=name)
    for task, options in tasks.items():
        app.task(name=task, **options)(lambda: None)
    return app


@pytest.fixture
def deploy(database):
    """Ticks once with some code at a time of day, and returns the tasks that are then active."""

    def tick(app, at, then=lambda admin: None):
        with Simulation(app, f"2027-03-01 {at}", database_url=database.url):
            then(app.admin)
            return {task.name: app.admin.view(task) for task in app.admin.tasks()}

    return tick


def test_only_a_changed_schedule_moves_the_next_time(deploy):
    before = deploy(code(a={"every": "1d"}, b={"cron": "0 3 * * *"}), "01:00")
    after = deploy(code(a={"every": "24h", "retries": 2}, b={"cron": "0 4 * * *"}), "02:00")
    assert (after["a"]["next_run_at"], after["a"]["retries"]) == (before["a"]["next_run_at"], 2)
    assert after["b"]["next_run_at"] == "2027-03-01T04:00:00+00:00"


def test_unchanged_declarations_are_not_written_again(deploy, database):
    deploy(code(a={"cron": "0 3 * * *"}), "01:00")
    database.sql("UPDATE tick_task SET declared = '{}'")
    deploy(code(a={"cron": "0 3 * * *"}), "01:01")
    assert database.sql("SELECT declared FROM tick_task") == [("{}",)]


def test_an_operators_edits_are_kept_field_by_field_until_reset(deploy):
    edits = {"every": "2h", "timeout": None, "mode": "paused"}
    deploy(code(a={"cron": "0 3 * * *", "timeout": "1m"}), "01:00", lambda admin: admin.edit("a", edits))
    new = code(a={"cron": "0 4 * * *", "timeout": "2m", "retries": 5})
    task = deploy(new, "01:01")["a"]
    assert [task[key] for key in ("cron", "every_seconds", "timeout", "mode", "retries")] == [
        None,
        7200,
        None,
        "paused",
        5,
    ]
    task = deploy(new, "01:02", lambda admin: admin.reset("a"))["a"]
    assert [task[key] for key in ("cron", "timeout", "mode", "edited")] == ["0 4 * * *", 120, "auto", []]


def test_a_task_no_longer_declared_is_retired_unless_edited(deploy, database):
    deploy(code(gone={"every": "1h"}, kept={"every": "1h"}), "01:00", lambda admin: admin.edit("kept", {"retries": 1}))
    assert list(deploy(code(), "01:01")) == ["kept"]
    assert database.sql("SELECT status FROM tick_run WHERE task = 'gone'") == [("ok",)]
    assert deploy(code(), "01:02", lambda admin: admin.remove("kept")) == {}


def test_hosts_on_old_and_new_code_do_not_flap_and_a_rollback_takes_hold(deploy, database):
    old = code(job={"cron": "* * * * *", "retries": 1}, old={"cron": "0 3 * * *"})
    new = code(job={"cron": "* * * * *", "retries": 2}, new={"cron": "0 3 * * *"})
    deploy(old, "01:00")
    for minute in range(1, 7):
        tasks = deploy(new if minute % 2 else old, f"01:{minute:02}")
        assert (sorted(tasks), tasks["job"]["retries"]) == (["job", "new"], 2)
    for minute in range(7, 17):
        tasks = deploy(old, f"01:{minute:02}")
        assert ("old" in tasks) == (minute >= 15)
    assert (sorted(tasks), tasks["job"]["retries"]) == (["job", "old"], 1)
    assert database.sql("SELECT COUNT(*), MAX(merged) FROM tick_run") == [(17, 0)]


def test_sync_makes_a_rollback_take_hold_now(deploy):
    old, new = code(old={"cron": "@daily"}), code(new={"cron": "@daily"})
    deploy(old, "01:00")
    deploy(new, "01:01")
    assert list(deploy(old, "01:02", lambda admin: admin.sync())) == ["old"]
    assert list(deploy(new, "01:03")) == ["old"]


def test_two_apps_share_a_database_but_not_a_name(deploy):
    deploy(code("shop", a={"cron": "@daily"}), "01:00")
    assert sorted(deploy(code("blog", b={"cron": "@daily"}), "01:01")) == ["a", "b"]
    with pytest.raises(TickError, match="shop declares a task of that name"):
        deploy(code("blog", a={"cron": "@daily"}), "01:02")


def test_a_declared_task_cannot_be_removed(deploy):
    with pytest.raises(Conflict, match="declared in shop"):
        deploy(code(a={"cron": "@daily"}), "01:00", lambda admin: admin.remove("a"))


def test_a_failed_import_or_a_tick_without_the_app_retires_nothing(lite):
    lite.write_app("@app.task(cron='0 0 29 2 *')\ndef job(): pass")
    lite.tick("run")
    lite.tick("add", "stored", "--at", "now", "--", "true")
    lite.write_app("raise RuntimeError('bad deploy')")
    assert "bad deploy" in lite.tick("run", check=2).stderr
    assert [run["task"] for run in lite.runs()] == ["stored"]
    lite.configure(app=None)
    lite.tick("run")
    assert [task["name"] for task in lite.json("ls")] == ["job"]


def test_a_bad_declaration_is_reported_and_stops_no_other(lite):
    lite.write_app("""
        @app.task(cron="0 25 * * *")
        def bad(): pass

        @app.task(every="1h")
        def needs(url): pass

        @app.task(every="1h")
        def good(): note("ran")
    """)
    stderr = lite.tick("run", check=1).stderr
    assert "hour 25" in stderr and "needs takes url" in stderr and lite.ledger() == ["ran"]
    assert "hour 25" in lite.tick("status", check=1).stdout


def test_mistakes_that_cost_nothing_to_find_are_refused_at_import():
    app = code(a={})
    for options, cause in (({"name": "a"}, "twice"), ({"evry": 1}, "'every'"), ({"name": "http"}, "built-in")):
        with pytest.raises(Invalid, match=cause):
            app.task(**options)(lambda: None)
    with pytest.raises(Invalid, match="cron='@daily'"):
        app.task("@daily")
    with pytest.raises(Invalid, match="give name="):
        app.task(partial(print, 1))


def test_a_plugin_names_and_labels_its_tasks():
    app, plugin = Tick(name="site"), Plugin("stats")
    app.include(plugin)

    @plugin.task(every="1h", category="cleanup")
    def prune(days=30):
        """Drops old rows."""
        return days

    plugin.schedule("deep", prune, {"days": 1}, after=[prune])
    with Simulation(app, "2027-03-01") as sim:
        assert [(run.task, run.result) for run in sim.runs()] == [("stats.prune", "30"), ("stats.deep", "1")]
        (task,) = app.admin.tasks(TaskFilter(plugin="stats", category="cleanup", search="OLD ROWS"))
        assert (task.name, task.description) == ("stats.prune", "Drops old rows.")


def test_a_supplier_is_reconciled_each_tick_and_retires_nothing_when_it_fails_or_hangs(site):
    site.configure(supplier_timeout=3)
    site.write_app("""
        @app.task()
        def fetch(feed):
            note(feed)

        @app.supplier
        def feeds():
            for feed in Path("feeds").read_text().split():
                time.sleep(600 if feed == "hang" else 0)
                yield {"name": f"feed:{feed}", "action": fetch, "params": {"feed": feed}, "every": "1h"}
    """)
    feeds = site.path / "feeds"

    def active():
        return sorted(name for (name,) in site.database.sql("SELECT name FROM tick_task WHERE hold IS NULL"))

    feeds.write_text("a b")
    site.tick("run")
    assert sorted(site.ledger()) == ["a", "b"]
    feeds.write_text("a hang")
    assert "timed out" in site.tick("run", check=1).stderr
    feeds.unlink()
    assert "FileNotFoundError" in site.tick("run", check=1).stderr
    assert active() == ["feed:a", "feed:b"] and "supplier feeds failed" in site.tick("status", check=1).stdout
    feeds.write_text("b c")
    site.tick("run")
    assert active() == ["feed:b", "feed:c"] and sorted(site.ledger()) == ["a", "b", "c"]
    site.tick("status")
    site.write_app("")
    site.tick("run")
    assert active() == []


@pytest.mark.databases("sqlite")
def test_observers_hear_typed_events_and_a_broken_one_stops_nothing(app, monkeypatch):
    heard, finished = [], []
    app.task(name="job", every="1h")(lambda: None)
    app.on(events.RunStarted)(lambda event: 1 / 0)
    app.on(events.Event)(lambda event: heard.append(type(event).__name__))
    app.on(events.RunFinished)(lambda event: finished.append((event.run.task, event.run.status)))
    report = app.run()
    assert heard == ["TickStarted", "TaskRegistered", "RunStarted", "RunFinished", "TickStopped"]
    assert finished == [("job", "ok")] and "ZeroDivisionError" in report.problems[0]

    monkeypatch.setattr("tick.engine.observers.PATIENCE", 0.3)
    app.declarations.clear()
    app.on(events.TaskRetired)(lambda event: time.sleep(5))
    app.enqueue("job", delay=timedelta())
    report = app.run()
    assert heard[-1] == "TaskRetired" and report.counts == {"ok": 1} and "did not return" in report.problems[-1]


def supplying(items):
    app = code(backup={"cron": "0 1 * * *"}, fetch={})

    @app.supplier
    def feeds():
        return [{"action": "fetch", "every": "1d"} | item for item in items]

    return app


def test_deleted_rows_come_back_without_repeating_their_slots(database):
    app = supplying([{"name": "feed"}])
    with Simulation(app, "2027-03-01 01:00", database_url=database.url) as sim:
        before = {task.name: task.next_run_at for task in app.admin.tasks()}
        database.sql("DELETE FROM tick_task")
        assert sim.advance("10s") == [] and len(sim.runs()) == 2
        assert {task.name: task.next_run_at for task in app.admin.tasks()} == before


@pytest.mark.databases("sqlite")
def test_only_a_refused_declaration_is_tried_again_until_its_cause_is_gone(database, monkeypatch):
    items = [{"name": f"feed{n}", "starts": "2030-01-01"} for n in range(200)]
    app = supplying(items)
    with Simulation(app, "2027-03-01", database_url=database.url) as sim:
        items.append({"name": "late", "every": None, "after": "parent"})
        with pytest.raises(TickError, match="late: after: there is no task 'parent'"):
            sim.tick()
        parsed = []
        monkeypatch.setattr(app, "clean", lambda values, real=app.clean: parsed.append(values["name"]) or real(values))
        with pytest.raises(TickError, match="no task 'parent'"):
            sim.tick()
        assert parsed == ["late"]
        app.admin.add({"name": "parent", "action": "fetch", "manual": True})
        sim.tick()
        assert app.admin.task("late").hold == "waiting" and app.admin.status().healthy


def test_a_partly_imported_app_retires_nothing():
    app = code(a={"cron": "@daily"}, b={"cron": "@daily"})
    with Simulation(app, "2027-03-01 01:00") as sim:
        del app.declarations["b"]
        app.open().import_error = "b failed to import"
        with suppress(TickError):
            sim.tick()
        assert app.admin.task("b").hold is None


def test_under_reload_an_undone_change_takes_effect_at_once(deploy, monkeypatch):
    monkeypatch.setenv(RELOADING, "1")
    for second, cron in enumerate(("0 3 * * *", "0 4 * * *", "0 3 * * *")):
        assert deploy(code(a={"cron": cron}), f"01:00:0{second}")["a"]["cron"] == cron


def test_an_idle_tick_with_every_kind_of_task_imports_no_library_for_them(site):
    site.write_app("""
        app.task(name="a", cron="0 0 29 2 *")(lambda: None)
        app.task(name="b", cron="0 0 29 2 *", hosts="*", tz="Europe/Paris")(lambda: None)
        app.task(name="c", manual=True)(lambda: None)
        app.task(name="d", after=["a", "c"], renamed_from="e")(lambda: None)
    """)
    site.tick("run")
    imports = site.tick("run", env={"PYTHONPROFILEIMPORTTIME": 1}).stderr
    modules = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "tick.tasks.reconcile" in modules and not modules & {"sqlalchemy", "croniter", "msgspec"}
