"""Tasks and runs as plain data, the same for the CLI and the API. Stored secrets are masked here."""

import json
from contextlib import suppress
from dataclasses import asdict
from datetime import datetime, timedelta
from typing import Any

from tick.config.options import OPTIONS
from tick.config.secrets import MASK, mask_params
from tick.errors import Invalid
from tick.maintenance.health import Verdict
from tick.model import Hold, Report, Run, Spec, Task
from tick.registry import NEEDS_PERMISSION
from tick.schedule import slots
from tick.tasks import rows, state
from tick.tasks.context import Context


def iso(time: datetime | None) -> str | None:
    return time.isoformat() if time else None


def _loaded(text: str | None, action: str = "") -> Any:
    has_secrets = action in NEEDS_PERMISSION
    try:
        value = json.loads(text, parse_constant=str) if text else None
    except (TypeError, ValueError, RecursionError):
        return MASK if has_secrets else str(text)
    return mask_params(value) if has_secrets and value else value


def task_view(context: Context, task: Task) -> dict[str, Any]:
    """Every option under its own name, except that `every` is `every_seconds`; then how the task stands."""
    values = rows.readable_values(task._replace(params=None))
    with suppress(Invalid):
        values = context.registry.defaults(task.action) | values
    view = {name: values.get(name, option.default) for name, option in OPTIONS.items() if name not in ("at", "every")}
    params = _loaded(task.params, task.action)
    source = params if task.action == "command" else _loaded(task.declared)
    schedule = "Invalid"
    with suppress(Invalid):
        spec = Spec(**values)
        schedule = slots.describe(spec) if spec.one_off == task.one_off else schedule
    has_failed = task.hold == Hold.FAILED
    has_next = not has_failed if task.one_off else task.mode == "auto" and not task.hold
    return view | {
        "name": task.name,
        "action": task.action,
        "params": params or {},
        "command": source.get("command") if isinstance(source, dict) else None,
        "cron": task.cron,
        "every_seconds": task.every_seconds,
        "timezone": task.timezone or context.db.can.timezone,
        "schedule": schedule,
        "state": state.of(task),
        "paused": task.mode != "auto",
        "problem": task.problem,
        "next_run_at": iso(task.next_run_at) if has_next else None,
        "failed_at": iso(task.next_run_at) if has_failed else None,
        "running_since": iso(task.claimed_at),
        "declared_by": task.owner,
        "edited": sorted(rows.edits(task)),
        "copy_of": task.parent,
        "run_count": task.run_count,
        "fail_count": task.fail_count,
        "failures_in_a_row": task.streak,
        "last_status": task.last_status,
        "last_run_at": iso(task.last_run_at),
        "last_success_at": iso(task.last_success_at),
        "last_error": task.last_error,
    }


def run_view(run: Run, retried_by: int | None = None) -> dict[str, Any]:
    return {
        "id": run.id,
        "task": run.task,
        "action": run.action,
        "params": _loaded(run.params, run.action) or {},
        "status": run.status,
        "trigger": run.trigger,
        "operator": run.operator,
        "host": run.host,
        "attempt": run.attempt,
        "scheduled_for": iso(run.scheduled_for),
        "started_at": iso(run.started_at),
        "finished_at": None if run.duration is None else iso(run.started_at + timedelta(seconds=run.duration)),
        "duration": run.duration,
        "lateness": max((run.started_at - run.scheduled_for).total_seconds(), 0),
        "merged": run.merged,
        "passed": run.passed,
        "retry_at": iso(run.retry_at),
        "retry_of": run.retry_of,
        "retried_by": retried_by,
        "progress": _loaded(run.progress),
        "output": run.output or "",
        "error": run.error,
        "result": _loaded(run.result),
    }


def verdict_view(verdict: Verdict) -> dict[str, Any]:
    return {
        "healthy": verdict.healthy,
        "now": iso(verdict.now),
        "problems": [asdict(problem) for problem in verdict.problems],
        "hosts": [
            {"host": h.host, "app": h.app or None, "trigger": h.trigger, "last_tick_at": iso(h.last_tick_at)}
            for h in verdict.hosts
        ],
        "paused_since": iso(verdict.paused_since),
        "silenced_until": iso(verdict.silenced_until),
    }


def report_view(report: Report) -> dict[str, Any]:
    return {
        "ok": report.ok,
        "total": report.total,
        "counts": report.counts,
        "failures": [run_view(run) for run in report.failures],
        "failed": report.failed,
        "problems": report.problems,
        "paused": report.paused,
        "duration": report.duration,
    }
