"""Keeps the task table in line with what an app, or one of its suppliers, declares.

tick_meta holds for each such owner the fingerprint that was last `applied`, the names that are `pending` because they
were refused, and the `problem` with those. While the fingerprint stays the same, only pending and missing tasks are
written. Most ticks find none, so what writes is imported late.
"""

import json
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from typing import Any, NamedTuple

from tick.config.fingerprints import fingerprint
from tick.errors import BadSettings, Conflict, Invalid
from tick.model import Synced, Values
from tick.store import check_in, database, idle_check, plain_tasks
from tick.tasks import namesakes
from tick.tasks.context import Context

Declarations = Mapping[str, Mapping[str, Any]]

_NONE_RETIRED = " none retired"
_NAMESAKES = " namesakes"
_MOST_PENDING = 60_000  # characters, which MySQL's TEXT still holds


class InStep(NamedTuple):
    synced: Synced | None
    current: bool  # this code's declarations stand, so its suppliers are to be called


def supplier_owner(context: Context, supplier: str) -> str:
    return f"{context.app}/{supplier}"[:180]


def note_problem(context: Context, owner: str, problems: list[str]) -> None:
    """Keeps what is wrong with an owner's declarations where `status` finds it."""
    from tick.store import meta

    text = "; ".join(problems)
    if len(text) > 2000:
        text = f"{text[:1950]}… ({len(problems):,} in all)"
    meta.put(context.db, f"problem:{owner}", text.encode(errors="replace").decode().replace("\0", "") or None)


def keep_in_step(context: Context, version: str, now: datetime, *, newest: bool) -> InStep:
    """Writes whatever the table lacks of the app's declarations. Unless its code is the `newest`, they stand back."""
    app, declarations = context.app or "", _of_app(context)
    others, stored = namesakes.look(context, version, now), idle_check.read_meta(context.db)
    applied, synced = stored.get(f"applied:{app}", ""), None
    if newest:
        stranger = others.files and applied != version and not _has_any(context, app, declarations)
        retire = not (others.returned or stranger or (others.files and applied.endswith(_NONE_RETIRED)))
        if applied != (version if retire else version + _NONE_RETIRED):
            synced = sync_app(context, version, retire=retire)
        else:
            synced = _catch_up(context, app, applied, declarations, stored)
    elif others.returned and (missing := plain_tasks.missing(context.db, app, declarations)):
        synced = _take_back(context, app, declarations, missing)
    _note_namesakes(context, others.problem, stored)
    if others.problem:
        synced = synced or Synced()
        synced.problems.append(others.problem)
    return InStep(synced, newest or others.returned)


def _of_app(context: Context) -> Declarations:
    return {name.strip(): values for name, values in context.registry.declarations.items()}


def _has_any(context: Context, owner: str, declarations: Declarations) -> bool:
    names = {*declarations, *(old for each in declarations.values() for old in each.get("renamed_from", ()))}
    return plain_tasks.missing(context.db, owner, names) != names


def _note_namesakes(context: Context, problem: str | None, stored: Mapping[str, str]) -> None:
    noted = {key.removeprefix("problem:").removesuffix(_NAMESAKES) for key in stored if key.endswith(_NAMESAKES)}
    if problem or noted:
        from tick.store import meta

        # Once both projects have new names, no tick of the old one is left to end the problem.
        for app in noted - meta.apps_in_use(context.db):
            note_problem(context, app + _NAMESAKES, [])
        note_problem(context, f"{context.app}{_NAMESAKES}", [problem] if problem else [])


def sync_app(context: Context, version: str, *, retire: bool = True) -> Synced | None:
    """Writes all of the app's declarations. None if another tick is at it."""
    from tick.store import meta, tasks
    from tick.tasks import renaming
    from tick.tasks.declared_rows import Writer

    db, app = context.db, context.app or ""
    with _locked(context, app) as keep_lease:
        if not keep_lease:
            return None
        meta.put(db, f"applied:{app}", None)  # so that whoever comes after a crash starts over
        renaming.follow_actions(context, keep_lease)
        writer = Writer(context, app, _of_app(context), keep_lease, Synced())
        writer.write(retire=retire)
        kept = {supplier_owner(context, name) for name in context.registry.suppliers}
        known = {*tasks.owners(db), *(key.partition(":")[2] for key in idle_check.read_meta(db))}
        for owner in known - kept if retire else ():
            if owner.startswith(f"{app}/"):
                Writer(context, owner, {}, keep_lease, writer.synced).write()
                _record(context, owner, None, (), [])
        _record(context, app, version if retire else version + _NONE_RETIRED, writer.unsettled, writer.synced.problems)
        return writer.synced


def sync_now(context: Context) -> Synced:
    """Makes this code's declarations the newest, and writes them."""
    from tick.store import meta

    version = context.fingerprint()
    if not version or not context.app or context.import_error:
        raise BadSettings("there is no app to take declarations from; set `app` to module:attribute")
    now = database.now(context.db)
    check_in.see_fingerprint(context.db, context.app, version, now, as_newest=True)
    for _ in range(50):
        if (applied := idle_check.read_meta(context.db).get(f"applied:{context.app}")) is not None:
            meta.put(context.db, f"applied:{context.app}", _NONE_RETIRED if applied.endswith(_NONE_RETIRED) else None)
        if synced := keep_in_step(context, version, now, newest=True).synced:
            return synced
        time.sleep(0.1)
    raise Conflict("another tick is writing this app's declarations; the next tick will take these")


def sync_supplier(context: Context, supplier: str, supplied: list[dict[str, Any]]) -> Synced | None:
    from tick.store import meta
    from tick.tasks.declared_rows import Writer

    owner, declarations = supplier_owner(context, supplier), _of_supplier(context, supplier, supplied)
    version, stored = fingerprint(supplied, context.settings.timezone), idle_check.read_meta(context.db)
    if stored.get(f"applied:{owner}") == version:
        if f"problem:{owner}" in stored and f"pending:{owner}" not in stored:  # the supplier itself had failed
            note_problem(context, owner, [])
        return _catch_up(context, owner, version, declarations, stored)
    with _locked(context, owner) as keep_lease:
        if not keep_lease:
            return None
        meta.put(context.db, f"applied:{owner}", None)
        writer = Writer(context, owner, declarations, keep_lease, Synced())
        writer.write()
        _record(context, owner, version, writer.unsettled, writer.synced.problems)
        return writer.synced


def _of_supplier(context: Context, supplier: str, supplied: list[dict[str, Any]]) -> Declarations:
    registry = context.registry
    shared = registry.suppliers[supplier][1]
    prefix = f"{shared['plugin']}." if shared.get("plugin") else ""
    declarations: dict[str, Values] = {}
    for item in supplied:
        name = prefix + str(item.get("name") or "").strip()
        if name == prefix or name in declarations:
            raise Invalid(f"it returned {f'two tasks named {name!r}' if name != prefix else 'a task without a name'}")
        action = prefix + item["action"] if prefix + item["action"] in registry.actions else item["action"]
        declarations[name] = shared | item | {"name": name, "action": action}
        if "renamed_from" in item:
            declarations[name]["renamed_from"] = [prefix + old for old in registry.former_names(item["renamed_from"])]
    return declarations


def _catch_up(
    context: Context, owner: str, applied: str, declarations: Declarations, stored: Mapping[str, str]
) -> Synced | None:
    """Writes the declarations that were refused before, since the cause may be gone, and those that have no row."""
    pending = {*json.loads(stored.get(f"pending:{owner}", "[]"))} & declarations.keys()
    if not (names := pending | plain_tasks.missing(context.db, owner, declarations)):
        return None
    from tick.tasks.declared_rows import Writer

    with _locked(context, owner) as keep_lease:
        if not keep_lease or idle_check.read_meta(context.db).get(f"applied:{owner}") != applied:
            return None
        writer = Writer(context, owner, declarations, keep_lease, Synced())
        writer.write(sorted(names))
        _record(context, owner, applied, writer.unsettled, writer.synced.problems)
        return writer.synced


def _take_back(context: Context, app: str, declarations: Declarations, missing: Collection[str]) -> Synced | None:
    """Brings back the tasks that a namesake retired, and has whichever of the two remains write everything again."""
    from tick.store import meta
    from tick.tasks.declared_rows import Writer

    with _locked(context, app) as keep_lease:
        if not keep_lease:
            return None
        meta.put(context.db, f"applied:{app}", _NONE_RETIRED)
        writer = Writer(context, app, declarations, keep_lease, Synced())
        writer.write(sorted(missing))
        return writer.synced


@contextmanager
def _locked(context: Context, owner: str) -> Iterator[Callable[[], object] | None]:
    """Gives a function that renews the lock on an owner's declarations, or None if another tick has it."""
    from tick.store import leases

    db = context.db
    with leases.temporary(db, db.settings.lease) as token:
        won = leases.acquire(db, token, [f"sync:{owner}"])
        yield (lambda: leases.renew(db, token, db.settings.lease)) if won else None


def _record(context: Context, owner: str, applied: str | None, pending: Collection[str], problems: list[str]) -> None:
    from tick.store import meta

    names = json.dumps(sorted(pending))
    if len(names) > _MOST_PENDING:  # too many to list, so the next tick starts over
        applied, pending = None, ()
    note_problem(context, owner, problems)
    meta.put(context.db, f"pending:{owner}", names if pending else None)
    meta.put(context.db, f"applied:{owner}", applied)
