"""Looks at a campaign from outside while it goes on: at its processes, and at what `status` says of stuck work."""

import contextlib
import os
import threading
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from tests.faults.campaign.evidence import Load, StatusSample, Stuck
from tests.faults.campaign.jobs import JOBS, make_app
from tick.errors import Unavailable
from tick.store import tables

_LATE_AFTER = 2
_EVERY = 0.5


def _sockets(pid):
    count = 0
    with contextlib.suppress(OSError):
        for descriptor in os.scandir(f"/proc/{pid}/fd"):
            count += os.readlink(descriptor).startswith("socket:")
    return count


def _stuck_rows(engine, late):
    """By name and version, so that a row found twice was stuck all the while."""
    task, run = tables.task.c, tables.run.c
    unhurried = [name for name, job in JOBS.items() if "rate" in job.options]  # waiting is what a rate is for
    waiting = task.hold.is_(None) & task.token.is_(None) & (task.mode == "auto") & task.action.not_in(unhurried)
    running = sa.select(run.task_id).where(run.status == "running", run.action == "stuck", run.started_at < late)
    reason = sa.case(
        (task.hold.in_(["given_up", "set_aside"]), task.hold),
        (task.hold == "failed", "abandoned"),
        (waiting & (task.next_run_at < late), "overdue"),
        ((task.claimed_at < late) & task.id.in_(running), "overlong"),
    )
    with engine.connect() as connection:
        query = sa.select(task.name, task.version, task.action, reason).where(reason.is_not(None))
        return {(name, version): Stuck(action, why) for name, version, action, why in connection.execute(query)}


class Watch(contextlib.ExitStack):
    def __init__(self, fleet):
        super().__init__()
        self._fleet, self._ended = fleet, threading.Event()
        self.loads, self.statuses = [], []
        self._app = self.enter_context(contextlib.closing(make_app(JOBS, fleet.database.url, late_after=_LATE_AFTER)))
        self.look_at_status()  # this opens the database before any fault
        for look, pause in ((self._look_at_processes, _EVERY), (self.look_at_status, 3 * _EVERY)):
            thread = threading.Thread(target=self._repeat, args=(look, pause))
            thread.start()
            self.callback(thread.join)
            self.callback(self._ended.set)

    def _repeat(self, look, pause):
        while not self._ended.wait(pause):
            look()

    def _look_at_processes(self):
        for host in self._fleet.hosts:
            ticks = [tick for tick in self._fleet.awake() if tick.host is host]
            workers = sum(len(tick.workers()) for tick in ticks)
            connections = max((_sockets(tick.pid) for tick in ticks), default=0)
            self.loads.append(Load(host.name, datetime.now(UTC), workers, connections))

    def look_at_status(self):
        engine, late = self._fleet.database.engine, datetime.now(UTC) - timedelta(seconds=_LATE_AFTER + 0.1)
        with contextlib.suppress(sa.exc.DBAPIError, Unavailable):
            before = _stuck_rows(engine, late)
            verdict = self._app.admin.status()
            throughout = {before[key] for key in before.keys() & _stuck_rows(engine, late).keys()}
            self.statuses.append(StatusSample(throughout, verdict.healthy, verdict.problems))
