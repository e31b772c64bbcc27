"""tick's own export: the rows of the task table as they are stored, valid or not, less their claims."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, TextIO

import sqlalchemy as sa

from tick.admin.commands import Admin
from tick.config import options
from tick.errors import Conflict, Forbidden, Invalid
from tick.importers.errors import refuse_if_any
from tick.model import NAME_LIMIT, Changes, Task
from tick.registry import NEEDS_PERMISSION
from tick.store import meta, tables, task_search, tasks
from tick.store.database import Tx, writing

FORMAT = "tick-tasks"
VERSION = 1

_LOCAL = (
    "id",
    "version",
    "token",
    "claim",
    "claimed_at",
    "by_hand",
    "woken",
    "moved",
    "cancelled",
    "completed",
    "retry_of",
    "operator",
)
_COLUMNS = {name: tables.task.c[name] for name in Task._fields if name not in _LOCAL}
_DEFAULTS: Changes = {name: None if column.server_default is None else 0 for name, column in _COLUMNS.items()}
_DEFAULTS["mode"] = "auto"
_DEFINITION = ("options", *(option.column for option in options.OPTIONS.values() if option.column))
_BITS: dict[type, int] = {sa.SmallInteger: 16, sa.Integer: 32, sa.BigInteger: 64}


@dataclass(frozen=True)
class Export:
    timezone: str
    rows: list[Changes]


def write(admin: Admin, output: TextIO) -> tuple[int, list[str]]:
    """Writes every task, one to a line. Returns how many, and the names of those that were running."""
    db = admin.context.db
    output.write(json.dumps({"format": FORMAT, "version": VERSION, "timezone": admin.timezone})[:-1] + ', "tasks": [')
    count, running = 0, []
    for count, task in enumerate(tasks.stream(db, task_search.all_ids(db)), 1):
        row = {name: value for name, blank in _DEFAULTS.items() if (value := getattr(task, name)) != blank}
        output.write(("\n" if count == 1 else ",\n") + json.dumps(row, default=_as_text))
        if task.token:
            running.append(task.name)
    output.write("\n]}\n")
    return count, running


def _as_text(value: datetime | bytes) -> str:
    return value.isoformat() if isinstance(value, datetime) else value.decode(errors="replace")


def read(text: str, *, for_sqlite: bool) -> Export:
    """Checks that each row can be stored. Whether it can run is for a tick to say, as it was where it came from."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Invalid(f"this is not the JSON that `tick export` writes, or it was cut short: {error}") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT or type(document.get("tasks")) is not list:
        raise Invalid(f'this JSON was not written by `tick export`: it lacks "format": "{FORMAT}" or a list of "tasks"')
    if document.get("version") not in (VERSION, str(VERSION)):
        raise Invalid(f"the export has version {document.get('version')!r}, and this tick reads {VERSION}; upgrade it")
    rows: dict[str, Changes] = {}
    mistakes = []
    for number, item in enumerate(document["tasks"], 1):
        try:
            row = _row(item, for_sqlite)
            if rows.setdefault(row["name"], row) is not row:
                raise Invalid("the name comes twice")
        except Invalid as error:
            name = f" ({item['name']!r:.60})" if isinstance(item, dict) and "name" in item else ""
            mistakes.append(f"task {number}{name}: {error}")
    refuse_if_any(mistakes)
    return Export(options.parse_option("timezone", document.get("timezone")), list(rows.values()))


def _row(item: object, for_sqlite: bool) -> Changes:
    if not isinstance(item, dict):
        raise Invalid("it is not a JSON object")
    row = dict(_DEFAULTS)
    for name, value in item.items():
        if name not in _COLUMNS:
            raise Invalid(f"unknown field {name!r}")
        # SQLite lets another program put any text where a number belongs; only SQLite can take that back.
        if for_sqlite and name in ("every_seconds", "priority") and isinstance(value, str | float):
            row[name] = value
        elif value is not None:
            row[name] = _storable(name, value)
    if row["name"] is None or row["action"] is None:
        raise Invalid("it needs a name and an action")
    return row | {"mode": options.parse_option("mode", row["mode"])}


def _storable(name: str, value: Any) -> Any:
    kind = _COLUMNS[name].type
    if isinstance(kind, tables.Time):
        try:
            if (time := datetime.fromisoformat(value.strip())).tzinfo and 1 < time.year < 9999:
                return time.astimezone(UTC)
        except (AttributeError, ValueError):
            pass
        raise Invalid(f"{name} {value!r:.40} is not a time with an offset, such as 2027-03-01T09:00:00+00:00")
    if bits := _BITS.get(type(kind)):
        value = int(value) if isinstance(value, float) and value.is_integer() else value
        if type(value) is not int or value.bit_length() >= bits:
            raise Invalid(f"{name} {value!r:.40} is not a whole number that fits in {bits} bits")
        return value
    if isinstance(value, dict) and name in ("params", "options", "declared"):
        return options.dump_params(value)
    if not isinstance(value, str) or "\0" in value or value.encode(errors="replace").decode() != value:
        raise Invalid(f"{name} must be text, with no NUL and no half of a surrogate pair")
    limit = NAME_LIMIT if isinstance(kind, tables.Name) else getattr(kind, "length", None)
    if limit and len(value) > limit:
        raise Invalid(f"{name} has {len(value):,} characters, over the limit of {limit}")
    return value


def store(admin: Admin, export: Export, *, replace: bool = False, dry_run: bool = False) -> tuple[int, int]:
    """Adds the tasks, all or none. Returns how many were written, and how many were there already."""
    rows = export.rows
    if not admin.context.settings.allow_commands and (name := next(_stored_code(rows), None)):
        raise Forbidden(
            f"nothing was imported: {name!r} holds a command, SQL or a URL, which is not allowed here."
            " Set allow_commands = true on the hosts that should run it"
        )
    if export.timezone != admin.timezone:  # a row that names no zone must go on meaning the same times
        rows = [row | {"timezone": export.timezone} if row["cron"] and not row["timezone"] else row for row in rows]
    stored = tasks.named(admin.context.db, [row["name"] for row in rows])
    if replace and (running := [task.name for task in stored.values() if task.token]):
        raise Conflict(f"nothing was imported: {running[0]!r} is running here; use `tick pause --all --wait` first")
    if not replace:
        if others := [row["name"] for row in rows if row["name"] in stored and _differs(stored[row["name"]], row)]:
            more = f" and {len(others) - 1:,} more" * (len(others) > 1)
            raise Conflict(f"nothing was imported: {others[0]!r}{more} would change; pass --replace to allow that")
        rows = [row for row in rows if row["name"] not in stored]
    if rows and not dry_run:
        _write(admin.context.db, rows, list(stored.values()) if replace else [])
    return len(rows), len(export.rows) - len(rows)


def _stored_code(rows: Sequence[Changes]) -> Iterator[str]:
    for row in rows:
        with suppress(Invalid):  # no tick runs a row whose options it cannot read
            if row["action"] in NEEDS_PERMISSION or options.load_values(row["options"]).get("when"):
                yield row["name"]


def _differs(task: Task, row: Mapping[str, Any]) -> bool:
    return any(getattr(task, column) != row[column] for column in _DEFINITION)


@writing
def _write(tx: Tx, rows: Sequence[Changes], replaced: Sequence[Task]) -> None:
    if not tasks.update(tx, [], replaced):
        raise Conflict("a tick changed the tasks meanwhile; use `tick pause --all --wait` and import again")
    tasks.insert(tx, rows)
    for owner in {row["owner"] for row in rows} - {None}:  # so that its next tick compares them with the code
        meta.put(tx, f"applied:{owner}", None)
