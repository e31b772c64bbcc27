"""Finds the tasks that earlier imports made of a crontab's lines, however they were edited or renamed since.

An imported task is named for its job and a digest of its line. The digest is short, so it never decides alone.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from hashlib import blake2b
from typing import NamedTuple

from tick.model import Hold, Task, Values
from tick.tasks import rows

_IMPORTED_NAME = re.compile(r"(.+)-([0-9a-f]{6})(?:-[0-9]+)?")


class Line(NamedTuple):
    """What tells one line from another."""

    hosts: tuple[str, ...]
    user: str | None
    schedule: str
    command: str
    stdin: str | None

    def digest(self, category: str | None) -> str:
        """`category` is the one that the import was given, if any."""
        return digest([self.hosts, category, self.user, self.schedule, self.command, self.stdin])


def digest(value: object) -> str:
    return blake2b(json.dumps(value).encode(), digest_size=3).hexdigest()


def line_of(values: Values) -> Line:
    """The line that a task with these options would have come from."""
    params, schedule = values.get("params") or {}, (values.get("cron") or "").lower()
    hosts = tuple(values.get("hosts") or ())
    return Line(hosts, values.get("user"), schedule, str(params.get("command")), params.get("stdin"))


def variables_of(values: Values) -> object:
    return (values.get("params") or {}).get("env")


class _Stored(NamedTuple):
    task: Task
    line: Line  # as the task is now
    variables: object
    job: str  # the two parts of the name that it was imported under, or empty
    digest: str

    @property
    def is_unedited(self) -> bool:
        return self.digest in (self.line.digest(None), self.line.digest(self.task.category))


def earlier_tasks(
    lines: Mapping[int, Values], category: str | None, tasks: Iterable[Task], first_names: Mapping[str, str]
) -> dict[int, Task]:
    """By line number. No task stands for two lines, since cron runs a repeated line twice."""
    by_digest, by_line = defaultdict(list), defaultdict(list)
    for task in sorted(tasks, key=lambda task: task.id):
        if task.hold == Hold.REMOVED:
            continue
        values = rows.readable_values(task)
        name = _IMPORTED_NAME.fullmatch(first_names.get(task.name, "")) or _IMPORTED_NAME.fullmatch(task.name)
        stored = _Stored(task, line_of(values), variables_of(values), *(name.groups() if name else ("", "")))
        by_digest[stored.digest].append(stored)
        # A name that was changed by SQL, or before an export, leaves only the task's contents to go by.
        if stored.variables and not stored.is_unedited and category in (None, task.category):
            by_line[stored.line].append(stored)

    pairs = []
    for number, values in lines.items():
        line, (job, its_digest) = line_of(values), values["name"].rsplit("-", 1)
        named = [stored for stored in by_digest[its_digest] if _came_from(stored, line, job)]
        for rank, candidates in enumerate((named, by_line[line])):
            pairs += [((each.variables != variables_of(values), rank), number, each.task) for each in candidates]

    found: dict[int, Task] = {}
    used = set()
    for _, number, task in sorted(pairs, key=lambda pair: pair[0]):
        if number not in found and task.id not in used:
            found[number] = task
            used.add(task.id)
    return found


def _came_from(stored: _Stored, line: Line, job: str) -> bool:
    """For a task whose name has the line's digest."""
    if stored.is_unedited:
        return stored.line == line
    # Whichever word of the command it was named for, that word is there.
    return stored.job in (job, "job") or all(word in line.command.lower() for word in stored.job.split("-"))
