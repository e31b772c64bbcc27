"""Ticks that find a million runs past their age, until none is left."""

import statistics
from datetime import timedelta

from benchmarks.harness import NotDone
from benchmarks.project import Project
from benchmarks.report import Row


def pruning(bench, kind):
    count = left = bench.sized(1_000_000)
    with bench.place(kind) as place:
        project = Project(place)
        project.add_history(count, age=timedelta(days=400))
        place.settle()
        seconds = []
        while left:
            seconds.append(project.tick("run"))
            before, left = left, place.count("tick_run")
            if left == before:
                raise NotDone(f"a tick pruned none of {left:,} runs that are over a year old")
    work = f"Pruning {count:,} old runs"
    yield Row(work, kind, "ticks", len(seconds))
    yield Row(f"{work}: the slowest tick", kind, "s", max(seconds), "the median", statistics.median(seconds))
