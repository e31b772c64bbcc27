"""What the checker is given: the ledger, the tables, the processes that are left, and what was seen meanwhile."""

import contextlib
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sa

from tests.faults.campaign.jobs import LEDGER
from tick.store import tables


class Attempt(NamedTuple):
    task: str
    slot: datetime
    number: int


@dataclass
class Execution:
    """One run, as the task itself told of it. `first` and `last` are lines of the ledger."""

    attempt: Attempt
    host: str
    began: datetime
    first: int
    last: int
    ended: bool = False


class Load(NamedTuple):
    host: str
    at: datetime
    workers: int
    connections: int  # the most that one of its ticks has


class Stuck(NamedTuple):
    action: str
    reason: str  # the kind of problem that `status` should report


class StatusSample(NamedTuple):
    stuck: set  # both before and after `status` was asked
    healthy: bool
    problems: list


class Watched(NamedTuple):
    began: datetime
    outages: list  # from when until when no host could use the database
    loads: list
    statuses: list


@dataclass(frozen=True)
class Evidence:
    jobs: dict  # by action
    owed: dict  # rows of tick_task by name, as each was before it first ran
    due_by: datetime  # whatever was due by then has had time to run
    executions: list
    runs: list
    tasks: dict  # rows of tick_task by name, at the end
    leftovers: list
    entries: tuple = ()  # the rows that tasks have inserted
    watched: Watched | None = None


def rows(engine, table, *conditions):
    with engine.connect() as connection:
        return connection.execute(sa.select(table).where(*conditions).order_by(*table.primary_key)).all()


def task_rows(engine, *conditions):
    return {row.name: row for row in rows(engine, tables.task, *conditions)}


def next_slot(row):
    return row.slot_at or row.next_run_at


def read_ledger(folder):
    path = folder / LEDGER
    epoch = time.time() - time.monotonic()  # a host's own calendar clock may be wrong
    executions, latest = [], {}
    for number, line in enumerate(path.read_text().splitlines() if path.exists() else []):
        event, task, slot, attempt, host, at = line.split()
        key = Attempt(task, datetime.fromisoformat(slot), int(attempt)), host
        if event == "start":
            latest[key] = Execution(*key, datetime.fromtimestamp(epoch + float(at), UTC), number, number)
            executions.append(latest[key])
        latest[key].last = number
        latest[key].ended |= event == "end"
    return executions


def processes_in(folder):
    """Ticks are started in the folder, and all that they start stays there, whoever becomes its parent."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "cwd").readlink() == folder.resolve():
                found.append(int(process.name))
    return found


def gather(engine, folder, jobs, owed, due_by):
    leftovers = [f"process {pid}" for pid in processes_in(folder)]
    leftovers += [f"{table.name} {row}" for table in (tables.lock, tables.lease) for row in rows(engine, table)]
    return Evidence(jobs, owed, due_by, read_ledger(folder), rows(engine, tables.run), task_rows(engine), leftovers)
