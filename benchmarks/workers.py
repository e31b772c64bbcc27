"""How well tick keeps its workers busy."""

import statistics

from benchmarks.harness import expect
from benchmarks.project import TICK, Project
from benchmarks.report import Row

WORKERS = 8
WAIT = 0.1


def commands(bench, kind):
    count = bench.sized(2000)

    def ours():
        with bench.place(kind) as place:
            project = Project(place)
            project.tick("run")
            start_up = project.tick("run")
            project.enqueue("command", {"command": "true"}, count)
            place.settle()
            seconds = project.tick("run")
            project.expect_drained(count)
            return seconds - start_up

    def xargs():
        with bench.place("sqlite") as place:
            (place.folder / "lines").write_text("true\n" * count)
            with open(place.folder / "lines") as lines:
                return place.time(["xargs", f"-P{WORKERS}", "-n1", "sh", "-c"], stdin=lines)

    seconds = bench.medians({"tick": ours} | ({} if bench.only_tick else {"xargs": xargs}))
    work = f"{count:,} commands, start-up aside"
    yield Row(work, kind, "s", seconds["tick"], "xargs", seconds.get("xargs"), at_most=1.5)


def waiting(bench, kind):
    count = bench.sized(800)
    for ticks in (1, 2, 4):
        turns = [_wait_together(bench, kind, count, ticks) for _ in range(bench.repeat)]
        seconds, share = map(statistics.median, zip(*turns, strict=True))
        work = f"{count:,} waits of {WAIT * 1000:g} ms, {ticks} x {WORKERS} workers"
        yield Row(work, kind, "s", seconds, "the ideal", count * WAIT / WORKERS / ticks, at_most=1.15)
        if ticks > 1:
            yield Row(f"{work}: smallest share", kind, "runs", share, "an even share", count / ticks, at_least=0.85)


def _wait_together(bench, kind, count, ticks):
    """The seconds taken, and the fewest runs that any tick got."""
    with bench.place(kind) as place:
        project = Project(place)
        project.enqueue("wait", {"seconds": WAIT}, count)
        place.settle()
        seconds = place.time(*[["env", f"TICK_HOST=host-{number}", *TICK, "run"] for number in range(ticks)])
        project.expect_drained(count)
        expect("tasks that tick called", place.tally(), count)
        return seconds, min(place.count(f"tick_run WHERE host = 'host-{number}'") for number in range(ticks))
