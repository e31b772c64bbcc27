"""The checker's rules on getting the work done, within bounds, and on saying so when it is not."""

import re
from collections import defaultdict
from itertools import pairwise

from tests.faults.campaign.evidence import Stuck
from tests.faults.campaign.fleet import HOST_WORKERS, WORKERS

LONGEST_UNRUN = 30.0
"""Seconds. A frozen tick may hold a task for ten, and on SQLite the whole database; the rest allows for load."""

_FOR_EACH_LOSS = 10.0
_FEW_SECONDS = 3
_MOST_CONNECTIONS = 5  # one for each thread of a tick: its loop, saving, alerts, and the two that keep its lease
_WINDING_DOWN = 10.0  # seconds for which a tick that was frozen or cut off may have workers beside its successors'
_STARTS_HELD_UP = 20  # a rate applies at the claim, and a fault may hold a few claims back and then start them together


def unrun(evidence):
    """A task that is due every few seconds goes on being run, whatever hangs, is locked or cannot be saved."""
    if not (watched := evidence.watched):
        return
    starts = defaultdict(lambda: [watched.began])
    for execution in evidence.executions:
        starts[execution.attempt.task].append(execution.began)
    for name, row in evidence.owed.items():
        if not 0 < (row.every_seconds or 0) <= _FEW_SECONDS or row.hold or evidence.tasks.get(name, row).hold:
            continue
        losses = [run.started_at for run in evidence.runs if run.task == name and run.status == "lost"]
        times = sorted(starts[name])
        for start, end in pairwise([*times, evidence.due_by]):
            excused = sum(max((min(end, b) - max(start, a)).total_seconds(), 0) for a, b in watched.outages)
            # History dates a lost run by its claim, which comes a little before its start.
            excused += _FOR_EACH_LOSS * sum((start - at).total_seconds() < 2 and at < end for at in losses)
            if (gap := (end - start).total_seconds()) > LONGEST_UNRUN + excused:
                yield f"{name} did not run for {gap:.0f} s from {start}, of which faults explain {excused:.0f} s"


def overloaded(evidence):
    """A host keeps to `host_workers`, give or take one tick's race, and a tick to a few connections."""
    over_since = {}
    for load in evidence.watched.loads if evidence.watched else ():
        if load.workers <= HOST_WORKERS + WORKERS:
            over_since.pop(load.host, None)
        elif (load.at - over_since.setdefault(load.host, load.at)).total_seconds() > _WINDING_DOWN:
            yield f"{load} has had too many workers since {over_since[load.host]}"
        if load.connections > _MOST_CONNECTIONS:
            yield f"{load} has too many connections"


def too_fast(evidence):
    """Over any stretch of time, and across the hosts, no more runs start than the rate allows."""
    for action, job in evidence.jobs.items():
        if rate := job.options.get("rate"):
            a_second = int(rate.removesuffix("/s"))
            starts = sorted(e.began for e in evidence.executions if evidence.owed[e.attempt.task].action == action)
            ahead = 0.0
            for earlier, later in pairwise(starts):
                ahead = max(ahead + 1 - (later - earlier).total_seconds() * a_second, 0)
                if ahead > _STARTS_HELD_UP:
                    yield f"{action} was {ahead:.0f} starts ahead of its rate at {later}"
                    break


def untold(evidence):
    """Whatever is stuck, `status` names a task of that action, and the reason."""
    for sample in evidence.watched.statuses if evidence.watched else ():
        told = {Stuck(re.split("[:@]", problem.task or "")[0], problem.kind) for problem in sample.problems}
        summed_up = any(problem.kind == "overdue" and not problem.subject for problem in sample.problems)
        for stuck in sample.stuck:
            if sample.healthy or not (stuck in told or (summed_up and stuck.reason == "overdue")):
                yield f"status does not tell of {stuck}, only of {[problem.message for problem in sample.problems]}"


RULES = (unrun, overloaded, too_fast, untold)
