"""Lets two people edit one task at once. Each edit is compared with what its author saw, field by field."""

import hmac
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

from tick.admin import views
from tick.config import options
from tick.errors import Conflict, Invalid
from tick.model import Task, Values
from tick.schedule.times import parse_time
from tick.store import idle_check, meta
from tick.tasks.context import Context

_ABSENT: Any = object()


class EditConflict(Conflict):
    """Someone else has changed the same fields. A parameter is named like `params.headers.Accept`."""

    def __init__(self, name: str, fields: Sequence[str]) -> None:
        super().__init__(f"someone else has changed {', '.join(fields)} of {name} meanwhile, so nothing was saved")
        self.fields, self.field = list(fields), fields[0].partition(".")[0]


def take(context: Context, task: Task) -> dict[str, Any]:
    """A task's options as they are shown. Masks hide a change of a secret, so each secret has a keyed digest."""
    view = views.task_view(context, task)
    shown = {name: view[name] for name in options.OPTIONS if name in view}
    shown |= {"every": task.every_seconds, "at": views.iso(task.slot) if task.one_off else None}
    stored = None
    with suppress(Invalid):
        stored = options.parse_option("params", task.params)
    digests = {}
    if secrets := dict(_secrets("params", stored or {}, view["params"])):
        key = idle_check.read_meta(context.db).get("digest_key")
        key = key or meta.keep_first(context.db, "digest_key", os.urandom(32).hex())
        for path, secret in secrets.items():
            digests[path] = hmac.new(key.encode(), json.dumps([task.id, path, secret]).encode(), "sha256").hexdigest()
    return shown | {"digests": digests}


def _secrets(path: str, stored: Any, shown: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(stored, dict) and isinstance(shown, dict):
        for key, value in stored.items():
            yield from _secrets(f"{path}.{key}", value, shown.get(key))
    elif stored and stored != shown:
        yield path, stored


def own_edits(context: Context, task: Task, edits: Values, seen: Mapping[str, Any], now: datetime) -> Values:
    """Those of the clean `edits` that change what was seen. Raises EditConflict if the task has changed there too."""
    if not isinstance(seen, Mapping) or not isinstance(digests := seen.get("digests", {}), Mapping):
        raise Invalid("seen: give the task, or its snapshot, as you read it", "seen")
    current = take(context, task)
    zone = edits.get("timezone", current["timezone"]) or context.db.can.timezone

    def comparable(values: Mapping[str, Any]) -> Values:
        known = {options.ALIASES.get(key, key): value for key, value in values.items()}
        return {name: _comparable(name, known[name], zone, now) for name in options.OPTIONS if name in known}

    base, mine, theirs = comparable(seen), comparable(edits), comparable(current)
    changed_by_them = {name for name in base if base[name] != theirs[name]}
    own = {name: value for name, value in edits.items() if mine[name] != base.get(name, _ABSENT)}
    conflicts = []
    for name in own:
        rivals = options.SCHEDULES if name in options.SCHEDULES else ("action",) if name == "params" else (name,)
        if changed_by_them.intersection(rivals) and mine[name] != theirs[name]:
            conflicts.append(name)
    if "params" in edits and "params" in base and ("params" in own or "action" in own) and "params" not in conflicts:
        replaced = [path for path, digest in digests.items() if digest != current["digests"].get(path)]
        own["params"] = _merged("params", base["params"], mine["params"], theirs["params"], replaced, conflicts)
    if conflicts:
        raise EditConflict(task.name, conflicts)
    return own


def _comparable(name: str, value: Any, zone: str, now: datetime) -> Any:
    with suppress(Invalid):  # an invalid row is compared as it stands
        value = options.parse_option(name, value)
        if name == "at" and value:
            return parse_time(value, zone, now).replace(microsecond=0)
    return value or {} if name == "params" else value


def _merged(path: str, base: Any, mine: Any, theirs: Any, replaced: Sequence[str], conflicts: list[str]) -> Any:
    """Merges parameters key by key. `replaced` has the paths of the secrets that they changed."""
    if mine == base:
        return theirs
    if isinstance(mine, dict) and isinstance(theirs, dict) and (base is _ABSENT or isinstance(base, dict)):
        sides = ({} if base is _ABSENT else base, mine, theirs)
        merged = {}
        for key in mine | theirs:
            was, ours, other = (side.get(key, _ABSENT) for side in sides)
            merged[key] = _merged(f"{path}.{key}", was, ours, other, replaced, conflicts)
        return {key: value for key, value in merged.items() if value is not _ABSENT}
    if theirs not in (base, mine) or any(f"{secret}.".startswith(f"{path}.") for secret in replaced):
        conflicts.append(path)
    return mine
