"""A staying tick: how soon it starts new work, also while the next one takes over, and what its waiting costs.

The second tick is started after seconds, not a minute. It reads /proc, so it needs Linux.
"""

import contextlib
import os
import random
import statistics
import time
from pathlib import Path

from benchmarks.harness import NotDone, expect, finish
from benchmarks.project import TICK, Project
from benchmarks.report import Row
from tests.support.servers import wait_for

IDLE_SECONDS = 4

STAMP = """
@app.task()
def stamp(sent):
    return time.time() - sent
"""


def stay(bench, kind):
    """Measured once, whatever --repeat says: each figure has many samples already."""
    pauses = random.Random(1)
    with bench.place(kind) as place, (project := Project(place)).app() as app, contextlib.ExitStack() as stack:
        project.write_app(STAMP)
        project.tick("run")

        def start():
            process = stack.enter_context(place.start([*TICK, "run", "--stay"]))
            stack.callback(process.terminate)
            return process

        def waits(count, pause):
            """Milliseconds from just before each enqueue to the first line of its task."""
            before = place.count("tick_run")
            for _ in range(count):
                time.sleep(pause())
                app.enqueue("stamp", {"sent": time.time()})
            wait_for(lambda: not place.count("tick_task"))
            results = place.sql("SELECT result FROM tick_run WHERE status = 'ok' ORDER BY id")[before:]
            expect("runs that were ok", len(results), count)
            return [float(result) * 1000 for (result,) in results]

        first = start()
        time.sleep(1.5)
        start_up = _cpu_seconds(first.pid)
        time.sleep(IDLE_SECONDS)
        share = (_cpu_seconds(first.pid) - start_up) / IDLE_SECONDS * 100
        sparse = waits(max(bench.sized(15), 3), lambda: pauses.uniform(0.1, 0.7))
        start()
        at_the_turn = waits(100, lambda: 0.025)
        if first.poll() is None:
            raise NotDone("the first tick had not handed over when the last task ended")
        finish(first)
    yield Row("`--stay`: from enqueue to start", kind, "ms", statistics.median(sparse), "the limit,", 100, at_most=1)
    yield Row("`--stay`: the first task after a quiet time", kind, "ms", sparse[0])
    work = "`--stay`: the longest wait while the next tick takes over"
    yield Row(work, kind, "ms", max(at_the_turn), "the limit,", 1000, at_most=1)
    yield Row("`--stay`: idle", kind, "% of a core", share, "the limit,", 2, at_most=1)
    yield Row("`--stay`: idle, with each minute's start-up", kind, "% of a core", share + start_up / 60 * 100)


def _cpu_seconds(pid):
    """Of a process and its descendants."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    children = (child for file in Path(f"/proc/{pid}/task").glob("*/children") for child in file.read_text().split())
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK") + sum(map(_cpu_seconds, children))
