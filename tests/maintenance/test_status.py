"""What `status` and `explain` say about work that is failing or stuck."""

from datetime import timedelta

import pytest

from tests.maintenance.tables import insert, insert_failed, insert_tasks, rows_read
from tick import Tick
from tick.maintenance import health
from tick.store import plain_tasks, problems, tables

SQLITE = pytest.mark.databases("sqlite")


@pytest.fixture
def app():
    app = Tick(name="status")
    app.task(name="job", alert_after=3)(lambda: None)
    app.task(name="other")(lambda: None)
    return app


def said(app):
    return [("problem" if p.serious else "warning", p.kind, p.message) for p in app.admin.status().problems]


def pass_time(sim, database, by):
    """Time passes, and ticks come but start nothing."""
    sim.jump(by)
    with database.engine.begin() as connection:
        connection.execute(tables.host.update().values(last_tick_at=sim.now, gap=60))


def test_failed_one_offs_are_a_problem_from_alert_after_within_a_day(app, sim, database):
    insert_failed(database, 5, sim.now - timedelta(hours=25), name="old")
    assert said(app) == [("warning", "abandoned", "5 one-offs of job failed for good more than a day ago: boom")]
    insert_failed(database, 2, sim.now, name="new")
    assert said(app) == [("warning", "abandoned", "2 one-offs of job failed for good within a day, and 5 before: boom")]
    insert_failed(database, 1, sim.now, name="third")
    assert not app.admin.status().healthy
    pass_time(sim, database, "25h")
    assert app.admin.status().healthy


def test_no_number_of_other_rows_hides_a_problem(app, sim, database):
    later = sim.now + timedelta(hours=1)
    insert_tasks(database, 1100, name="retrying", streak=1, attempts=1, next_run_at=later)
    insert_tasks(database, 1100, name="invalid", hold="invalid", problem="no good")
    insert_tasks(database, 1100, name="tolerant", every_seconds=3600, streak=1, next_run_at=later)
    insert_tasks(database, name="backup", every_seconds=3600, streak=1, next_run_at=later)
    insert_tasks(database, name="stuck", hold="set_aside", problem="a foreign key refuses")
    for number in range(110):
        insert_failed(database, 1, sim.now, name=f"failed-{number}", action=f"action-{number}")
    found = app.admin.status().problems
    assert len(found) == 1100 + 1101 + 1 + 110 and "backup" in {problem.task for problem in found}
    assert found[0].message == "stuck was set aside: a foreign key refuses; mend the cause, then resume or remove it"


def test_work_that_waits_for_a_flowing_rate_is_not_overdue_but_what_is_behind_it_is(app, sim, database):
    insert_tasks(database, 30, name="mail", next_run_at=sim.now, options='{"rate":"1/m"}')
    insert_tasks(database, 2, name="grouped", action="other", limit_group="api", next_run_at=sim.now)
    insert_tasks(database, name="pinned", hosts="gone", next_run_at=sim.now)
    insert_tasks(database, name="starved", action="other", next_run_at=sim.now + timedelta(minutes=1))
    pass_time(sim, database, "20m")
    for name in ("action:job", "group:api"):
        database.sql("INSERT INTO tick_rate VALUES (:name, :at)", name=name, at=int(sim.now.timestamp()) * 10**6)
    assert [message for _, _, message in said(app)] == [
        "pinned is overdue by 20m: it runs only on gone, where no tick has come lately",
        "starved is overdue by 19m",
    ]
    pass_time(sim, database, "20m")
    stopped = "mail and 29 more of job are overdue by up to 40m: it waits for its turn at the rate of 1/m"
    assert ("problem", "overdue", stopped) in said(app)


def test_a_backlog_is_reported_though_its_first_task_ends_meanwhile(app, sim, database, monkeypatch):
    insert_tasks(database, 3, name="mail", next_run_at=sim.now)
    pass_time(sim, database, "20m")
    having = plain_tasks.having

    def after_the_first_has_run(tx, column, values, *rest, **named):
        if values:
            database.sql("DELETE FROM tick_task WHERE name = 'mail'")
        return having(tx, column, values, *rest, **named)

    monkeypatch.setattr(plain_tasks, "having", after_the_first_has_run)
    assert [kind for _, kind, _ in said(app)] == ["overdue"]


def test_a_claim_that_nobody_recovers_is_a_problem(app, sim, database):
    insert(database, tables.lease, token="t", host="web2", trigger="cron", seconds=120, expires_at=sim.now)
    assert said(app) == []
    pass_time(sim, database, "11m")
    assert said(app) == [
        ("problem", "overdue", "a tick on web2 went silent, and recovering its tasks is overdue by 11m")
    ]


def test_what_a_tick_noted_stands_until_it_is_over_or_its_host_falls_silent(app, sim, database):
    for host in ("web1", "web2"):
        problems.put(app.open().db, "host_full", host, f"{host} is full")
    problems.put(app.open().db, "host_full", "web1", None)
    assert said(app) == [("problem", "host_full", "web2 is full")]
    pass_time(sim, database, "11m")
    assert said(app) == []


@SQLITE
def test_ticks_by_hand_do_not_make_up_for_a_missing_cron(app, sim, database):
    database.sql("DELETE FROM tick_host")
    for trigger in ("button", "terminal"):
        sim.tick(trigger)
    assert [(level, kind) for level, kind, _ in said(app)] == [("problem", "no_tick")]
    sim.tick("cron")
    assert said(app) == []
    sim.jump("11m")
    sim.tick("button")
    assert said(app) == [
        ("problem", "no_tick", "no tick has come for 11m, except by hand; the last was by cron on test")
    ]


@SQLITE
@pytest.mark.parametrize(
    ("columns", "words"),
    [
        ({"hold": "failed", "last_error": "boom"}, "failed for good, and stays until it is retried or removed: boom."),
        ({"hold": "set_aside", "problem": "{refused}"}, "set aside: {refused}"),
        ({"hold": "ended"}, "schedule has ended"),
        ({"hold": "manual"}, "only by hand"),
        ({"options": '{"rate":"600/m"}'}, "its turn at the rate of 600/m"),
        ({"options": '{"concurrency":2}'}, "among the 2 that its concurrency allows"),
        ({"limit_group": "api"}, "a place in the group api"),
        ({}, "the next tick will run it"),
    ],
)
def test_explain_says_why_a_task_is_not_running(app, sim, database, columns, words):
    insert_tasks(database, name="task", next_run_at=sim.now, **columns)
    assert words in app.admin.explain(app.admin.task("task"))


@pytest.mark.databases("mariadb", "myisam", "mysql")
def test_judging_reads_no_one_off_that_waits_or_failed_long_ago(app, sim, database):
    insert_tasks(database, 2000, name="waiting", next_run_at=sim.now + timedelta(hours=1), streak=1)
    insert_failed(database, 2000, sim.now - timedelta(days=2), name="failed")
    before = rows_read(app)
    assert health.judge(app.open(), alerting=True).healthy
    assert 0 < rows_read(app) - before < 1000
