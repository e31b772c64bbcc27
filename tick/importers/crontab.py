"""Turns the lines of a crontab into paused tasks that run as those lines did."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from tick.admin.commands import Admin
from tick.admin.editing import Editor
from tick.config import options
from tick.config.accounts import find_account
from tick.config.secrets import scrub
from tick.errors import Invalid
from tick.importers import cronfile
from tick.importers.cronfile import Entry
from tick.importers.crontab_matching import digest, earlier_tasks, line_of, variables_of
from tick.importers.errors import refuse_if_any
from tick.importers.naming import name_for
from tick.model import Values
from tick.store import imported, tasks
from tick.tasks import rows
from tick.tasks.placement import own_user

CRON_PATH = "/usr/bin:/bin"
GRACE = 90
"""Seconds. Cron never catches up, but a tick may come at any moment of its minute, and a little late."""

_LONGEST_DESCRIPTION = 500
_NAMES = "jan feb mar apr may jun jul aug sep oct nov dec", "sun mon tue wed thu fri sat"
_NUMBERS = {name: n for first, names in zip((1, 0), _NAMES, strict=True) for n, name in enumerate(names.split(), first)}


@dataclass(frozen=True)
class Origin:
    """What a crontab does not say about itself."""

    user: str | None  # None for a system crontab, where each line names one
    hosts: tuple[str, ...]
    timezone: str
    category: str | None = None


@dataclass(frozen=True)
class Plan:
    """By line number: the options of each task, and why each other entry stays with cron."""

    tasks: dict[int, Values] = field(default_factory=dict)
    left: dict[int, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    present: frozenset[int] = frozenset()  # those of the tasks that an earlier import added
    category: str | None = None  # the one that was asked for
    first_choices: dict[int, str] = field(default_factory=dict)  # names, before repeated ones were numbered


def read(text: str, origin: Origin) -> Plan:
    """Checks the whole file, without a database."""
    entries, mistakes = cronfile.parse(text, system=origin.user is None)
    plan = Plan(category=origin.category)
    for entry in entries:
        try:
            if reason := _reason_to_leave(entry):
                plan.left[entry.number] = reason
                continue
            values = _values(entry, origin)
        except Invalid as error:
            mistakes[entry.number] = str(error)
            continue
        plan.tasks[entry.number], plan.first_choices[entry.number] = values, values["name"]
    refuse_if_any([f"line {number}: {mistakes[number]}" for number in sorted(mistakes)])
    _number_repeats(plan.tasks.values(), ())
    # A category of its own, so that resuming it wakes nothing that another crontab still runs.
    category = origin.category or f"crontab-{digest([values['name'] for values in plan.tasks.values()])}"
    for values in plan.tasks.values():
        values["category"] = category
    plan.notes.extend(_notes([entry for entry in entries if entry.number in plan.tasks], text, origin))
    return plan


def _reason_to_leave(entry: Entry) -> str | None:
    if entry.schedule.lower() == "@reboot":
        return "@reboot is not a time, and nothing of tick starts at boot"
    if cronfile.runs_tick(entry.command):
        return "it starts tick itself"
    try:
        options.parse_option("cron", entry.schedule)
    except Invalid as error:
        if "never fires" not in str(error):
            raise Invalid(str(error).removeprefix("cron: ")) from None
        return "its date never comes"  # a common way to switch a line off
    return None


def _values(entry: Entry, origin: Origin) -> Values:
    user = entry.user or origin.user
    env = {"SHELL": "/bin/sh", "PATH": CRON_PATH, **entry.variables}
    env.pop("LOGNAME", None)  # cron lets no crontab change it
    params = {"command": entry.command, "env": env, "stdin": entry.stdin, "mailto": env.get("MAILTO", user)}
    values = options.clean(
        {
            "action": "command",
            "params": {key: value for key, value in params.items() if value},
            "cron": entry.schedule,
            "timezone": env.get("CRON_TZ") or origin.timezone,
            "hosts": origin.hosts,
            "user": user,
            "mode": "paused",
            "on_lost": "skip",
            "missed": "skip",
            "grace": GRACE,
            "description": _description(entry.comment) or "Imported from a crontab.",
        }
    )
    return values | {"name": f"{name_for(entry.command, entry.variables)}-{line_of(values).digest(origin.category)}"}


def _description(comment: str) -> str:
    text = "".join(character if character.isprintable() else "\ufffd" for character in scrub(comment))
    return text if len(text) <= _LONGEST_DESCRIPTION else f"{text[: _LONGEST_DESCRIPTION - 1]}…"


def _number_repeats(new: Collection[Values], taken: Collection[str]) -> None:
    """Cron runs a repeated line twice, so each becomes a task, with a name of its own."""
    used, last_number = set(taken), dict[str, int]()
    for values in new:
        name = values["name"]
        while values["name"] in used:
            last_number[name] = last_number.get(name, 1) + 1
            values["name"] = f"{name}-{last_number[name]}"
        used.add(values["name"])


def store(admin: Admin, plan: Plan, *, dry_run: bool = False) -> Plan:
    """Adds the tasks that are not there yet, all or none, and returns the plan as it was carried out."""
    db = admin.context.db
    lines = {number: values | {"name": plan.first_choices[number]} for number, values in plan.tasks.items()}
    stored = tasks.named(db, [values["name"] for values in plan.tasks.values()])
    stored |= {task.name: task for task in imported.commands(db)}
    earlier = earlier_tasks(lines, plan.category, stored.values(), imported.first_names(db))
    clashes = {
        number: f"{task.name} came from a line like it, but has other variables. To replace that task, remove it"
        " first; to have both, import with --category NAME"
        for number, task in earlier.items()
        if variables_of(rows.readable_values(task)) != variables_of(lines[number])
    }
    present = {number: task for number, task in earlier.items() if number not in clashes}
    shared = next(({"category": task.category} for task in present.values() if task.category), {})
    taken = {number: values | shared for number, values in lines.items() if number not in clashes}
    for number, task in present.items():
        taken[number]["name"] = task.name
    numbers = [number for number in taken if number not in present]
    _number_repeats([taken[number] for number in numbers], stored)
    new = Editor(admin.context).new_rows([taken[number] for number in numbers], lambda index: f"line {numbers[index]}")
    if new and not dry_run:
        tasks.insert(db, new)
    return replace(plan, tasks=taken, left=dict(sorted((plan.left | clashes).items())), present=frozenset(present))


def _notes(entries: Sequence[Entry], text: str, origin: Origin) -> Iterator[str]:
    for entry in entries:
        if not _debian_reads(entry.schedule):
            yield f"line {entry.number}: Debian's cron may never have run `{entry.schedule}` as written; tick will"
    if entries and entries[-1].number == text.count("\n") + 1:
        yield f"line {entries[-1].number} has no final newline, so Debian's cron may never have run it; tick will"
    if zoned := [entry.number for entry in entries if entry.variables.get("CRON_TZ")]:
        yield f"from line {zoned[0]}: CRON_TZ sets the zone, as in cronie; Debian 12's cron ignores it"
    if origin.user and entries and all(find_account(entry.command.split()[0]) for entry in entries):
        yield "every command starts with a user's name; if this file has a user column, it needs --system"
    for user in sorted({entry.user or origin.user or "" for entry in entries}):
        if not find_account(user):
            yield f"there is no user {user} on this host, so that user's tasks would fail here"
        elif own_user() not in (None, user):
            yield f"a tick that runs as {own_user()} leaves the tasks of {user}; run one as {user} or root"


def _debian_reads(schedule: str) -> bool:
    if schedule.startswith("@"):
        return schedule.islower()
    for item in re.split("[ ,]", re.sub("[a-z]+", lambda word: str(_NUMBERS.get(word[0], "?")), schedule.lower())):
        found = re.fullmatch(r"[0-9]+|(?:\*|([0-9]+)-([0-9]+))(?:/[0-9]+)?", item)
        if not found or (found[1] and int(found[1]) > int(found[2])):
            return False
    return True
