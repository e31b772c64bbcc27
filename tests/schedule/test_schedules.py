"""Slots, missed slots and retries, on a clock that the test sets."""

import json
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tick import Later, Skip, Tick, TickError, current
from tick.schedule.slots import CATCH_UP_LIMIT
from tick.testing import Simulation


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def slots(runs):
    return [run.scheduled_for for run in runs]


def declaring(body=lambda: None, **options):
    app = Tick(name="schedules")
    app.task(name="job", **options)(body)
    return app


def fail():
    raise ValueError("no")


@pytest.fixture
def simulate(database):
    return lambda app, start: Simulation(app, start, database_url=database.url)


def test_a_late_tick_runs_the_slot_once(simulate):
    with simulate(declaring(cron="0 3 * * *"), "2027-03-01 02:00") as sim:
        sim.jump("64m")
        sim.tick()
        sim.tick()
        assert [(run.scheduled_for, run.merged) for run in sim.runs()] == [(utc("2027-03-01 03:00"), 0)]


def test_missed_slots_merge_into_one_run_that_says_how_many(simulate):
    app = declaring(cron="0 3 * * *")
    with simulate(app, "2027-03-01 04:00") as sim:
        sim.jump("4d")
        sim.tick()
        assert [(run.scheduled_for, run.merged) for run in sim.runs()] == [(utc("2027-03-05 03:00"), 3)]
        assert app.admin.task("job").next_run_at == utc("2027-03-06 03:00")


def test_all_missed_slots_run_in_order_each_with_its_own_time(simulate):
    seen = []
    with simulate(
        declaring(lambda: seen.append(current().scheduled_for), every="1h", missed="all"), "2027-03-01"
    ) as sim:
        sim.jump("3h30m")
        sim.tick()
        assert seen == [utc("2027-03-01") + timedelta(hours=hour) for hour in range(4)]


def test_catching_up_is_bounded_and_the_oldest_slots_merge(monkeypatch):
    assert CATCH_UP_LIMIT == 1000
    monkeypatch.setattr("tick.schedule.slots.CATCH_UP_LIMIT", 5)
    with Simulation(declaring(cron="* * * * *", missed="all"), "2027-03-01") as sim:
        sim.jump("100m")
        sim.tick()
        assert [run.merged for run in sim.runs()] == [0, 95, 0, 0, 0, 0]
        assert slots(sim.runs())[1] == utc("2027-03-01 01:36")


def test_slots_later_than_the_grace_are_recorded_as_skipped(simulate):
    with simulate(declaring(cron="0 * * * *", missed="skip"), "2027-03-01 00:30") as sim:
        sim.jump("2h35m")
        sim.tick()
        sim.jump("1h6m")
        sim.tick()
        assert [(run.status, run.scheduled_for.hour, run.merged) for run in sim.runs()] == [
            ("skipped", 2, 1),
            ("ok", 3, 0),
            ("skipped", 4, 0),
        ]


@pytest.mark.parametrize("schedule", [{"cron": "0 17 * * *"}, {"every": "1d"}])
def test_resuming_does_not_fire(simulate, schedule):
    app = declaring(**schedule)
    with simulate(app, "2027-03-01 17:00") as sim:
        app.admin.set_mode("job", "paused")
        assert sim.advance("24h10m") == []
        app.admin.set_mode("job", "auto")
        assert sim.advance("1h") == []
        assert app.admin.task("job").next_run_at == utc("2027-03-03 17:00")


@pytest.mark.parametrize(
    ("cron", "start", "expected"),
    [("30 1 * * *", "2026-11-01 04:00Z", "2026-11-01 05:30"), ("30 2 * * *", "2026-03-08 05:00Z", "2026-03-08 07:00")],
)
def test_a_fixed_time_runs_once_on_the_night_that_clocks_change(simulate, cron, start, expected):
    with simulate(declaring(cron=cron, tz="America/New_York"), start) as sim:
        for _ in range(24):
            sim.jump("10m")
            sim.tick()
        assert slots(sim.runs()) == [utc(expected)]


def test_a_clock_that_is_set_back_repeats_no_slot(simulate):
    with simulate(declaring(cron="*/5 * * * *"), "2027-03-01") as sim:
        sim.advance("11m")
        sim.now -= timedelta(minutes=8)
        sim.advance("13m")
        assert [slot.minute for slot in slots(sim.runs())] == [0, 5, 10, 15]


def test_an_interval_never_drifts_with_late_ticks_or_runs_by_hand(simulate):
    with simulate(declaring(every="1h"), "2027-03-01 00:00:20") as sim:
        for hour in range(99):
            sim.jump("30m")
            if hour % 20 == 0:
                sim.trigger("job")
            sim.jump("30m")
            sim.tick()
        scheduled = [run for run in sim.runs() if run.trigger != "manual"]
        assert slots(scheduled) == [utc("2027-03-01") + timedelta(hours=hour) for hour in range(100)]


def test_after_finish_counts_from_the_end_of_the_run():
    app = declaring(every="1h", after_finish=True)
    with Simulation(app, "2027-03-01") as sim:
        sim.jump("90m")
        sim.tick()
        assert abs(app.admin.task("job").next_run_at - utc("2027-03-01 02:30")) < timedelta(seconds=5)


def test_a_changed_interval_counts_from_the_last_run():
    app = declaring(every="1d")
    with Simulation(app, "2027-03-01") as sim:
        sim.advance("1h")
        app.admin.edit("job", {"every": "2d"})
        assert slots(sim.advance("2d")) == [utc("2027-03-03")]


def test_retries_back_off_and_keep_their_slot(simulate):
    app = declaring(fail, cron="0 3 * * *", retries=3, retry_delay="1m")
    with simulate(app, "2027-03-01 02:00") as sim:
        runs = sim.advance("2h")
        assert [(run.attempt, run.status) for run in runs] == [(attempt, "failed") for attempt in (1, 2, 3, 4)]
        assert set(slots(runs)) == {utc("2027-03-01 03:00")}
        waits = [(b.started_at - a.started_at).total_seconds() for a, b in pairwise(runs)]
        assert all(base <= wait <= base * 1.25 + 5 for base, wait in zip((60, 120, 240), waits, strict=True))
        task = app.admin.task("job")
        assert (task.next_run_at, task.attempts) == (utc("2027-03-02 03:00"), 0)
        assert (task.run_count, task.fail_count, task.last_error) == (4, 4, "ValueError: no")


def test_a_task_can_skip_itself_or_ask_to_run_later(simulate):
    def body():
        if current().attempt == 1:
            raise Later("10m", "not ready")
        raise Skip("nothing to do")

    with simulate(declaring(body, cron="0 3 * * *"), "2027-03-01 02:00") as sim:
        first, second = sim.advance("2h")
        assert [(run.status, run.error) for run in (first, second)] == [
            ("skipped", "not ready"),
            ("skipped", "nothing to do"),
        ]
        assert second.scheduled_for == first.scheduled_for
        assert round((second.started_at - first.started_at).total_seconds() / 60) == 10


def test_jitter_is_stable_and_differs_between_tasks():
    app = Tick(name="jitter")
    for name in "abc":
        app.task(name=name, cron="0 * * * *", jitter="30m")(lambda: None)
    with Simulation(app, "2027-03-01 00:45") as sim:
        runs = sim.advance("3h")
    delays = {(run.task, int((run.started_at - run.scheduled_for).total_seconds())) for run in runs}
    assert len(runs) == 9 and len(delays) == len({delay for _, delay in delays}) == 3
    assert all(run.scheduled_for.minute == 0 for run in runs) and all(delay < 1800 for _, delay in delays)


def test_a_burst_of_wakes_is_one_run_and_shifts_nothing(simulate):
    app = declaring(cron="0 3 * * *")
    with simulate(app, "2027-03-01 01:00") as sim:
        for _ in range(3):
            app.wake("job")
        assert slots(sim.advance("3h")) == [utc("2027-03-01 01:00"), utc("2027-03-01 03:00")]


def test_a_wake_during_a_run_is_not_lost(simulate):
    wakes = ["job"]
    app = declaring(lambda: wakes and app.wake(wakes.pop()), cron="0 3 * * *")
    with simulate(app, "2027-03-01 02:00") as sim:
        assert len(sim.advance("2h")) == 2
        assert app.admin.task("job").next_run_at == utc("2027-03-02 03:00")


def test_a_run_by_hand_across_a_slot_does_not_swallow_it(simulate):
    def body():
        if current().trigger == "manual":
            sim.jump("2m")
            sim.tick()

    with simulate(declaring(body, cron="0 3 * * *"), "2027-03-01 02:59") as sim:
        sim.trigger("job")
        assert [run.trigger for run in sim.runs()] == ["manual"]
        assert slots(sim.advance("1m")) == [utc("2027-03-01 03:00")]


def test_an_edit_during_a_run_stands(simulate):
    app = declaring(lambda: app.admin.edit("job", {"cron": "0 9 * * *"}) and None, cron="0 3 * * *")
    with simulate(app, "2027-03-01 02:00") as sim:
        assert [run.status for run in sim.advance("2h")] == ["ok"]
        assert app.admin.task("job").next_run_at == utc("2027-03-01 09:00")


def test_a_paused_task_runs_only_by_hand_and_a_disabled_one_never():
    app = declaring(cron="* * * * *", mode="paused")
    with Simulation(app, "2027-03-01") as sim:
        app.wake("job")
        assert sim.advance("5m") == []
        assert sim.trigger("job").status == "ok"
        app.admin.set_mode("job", "disabled")
        with pytest.raises(TickError, match="disabled"):
            sim.trigger("job")


def test_pausing_everything_leaves_slots_due(simulate):
    app = declaring(cron="0 3 * * *")
    with simulate(app, "2027-03-01 02:00") as sim:
        app.admin.pause_all()
        assert sim.advance("2h") == [] and sim.tick().paused
        app.admin.resume_all()
        assert slots(sim.advance("1m")) == [utc("2027-03-01 03:00")]


def test_one_offs_go_by_priority_and_after_recurring_tasks(database):
    app = declaring(cron="5 * * * *")
    app.task(name="say")(lambda word: word)
    with Simulation(app, "2027-03-01", workers=1, database_url=database.url) as sim:
        for word, priority in (("low", -1), ("first", 0), ("second", 0), ("high", 5)):
            app.enqueue("say", {"word": word}, priority=priority)
        sim.jump("5m")
        sim.tick()
        assert [json.loads(run.result or '"job"') for run in sim.runs()] == ["job", "high", "first", "second", "low"]


@settings(max_examples=15)
@given(
    schedule=st.sampled_from([{"every": "7m"}, {"cron": "*/10 * * * *"}, {"cron": "5,6 * * * *", "jitter": "20s"}]),
    missed=st.sampled_from(["once", "all", "skip"]),
    steps=st.lists(st.tuples(st.integers(1, 3000), st.sampled_from(["tick", "wake", "hand"])), max_size=8),
)
def test_every_slot_is_accounted_for_exactly_once(schedule, missed, steps):
    app = declaring(missed=missed, **schedule)
    with Simulation(app, "2027-03-01") as sim:
        for seconds, step in steps:
            sim.jump(seconds + 0.5)
            {"tick": sim.tick, "wake": lambda: app.wake("job"), "hand": lambda: sim.trigger("job")}[step]()
            sim.jump(0.001)
        sim.jump(1)
        sim.tick()
        minutes = range(int((app.admin.task("job").slot - utc("2027-03-01")).total_seconds() // 60))
        rule = {"7m": lambda m: m % 7 == 0, "*/10 * * * *": lambda m: m % 10 == 0}
        fires = rule.get(next(iter(schedule.values())), lambda m: m % 60 in (5, 6))
        on_slots = [run for run in sim.runs() if not run.scheduled_for.microsecond]
        assert sum(1 + run.merged + run.passed for run in on_slots) == sum(map(fires, minutes))
        assert len(set(slots(on_slots))) == len(on_slots)
        assert app.admin.task("job").next_run_at > sim.now
