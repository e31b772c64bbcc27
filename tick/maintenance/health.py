"""Is everything fine, and if not, why? `tick status`, /health and alerts all go by this one judgement."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime

from tick.maintenance import failing, ticking, waiting
from tick.maintenance.findings import Finding, Snapshot
from tick.maintenance.ticking import REGULAR_TRIGGERS
from tick.model import Host, Problem
from tick.tasks.context import Context

__all__ = ["KINDS", "REGULAR_TRIGGERS", "Verdict", "judge"]

KINDS = (
    *("no_tick", "host_stopped", "paused", "sparse", "import", "host_full", "no_workers", "channel", "pruning"),
    *(
        "declaration",
        "failing",
        "overlong",
        "invalid",
        "given_up",
        "set_aside",
        "abandoned",
        "overdue",
        "unknown_action",
    ),
)


@dataclass(frozen=True)
class Verdict:
    now: datetime
    findings: list[Finding]
    hosts: list[Host]
    paused_since: datetime | None
    silenced_until: datetime | None

    @property
    def problems(self) -> list[Problem]:
        return [finding.problem for finding in self.findings]

    @property
    def healthy(self) -> bool:
        return not any(problem.serious for problem in self.problems)


def judge(context: Context, *, alerting: bool = False, ticks_only: bool = False) -> Verdict:
    """`ticks_only` reads no task. `alerting` leaves out the warnings that are slow to find and never alerted."""
    seen = Snapshot.take(context)
    paused, silenced = seen.time("paused"), seen.time("silenced")
    findings = [*ticking.of_triggers(seen), *ticking.of_import(context, seen), *ticking.of_notes(seen)]
    if paused:
        message = f"everything has been paused for {seen.since(paused)}"
        findings.append(Finding(Problem("paused", "", message, serious=paused < seen.late)))
    if not ticks_only:
        findings += failing.of_declarations(seen)
        findings += failing.of_tasks(context, seen)
        findings += failing.of_one_offs(context, seen, only_if_recent=alerting)
        if not paused:
            findings += waiting.of_due_work(context, seen)
        if not alerting:
            findings += ticking.of_sparseness(context, seen)
    # Pages and alerts show only the first so many, and a thousand of one kind must not push out one of another.
    sizes = Counter(finding.problem.kind for finding in findings)
    findings.sort(key=lambda finding: (not finding.problem.serious, sizes[finding.problem.kind]))
    return Verdict(seen.now, findings, seen.hosts, paused, silenced if silenced and silenced > seen.now else None)
