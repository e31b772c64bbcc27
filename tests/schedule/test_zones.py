"""Local times of day, through clock changes and on hosts whose zone data differs."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
import tzdata

from tests.schedule.test_schedules import declaring, slots, utc
from tick.testing import Simulation

BERLIN = ZoneInfo("Europe/Berlin")


def local(runs):
    return [f"{slot.astimezone(BERLIN):%d %H:%M}" for slot in slots(runs)]


@pytest.mark.parametrize(
    ("every", "start", "expected"),
    [
        ("1d", "2026-10-24 12:00", ["24 12:00", "25 12:00", "26 12:00"]),
        ("1d", "2026-10-24 02:30", ["24 02:30", "25 02:30", "26 02:30"]),
        ("1d", "2027-03-27 02:30", ["27 02:30", "28 03:30", "29 02:30"]),
        ("48h", "2027-03-27 12:00", ["27 12:00", "29 12:00"]),
        ("25h", "2027-03-27 12:00", ["27 12:00", "28 14:00", "29 15:00"]),
    ],
)
def test_an_interval_of_whole_days_keeps_its_time_of_day(every, start, expected):
    with Simulation(declaring(every=every), start, timezone="Europe/Berlin") as sim:
        sim.advance("55h")
        assert local(sim.runs()) == expected


def test_the_time_of_day_outlives_merged_slots_retries_and_wakes_in_a_gap(database):
    outcomes = [0, 1]
    app = declaring(lambda: 1 / (outcomes.pop() if outcomes else 1), every="1d", tz="Europe/Berlin", retries=1)
    with Simulation(app, "2027-03-26 01:30", database_url=database.url) as sim:
        sim.jump("50h")
        assert local(sim.advance("1h")) == ["28 03:30"] * 2
        app.wake("job")
        assert local(sim.advance("1d"))[1:] == ["29 02:30"]


@pytest.fixture
def system_data(tmp_path):
    """Variables for a host whose own data has this version, and gives Vancouver the clocks of another zone."""

    def make(version, like):
        folder = tmp_path / version
        (folder / "America").mkdir(parents=True)
        shutil.copy(Path(tzdata.__file__).parent / "zoneinfo" / like, folder / "America/Vancouver")
        (folder / "tzdata.zi").write_text(f"# version {version}\n")
        return os.environ | {"PYTHONTZPATH": str(folder)}

    return make


def python(code, env, *arguments):
    return subprocess.check_output([sys.executable, "-c", code, *map(str, arguments)], env=env, text=True)


def test_the_newer_zone_data_is_used(system_data):
    code = """if True:
        import datetime, pickle
        from tick.schedule import times, zone_data
        moment = datetime.datetime(2020, 1, 1, tzinfo=times.load_zone("America/Vancouver"))
        print(f"{pickle.loads(pickle.dumps(moment)):%z}", *zone_data.in_use())
    """
    assert python(code, system_data("2019a", "Asia/Tokyo")) == f"-0800 {tzdata.IANA_VERSION} the tzdata package\n"
    assert python(code, system_data("2999a", "Asia/Tokyo")).startswith("+0900 2999a /")


TICKS = """if True:
    import json, sys
    from tick import Tick
    from tick.testing import Simulation
    app = Tick(name="zones")
    for name, options in json.loads(sys.argv[1]).items():
        app.task(name=name, tz="America/Vancouver", **options)(lambda: None)
    for time in sys.stdin:
        with Simulation(app, time, database_url=sys.argv[2]):
            print(flush=True)
"""


def test_a_slot_runs_once_on_hosts_that_disagree_on_its_time(system_data, lite):
    tasks = {
        "fixed": {"cron": "0 9 * * *"},
        "all": {"cron": "0 9 * * *", "missed": "all"},
        "wildcard": {"cron": "*/60 9 * * *"},
        "days": {"every": "1d", "starts": "2027-01-11 09:00"},
        "hourly": {"cron": "0 * * * *"},
    }
    command = [sys.executable, "-c", TICKS, json.dumps(tasks), lite.database.url]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen(command, env=system_data("2998a", "America/Los_Angeles"), **pipes) as old,
        subprocess.Popen(command, env=system_data("2999a", "America/Phoenix"), **pipes) as new,
    ):
        for day, hosts in ((11, (new, old, new, old)), (12, (old, new, old, new)), (13, (new, old, old, new))):
            for hour, host in enumerate(hosts, 15):
                print(f"2027-01-{day} {hour}:00Z", file=host.stdin, flush=True)
                assert host.stdout.readline() == "\n"
    times = {name: [utc(run["scheduled_for"]) for run in lite.runs(name)] for name in tasks}
    assert [time.hour for time in times.pop("hourly")] == [15, 16, 17, 18] * 3
    assert all([time.day for time in each] == [11, 12, 13] for each in times.values()), times
