"""The cost of a tick that finds nothing to do."""

import contextlib
from functools import partial

from benchmarks.harness import expect, peer_step
from benchmarks.project import Project
from benchmarks.report import Row

ROUNDS = 4  # short runs are noisy, and cheap to repeat


def idle(bench, kind):
    targets = {"APScheduler": 0.6} | ({"procrastinate": 0.85} if kind == "postgresql" else {})
    with contextlib.ExitStack() as stack:
        project = Project(stack.enter_context(bench.place(kind)))
        contenders = {"tick": partial(project.tick, "run")}
        for peer in () if bench.only_tick else targets:
            place = stack.enter_context(bench.place(kind))
            peer_step(place, peer, "prepare", 0)
            contenders[peer] = partial(peer_step, place, peer, "work", 0)
        seconds = _warm_medians(bench, contenders)
        project.expect_drained(0)
    ours = seconds.pop("tick")
    rows = [Row("An idle tick", kind, "s", ours, peer, seconds[peer], at_most=targets[peer]) for peer in seconds]
    return rows or [Row("An idle tick", kind, "s", ours)]


def idle_large(bench, kind):
    count, declared = bench.sized(1_000_000), bench.sized(1000)
    with bench.place(kind) as empty, bench.place(kind) as large:
        project = Project(large)
        project.add_history(count)
        project.add_one_offs(count, due=False)
        large.settle()
        tasks = large.count("tick_task")
        contenders = {"large": partial(project.tick, "run"), "empty": partial(Project(empty).tick, "run")}
        work = f"An idle tick, {count:,} waiting tasks and as many runs"
        for suffix, declarations, target in [("", 0, 1.1), (f", {declared:,} declared tasks", declared, 1.25)]:
            project.declare(declarations)
            seconds = _warm_medians(bench, contenders)
            expect("tasks", large.count("tick_task"), tasks + declarations)
            expect("runs", large.count("tick_run"), count)
            yield Row(work + suffix, kind, "s", seconds["large"], "empty tables", seconds["empty"], at_most=target)


def _warm_medians(bench, contenders):
    for turn in contenders.values():
        turn()  # a first pass compiles the app and stores its declarations
    return bench.medians(contenders, ROUNDS)
