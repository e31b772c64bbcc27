"""The tasks under test. Each writes what it does to a ledger, a file that owes nothing to tick or its database.

Some also insert entries into a table, in the transaction that completes their run or saves their checkpoint.
Every worker imports this module, so it imports little.
"""

import contextlib
import math
import os
import time
from dataclasses import dataclass, field
from urllib.parse import urlsplit
from zlib import crc32

from tick import Tick, current
from tick.errors import ClaimLost, RunFailed, Unavailable

LEDGER = "ledger.txt"
RELEASE = "release"
PLANNED_FAILURE = "failed on purpose"
DATABASE_FAILURE = "its own transaction failed"
_BEAT = 0.02


@dataclass(frozen=True)
class Job:
    options: dict = field(default_factory=dict)
    seconds: float = 0.0
    fails: float = 0.0  # the share of its attempts that fail
    share: float = 0.0  # of the one-offs
    burst: int = 0  # one-offs that fall due together, every ten seconds
    is_async: bool = False
    waits: bool = False  # it hangs until the file RELEASE exists
    entries: int = 0  # that it inserts: the last with `complete`, and each before it with a checkpoint
    refused: str | None = None  # what the database refuses to save: its "result" or its "end"

    @property
    def one_off(self):
        return bool(self.share or self.burst)


_RETRIED = {"retries": 2, "retry_delay": 0.1}

JOBS = {
    "quick": Job({"every": 1}),
    "brisk": Job({"every": 1}, is_async=True),
    "slow": Job({"every": 3}, seconds=1.6),  # outlasts its lease
    "overrunning": Job({"every": 1}, seconds=1.1),
    "hanging": Job({"every": 3, "timeout": 0.5}, seconds=math.inf),
    "catching_up": Job({"every": 1, "missed": "all"}, seconds=0.03),
    "at_most_once": Job({"every": 1, "on_lost": "skip"}, seconds=0.3),
    "flaky": Job({"every": 1, **_RETRIED}, seconds=0.05, fails=0.4),
    "minutely": Job({"cron": "* * * * *"}, seconds=0.1),
    "parent": Job({"every": 2}, seconds=0.1),
    "child": Job({"after": "parent"}, seconds=0.1),
    "per_host": Job({"every": 2, "hosts": "*"}, seconds=0.05),
    **{f"exclusive_{n}": Job({"every": 2, "group": "one", "limit": 1}, seconds=0.2) for n in range(2)},
    # The first three are quick, and so share batches.
    "message": Job(share=0.55),
    "notice": Job(share=0.2, is_async=True),
    "webhook": Job(_RETRIED, fails=0.4, share=0.03),
    "payment": Job({"on_lost": "skip"}, seconds=0.01, share=0.02),
    "export": Job({"group": "two", "limit": 2}, seconds=0.1, share=0.02),
    "fetch": Job({"concurrency": 10, **_RETRIED}, seconds=0.1, fails=0.2, share=0.15, is_async=True),
    "invoice": Job(_RETRIED, fails=0.3, share=0.02, entries=1),
    "statement": Job(_RETRIED, fails=0.15, share=0.01, entries=4),
    "throttled": Job({"rate": "10/s"}, burst=50),
    "long_poll": Job({"concurrency": 5, "timeout": 0.5}, seconds=math.inf, burst=3, is_async=True),
    "stuck": Job({"concurrency": 1, "warn_after": 1}, burst=9, waits=True),
    "garbled": Job(burst=2, refused="result"),
    "undeletable": Job(burst=2, refused="end"),
}

STAGED = {"closing": Job({"every": "365d"}, waits=True, entries=2), "yearly": Job({"every": "365d"})}
"""For races that a test brings about step by step."""


def _note(event):
    run = current()
    fields = (event, run.task, run.scheduled_for.isoformat(), run.attempt, os.environ["TICK_HOST"], time.monotonic())
    # One appending write a line, so the file's order is the true order of events in all processes.
    with open(LEDGER, "ab", buffering=0) as ledger:
        ledger.write(" ".join(map(str, fields)).encode() + b"\n")


def _maybe_fail(job, moment=""):
    if crc32(f"{current()!r}{moment}".encode()) / 2**32 < job.fails:
        raise RunFailed(PLANNED_FAILURE)


def _connect():
    url = os.environ["CAMPAIGN_URL"]
    if url.startswith("sqlite"):
        import sqlite3

        return sqlite3, lambda: sqlite3.connect(url.removeprefix("sqlite:///"), timeout=30)
    if url.startswith("postgresql"):
        import psycopg

        return psycopg, lambda: psycopg.connect(url, prepare_threshold=None, target_session_attrs="read-write")
    import pymysql

    parts = urlsplit(url)
    account = {"user": parts.username, "password": parts.password, "database": parts.path[1:]}
    return pymysql, lambda: pymysql.connect(host=parts.hostname, port=parts.port, ssl_disabled=True, **account)


def _insert_entries(job):
    run, (driver, connect) = current(), _connect()
    try:
        with contextlib.closing(connect()) as connection:
            for step in range(run.last_checkpoint or 0, job.entries):
                values = f"'{run.task}', '{run.scheduled_for.isoformat()}', {step}"
                connection.cursor().execute(f"INSERT INTO entry (task, slot, step) VALUES ({values})")
                if step == job.entries - 1:
                    run.complete(connection)
                else:
                    run.checkpoint(step + 1, connection=connection)
                _maybe_fail(job, f"before commit {step}")
                connection.commit()
                time.sleep(_BEAT)  # so that faults also meet runs that have committed and not yet ended
    except (driver.Error, ClaimLost, Unavailable) as error:
        raise RunFailed(f"{DATABASE_FAILURE}: {error}") from None


def _steps(job):
    """Does the job, and yields each time for which it is to sleep."""
    _note("start")
    until = time.monotonic() + job.seconds
    while time.monotonic() < until or (job.waits and not os.path.exists(RELEASE)):
        yield 5 * _BEAT if job.waits else _BEAT
        _note("beat")  # a run that is killed writes no end, but still shows how long it lived
    if job.entries:
        _insert_entries(job)
    _maybe_fail(job)
    _note("end")


def _action(job):
    def action():
        for seconds in _steps(job):
            time.sleep(seconds)
        return job.refused

    async def async_action():
        import asyncio

        for seconds in _steps(job):
            await asyncio.sleep(seconds)

    return async_action if job.is_async else action


def make_app(jobs, *url, **settings):
    app = Tick(*url, name="campaign", timezone="UTC", **settings)
    for name, job in jobs.items():
        app.task(name=name, **job.options)(_action(job))
    return app


app = make_app(JOBS)
staged = make_app(STAGED)
