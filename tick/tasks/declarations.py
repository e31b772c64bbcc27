"""Keeps the task table in line with what an app, or one of its suppliers, declares."""

import time
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any

from tick.config import options
from tick.errors import BadSettings, Conflict, Invalid, TickError
from tick.model import EVERY_HOST, Changes, Hold, Spec, Synced, Task, Values
from tick.registry import fingerprint
from tick.store import bulk, check_in, database, idle_check, leases, meta, tasks
from tick.tasks import dependencies, per_host, rows
from tick.tasks.context import Context

Declarations = Mapping[str, Mapping[str, Any]]


def supplier_owner(context: Context, supplier: str) -> str:
    return f"{context.app}/{supplier}"[:180]


def note_problem(context: Context, owner: str, problems: list[str]) -> None:
    """Keeps what is wrong with an owner's declarations where `status` finds it."""
    meta.put(context.db, f"problem:{owner}", "; ".join(problems)[:2000] or None)


def sync_app(context: Context, version: str) -> Synced | None:
    """None if another tick is at it."""
    app = context.app or ""

    def work(synced: Synced, keep_lease: Callable[[], object]) -> None:
        _reconcile(context, app, context.registry.declarations, synced, keep_lease)
        kept = {supplier_owner(context, name) for name in context.registry.suppliers}
        known = {*tasks.owners(context.db), *(key.removeprefix("problem:") for key in idle_check.read_meta(context.db))}
        for owner in known:
            if owner.startswith(f"{app}/") and owner not in kept:
                _reconcile(context, owner, {}, synced, keep_lease)
                meta.put(context.db, f"applied:{owner}", None)
                note_problem(context, owner, [])

    return _alone(context, app, version, work)


def sync_now(context: Context) -> Synced:
    """Makes this code's declarations the newest, and writes them."""
    version = context.fingerprint()
    if not version or not context.app:
        raise BadSettings("there is no app to take declarations from; set `app` to module:attribute")
    check_in.see_fingerprint(context.db, context.app, version, database.now(context.db), as_newest=True)
    for _ in range(50):
        if synced := sync_app(context, version):
            return synced
        time.sleep(0.1)
    raise Conflict("another tick is writing this app's declarations; the next tick will take these")


def sync_supplier(context: Context, supplier: str, supplied: list[dict[str, Any]]) -> Synced | None:
    owner = supplier_owner(context, supplier)
    shared = context.registry.suppliers[supplier][1]
    version = fingerprint(supplied, context.settings.timezone)
    stored = idle_check.read_meta(context.db)
    if stored.get(f"applied:{owner}") == version and f"problem:{owner}" not in stored:
        return Synced()
    prefix = f"{shared['plugin']}." if shared.get("plugin") else ""
    declarations: dict[str, Values] = {}
    for item in supplied:
        name = prefix + str(item.get("name") or "").strip()
        if name == prefix or name in declarations:
            raise Invalid(f"it returned {f'two tasks named {name!r}' if name != prefix else 'a task without a name'}")
        action = prefix + item["action"] if prefix + item["action"] in context.registry.actions else item["action"]
        declarations[name] = shared | item | {"name": name, "action": action}
    return _alone(context, owner, version, lambda *rest: _reconcile(context, owner, declarations, *rest))


def _alone(
    context: Context, owner: str, version: str, work: Callable[[Synced, Callable[[], object]], None]
) -> Synced | None:
    db, synced = context.db, Synced()
    with leases.temporary(db, db.settings.lease) as token:
        if not leases.acquire(db, token, [f"sync:{owner}"]):
            return None
        meta.put(db, f"applied:{owner}", None)  # so that whoever comes after a crash starts over
        work(synced, lambda: leases.renew(db, token, db.settings.lease))
        note_problem(context, owner, synced.problems)
        if not synced.problems:
            meta.put(db, f"applied:{owner}", version)
    return synced


def _reconcile(
    context: Context, owner: str, declarations: Declarations, synced: Synced, keep_lease: Callable[[], object]
) -> None:
    db = context.db
    now = database.now(db)
    wanted = _parse(context, declarations, synced)
    in_use = meta.apps_in_use(db)
    templates = set()
    names = sorted({*wanted, *(t.name for t in tasks.owned_by(db, owner) if t.name not in declarations)})
    for page in bulk.chunks(names, tasks.PAGE):
        while True:
            step = Synced()
            stored = tasks.named(db, page)
            inserts, updates = [], []
            for name in page:
                task = stored.get(name)
                try:
                    if name in wanted:
                        changes = _declare(context, owner, task, wanted[name], declarations[name], in_use, now)
                    else:
                        changes = _retire(task, now) if task and task.owner == owner else {}
                except TickError as error:
                    step.problems.append(f"declared task {name}: {error}")
                    continue
                if not changes:
                    continue
                if EVERY_HOST in (changes.get("hosts"), task and task.hosts):
                    templates.add(name)
                if task is None:
                    inserts.append(changes)
                else:
                    updates.append((task, changes))
                new = task is None or task.hold == Hold.RETIRED
                retired = changes.get("hold") == Hold.RETIRED
                (step.registered if new else step.retired if retired else step.changed).append(name)
            keep_lease()
            tasks.insert(db, inserts, ignore=True)
            done = tasks.update(db, updates)
            for kind, found in vars(step).items():
                known = set(getattr(synced, kind))
                getattr(synced, kind).extend(item for item in found if item not in known)
            if done:
                break
    per_host.follow(context, templates, now)


def _parse(context: Context, declarations: Declarations, synced: Synced) -> dict[str, Values]:
    """The valid declarations. A task whose declaration is not stays as it was."""
    wanted: dict[str, Values] = {}
    specs: dict[str, Spec] = {}
    refused: dict[str, TickError] = {}
    for name, declaration in declarations.items():
        try:
            given = {key: value for key, value in declaration.items() if key != "command"}
            values = rows.complete(context, options.clean(given), None)
            if not (values.get("cron") or values.get("every") or values.get("after")):
                raise Invalid("it needs cron, every or after")
            spec = context.spec(values)
            rows.check_runnable(context, spec)
            wanted[values["name"]], specs[values["name"]] = values, spec
        except TickError as error:
            refused[name] = error
    refused |= dependencies.refusals(context, specs)
    synced.problems += [f"declared task {name}: {error}" for name, error in refused.items()]
    return {name: values for name, values in wanted.items() if name not in refused}


def _declare(
    context: Context,
    owner: str,
    task: Task | None,
    values: Values,
    declaration: Mapping[str, Any],
    apps_in_use: set[str],
    now: datetime,
) -> Changes:
    shown = {"command": declaration["command"]} if "command" in declaration else {}
    marks = {"owner": owner, "declared": options.dump_json(values | shown)}
    if task is None:
        return rows.new(context, values, now, whole_minute=True) | marks
    if task.owner != owner and task.hold != Hold.RETIRED:
        if task.owner and task.owner.partition("/")[0] in apps_in_use:
            raise Invalid(f"{task.owner} declares a task of that name too; rename one of them")
        if task.action != values["action"]:
            raise Invalid(f"a task of that name exists with the action {task.action}; remove or rename it")
    edits = rows.edits(task) if task.declared else {"mode": task.mode} if task.mode != "auto" else {}
    changes = rows.revised(context, task, options.merge(values, edits), now, whole_minute=True)
    return changes | {key: value for key, value in marks.items() if getattr(task, key) != value}


def _retire(task: Task, now: datetime) -> Changes:
    """The row stays, slot and all, so that a rollback finds it as it was. An edited one becomes the operator's."""
    if task.hold == Hold.RETIRED:
        return {}
    return {"owner": None} if rows.edits(task) else {"hold": Hold.RETIRED.value, "held_since": now}
