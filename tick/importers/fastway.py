"""Brings over Fastway's tasks, counts and history. The tasks run once an app registers actions of the same names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from hashlib import blake2b
from typing import Any

from tick.admin.commands import Admin
from tick.admin.editing import Editor
from tick.config import options
from tick.errors import Conflict, Invalid
from tick.importers import fastway_source as source
from tick.importers.errors import refuse_if_any
from tick.model import Changes, Run, Status, Task, Values
from tick.registry import BUILT_IN
from tick.schedule.cron import Cron
from tick.schedule.series import INSTANT
from tick.store import idle_check, meta, runs, tasks
from tick.store.database import Tx, writing
from tick.tasks import rows
from tick.workers.capture import clip

HOST = "fastway"

_STATUSES = {"success": Status.OK.value, "error": Status.FAILED.value, "running": Status.LOST.value}
_TAKEN = "imported:fastway"  # which names have come over; history cannot say, since it is pruned
_ERROR_LIMIT = 2000


@dataclass(frozen=True)
class Item:
    values: Values
    state: Changes
    edits: Values  # what a person chose in Fastway, and a later declaration must not undo


@dataclass(frozen=True)
class Contents:
    items: list[Item]
    history: list[Run]


def read(url: str, zone: str, output_limit: int) -> Contents:
    task_rows, log_rows = source.fetch(url)
    contents, mistakes = Contents([], []), []
    for row in task_rows:
        try:
            contents.items.append(_item(row, zone))
        except Invalid as error:
            mistakes.append(f"system_scheduler id {row['id']} ({row['task_name']!r:.60}): {error}")
    for row in log_rows:
        try:
            contents.history.append(_run(row, output_limit))
        except Invalid as error:
            mistakes.append(f"scheduler_log, {row['task_name']!r:.60} at {row['started_at']!s:.40}: {error}")
    refuse_if_any(mistakes)
    return contents


def _names(row: Mapping[str, Any]) -> tuple[str, str | None]:
    """The task's name here, and its plugin."""
    task, plugin = source.text(row, "task_name").strip(), source.text(row, "plugin_name").strip()
    if not task:
        raise Invalid("task_name is empty")
    if plugin.lower() in ("system", ""):
        return options.parse_option("name", task), None
    return options.parse_option("name", f"{plugin}.{task}"), plugin


def _status(row: Mapping[str, Any], column: str) -> str | None:
    if (result := source.word(row, column)) and result not in _STATUSES:
        raise Invalid(f"{column} {result!r:.40} is not one of {', '.join(_STATUSES)}")
    return _STATUSES.get(result)


def _schedule(row: Mapping[str, Any], zone: str) -> Values:
    kind = source.word(row, "schedule_type")
    if kind == "interval":
        return options.clean({"every": source.number(row, "interval_seconds"), "after_finish": True})
    if kind != "cron":
        raise Invalid(f"schedule_type {kind!r:.40} is neither interval nor cron")
    if not source.word(row, "cron_expr"):
        raise Invalid("schedule_type is cron, but cron_expr is empty")
    return options.clean({"cron": source.text(row, "cron_expr"), "timezone": zone})


def _item(row: Mapping[str, Any], zone: str) -> Item:
    name, plugin = _names(row)
    if name in BUILT_IN:
        raise Invalid(f"{name} is the name of one of tick's built-in actions; rename the task in Fastway first")
    schedule = _schedule(row, zone)
    mode = {} if source.flag(row, "enabled") else {"mode": "disabled"}
    labels = options.clean({key: source.text(row, key) for key in ("description", "category")})
    status, last_run = _status(row, "last_result"), source.time(row, "last_run")
    state: Changes = {
        "run_count": source.number(row, "run_count"),
        "fail_count": source.number(row, "fail_count"),
        "streak": int(status == Status.FAILED),
        "last_status": status,
        "last_run_at": last_run,
        "last_success_at": last_run if status == Status.OK else None,
        "last_error": source.text(row, "last_error")[:_ERROR_LIMIT] or None,
    }
    if (next_run := source.time(row, "next_run")) and _is_slot(schedule, next_run):
        state |= {"next_run_at": next_run, "slot_at": None}
    values = {"name": name, "action": name, "plugin": plugin} | labels | schedule | mode
    given = {key: value for key, value in values.items() if value is not None}
    return Item(given, state, (schedule if source.flag(row, "user_modified") else {}) | mode)


def _is_slot(schedule: Values, time: datetime) -> bool:
    return "every" in schedule or Cron(schedule["cron"], schedule["timezone"]).next_after(time - INSTANT) == time


def _run(row: Mapping[str, Any], output_limit: int) -> Run:
    name, _ = _names(row)
    started, finished = source.time(row, "started_at"), source.time(row, "finished_at")
    if not started:
        raise Invalid("started_at is empty")
    duration = (finished - started).total_seconds() if finished else None
    if source.word(row, "duration_ms"):
        duration = source.number(row, "duration_ms") / 1000
    return Run._make([None] * len(Run._fields))._replace(
        task=name,
        action=name,
        status=_status(row, "result") or Status.LOST.value,
        trigger="import",
        host=HOST,
        attempt=1,
        scheduled_for=started,
        started_at=started,
        duration=duration,
        merged=0,
        passed=0,
        output=clip(source.text(row, "output"), output_limit) or None,
        error=clip(source.text(row, "error_message"), output_limit) or None,
    )


def store(admin: Admin, contents: Contents, *, dry_run: bool = False) -> Contents:
    """Writes what has not come over before, all or none, and returns that part."""
    db, now = admin.context.db, admin.now()
    taken = set(idle_check.read_meta(db).get(_TAKEN, "").split())
    stored = tasks.named(db, [item.values["name"] for item in contents.items])
    items = [i for i in contents.items if i.values["name"] not in stored or _mark(i.values["name"]) not in taken]
    history = [run for run in contents.history if _mark(run.task) not in taken]
    new = [item for item in items if item.values["name"] not in stored]
    prepared = Editor(admin.context).new_rows([item.values for item in new], lambda index: new[index].values["name"])
    inserts = [row | item.state | {"declared": _declared(admin, item)} for item, row in zip(new, prepared, strict=True)]
    known = [(stored[item.values["name"]], item) for item in items if item.values["name"] in stored]
    updates = [(task, _joined(admin, task, item, now)) for task, item in known]
    taken |= {_mark(name) for name in {*(item.values["name"] for item in items), *(run.task for run in history)}}
    if (items or history) and not dry_run:
        _write(db, inserts, updates, history, " ".join(sorted(taken)))
    return Contents(items, history)


def _mark(name: str) -> str:
    return blake2b(name.encode(), digest_size=8).hexdigest()


def _declared(admin: Admin, item: Item) -> str:
    """Where a row differs from this, it counts as edited; so this is the task without what a person chose."""
    values = rows.complete(admin.context, item.values, None)
    return options.dump_json({key: value for key, value in values.items() if key not in item.edits})


def _joined(admin: Admin, task: Task, item: Item, now: datetime) -> Changes:
    """The changes to a task that the app declared before the import. What has happened here since is newer."""
    if task.action != item.values["action"] or task.one_off:
        raise Conflict(f"nothing was imported: a different task named {task.name} exists; remove it first")
    values = options.merge(options.merge(rows.readable_values(task), item.edits), rows.edits(task))
    changes = rows.revised(admin.context, task, values, now) if item.edits and not task.hold else {}
    latest = {key: value for key, value in item.state.items() if key.startswith("last_") and not task.last_run_at}
    return changes | latest | {key: getattr(task, key) + item.state[key] for key in ("run_count", "fail_count")}


@writing
def _write(
    tx: Tx, inserts: Sequence[Changes], updates: Sequence[tuple[Task, Changes]], history: Sequence[Run], taken: str
) -> None:
    if not tasks.update(tx, updates):
        raise Conflict("a tick changed the tasks meanwhile; use `tick pause --all --wait` and import again")
    tasks.insert(tx, inserts)
    runs.add(tx, history)
    meta.put(tx, _TAKEN, taken)
