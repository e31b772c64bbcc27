"""The short form of the fault campaign, and the proof that its checker can fail.

TICK_TEST_SEED chooses other faults. The long form is `python -m tests.faults.campaign`.
"""

import inspect
import os
from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace

import pytest

from tests.faults.campaign import campaign, faults, sabotage
from tests.faults.campaign.checker import check
from tests.faults.campaign.jobs import JOBS
from tests.support.servers import Missing
from tick.store import claims

SEED = int(os.environ.get("TICK_TEST_SEED", "1"))


@pytest.fixture
def database(request):
    """Only the kind: a campaign makes its own, on a durable server that it is free to kill."""
    return request.param


def run(kind, folder, plan):
    try:
        return campaign.run(kind, folder, plan)
    except Missing as missing:
        pytest.skip(f"{kind}: {missing}")


@pytest.mark.databases(*campaign.KINDS)
def test_nothing_is_lost_or_doubled_under_faults(database, tmp_path):
    result = run(database, tmp_path, campaign.Plan(SEED, faults=20, one_offs=1000, seconds=8))
    assert result.violations == [], f"the ledger and the ticks' output are in {tmp_path}"
    assert result.faults.total() == 20
    assert result.statuses["ok"] > 900
    assert {run.action for run in result.evidence.runs} == set(JOBS)


def caught(database, folder, plan, rules):
    """A race is not met every time, so a sabotage gets a few campaigns in which to show."""
    for seed in range(SEED, SEED + 3):
        (folder / str(seed)).mkdir()
        result = run(database, folder / str(seed), replace(plan, seed=seed, settle_within=5))
        if rules & {violation.rule for violation in result.violations}:
            return True
    return False


@pytest.mark.databases("postgresql")
def test_the_checker_catches_a_tick_without_the_token_check(database, tmp_path):
    only = (faults.freeze_tick_past_recovery,)
    plan = campaign.Plan(SEED, faults=4, one_offs=200, seconds=3, only=only, sabotage="token")
    assert caught(database, tmp_path, plan, {"repeat"})


@pytest.mark.databases("myisam")
def test_the_checker_catches_a_lock_table_without_reread_and_version_check(database, tmp_path):
    # One-offs would keep the stalled tick busy, out of step with the slots that the others race for.
    plan = campaign.Plan(SEED, faults=6, one_offs=0, seconds=6, only=(faults.stall_locking,), sabotage="reread")
    assert caught(database, tmp_path, plan, {"repeat", "early"})


@pytest.mark.parametrize("name", sabotage.CUTS)
def test_each_sabotage_still_applies_to_the_source(name):
    source = inspect.getsource(claims)
    assert sabotage.cut(source, name) != source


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


@pytest.mark.databases("sqlite")
def test_every_rule_of_the_checker_objects_to_forged_evidence(database, tmp_path):
    result = run(database, tmp_path, campaign.Plan(SEED, faults=0, one_offs=100, seconds=4))
    assert result.violations == []
    for rule, forged in forgeries(result.evidence):
        assert rule in {violation.rule for violation in check(forged)}
