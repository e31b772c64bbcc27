"""Due tasks a second, start-up included. The slow peers get fewer tasks."""

import time
from functools import partial

from benchmarks.harness import NotDone, expect
from benchmarks.peers import typed
from benchmarks.peers.slots import daily_slots
from benchmarks.project import Project

AT_ONCE, WAIT = 2000, 0.1
BUDGET = "20s"  # a tick that has fallen off a cliff shows its rate as well in this time


def one_offs(bench, kind):
    count = bench.sized(100_000 if kind == "postgresql" else 20_000)
    peers = {}
    if kind == "postgresql":
        pgqueuer = partial(bench.peer_rate, kind, "pgqueuer", count)
        peers["pgqueuer"] = pgqueuer, 2
        peers["two pgqueuer processes"] = partial(pgqueuer, processes=2), None
        peers["procrastinate"] = partial(bench.peer_rate, kind, "procrastinate", bench.sized(4000)), None
    elif kind == "sqlite":
        peers["huey"] = partial(bench.peer_rate, kind, "huey", count), 3
    ours = partial(_enqueued_rate, bench, kind, count)
    return bench.race(f"{count:,} one-offs", kind, ours, bench.peers(peers), in_every_turn=kind == "postgresql")


def many_actions(bench, kind):
    for actions in (10, 50, 500):
        yield from _in_turn(bench, kind, bench.sized(60_000), actions, annotated=False)


def async_waits(bench, kind, annotated=False):
    count = bench.sized(50_000)
    function = _function("sleep", annotated, f"concurrency={AT_ONCE}", f"await asyncio.sleep({WAIT})")
    ours = partial(_enqueued_rate, bench, kind, count, "sleep", f"import asyncio\n{function}", annotated)
    # Which size of batch suits it depends on the machine, so it gets two.
    peers = {
        f"pgqueuer, batches of {batch:,}": peer
        for batch in (250, 1000)
        for peer in _pgqueuer(bench, kind, count, batch=batch, at_once=AT_ONCE, wait=WAIT, typed=annotated).values()
    }
    work = f"{count:,} async waits of {WAIT * 1000:g} ms, {AT_ONCE:,} at once{_label(annotated)}"
    for row in bench.race(work, kind, ours, peers):
        if max(row.value, row.reference or 0) > AT_ONCE / WAIT:
            raise NotDone(f"more than {AT_ONCE:,} waits ran at once: {row}")
        yield row


def typed_parameters(bench, kind):
    """The rows of the other scenarios again, with a UUID, a Decimal, a datetime and an integer for each task."""
    yield from _in_turn(bench, kind, bench.sized(100_000), 1, annotated=True)
    for actions in (10, 50, 500):
        yield from _in_turn(bench, kind, bench.sized(60_000), actions, annotated=True)
    yield from async_waits(bench, kind, annotated=True)


def group(bench, kind):
    for count in map(bench.sized, (2000, 100_000)):
        grouped = partial(
            _enqueued_rate, bench, kind, count, "member", _function("member", False, 'group="g", limit=4')
        )
        free = {"no group": (partial(_enqueued_rate, bench, kind, count), 0.25)}
        yield from bench.race(f"{count:,} one-offs in a group with limit 4", kind, grouped, free)


def cron(bench, kind):
    count = bench.sized(20_000)
    target = {"postgresql": 10, "sqlite": 10, "mariadb": 5}.get(kind)
    peers = {"APScheduler": (partial(bench.peer_rate, kind, "APScheduler", bench.sized(4000)), target)}
    ours = partial(_cron_rate, bench, kind, count, own_functions=False)
    return bench.race(f"{count:,} cron tasks", kind, ours, bench.peers(peers))


def cron_functions(bench, kind):
    count = bench.sized(5000)
    peers = {"APScheduler": (partial(bench.peer_rate, kind, "APScheduler", count, functions="own"), 4)}
    ours = partial(_cron_rate, bench, kind, count, own_functions=True)
    return bench.race(f"{count:,} cron tasks, each with its own function", kind, ours, bench.peers(peers))


def _function(name, annotated, options="", waiting=""):
    """The source of a task that counts itself. One that is given a statement to wait in is async."""
    header = f"{'async ' * bool(waiting)}def {name}({typed.SIGNATURE * annotated})"
    return f"\n@app.task({options})\n{header}:\n    {waiting}\n    tally.count()\n"


def _label(annotated):
    return ", annotated parameters" * annotated


def _pgqueuer(bench, kind, count, **options):
    peer = {"pgqueuer": (partial(bench.peer_rate, kind, "pgqueuer", count, **options), 2)}
    return bench.peers(peer) if kind == "postgresql" else {}


def _in_turn(bench, kind, count, actions, annotated):
    def ours():
        with bench.place(kind) as place:
            project = Project(place, budget=BUDGET)
            functions = (_function(f"noop_{number}", annotated) for number in range(actions))
            project.write_app(typed.IMPORTS * annotated + "".join(functions))
            project.add_in_turn(count, actions, typed.PARAMS if annotated else "{}")
            return project.rate_of_one_tick(count)

    work = f"{count:,} one-offs" + f" of {actions} actions in turn" * (actions > 1) + _label(annotated)
    peers = _pgqueuer(bench, kind, count, actions=actions, typed=annotated)
    return bench.race(work, kind, ours, peers, in_every_turn=actions == 1)


def _enqueued_rate(bench, kind, count, action="noop", source="", annotated=False):
    with bench.place(kind) as place:
        project = Project(place, budget=BUDGET)
        project.write_app(typed.IMPORTS * annotated + source)
        project.python(
            f"app.enqueue_many({action}, ({typed.ARGUMENTS if annotated else {}} for number in range({count})))"
        )
        return project.rate_of_one_tick(count)


def _cron_rate(bench, kind, count, own_functions):
    # Some task is due at every minute, and a tick waits for a slot that is moments away.
    if (second := time.time() % 60) > 48:
        time.sleep(60 - second)
    with bench.place(kind) as place:
        project = Project(place)
        slots = daily_slots(count)
        if own_functions:
            crons = {f"daily_{number}": f"{slot.minute} {slot.hour} * * *" for number, slot in enumerate(slots)}
            project.write_app("".join(_function(name, False, f"cron={text!r}") for name, text in crons.items()))
            project.tick("run")  # stores the declarations
            project.forget_runs()  # of the slot that was due in that very minute
            project.move_slots(dict(zip(crons, slots, strict=True)))
        else:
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
