"""One campaign on one database: set the work, inject the faults, let things settle, and check."""

import contextlib
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from random import Random

import sqlalchemy as sa

from tests.faults.campaign import databases, evidence, faults
from tests.faults.campaign.checker import Violation, check
from tests.faults.campaign.evidence import Stuck, Watched
from tests.faults.campaign.fleet import HOSTS, Fleet, wrong_clock
from tests.faults.campaign.jobs import JOBS, RELEASE, make_app
from tests.faults.campaign.watch import Watch
from tests.support.servers import Missing, wait_for
from tests.support.triggers import refuse
from tick.store import tables

_WAVES_A_SECOND = 2
_WAVES_TO_A_BURST = 10 * _WAVES_A_SECOND


@dataclass(frozen=True)
class Plan:
    """The seed fixes the faults, their order and their lengths. What each one meets is up to the machine."""

    seed: int
    faults: int
    one_offs: int
    seconds: float
    only: tuple = ()  # these faults instead of all
    sabotage: str | None = None
    settle_within: float = 180


@dataclass(frozen=True)
class Result:
    faults: Counter
    evidence: evidence.Evidence
    violations: list

    @property
    def statuses(self):
        return Counter(run.status for run in self.evidence.runs)


def run(kind, folder, plan):
    if sys.platform != "linux":
        raise Missing("the campaign needs Linux")
    if kind != "sqlite":
        wrong_clock(0)  # if it is missing, say so before anything starts
    with databases.own(kind, folder) as database:
        owed = _enqueue(database, plan)
        with Fleet(folder, database, plan.sabotage) as fleet:
            return _run(fleet, owed, plan)


def _run(fleet, owed, plan):
    folder, engine = fleet.folder, fleet.database.engine
    fleet.begin()
    owed |= wait_for(lambda: _declared(engine), 60)
    began = datetime.now(UTC)
    with Watch(fleet) as watch:
        landed = _inject(fleet, dict.fromkeys(plan.only, 1) or faults.weights(fleet.database.kind), plan)
        wait_for(lambda: any(Stuck("stuck", "overdue") in sample.stuck for sample in watch.statuses), 60)
        (folder / RELEASE).touch()
        due_by = max(datetime.now(UTC), *filter(None, (row.next_run_at for row in owed.values() if not row.cron)))
        with contextlib.suppress(AssertionError):  # the checker says what did not settle
            wait_for(lambda: _caught_up(engine, due_by), plan.settle_within)
        fleet.retire()
        with contextlib.suppress(AssertionError):
            wait_for(lambda: _recovered(engine, fleet), 60)
            wait_for(lambda: not evidence.processes_in(folder), 30)
        watch.look_at_status()
    owed |= {row.task: fleet.enqueued[row.task] for row in evidence.rows(engine, databases.order)}
    found = evidence.gather(engine, folder, JOBS, owed, due_by)
    watched = Watched(began, fleet.outages, watch.loads, watch.statuses)
    found = replace(found, entries=evidence.rows(engine, databases.entry), watched=watched)
    return Result(landed, found, check(found) + [Violation("crash", crash) for crash in fleet.crashes()])


def _enqueue(database, plan):
    """The one-offs fall due in waves, for as long as the faults go on."""
    waves = round(plan.seconds * _WAVES_A_SECOND)
    with contextlib.closing(make_app(JOBS, database.url)) as app:
        app.init(None if database.rolls_back else "MyISAM")
        _refuse_writes(database.engine)
        start = time.time() + 1
        for wave in range(waves):
            at = datetime.fromtimestamp(start + wave / _WAVES_A_SECOND, UTC)
            for name, job in JOBS.items():
                before, after = (round(plan.one_offs * job.share * n / waves) for n in (wave, wave + 1))
                count = after - before + (0 if wave % _WAVES_TO_A_BURST else job.burst)
                if count and (database.rolls_back or not job.entries):
                    app.enqueue_many(name, [None] * count, at=at)
    return evidence.task_rows(database.engine)


def _refuse_writes(engine):
    refused = {job.refused: name for name, job in JOBS.items()}
    refuse(engine, "INSERT", "tick_run", f"NEW.action = '{refused['result']}' AND NEW.result IS NOT NULL")
    refuse(engine, "DELETE", "tick_task", f"OLD.action = '{refused['end']}'")


def _declared(engine):
    """The recurring tasks, once the first ticks have made them all."""
    names = [name for name, job in JOBS.items() if not job.one_off] + [f"per_host@{host}" for host in HOSTS]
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
