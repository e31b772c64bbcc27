"""The short form of the fault campaign, and each rule of its checker on forged evidence.

TICK_TEST_SEED chooses other faults. The long form is `python -m tests.faults.campaign`.
"""

import os
from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace

import pytest

from tests.faults.campaign import campaign, faults
from tests.faults.campaign.checker import check
from tests.faults.campaign.databases import KINDS
from tests.faults.campaign.jobs import JOBS
from tests.support.servers import Missing

SEED = int(os.environ.get("TICK_TEST_SEED", "1"))


@pytest.fixture
def database(request):
    """Only the kind: a campaign makes its own, on a durable server that it is free to kill."""
    return request.param


# To save time, PostgreSQL and MariaDB run only in their other set-ups.
@pytest.mark.databases(*(kind for kind in KINDS if kind not in ("postgresql", "mariadb")))
def test_nothing_is_lost_doubled_or_stuck_in_silence_under_faults(database, tmp_path):
    each_fault = len(faults.weights(database))
    try:
        result = campaign.run(database, tmp_path, campaign.Plan(SEED, each_fault, one_offs=1000, seconds=8))
    except Missing as missing:
        pytest.skip(f"{database}: {missing}")
    assert result.violations == [], f"the ledger and the ticks' output are in {tmp_path}"
    assert result.faults.total() == each_fault
    assert result.statuses["ok"] > 900
    expected = {name for name, job in JOBS.items() if not (job.entries and database == "myisam")}
    assert {run.action for run in result.evidence.runs} == expected


def changed(row, **values):
    return SimpleNamespace(**row._asdict() | values)


def forgeries(found):
    """For each rule, evidence that breaks it."""

    def execution(task):
        return next(e for e in found.executions if e.attempt.task.startswith(task) and e.ended)

    def with_executions(*more):
        return replace(found, executions=sorted([*found.executions, *more], key=lambda e: e.first))

    def without(gone):
        kept = [e for e in found.executions if (e.attempt.task, e.attempt.slot) != (gone.task, gone.slot)]
        runs = [run for run in found.runs if (run.task, run.scheduled_for) != (gone.task, gone.slot)]
        return replace(found, executions=kept, runs=runs)

    def with_row(action, **values):
        row = next(row for row in found.tasks.values() if row.action == action)
        return replace(found, tasks=found.tasks | {row.name: changed(row, **values)})

    def watching(**values):
        return replace(found, watched=found.watched._replace(**values))

    slow, exclusive, message = execution("slow"), execution("exclusive_0"), execution("message")
    yield "unrecorded", replace(found, runs=[run for run in found.runs if run.task != message.attempt.task])
    yield "unrecorded", replace(found, executions=[e for e in found.executions if e is not message])
    yield "overlap", with_executions(replace(slow, first=slow.first + 1))
    yield "limit", with_executions(replace(exclusive, attempt=execution("exclusive_1").attempt))
    yield "repeat", with_executions(replace(message, first=-2, last=-1))
    yield "repeat", replace(found, runs=[*found.runs, changed(found.runs[0], attempt=2)])
    yield "missing", without(message.attempt)
    yield "missing", without([e for e in found.executions if e.attempt.task == "quick"][1].attempt)
    yield "missing", replace(found, runs=[changed(run, status="lost") for run in found.runs])
    yield "missing", replace(found, due_by=found.due_by + timedelta(hours=1))
    yield "early", with_executions(replace(slow, began=slow.attempt.slot - timedelta(seconds=1)))
    yield "misplaced", with_executions(replace(execution("per_host@ash"), host="birch"))
    yield "dependency", replace(found, executions=[e for e in found.executions if e.attempt.task != "parent"])
    yield "dependency", replace(found, runs=[run for run in found.runs if run.task != "child"])
    yield "unexplained", replace(found, runs=[changed(run, status="timeout") for run in found.runs])
    yield "left_over", replace(found, runs=[changed(run, status="running") for run in found.runs])
    yield "unowed", replace(found, owed={name: row for name, row in found.owed.items() if name != message.attempt.task})
    yield "wrongly_held", with_row("long_poll", hold=None)
    yield "wrongly_held", with_row("quick", hold="set_aside")
    yield "entries", replace(found, entries=[*found.entries, found.entries[0]])
    yield "entries", replace(found, entries=[entry for entry in found.entries if entry.step != 3])
    yield "crowded", with_executions(*[execution("stuck")] * 2)
    yield "too_fast", replace(found, executions=[replace(e, began=slow.began) for e in found.executions])

    load, statuses = found.watched.loads[0], found.watched.statuses
    late = replace(slow, began=found.due_by + timedelta(hours=1), first=10**9, last=10**9)
    yield "unrun", with_executions(late)
    yield "overloaded", watching(loads=[load._replace(workers=11, at=at) for at in (load.at, late.began)])
    yield "overloaded", watching(loads=[load._replace(connections=6)])
    yield "untold", watching(statuses=[sample._replace(healthy=True) for sample in statuses])
    for kind in ("overdue", "set_aside", "abandoned"):
        silent = [sample._replace(problems=[p for p in sample.problems if p.kind != kind]) for sample in statuses]
        yield "untold", watching(statuses=silent)


@pytest.mark.databases("sqlite")
def test_every_rule_of_the_checker_objects_to_forged_evidence(database, tmp_path):
    result = campaign.run(database, tmp_path, campaign.Plan(SEED, faults=0, one_offs=500, seconds=4))
    assert result.violations == []
    for rule, forged in forgeries(result.evidence):
        assert rule in {violation.rule for violation in check(forged)}
