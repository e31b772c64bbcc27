"""A seeded day of mixed work: how long it takes against the ideal, and how late the cron tasks among it start.

Each function has a usual duration, drawn from a log-normal distribution, and each task varies round that of its
function. A few functions get most of the tasks. Tasks sleep, as if for a network; the app's import keeps a core busy.
"""

import contextlib
import json
import math
import random
import statistics
import time
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from benchmarks.harness import NotDone, expect
from benchmarks.project import TICK, Project, distant_cron
from benchmarks.report import Row
from tests.support.servers import Proxy

RETRIES = 2
PATIENCE = 300


class Day(NamedTuple):
    seed: int = 3
    tasks: int = 2000
    functions: int = 200
    skew: float = 1.0  # the function of rank r gets a share of 1 / r ** skew
    median: float = 0.005  # seconds
    tail: float = 2.0  # the deviation of the logarithm of functions' durations
    longest: float = 2.0
    failures: float = 0.02  # the share of attempts that fail
    retry_delay: float = 1.0
    params: int = 200  # bytes, on average
    output: int = 200
    async_share: float = 0.25  # of the functions
    cron: int = 20
    import_time: float = 0.5
    workers: int = 8


EXTREMES = {
    "seed": (1, 2),
    "functions": (1, 2000),
    "skew": (0, 2),
    "median": (0.0001,),
    "tail": (0, 3),
    "failures": (0, 0.3),
    "params": (20_000,),
    "output": (20_000,),
    "async_share": (0, 1),
    "cron": (500,),
    "import_time": (0, 2),
    "workers": (32,),
}

COMMON = """
import asyncio
from tick import current

began = time.process_time()
while time.process_time() - began < {import_time}:
    pass

def conclude(failing, output):
    tally.count()
    print("x" * output)
    if current().attempt <= failing:
        raise ConnectionError("the other side has hung up")
"""
ONE_OFF = """
@app.task(retries={retries}, retry_delay={retry_delay})
{kind} job_{number}(seconds: float, failing: int, output: int, payload: str):
    {sleep}(seconds)
    conclude(failing, output)
"""
CRON = """
@app.task(cron={cron!r})
def cron_{number}():
    started = time.time()
    time.sleep({seconds})
    tally.count()
    return started
"""


def variations(options):
    """The changes that --vary asks for, one parameter at a time, after the day as it is."""
    changes = [{}]
    for option in options:
        name, _, values = option.strip().lower().partition("=")
        if name == "all":
            changes += [{name: value} for name, extremes in EXTREMES.items() for value in extremes]
        elif name in Day._fields:
            changes += [{name: type(Day._field_defaults[name])(value)} for value in values.split(",")]
        else:
            raise ValueError(f"{name} is not one of all, {', '.join(Day._fields)}")
    return tuple(changes)


def near(bench, kind, delay=0.0):
    """Measured once, whatever --repeat says: most of the time is sleep, which does not vary."""
    for changes in bench.vary:
        day = Day(tasks=bench.sized(Day().tasks))._replace(**changes)
        seconds, ideal, lateness = _live_through(bench, kind, day, delay)
        work = "The mixed day" + "".join(f", {name}={value}" for name, value in changes.items())
        work += f", {delay * 1000:g} ms away" if delay else ""
        yield Row(work, kind, "s", seconds, "the ideal", ideal)
        if lateness:
            yield Row(f"{work}: cron tasks start late by a median of", kind, "ms", statistics.median(lateness) * 1000)
            yield Row(f"{work}: and at most", kind, "ms", max(lateness) * 1000)


def far(bench, kind):
    return () if kind == "sqlite" else near(bench, kind, delay=0.001)


def _draw(day):
    """The app's source, each one-off's action and parameters, and each cron task's duration."""
    chance = random.Random(day.seed)
    usual = [chance.lognormvariate(math.log(day.median), day.tail) for _ in range(day.functions)]
    crons = [min(chance.lognormvariate(math.log(day.median), day.tail), day.longest) for _ in range(day.cron)]
    weights = [1 / rank**day.skew for rank in range(1, day.functions + 1)]
    one_offs = []
    for number in chance.choices(range(day.functions), weights, k=day.tasks):
        draws = [chance.random() for _ in range(RETRIES + 1)]
        params = {
            "seconds": round(min(usual[number] * chance.lognormvariate(0, 0.5), day.longest), 5),
            "failing": next((attempt for attempt, draw in enumerate(draws) if draw >= day.failures), RETRIES + 1),
            "output": int(chance.expovariate(1) * day.output) + 1,
            "payload": "p" * int(chance.expovariate(1) * day.params),
        }
        one_offs.append((f"job_{number}", params))
    source = [COMMON.format(import_time=day.import_time)]
    for number in range(day.functions):
        kind, sleep = (
            ("async def", "await asyncio.sleep") if chance.random() < day.async_share else ("def", "time.sleep")
        )
        source.append(
            ONE_OFF.format(retries=RETRIES, retry_delay=day.retry_delay, kind=kind, number=number, sleep=sleep)
        )
    source += [CRON.format(cron=distant_cron(n), number=n, seconds=seconds) for n, seconds in enumerate(crons)]
    return "".join(source), one_offs, crons


def _attempts(params):
    return min(params["failing"], RETRIES) + 1


def _ideal(day, one_offs, crons):
    """One import, and then either every worker busy to the end, or the longest chain of one task's attempts."""
    busy = sum(crons) + sum(params["seconds"] * _attempts(params) for _, params in one_offs)
    chains = (p["seconds"] * _attempts(p) + day.retry_delay * (2 ** (_attempts(p) - 1) - 1) for _, p in one_offs)
    return day.import_time + max(busy / day.workers, *chains)


def _live_through(bench, kind, day, delay):
    source, one_offs, crons = _draw(day)
    ideal = _ideal(day, one_offs, crons)
    with bench.place(kind) as place, contextlib.ExitStack() as stack:
        project = Project(place, workers=day.workers)
        project.write_app(source)
        project.tick("run")  # stores the declarations
        (place.folder / "day.json").write_text(json.dumps(one_offs))
        project.python("import json\nfor action, params in json.load(open('day.json')): app.enqueue(action, params)")
        place.settle()
        if delay:
            project.connect_to(stack.enter_context(Proxy(place.server, delay)).url(place.url))
        # Cron's own times are a minute apart, so these slots are moved to fall within the backlog.
        first = datetime.now(UTC) + timedelta(seconds=day.import_time + ideal * 0.1)
        slots = {f"cron_{n}": first + timedelta(seconds=ideal * 0.7 * n / day.cron) for n in range(day.cron)}
        if slots:
            project.move_slots(slots)
        began = time.perf_counter()
        while place.count("tick_task WHERE hold IS NULL AND (cron IS NULL OR run_count = 0)"):
            if time.perf_counter() - began > PATIENCE:
                raise NotDone(f"the day is not over after {PATIENCE} s")
            place.time([*TICK, "run"], allowed=(0, 1))
        seconds = time.perf_counter() - began
        _expect_done(place, one_offs, len(crons))
        starts = place.sql("SELECT task, result FROM tick_run WHERE action LIKE 'cron%'")
        return seconds, ideal, [float(started) - slots[name].timestamp() for name, started in starts]


def _expect_done(place, one_offs, crons):
    attempts = sum(_attempts(params) for _, params in one_offs)
    succeeding = sum(params["failing"] <= RETRIES for _, params in one_offs)
    expect("attempts that tick called", place.tally(), attempts + crons)
    expect("runs that were ok", place.count("tick_run WHERE status = 'ok'"), succeeding + crons)
    expect("runs that failed", place.count("tick_run WHERE status = 'failed'"), attempts - succeeding)
    expect("runs with their output", place.count("tick_run WHERE output LIKE 'x%'"), attempts)
