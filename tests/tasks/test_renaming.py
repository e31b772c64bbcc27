"""Tasks and functions under a new name, through a rolling deploy and a rollback."""

from datetime import timedelta

import pytest

from tests.tasks.test_declared import code
from tick import Tick, TickError
from tick.errors import Conflict, Invalid, NotFound
from tick.tasks.renaming import rename
from tick.testing import Simulation


@pytest.fixture
def at(database):
    return lambda app, time, **settings: Simulation(app, f"2027-03-01 {time}", database_url=database.url, **settings)


def views(app):
    return {task.name: app.admin.view(task) for task in app.admin.tasks()}


def history(sim):
    return sorted((run.task, run.action) for run in sim.runs())


def test_a_renamed_task_keeps_all_that_it_had_also_through_a_rollback(at):
    old = code(bill={"every": "1d"}, mail={"after": "bill"}, logs={"every": "1d", "hosts": "*"})
    new = code(
        invoice={"every": "1d", "renamed_from": ["charge", "bill"]},
        mail={"after": "bill"},
        rotate={"every": "1d", "hosts": "*", "renamed_from": "logs"},
    )
    with at(old, "01:00", host="a"):
        old.admin.edit("bill", {"retries": 3, "mode": "paused"})
        old.admin.add({"name": "zip", "action": "mail", "after": "logs@a"})
    with at(old, "01:01", host="b") as sim:
        before, runs, timing = views(old), history(sim), old.admin.task("bill").next_run_at
    with at(new, "01:02", host="a") as sim:
        after = views(new)
        assert sorted(after) == ["invoice", "mail", "rotate", "rotate@a", "rotate@b", "zip"]
        task = after["invoice"]
        assert (task["mode"], task["retries"], task["run_count"]) == ("paused", 3, 1)
        assert (task["edited"], after["mail"]["edited"]) == (["mode", "retries"], [])
        assert (after["mail"]["after"], after["zip"]["after"]) == (("invoice",), ("rotate@a",))
        assert new.admin.task("invoice").next_run_at == timing
        assert [task for task, _ in history(sim)] == sorted(after.keys() - {"rotate"})
        assert {action for _, action in history(sim)} == {"invoice", "mail", "rotate"}
    with at(old, "01:03", host="b"):
        assert views(old).keys() == after.keys()
    with at(old, "01:15", host="b") as sim:
        assert (views(old), history(sim)) == (before, runs)


def test_queued_work_runs_whichever_code_enqueued_it(at):
    ran = []
    old, new = Tick(name="shop"), Tick(name="shop")
    old.task(name="send")(lambda n: ran.append(("old", n)))
    new.task(name="deliver", renamed_from="send")(lambda n: ran.append(("new", n)))
    with at(old, "01:00"):
        old.enqueue("send", {"n": 1}, delay="1m")
        old.enqueue("send", {"n": 2}, delay="1h")
    with at(new, "01:01"):
        assert [task.action for task in new.admin.tasks()] == ["deliver"]
    with at(old, "01:02"):
        old.enqueue("send", {"n": 3})
    with at(new, "01:03"):
        new.enqueue("deliver", {"n": 4})
    with at(old, "02:00"):
        assert sorted(ran) == [("new", 1), ("new", 3), ("old", 2), ("old", 4)]


def test_a_task_that_is_renamed_during_its_run_does_not_overlap_and_keeps_that_run(at):
    new = code(invoice={"every": "1d", "renamed_from": "bill"})
    old = Tick(name="shop")

    @old.task(every="1d")
    def bill():
        with at(new, "01:01"):
            pass

    with at(old, "01:00"):
        pass
    with at(new, "01:02") as sim:
        assert [(run.task, run.status) for run in sim.runs()] == [("invoice", "ok")]


@pytest.mark.databases("sqlite")
def test_a_rename_that_is_declared_late_joins_the_histories_and_leaves_one_task(at):
    old = code(bill={"every": "1d"})
    with at(old, "01:00"):
        old.admin.edit("bill", {"retries": 1})
    with at(code(invoice={"every": "1d"}), "01:01"):
        pass
    with at(new := code(invoice={"every": "1d", "renamed_from": "bill"}), "01:02") as sim:
        assert list(views(new)) == ["invoice"] and history(sim) == [("invoice", "invoice")] * 2
        new.schedule("a", "invoice", cron="@daily", renamed_from="invoice")
        with pytest.raises(TickError, match="renamed_from: 'invoice' is still declared"):
            sim.tick()


@pytest.mark.parametrize("names", ["ab", "ba"])
def test_jitter_under_the_new_name_doubles_no_slot(names):
    app = code(echo={})
    with Simulation(app, "2027-03-01") as sim:
        app.admin.add({"name": names[0], "action": "echo", "cron": "0 3 * * *", "jitter": "1h"})
        rename(app.open(), *names)
        assert [run.scheduled_for - sim.now for run in sim.advance("1d")] == [timedelta(hours=-21)]


def test_an_operator_renames_what_no_code_declares(at):
    app = code(declared={"cron": "@daily"})
    with at(app, "01:00") as sim:
        app.admin.add({"name": "first", "action": "declared", "every": "1h"})
        app.admin.add({"name": "second", "action": "declared", "after": "first"})
        sim.advance("1m")
        assert rename(app.open(), "first", " début ").name == "début"
        sim.advance("1h")
        assert [run.task for run in sim.runs()] == ["début", "second"] * 2
        for old, new, error, cause in (
            ("first", "x", NotFound, "no task"),
            ("second", "début", Conflict, "exists already"),
            ("declared", "x", Conflict, "renamed_from='declared'"),
            ("second", " ", Invalid, "blank"),
        ):
            with pytest.raises(error, match=cause):
                rename(app.open(), old, new)
