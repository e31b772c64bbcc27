"""Tasks and runs as plain data, the same for the CLI and the API. Stored secrets are masked here."""

import json
import re
from contextlib import suppress
from dataclasses import asdict
from datetime import datetime, timedelta
from typing import Any

from tick.config.options import OPTIONS
from tick.config.urls import mask_url
from tick.errors import Invalid
from tick.maintenance.health import Verdict
from tick.model import Report, Run, Spec, Task
from tick.registry import NEEDS_PERMISSION
from tick.schedule import slots
from tick.tasks import rows

MASK = "***"
_SECRET_MAPPINGS = ("env", "headers")


def iso(time: datetime | None) -> str | None:
    return time.isoformat() if time else None


def masked(action: str, params: Any) -> Any:
    if action not in NEEDS_PERMISSION or not isinstance(params, dict):
        return params
    hidden = {key: dict.fromkeys(params[key], MASK) for key in _SECRET_MAPPINGS if isinstance(params.get(key), dict)}
    return params | hidden | ({"url": _mask_url(params["url"])} if isinstance(params.get("url"), str) else {})


def _mask_url(url: str) -> str:
    # A web address may hold an @ after a port, where a database's would hold a password.
    found = re.match(r"(?s)([^/]*//[^/?#]*)(.*)", url)
    return mask_url(found[1]) + mask_url(found[2].replace("@", "\0")).replace("\0", "@") if found else url


def unmasked(action: str, params: Any, stored: Any) -> Any:
    """Parameters that were read masked and sent back keep the secrets that the masks stand for."""
    if action not in NEEDS_PERMISSION or not isinstance(params, dict) or not isinstance(stored, dict):
        return params
    params = dict(params)
    for key in _SECRET_MAPPINGS:
        if isinstance(params.get(key), dict) and isinstance(stored.get(key), dict):
            params[key] = {k: stored[key].get(k, v) if v == MASK else v for k, v in params[key].items()}
    if isinstance(stored.get("url"), str) and params.get("url") == _mask_url(stored["url"]):
        params["url"] = stored["url"]
    return params


def _loaded(text: str | None, action: str = "") -> Any:
    try:
        return masked(action, json.loads(text, parse_constant=str)) if text else None
    except (TypeError, ValueError, RecursionError):
        return MASK if action in NEEDS_PERMISSION else str(text)


def state(task: Task) -> str:
    """One word: running, paused, disabled, invalid, given_up, retired, template, waiting, retrying or scheduled."""
    if task.token:
        return "running"
    if task.hold and task.hold not in ("waiting", "template"):
        return task.hold
    return task.mode if task.mode != "auto" else task.hold or ("retrying" if task.attempts else "scheduled")


def task_view(task: Task, zone: str, defaults: dict[str, Any] | None = None) -> dict[str, Any]:
    """Every option under its own name, except that `every` is `every_seconds`; then how the task stands."""
    values = (defaults or {}) | rows.readable_values(task._replace(params=None))
    view = {name: values.get(name, option.default) for name, option in OPTIONS.items() if name not in ("at", "every")}
    params = _loaded(task.params, task.action)
    source = params if task.action == "command" else _loaded(task.declared)
    schedule = "Invalid"
    with suppress(Invalid):
        spec = Spec(**values)
        schedule = slots.describe(spec) if spec.one_off == task.one_off else schedule
    runs_next = task.mode == "auto" and not task.hold
    return view | {
        "name": task.name,
        "action": task.action,
        "params": params or {},
        "command": source.get("command") if isinstance(source, dict) else None,
        "cron": task.cron,
        "every_seconds": task.every_seconds,
        "timezone": task.timezone or zone,
        "schedule": schedule,
        "state": state(task),
        "paused": task.mode != "auto",
        "problem": task.problem,
        "next_run_at": iso(task.next_run_at) if runs_next or task.one_off else None,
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


def run_view(run: Run) -> dict[str, Any]:
    return {
        "id": run.id,
        "task": run.task,
        "action": run.action,
        "params": _loaded(run.params, run.action) or {},
        "status": run.status,
        "trigger": run.trigger,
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
        "problems": report.problems,
        "paused": report.paused,
        "duration": report.duration,
    }
