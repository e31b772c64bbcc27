"""Rows as ticks leave them, for tests that need many or old ones."""

import json
from datetime import timedelta

from tick.model import Run
from tick.store import runs, tasks


def fail(app, names, action="deliver", error="ConnectError: refused", ago=0, params=None):
    """One-offs that failed for good `ago` hours ago."""
    at = app.admin.now() - timedelta(hours=ago)
    row = {"action": action, "hold": "failed", "last_error": error, "params": params and dumps(params)}
    row |= dict.fromkeys(("next_run_at", "held_since", "slot_at", "last_run_at"), at)
    tasks.insert(app.open().db, [row | {"name": name, "attempts": 2, "retried": 2, "streak": 1} for name in names])


def record(app, *many):
    """Runs with these fields, a second apart and oldest first."""
    start = app.admin.now() - timedelta(seconds=len(many))
    blank = dict.fromkeys(Run._fields) | {"task": "t", "action": "a", "trigger": "cron", "host": "h", "status": "ok"}
    blank |= {"attempt": 1, "merged": 0, "passed": 0, "scheduled_for": start}
    rows = [blank | {"started_at": start + timedelta(seconds=at)} | fields for at, fields in enumerate(many)]
    runs.add(app.open().db, [Run(**row | {"params": row["params"] and dumps(row["params"])}) for row in rows])


def dumps(params):
    return json.dumps(params, ensure_ascii=False, separators=(",", ":"))
