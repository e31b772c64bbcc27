"""Failed one-offs are grouped, requeued and removed in bulk."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from tests.admin.seeds import fail, record
from tick.errors import Conflict, Invalid
from tick.model import TaskFilter
from tick.store import failed


def names(app, **wanted):
    return sorted(task.name for task in app.admin.tasks(TaskFilter(**wanted)))


def test_failures_are_grouped_and_a_group_is_retried_or_removed(app, database):
    admin = app.admin
    fail(app, ["a1", "a2", "a3"], ago=30)
    fail(app, ["b1", "b2"], error="KeyError: 'é'")
    fail(app, ["c1"], action="mail", error=None)
    for name in ("failing", "fine"):
        admin.add({"name": name, "action": "deliver", "cron": "@daily"})
    database.sql("UPDATE tick_task SET streak = 2, last_error = 'exit 1' WHERE name = 'failing'")
    groups = admin.failure_groups()
    assert [(g.action, g.error, g.one_off, g.count, g.example) for g in groups] == [
        ("deliver", "ConnectError: refused", True, 3, "a1"),
        ("deliver", "KeyError: 'é'", True, 2, "b1"),
        ("mail", "", True, 1, "c1"),
        ("deliver", "exit 1", False, 1, "failing"),
    ]
    assert (groups[0].last_at, admin.failure_count()) == (admin.task("a1").held_since, 7)
    day_ago = admin.now() - timedelta(days=1)
    assert names(app, state="failed", since=day_ago) == ["b1", "b2", "c1"]
    assert admin.retry_failed(TaskFilter(until=day_ago), dry_run=True) == 3
    assert admin.remove_failed(TaskFilter(names=[])) == admin.remove_failed(TaskFilter(names=["failing"])) == 0

    record(app, {"task": "b1", "status": "failed"}, {"task": "b1", "status": "failed"}, {"task": "other"})
    before = admin.task("b1")
    assert admin.retry_failed(TaskFilter(action="deliver", error=groups[1].error), operator="ada") == 2
    task = admin.task("b1")
    assert (task.hold, task.attempts, task.retried, task.slot) == (None, 0, 0, before.slot)
    assert (task.operator, task.retry_of) == ("ada", admin.runs()[1].id)
    assert admin.remove_failed(TaskFilter(error="")) == admin.remove_failed(TaskFilter(names=["a2", "b2"])) == 1
    assert (names(app), names(app, state="failed")) == (["a1", "a3", "b1", "b2", "failing", "fine"], ["a1", "a3"])
    with pytest.raises(Invalid, match="only to failed"):
        admin.remove_failed(TaskFilter(state="paused"))
    with pytest.raises(Conflict, match="retry it instead"):
        admin.set_mode("a1", "auto")


def test_two_operators_at_once_requeue_each_task_once(app, database):
    fail(app, map(str, range(3500)))
    slow = failed.batches(app.open().db, TaskFilter())
    with ThreadPoolExecutor() as pool:
        assert sum(pool.map(lambda who: app.admin.retry_failed(operator=who), ["ada", "bob"])) == 3500
    assert database.sql("SELECT DISTINCT hold, version FROM tick_task") == [(None, 1)]
    # A third is so slow that the tasks have run and failed again by now.
    database.sql("UPDATE tick_task SET hold = 'failed', version = version + 2")
    assert [failed.requeue(app.open().db, batch, "eve") for batch in slow] == [0] * 4


APP = """
CAUSES = ["refused", "bad gateway"]

@app.task(missed="skip", grace="1s")
def deliver(order):
    if not Path("mended").exists():
        raise ConnectionError(CAUSES[order // 3])
    note(order)

if not Path("enqueued").exists():
    Path("enqueued").touch()
    for order in range(5):
        app.enqueue(deliver, {"order": order}, name=f"order:{order}", grace="1h")
"""


def test_one_offs_fail_and_are_put_right_from_the_command_line(site):
    site.write_app(APP)
    report = json.loads(site.tick("run", "--json", check=1).stdout)
    assert (report["failed"], {run["id"] for run in report["failures"]}) == (5, {run["id"] for run in site.runs()})
    assert [task["state"] for task in site.json("ls", "--state", "failed")] == ["failed"] * 5
    assert '{"order": 4}' in site.tick("ls", "--state", "failed", "--search", "GATEWAY").stdout
    assert len(site.json("log", "--action", "deliver", "--search", "Refused", "--since", "yesterday")) == 3
    assert "Would requeue 3 " in site.tick("retry", "--failed", "--search", "refused", "--dry-run").stdout
    assert "Removed 1 failed one-off." in site.tick("rm", "--failed", "order:4").stdout
    (site.path / "mended").touch()
    site.database.sql("UPDATE tick_task SET slot_at = '2020-01-01 00:00:00.000000'")  # long past its grace
    requeued = site.tick(
        "retry", "--failed", "--action", "deliver", "--since", "1h", "--json", env={"SUDO_USER": "ada"}
    )
    assert (json.loads(requeued.stdout)["count"], site.ledger()) == (4, [])
    site.tick("run")
    assert (sorted(site.ledger()), site.json("ls")) == (list("0123"), [])
    again, original = site.json("log", "order:0")
    assert (again["retry_of"], again["operator"], original["retried_by"]) == (original["id"], "ada", again["id"])
    assert f"put right by run {again['id']}" in site.tick("retry", original["id"], check=1).stderr


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["rm", "--failed", "--action", " "], "--action is blank"),
        (["rm", "--search", "x"], "goes with --failed"),
        (["rm", "a", "--dry-run"], "--dry-run goes with --failed"),
        (["retry"], "either the id"),
        (["retry", "order:1"], "add --failed"),
        (["retry", "--failed", "--since", "whenever"], "whenever"),
    ],
)
def test_an_unclear_choice_is_refused(lite, words, cause):
    lite.tick("init")
    assert cause in lite.tick(*words, check=2).stderr
