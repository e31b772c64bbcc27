"""The options by which commands choose tasks and runs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import click

from tick.admin.commands import Admin
from tick.admin.periods import parse_since, parse_until
from tick.cli.common import F
from tick.errors import Invalid
from tick.model import TaskFilter


def period_options(what: str) -> Callable[[F], F]:
    since = click.option("--since", metavar="TIME", help=f"Only {what} since then: a time, 2h, or yesterday.")
    until = click.option("--until", metavar="TIME", help=f"Only {what} by then.")
    return lambda command: since(until(command))


def period(admin: Admin, flags: Mapping[str, Any]) -> dict[str, Any]:
    parsers = {"since": parse_since, "until": parse_until}
    return {
        key: parse(flags[key], admin.timezone, admin.now()) if flags[key] else None for key, parse in parsers.items()
    }


def task_filter_options(command: F) -> F:
    action = click.option("--action", help="Only tasks of this action.")
    text = "Only tasks with this in their name, action, parameters, description, category or error."
    search = click.option("--search", metavar="TEXT", help=text)
    return action(search(period_options("tasks that failed, or else last ran,")(command)))


def task_filter(admin: Admin, flags: Mapping[str, Any]) -> TaskFilter:
    return TaskFilter(**{**flags, **period(admin, flags)})


def failed_options(command: F) -> F:
    failed = click.option("--failed", is_flag=True, help="All failed one-offs, or those that are named or filtered.")
    dry_run = click.option("--dry-run", is_flag=True, help="With --failed: say how many, and change nothing.")
    return failed(task_filter_options(dry_run(command)))


def failed_filter(admin: Admin, names: Sequence[str], flags: Mapping[str, Any]) -> TaskFilter:
    """The failed one-offs that the options choose."""
    for key, value in flags.items():
        if value is not None and not value.strip():  # a shell variable that is not set must not choose them all
            raise Invalid(f"--{key} is blank; give it a value, or leave it out")
    return task_filter(admin, {**flags, "names": [admin.task(name).name for name in names] or None})


def only_argument(words: Sequence[str], what: str, flags: Mapping[str, Any]) -> str:
    """What a command is given without --failed."""
    if given := [key for key, value in flags.items() if value not in (None, False)]:
        raise Invalid(f"--{given[0].replace('_', '-')} goes with --failed")
    if len(words) != 1:
        raise Invalid(f"give either {what} or --failed")
    return words[0]
