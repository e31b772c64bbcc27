"""Conditions, order, place and limits."""

import time
from contextlib import closing
from functools import partial
from itertools import accumulate

import pytest

from tests.support.site import wait_for
from tick import Tick, TickError, current
from tick.errors import Conflict, Invalid
from tick.testing import Simulation


def add(app, name, command="true", **options):
    return app.admin.add({"name": name, "action": "command", "params": {"command": command}, **options})


def test_a_condition_decides_whether_a_slot_runs(app, tmp_path):
    def raining():
        return False

    app.task(name="function", every="1h", when=raining)(lambda: None)
    app.command("declared", "true", every="1h", when="test -e flag", cwd=tmp_path)
    add(app, "yes", every="1h", when="true")
    add(app, "typo", every="1h", when="no-such-program")
    app.run()
    outcomes = {run.task: (run.status, run.error) for run in app.admin.runs()}
    assert outcomes.pop("typo")[0] == "failed"
    assert outcomes == {
        "function": ("skipped", "the condition raining said no"),
        "declared": ("skipped", "the condition `test -e flag` exited with 1"),
        "yes": ("ok", None),
    }
    assert app.admin.trigger("function").status == "ok"


def test_fan_out_and_fan_in_run_in_the_same_tick(app):
    add(app, "a", every="1h")
    add(app, "b", after="a")
    add(app, "c", "sleep 0.3", after="a")
    add(app, "d", after=["b", "c"])
    for _ in range(2):
        assert app.run().counts == {"ok": 4}
        order = [run.task for run in app.admin.runs(limit=4)]
        assert (order[0], order[3]) == ("d", "a")
        assert app.run().total == 0
        app.wake("a")


def test_a_task_waits_for_every_parent_to_succeed(app):
    add(app, "good", every="1h")
    add(app, "bad", "false", every="1h")
    add(app, "last", after="good, bad")
    app.run()
    assert app.admin.explain(app.admin.task("last")) == "It waits for bad to succeed."
    app.admin.edit("bad", {"params": {"command": "true"}})
    app.admin.trigger("bad")  # this process ends with nobody having told `last`, as after a crash
    assert app.run().counts == {"ok": 1} and app.admin.runs()[0].task == "last"


@pytest.mark.databases("sqlite")
def test_cycles_and_unknown_names_are_refused(app):
    add(app, "a", every="1h")
    add(app, "b", after="a")
    add(app, "once", at="in 1h")
    for after, cause in (("nope", "no task 'nope'"), ("c", "cycle"), ("once", "one-off")):
        with pytest.raises(Invalid, match=cause):
            add(app, "c", after=after)
    with pytest.raises(Invalid, match="cycle"):
        app.admin.edit("a", {"after": "b"})
    with pytest.raises(Conflict, match="b would wait"):
        app.admin.remove("a")
    looped = Tick(name="looped")
    looped.task(name="x", after="y")(lambda: None)
    looped.task(name="y", after="x")(lambda: None)
    with pytest.raises(TickError, match="cycle"), Simulation(looped):
        pass


def test_a_task_runs_only_on_its_hosts(app, database):
    add(app, "job", every="1h", hosts="Web_1, web2")
    for host, total in (("webx1", 0), ("web", 0), ("web_1", 1), ("web2", 0)):
        with closing(Tick(database.url, host=host, allow_commands=True)) as other:
            assert other.run().total == total
    with pytest.raises(Conflict, match="only on web2 or web_1"):
        app.admin.trigger("job")


def test_a_task_for_every_host_has_a_history_on_each_and_a_gone_host_ages_out(database):
    app = Tick(name="logs")
    app.task(name="rotate", cron="0 * * * *", hosts="*")(lambda: None)

    def on(host, time):
        return Simulation(app, time, database_url=database.url, host=host)

    for host in ("a", "b", "a"):
        with on(host, "2027-03-01 00:00"):
            pass
    with on("a", "2027-03-01 01:00") as sim:
        assert [(run.task, run.host) for run in sim.runs()] == [("rotate@a", "a"), ("rotate@b", "b"), ("rotate@a", "a")]
        assert sim.trigger("rotate").task == "rotate@a"
        app.admin.set_mode("rotate", "paused")
        assert {task.mode for task in app.admin.tasks()} == {"paused"}
    with on("a", "2027-03-09 00:00"):
        assert sorted(task.name for task in app.admin.tasks()) == ["rotate", "rotate@a"]
    app.declarations["rotate"]["hosts"] = "a"
    with on("a", "2027-03-09 00:01"):
        assert [task.name for task in app.admin.tasks()] == ["rotate"]


def test_a_limit_holds_across_hosts(site, app):
    site.write_app("""
        @app.task(group="reports", limit=2)
        def report():
            note(1); time.sleep(0.15); note(-1)
    """)
    app.enqueue_many("report", [{}] * 10)
    app.enqueue_many("report", [{}] * 10, group="reports", limit=2)
    for process in [site.start("run", env={"TICK_HOST": f"h{n}"}) for n in range(3)]:
        assert process.wait() == 0
    site.tick("run")
    assert len(site.ledger()) == 40 and max(accumulate(map(int, site.ledger()))) == 2
    assert site.database.sql("SELECT * FROM tick_lock") == []


def test_running_by_hand_respects_the_claim_and_the_limit(site, app):
    wait = f"until [ -e {site.path}/go ]; do sleep .05; done"
    add(app, "first", wait, every="1h", group="db")
    add(app, "second", cron="0 0 29 2 *", group="db")
    process = site.start("run")
    wait_for(site.runs)
    for name, cause in (("first", "already running"), ("second", "group db")):
        with pytest.raises(Conflict, match=cause):
            app.admin.trigger(name)
    time.sleep(0.1)
    (site.path / "go").touch()
    assert process.wait() == 0 and app.admin.trigger("second").status == "ok"


def test_a_running_copy_outlives_its_template_until_the_run_ends(database):
    app = Tick(name="logs")

    @app.task()
    def rotate():
        if not seen:
            app.admin.remove("job")
            seen.extend(database.sql("SELECT name, hold FROM tick_task"))

    seen = []
    with Simulation(app, "2027-03-01", database_url=database.url) as sim:
        app.admin.add({"name": "job", "action": "rotate", "every": "1h", "hosts": "*"})
        assert [run.status for run in sim.advance("2h")] == ["ok"] and seen == [("job@test", "removed")]


class Nights:
    """Tasks that note the day of their last success, and a last one that notes what it found."""

    def __init__(self, parents, **tasks):
        self.app, self.days, self.seen, self.broken = Tick(name="nights"), {}, [], set()
        for name, schedule in tasks.items():
            kind = "cron" if " " in schedule else "after"
            self.app.task(name=name, **{kind: schedule})(partial(self.fetch, name))
        self.app.task(name="last", after=parents)(lambda: self.seen.append([self.days[name] for name in parents]))

    def fetch(self, name):
        assert name not in self.broken
        self.days[name] = current().scheduled_for.day


@pytest.mark.parametrize(
    ("parents", "tasks"),
    [
        (["a", "b"], {"a": "0 2 * * *", "b": "0 3 * * *"}),
        (["a", "b", "c"], {"a": "0 2 * * *", "b": "0 3 * * *", "c": "0 4 * * *"}),
        (["a", "b"], {"x": "0 2 * * *", "y": "0 3 * * *", "a": "x", "b": "y"}),
        (["a", "b", "x"], {"x": "0 2 * * *", "a": "x", "y": "x", "b": "y"}),
    ],
)
@pytest.mark.parametrize("failures", [["a"], ["b"], ["a", "b"]])
def test_after_a_failed_night_the_parents_are_of_one_night_again(parents, tasks, failures):
    nights = Nights(parents, **tasks)
    with Simulation(nights.app, "2027-03-01") as sim:
        for broken in [None, *failures, None, None]:
            nights.broken = {broken}
            sim.advance("1d")
    assert nights.seen == [[day] * len(parents) for day in (1, len(failures) + 2, len(failures) + 3)]


@pytest.mark.parametrize("how", ["retry", "trigger"])
def test_a_run_by_hand_completes_the_failed_night(database, how):
    nights = Nights(["a", "b"], a="0 2 * * *", b="0 3 * * *")
    with Simulation(nights.app, "2027-03-01", database_url=database.url) as sim:
        nights.broken = {"a"}
        failed = sim.advance("22h")[0]
        nights.broken = set()
        sim.trigger("a") if how == "trigger" else nights.app.admin.retry(failed.id)
        sim.advance("1d")
    assert nights.seen == [[1, 1], [2, 2]]


@pytest.mark.parametrize(
    ("tasks", "runs"),
    [
        ({"a": "0 0 * * *", "b": "0 8 * * *", "c": "0 16 * * *"}, 3),
        ({"a": "10 */4 * * *", "b": "0 3 * * *"}, 3),
        ({"a": "0 3 * * *", "b": "0 4 * * tue"}, 1),
    ],
)
def test_parents_that_never_meet_still_release_their_dependent(tasks, runs):
    nights = Nights(list(tasks), **tasks)
    with Simulation(nights.app, "2027-03-01") as sim:
        sim.advance("71h")
    assert len(nights.seen) == runs
