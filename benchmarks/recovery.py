"""A backlog whose tick was killed in the middle of it."""

import time
from functools import partial

from benchmarks.harness import NotDone, expect
from benchmarks.project import TICK, Project
from tick.store.leases import grace

LEASE = 2
PATIENCE = 60


def killed(bench, kind):
    count = bench.sized(40_000)
    usual = {"no kill": (partial(_rate, bench, kind, count, kill=False), 0.5)}
    ours = partial(_rate, bench, kind, count, kill=True)
    return bench.race(f"A backlog of {count:,} after a SIGKILL, once the lease is over", kind, ours, usual)


def _rate(bench, kind, count, kill):
    with bench.place(kind) as place:
        project = Project(place, lease=LEASE)
        # The killed tick gets through about a quarter more, so that both backlogs are alike afterwards.
        total = count + count // 4 * kill
        project.enqueue("noop", {}, total)
        place.settle()
        if kill:
            _kill_a_tick(place, after=count // 4)
            _let_the_lease_end(project)
        left, seconds = place.count("tick_task"), 0
        if not left:
            raise NotDone("the tick had finished before it could be killed: raise --scale")
        while place.count("tick_task"):
            if seconds > PATIENCE:
                raise NotDone(f"{place.count('tick_task'):,} of {left:,} tasks are left after {seconds:.0f} s of ticks")
            seconds += place.time([*TICK, "run"], allowed=(0, 1))
        succeeded = place.sql("SELECT count(*), count(DISTINCT task) FROM tick_run WHERE status = 'ok'")[0]
        expect("runs that were ok, and their tasks", tuple(succeeded), (total, total))
        expect("whether every task was called", place.tally() >= total, True)
        return left / seconds


def _kill_a_tick(place, after):
    with place.start([*TICK, "run"]) as process:
        while place.tally() < after and process.poll() is None:
            time.sleep(0.005)
        process.kill()


def _let_the_lease_end(project):
    """A lease is over once it has expired, a tick has marked it, and its grace has passed. That tick runs nothing."""
    project.tick("pause", "--all")
    time.sleep(LEASE + 0.5)
    project.tick("run", "--once")
    time.sleep(grace(LEASE))
    project.tick("resume", "--all")
