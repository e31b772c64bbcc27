"""Schedules that start, end or do not exist."""

from datetime import UTC, date, datetime

import pytest

from tests.schedule.test_schedules import declaring, fail, slots, utc
from tick import Tick, TickError
from tick.errors import Conflict, Invalid
from tick.testing import Simulation


def test_an_interval_counts_from_its_start_and_runs_through_its_last_day(database):
    app = declaring(every="2w", starts="1 March 2027 9:00", ends=date(2027, 3, 29), tz="Europe/Paris")
    with Simulation(app, "2027-02-20", database_url=database.url, keep_runs=1e8, keep_failures=1e8) as sim:
        assert len(app.admin.upcoming(app.admin.task("job"), 5, sim.now)) == 3
        assert slots(sim.advance("60d")) == [utc("2027-03-01 08:00"), utc("2027-03-15 08:00"), utc("2027-03-29 07:00")]
        view = app.admin.view(app.admin.task("job"))
        assert (view["state"], view["next_run_at"], view["edited"]) == ("ended", None, [])
        assert view["schedule"] == "Every 14d, from 2027-03-01 09:00:00, until 2027-03-29"
        assert sim.trigger("job").status == "ok" and app.admin.task("job").hold == "ended"
        assert app.admin.status().healthy

        app.admin.edit("job", {"ends": "2027-05-01"})
        assert slots(sim.advance("30d")) == [utc("2027-04-26 07:00")]


@pytest.mark.parametrize(
    ("options", "hours"),
    [
        ({"cron": "0 * * * *", "starts": "2027-03-01 02:00", "ends": "2027-03-01 04:00"}, [2, 3, 4]),
        ({"every": "5h", "starts": datetime(2027, 2, 28, 22, tzinfo=UTC)}, [3, 8]),
        ({"every": "4h", "starts": "2027-03-01 01:00", "ends": "2027-03-01 06:00", "after_finish": True}, [1, 5]),
        ({"cron": "0 * * * *", "ends": "2027-03-01 01:00", "jitter": "10m"}, [0, 1]),
        ({"cron": "0 * * * *", "ends": "2027-03-01 01:00", "hosts": "*"}, [0, 1]),
        ({"every": "1h", "ends": "2020-01-01"}, []),
    ],
)
def test_only_the_slots_within_the_bounds_run(options, hours):
    with Simulation(declaring(**options), "2027-03-01") as sim:
        sim.advance("12h")
        assert [slot.hour for slot in slots(sim.runs())] == hours


@pytest.mark.parametrize(("missed", "runs"), [("once", [(3, 2)]), ("all", [(1, 0), (2, 0), (3, 0)])])
def test_a_tick_after_the_end_still_runs_the_slots_before_it(missed, runs):
    with Simulation(declaring(cron="0 * * * *", ends="2027-03-01 03:30", missed=missed), "2027-03-01 00:30") as sim:
        sim.jump("2d")
        assert [(run.scheduled_for.hour, run.merged) for run in sim.advance("1d")] == runs


def test_the_last_slot_keeps_its_retries_and_a_new_end_shifts_nothing():
    app = declaring(fail, every="1h", retries=1, retry_delay="5m")
    with Simulation(app, "2027-03-01 00:20") as sim:
        sim.advance("10m")
        app.admin.edit("job", {"ends": "in 50m"})
        assert slots(sim.advance("5h")) == [utc("2027-03-01 01:20")] * 2
        app.admin.edit("job", {"ends": None})
        assert app.admin.task("job").next_run_at == utc("2027-03-01 06:20")
        app.admin.edit("job", {"ends": "now"})
        assert sim.advance("2h") == []


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"every": "1d", "starts": "tomorrow"}, "starts: 'tomorrow' would mean another time"),
        ({"every": "1d", "starts": "2027-03-02", "ends": "2027-03-01"}, "before starts"),
        ({"cron": "@daily", "ends": "2027-02-30"}, "ends: .* does not exist"),
        ({"manual": True, "ends": "2028-01-01"}, "applies to a cron expression or an interval"),
        ({"manual": True, "cron": "@daily"}, "one schedule"),
    ],
)
def test_bounds_that_make_no_sense_are_refused(options, cause):
    with pytest.raises(TickError, match=cause), Simulation(declaring(**options)):
        pass


def test_a_manual_task_runs_by_hand_or_by_a_wake_and_stays(database):
    app = declaring(manual=True)
    app.task(name="report", after="job")(lambda: None)
    with Simulation(app, "2027-03-01", database_url=database.url) as sim:
        assert sim.advance("1d") == []
        sim.trigger("job")
        sim.advance("1h")
        app.wake("job")
        sim.advance("1d")
        assert [run.task for run in sim.runs()] == ["job", "report"] * 2
        view = app.admin.view(app.admin.task("job"))
        assert (view["state"], view["schedule"], view["next_run_at"]) == ("manual", "By hand only", None)
        with pytest.raises(Conflict):
            app.enqueue("job", name="job")
        name = app.enqueue("job")
        assert [run.task for run in sim.advance("1m")] == [name]


def test_a_task_moves_between_manual_and_a_schedule():
    app = Tick(name="manual")
    app.task(name="echo")(lambda: None)
    with Simulation(app, "2027-03-01") as sim:
        app.admin.add({"name": "job", "action": "echo", "cron": "@hourly", "ends": "2028-01-01"})
        app.admin.edit("job", {"manual": "yes"})
        app.admin.set_mode("job", "paused")
        app.admin.set_mode("job", "auto")
        assert sim.advance("2h") == []
        with pytest.raises(Invalid, match="needs a schedule"):
            app.admin.edit("job", {"manual": False})
        app.admin.edit("job", {"cron": "@hourly"})
        assert len(sim.advance("2h")) == 2
