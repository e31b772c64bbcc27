"""One campaign on one database: set the work, inject the faults, let things settle, and check."""

import contextlib
import os
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from random import Random

import sqlalchemy as sa

from tests.faults.campaign import evidence, faults
from tests.faults.campaign.checker import Violation, check
from tests.faults.campaign.fleet import HOSTS, Fleet, wrong_clock
from tests.faults.campaign.jobs import JOBS, make_app
from tests.support.servers import Missing, Servers, plain_engine, wait_for
from tick.store import tables

KINDS = ("sqlite", "postgresql", "pgbouncer", "mariadb", "myisam", "mysql", "mysql57")
_WAVES_A_SECOND = 2


@dataclass(frozen=True)
class Plan:
    """The seed fixes the faults, their order and their lengths. What each one meets is up to the machine."""

    seed: int
    faults: int
    one_offs: int
    seconds: float
    only: tuple = ()  # these faults instead of all
    sabotage: str | None = None
    settle_within: float = 90


@dataclass(frozen=True)
class Result:
    faults: Counter
    evidence: evidence.Evidence
    violations: list

    @property
    def statuses(self):
        return Counter(run.status for run in self.evidence.runs)


@contextlib.contextmanager
def _own_database(kind, folder):
    """A URL and its server, which is durable and may be killed."""
    if kind == "sqlite":
        yield f"sqlite:///{folder}/tick.db", None
        return
    wrong_clock(0)  # if it is missing, say so before anything starts
    with Servers(durable=True) as servers:
        server = servers.get("mariadb" if kind == "myisam" else kind)
        yield server.create_database(), server


def run(kind, folder, plan):
    if not hasattr(os, "pidfd_open"):
        raise Missing("the campaign needs Linux, and a Python that was built with os.pidfd_open")
    with _own_database(kind, folder) as (url, server):
        return _run(kind, url, server, folder, plan)


def _run(kind, url, server, folder, plan):
    (folder / "tick.toml").touch(0o600)
    engine = plain_engine(url, poolclass=sa.NullPool)
    owed = _enqueue(kind, url, engine, plan)
    with Fleet(folder, url, server, plan.sabotage) as fleet:
        fleet.begin()
        owed |= wait_for(lambda: _declared(engine), 60)
        landed = _inject(fleet, dict.fromkeys(plan.only, 1) or faults.weights(kind), plan)
        due_by = max(datetime.now(UTC), *filter(None, (row.next_run_at for row in owed.values() if not row.cron)))
        with contextlib.suppress(AssertionError):  # the checker says what did not settle
            wait_for(lambda: _caught_up(engine, due_by), plan.settle_within)
        fleet.retire()
        with contextlib.suppress(AssertionError):
            wait_for(lambda: _recovered(engine, fleet), 30)
            wait_for(lambda: not evidence.processes_in(folder), 10)
        found = evidence.gather(engine, folder, JOBS, owed, due_by)
        return Result(landed, found, check(found) + [Violation("crash", crash) for crash in fleet.crashes()])


def _enqueue(kind, url, engine, plan):
    """The one-offs fall due in waves, for as long as the faults go on."""
    waves = round(plan.seconds * _WAVES_A_SECOND)
    with contextlib.closing(make_app(JOBS, url)) as app:
        app.init("MyISAM" if kind == "myisam" else None)
        start = time.time() + 1
        for wave in range(waves):
            at = datetime.fromtimestamp(start + wave / _WAVES_A_SECOND, UTC)
            for name, job in JOBS.items():
                before, after = (round(plan.one_offs * job.share * n / waves) for n in (wave, wave + 1))
                if after > before:
                    app.enqueue_many(name, [None] * (after - before), at=at)
    return evidence.task_rows(engine)


def _declared(engine):
    """The recurring tasks, once the first ticks have made them all."""
    names = [name for name, job in JOBS.items() if not job.share] + [f"per_host@{host}" for host in HOSTS]
    rows = evidence.task_rows(engine, tables.task.c.name.in_(names))
    return len(rows) == len(names) and rows


def _inject(fleet, weights, plan):
    """Faults overlap. One that finds nothing to hit does not count, and another is dealt in its place."""
    random = Random(plan.seed)
    deck, landed = faults.deal(weights, random), Counter()
    with ThreadPoolExecutor(64) as pool:
        while wanted := plan.faults - landed.total():
            started = []
            for _ in range(wanted):
                time.sleep(random.uniform(0, 2 * plan.seconds / plan.faults))
                fault = next(deck)
                started.append((fault.__name__, pool.submit(fault, fleet, Random(random.random()))))
            hits = [name for name, outcome in started if outcome.result()]
            if not hits and wanted > 3:
                raise AssertionError(f"no tick is working: see {fleet.folder}/ticks.log")
            landed.update(hits)
    return landed


def _caught_up(engine, due_by):
    """Also pauses each interval task that has caught up, because lost tasks wait for a tick with empty hands."""
    task, run = tables.task.c, tables.run.c
    slot = sa.func.coalesce(task.slot_at, task.next_run_at)
    time.sleep(0.2)
    try:
        followed = evidence.rows(engine, tables.run, run.task == "child", run.scheduled_for > due_by)
        followed += evidence.task_rows(engine, task.name.in_(["parent", "child"]), task.hold == "given_up")
        done = [task.every_seconds > 0, task.parent.is_(None), task.mode == "auto", slot > due_by]
        done += [] if followed else [task.name != "parent"]
        for name in evidence.task_rows(engine, *done):
            with engine.begin() as connection:
                pause = tables.task.update().where(task.name == name)
                connection.execute(pause.values(mode="paused", version=task.version + 1))
        return followed and not evidence.task_rows(engine, task.hold.is_(None), slot <= due_by)
    except sa.exc.OperationalError:  # PgBouncer is slow to notice that its server is back
        return False


def _recovered(engine, fleet):
    """Ticks go on for as long as there is a dead tick's lease for them to clear away."""
    if not evidence.rows(engine, tables.lease) and not evidence.rows(engine, tables.lock):
        return True
    fleet.start(fleet.hosts[0], "--once", "--budget", "1s").wait(60)
    return False
