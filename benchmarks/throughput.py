"""Due no-op tasks a second, start-up included. The slow peers get fewer tasks."""

import time
from functools import partial

from benchmarks.harness import NotDone, expect, peer_step
from benchmarks.peers.slots import daily_slots
from benchmarks.project import Project
from benchmarks.report import Row


def one_offs(bench, kind):
    count = bench.sized(100_000 if kind == "postgresql" else 20_000)
    peers = {}
    if kind == "postgresql":
        pgqueuer = partial(_peer_rate, bench, kind, "pgqueuer", count)
        peers["pgqueuer"] = pgqueuer, 2
        peers["two pgqueuer processes"] = partial(pgqueuer, processes=2), None
        peers["procrastinate"] = partial(_peer_rate, bench, kind, "procrastinate", bench.sized(4000)), None
    elif kind == "sqlite":
        peers["huey"] = partial(_peer_rate, bench, kind, "huey", count), 3
    return _race(bench, f"{count:,} one-offs", kind, partial(_one_off_rate, bench, kind, count), peers)


def cron(bench, kind):
    count = bench.sized(20_000)
    target = {"postgresql": 10, "sqlite": 10, "mariadb": 5}.get(kind)
    peers = {"APScheduler": (partial(_peer_rate, bench, kind, "APScheduler", bench.sized(4000)), target)}
    return _race(bench, f"{count:,} cron tasks", kind, partial(_cron_rate, bench, kind, count), peers)


def _race(bench, work, kind, ours, peers):
    """`peers` maps a name to the function that measures its rate, and the multiple of it that tick must reach."""
    if bench.only_tick or not peers:
        return [Row(work, kind, "/s", bench.medians({"tick": ours})["tick"])]
    rates = bench.medians({"tick": ours} | {name: turn for name, (turn, _) in peers.items()})
    return [Row(work, kind, "/s", rates["tick"], name, rates[name], at_least=goal) for name, (_, goal) in peers.items()]


def _peer_rate(bench, kind, peer, count, processes=1):
    with bench.place(kind) as place:
        peer_step(place, peer, "prepare", count)
        place.settle()
        seconds = peer_step(place, peer, "work", count, processes)
        peer_step(place, peer, "check", count)
        expect(f"tasks that {peer} called", place.tally(), count)
        return count / seconds


def _one_off_rate(bench, kind, count):
    with bench.place(kind) as place:
        project = Project(place)
        project.enqueue("noop", {}, count)
        place.settle()
        seconds = project.tick("run")
        project.expect_drained(count)
        expect("tasks that tick called", place.tally(), count)
        return count / seconds


def _cron_rate(bench, kind, count):
    # Some task is due at every minute, and a tick waits for a slot that is moments away.
    if (second := time.time() % 60) > 52:
        time.sleep(60 - second)
    with bench.place(kind) as place:
        project = Project(place)
        slots = daily_slots(count)
        project.add_daily(slots)
        place.settle()
        seconds = project.tick("run")
        runs = place.count("tick_run WHERE status = 'ok'")
        expect("tasks that tick called", place.tally(), runs)
        expect("tasks that ran", place.sql("SELECT count(DISTINCT task) FROM tick_run")[0][0], count)
        offset = "+00" if kind == "postgresql" else ""
        expect("rescheduled", place.count(f"tick_task WHERE next_run_at > '{slots[0]:%F %H:%M}:59{offset}'"), count)
        minutes_passed = (time.time() - slots[0].timestamp()) // 60
        if runs - count > minutes_passed * (count // 1440 + 1):
            raise NotDone(f"{runs} runs of {count} tasks: more than the slots that came due meanwhile")
        return runs / seconds
