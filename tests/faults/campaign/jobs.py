"""The tasks under test. Each writes what it does to a ledger, a file that owes nothing to tick or its database."""

import os
import select
import time
from dataclasses import dataclass, field
from zlib import crc32

from tick import Tick, current
from tick.errors import RunFailed

LEDGER = "ledger.txt"
PLANNED_FAILURE = "failed on purpose"
_BEAT = 0.02

if "FAKETIME" in os.environ:  # libfaketime 0.9.10 fails the absolute monotonic sleep that Python's own uses
    time.sleep = lambda seconds: select.select([], [], [], seconds)


@dataclass(frozen=True)
class Job:
    options: dict = field(default_factory=dict)
    seconds: float = 0.0
    fails: float = 0.0  # the share of its attempts that fail
    share: float = 0.0  # of the one-offs


JOBS = {
    "quick": Job({"every": 1}),
    "brisk": Job({"every": 1}),
    "slow": Job({"every": 3}, seconds=1.6),  # outlasts its lease
    "overrunning": Job({"every": 1}, seconds=1.1),
    "catching_up": Job({"every": 1, "missed": "all"}, seconds=0.03),
    "at_most_once": Job({"every": 1, "on_lost": "skip"}, seconds=0.3),
    "flaky": Job({"every": 1, "retries": 2, "retry_delay": 0.1}, seconds=0.05, fails=0.4),
    "minutely": Job({"cron": "* * * * *"}, seconds=0.1),
    "parent": Job({"every": 2}, seconds=0.1),
    "child": Job({"after": "parent"}, seconds=0.1),
    "per_host": Job({"every": 2, "hosts": "*"}, seconds=0.05),
    **{f"exclusive_{n}": Job({"every": 2, "group": "one", "limit": 1}, seconds=0.2) for n in range(2)},
    "message": Job(share=0.93),
    "payment": Job({"on_lost": "skip"}, seconds=0.01, share=0.02),
    "webhook": Job({"retries": 2, "retry_delay": 0.1}, fails=0.4, share=0.03),
    "export": Job({"group": "two", "limit": 2}, seconds=0.1, share=0.02),
}


def _note(event):
    run = current()
    fields = (event, run.task, run.scheduled_for.isoformat(), run.attempt, os.environ["TICK_HOST"], time.monotonic())
    # One appending write a line, so the file's order is the true order of events in all processes.
    with open(LEDGER, "ab", buffering=0) as ledger:
        ledger.write(" ".join(map(str, fields)).encode() + b"\n")


def _action(job):
    def action():
        _note("start")
        until = time.monotonic() + job.seconds
        while time.monotonic() < until:
            time.sleep(_BEAT)
            _note("beat")  # a run that is killed writes no end, but still shows how long it lived
        if crc32(repr(current()).encode()) / 2**32 < job.fails:
            raise RunFailed(PLANNED_FAILURE)
        _note("end")

    return action


def make_app(jobs, *url, **settings):
    app = Tick(*url, name="campaign", timezone="UTC", **settings)
    for name, job in jobs.items():
        app.task(name=name, **job.options)(_action(job))
    return app


app = make_app(JOBS)
