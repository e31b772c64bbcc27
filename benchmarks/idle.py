"""The cost of a tick that finds nothing to do."""

import contextlib
import select
import socket
from functools import partial

from benchmarks.harness import NotDone, expect, peer_step
from benchmarks.project import Project, distant_cron
from benchmarks.report import Row

ROUNDS = 4  # short runs are noisy, and cheap to repeat
BARE, FULL = "An idle tick", "An idle tick with alerts, an `after` task and a per-host task"

FEATURES = f"""
@app.task(cron="{distant_cron(0)}")
def first():
    tally.count()

@app.task(after=first)
def second():
    tally.count()

@app.task(cron="{distant_cron(1)}", hosts="*")
def on_each_host():
    tally.count()
"""


def idle(bench, kind):
    targets = {"APScheduler": 0.6} | ({"procrastinate": 0.85} if kind == "postgresql" else {})
    with contextlib.ExitStack() as stack:
        project = Project(stack.enter_context(bench.place(kind)))
        channel = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        full = Project(stack.enter_context(bench.place(kind)), alerts=[f"json://127.0.0.1:{channel.getsockname()[1]}"])
        full.write_app(FEATURES)
        full.tick("run")
        contenders = {BARE: partial(project.tick, "run"), FULL: partial(full.tick, "run")}
        for peer in () if bench.only_tick else targets:
            place = stack.enter_context(bench.place(kind))
            peer_step(place, peer, "prepare", 0)
            contenders[peer] = partial(peer_step, place, peer, "work", 0)
        seconds = _warm_medians(bench, contenders)
        project.expect_drained(0)
        expect("declared tasks and the host's copy", full.place.count("tick_task"), 4)
        expect("runs", full.place.count("tick_run"), 0)
        if select.select([channel], [], [], 0)[0]:
            raise NotDone("an idle tick sent an alert")
    for work in (BARE, FULL):
        peers = [peer for peer in targets if peer in seconds]
        yield from (Row(work, kind, "s", seconds[work], peer, seconds[peer], at_most=targets[peer]) for peer in peers)
        if not peers:
            yield Row(work, kind, "s", seconds[work])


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
