"""Listing and pruning runs, and the verdict of `status`."""

from datetime import timedelta

import pytest

from tests.maintenance.tables import rows_read
from tick import Tick
from tick.maintenance import prune
from tick.model import Run, RunFilter
from tick.store import runs
from tick.testing import Simulation


def seed(app, count, status="ok", days_old=0, task="old"):
    start = app.admin.now() - timedelta(days=days_old, seconds=count)
    blank = Run._make([None] * len(Run._fields))._replace(
        task=task, action="a", trigger="cron", host="h", status=status
    )
    blank = blank._replace(attempt=1, merged=0, passed=0, scheduled_for=start)
    runs.add(app.open().db, [blank._replace(started_at=start + timedelta(seconds=n // 2)) for n in range(count)])


def left(database):
    return dict(database.sql("SELECT task, COUNT(*) FROM tick_run GROUP BY task"))


def test_history_is_pruned_by_age_and_failures_are_kept_longer(app, database):
    for status in ("ok", "failed"):
        for days in (100, 40, 1):
            seed(app, 3, status, days, f"{status}-{days}")
    app.run()
    assert left(database) == {"ok-1": 3, "failed-40": 3, "failed-1": 3}


def test_history_is_pruned_by_count(app, database):
    app.configure(keep_count=10)
    seed(app, 10, "failed", 3, "failed")
    seed(app, 30, "ok", 2, "ok")
    database.sql("DELETE FROM tick_run WHERE task = 'ok' AND id % 2 = 0")  # ids have gaps
    app.run()
    assert left(database) == {"failed": 5, "ok": 10}


def test_pruning_is_bounded_and_outpaces_the_inserts(app, database, monkeypatch):
    monkeypatch.setattr(prune, "ALLOWANCE", 1000)
    monkeypatch.setattr(prune, "BATCH", 500)
    seed(app, 6000, days_old=40)
    app.run()
    assert left(database) == {"old": 5000}
    app.task(name="noop")(lambda: None)
    app.enqueue_many("noop", [{}] * 1000)
    app.run()
    assert left(database)["old"] == 2000


def test_pages_of_history_neither_skip_nor_repeat_a_run(app):
    seed(app, 25, task="a")
    seed(app, 25, "failed", task="b")
    for wanted, total in (({}, 50), ({"task": "a"}, 25), ({"status": "failed", "host": "h"}, 25), ({"host": "x"}, 0)):
        seen = []
        while page := app.admin.runs(RunFilter(**wanted, before=seen[-1].id if seen else None), limit=7):
            seen += page
        assert len({run.id for run in seen}) == len(seen) == total
        assert [run.started_at for run in seen] == sorted((run.started_at for run in seen), reverse=True)
    assert [len(found) for found in app.admin.recent_runs(["a", "none"], 10).values()] == [10, 0]


@pytest.mark.databases("mariadb", "myisam", "aria", "mysql", "mysql57")
@pytest.mark.parametrize("wanted", [{}, {"host": "h"}, {"status": "ok"}, {"task": "old"}, {"before": 2500}], ids=str)
def test_a_page_of_history_reads_little_more_than_its_rows(app, wanted):
    seed(app, 3000)
    before = rows_read(app)
    assert len(app.admin.runs(RunFilter(**wanted), limit=10)) == 10
    assert 0 < rows_read(app) - before < 1000


def test_status_says_when_ticks_stop_or_are_too_sparse(database):
    app = Tick(name="status")
    app.task(name="often", cron="* * * * *")(lambda: None)
    app.task(name="seldom", every="1h")(lambda: None)
    with Simulation(app, "2027-03-01", database_url=database.url) as sim:
        for _ in range(2):
            sim.jump("5m")
            sim.tick(trigger="ping")
        verdict = app.admin.status()
        assert verdict.healthy
        assert [p.message for p in verdict.problems] == ["ticks come only every 5m, which is too sparse for often"]
        sim.jump("20m")
        verdict = app.admin.status()
        assert not verdict.healthy
        assert [p.message for p in verdict.problems] == [
            "no tick has come for 20m; the last was by ping on test",
            "often is overdue by 19m",
        ]
        sim.tick(trigger="cron")
        assert [p.message for p in app.admin.status().problems] == ["ping on test has not ticked for 20m"]
