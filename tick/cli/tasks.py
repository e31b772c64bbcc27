"""`tick add`, `edit`, `rename`, `rm`, `pause`, `resume` and `disable`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import click

from tick.admin.commands import Admin
from tick.admin.editing import CLEARLY_PAST
from tick.cli import exits
from tick.cli.common import F, get_admin, json_option, print_json, settings_options, when
from tick.cli.filters import failed_filter, failed_options, only_argument
from tick.cli.text import one_line
from tick.config import options
from tick.config.crontab_line import crontab_line
from tick.errors import Invalid, NotFound
from tick.maintenance import findings
from tick.model import Hold, Task, TaskFilter, Values
from tick.schedule.times import parse_zone

_FLAGS = {"timezone": ("--tz", "--timezone")}
_METAVARS = {"interval": "DURATION", "limit": "DURATION", "lease": "DURATION", "params": "JSON", "cron": "EXPR"}
_METAVARS |= {"names": "NAME,…", "hosts": "HOST,…"} | dict.fromkeys(("count", "positive", "priority"), "N")


def task_options(command: F) -> F:
    """A flag for each option of a task, and those that describe a command."""
    flags = [
        click.option("--paused", is_flag=True, help="Short for --mode paused."),
        click.option("--cwd", metavar="DIR", help="The command's directory; by default the current one."),
        click.option("--env", multiple=True, metavar="NAME=VALUE", help="A variable for the command."),
        click.option("--env-file", metavar="FILE", help="Variables that are read at each run and never stored."),
        click.option("--run-env", is_flag=True, default=None, help="Set TICK_TASK, TICK_SLOT and TICK_ATTEMPT."),
        click.argument("words", metavar="[-- COMMAND…]", nargs=-1),
    ]
    for option in reversed([option for option in options.OPTIONS.values() if option.name != "name"]):
        flag = "--" + option.name.replace("_", "-")
        if option.kind == "flag":
            flags.insert(0, click.option(f"{flag}/--no-{flag[2:]}", default=None, help=option.help))
        else:
            metavar = "|".join(option.choices) or _METAVARS.get(option.kind, option.kind.upper())
            names = _FLAGS.get(option.name, (flag,))
            flags.insert(0, click.option(*names, option.name, metavar=metavar, help=option.help))
    for decorate in reversed(flags):
        command = decorate(command)
    return command


def _values(flags: dict[str, Any], stored: Mapping[str, Any] | None) -> Values:
    """The options that the flags give. `stored` holds the parameters of the command that is being edited."""
    words, paused, variables = flags.pop("words"), flags.pop("paused"), _variables(flags.pop("env"))
    place = {key: value for key in ("cwd", "env_file", "run_env") if (value := flags.pop(key)) is not None}
    place |= {key: os.path.abspath(os.path.expanduser(place[key])) for key in ("cwd", "env_file") if place.get(key)}
    values = {name: value for name, value in flags.items() if value is not None} | (
        {"mode": "paused"} if paused else {}
    )
    if words and ("action" in values or "params" in values):
        raise Invalid(f"both a command ({words[0]!r}) and --action or --params are given; quote values with spaces")
    if not (words or place or variables):
        return values
    if not words and stored is None:
        raise Invalid("--cwd, --env, --env-file and --run-env apply only to a command that is given after --")
    if place.get("cwd") and not os.path.isdir(place["cwd"]):
        exits.complain(f"warning: there is no directory {place['cwd']} on this host")
    # What works in this shell should work under cron, so the directory and PATH are kept with the task.
    params = dict(
        stored or {"cwd": os.getcwd(), "env": {key: os.environ[key] for key in ("PATH",) if key in os.environ}}
    )
    if words:
        params["command"] = words[0] if len(words) == 1 else list(words)
    params |= place | {"env": (params.get("env") or {}) | variables}
    return values | {"action": "command", "params": params}


def _variables(pairs: Sequence[str]) -> dict[str, str]:
    if bad := [pair for pair in pairs if "=" not in pair]:
        raise Invalid(f"--env {bad[0]}: write NAME=VALUE")
    return dict(pair.split("=", 1) for pair in pairs)


def _confirm(admin: Admin, verb: str, task: Task, as_json: bool = False) -> None:
    view, now = admin.view(task), admin.now()
    if as_json:
        print_json(view)
        return
    zone = parse_zone(view["timezone"]) if view["schedule"] != "Invalid" else admin.timezone
    details = [zone] * bool(task.cron) + [view["state"]] * (task.mode != "auto")
    print(one_line(f"{verb} {task.name}: {view['schedule']}" + (f" ({', '.join(details)})" if details else "")))
    for number, time in enumerate(admin.upcoming(task, 3, now)):
        print("  next:" if number == 0 else "       ", when(time, zone, now))


@click.command()
@click.argument("name")
@task_options
@json_option
@settings_options
def add(name: str, as_json: bool, **flags: Any) -> None:
    """Add a task. One word after -- is a shell line; several are a list of arguments."""
    values = _values(flags, None)
    options.clean(values | {"name": name})  # a mistake should not leave a new, empty database behind
    if not any(str(values.get(kind) or "").strip() for kind in options.SCHEDULES):
        raise Invalid("a task needs a schedule: --cron EXPR, --every 5m, --at TIME (or now), --after TASK, or --manual")
    if "action" not in values:
        raise Invalid("a task needs something to run: --action NAME, or a command after --")
    admin = get_admin(create=True)
    task = admin.add(values | {"name": name})
    if not admin.context.knows(task.action):
        exits.complain(f"warning: this host does not know the action {task.action}; the task waits for one that does")
    if task.one_off and task.next_run_at and task.next_run_at < admin.now() - CLEARLY_PAST:
        exits.complain("warning: that time is in the past, so the next tick will run it")
    _confirm(admin, "Added", task, as_json)
    if not as_json:
        print(f"Database: {admin.context.settings.safe_url}")
        print(f"Crontab:  {crontab_line(admin.context.settings, admin.context.source)}")


@click.command()
@click.argument("name")
@click.option("--reset", is_flag=True, help="Drop all edits, and go back to what the code declares.")
@task_options
@json_option
@settings_options
def edit(name: str, reset: bool, as_json: bool, **flags: Any) -> None:
    """Change a task. An empty value puts an option back to its default."""
    admin = get_admin()
    task = admin.task(name)
    values = _values(flags, admin.view(task)["params"] if task.action == "command" else None)
    if not values and not reset:
        raise Invalid("nothing to change; see `tick edit --help`")
    if reset:
        task = admin.reset(name)
    _confirm(admin, "Changed", admin.edit(name, values) if values else task, as_json)


@click.command()
@click.argument("old")
@click.argument("new")
@settings_options
def rename(old: str, new: str) -> None:
    """Rename a task, with its history. For a declared task, use renamed_from in the code."""
    print(f"Renamed {old.strip()} to {get_admin().rename(old, new).name}.")


@click.command()
@click.argument("names", metavar="NAME | --failed [NAME]…", nargs=-1)
@failed_options
@json_option
@settings_options
def rm(names: Sequence[str], failed: bool, dry_run: bool, as_json: bool, **flags: Any) -> None:
    """Remove a task or, with --failed, failed one-offs. History is kept."""
    if failed:
        admin = get_admin()
        count = admin.remove_failed(failed_filter(admin, names, flags), dry_run=dry_run)
        message = f"{'Would remove' if dry_run else 'Removed'} {findings.count(count, 'failed one-off')}."
    else:
        name = only_argument(names, "the name of one task", flags | {"dry_run": dry_run})
        count, task = 1, get_admin().remove(name)
        message = f"Removed {task.name}." + (" The run that is going on will finish." if task.token else "")
    if as_json:
        print_json({"count": count, "dry_run": dry_run})
    else:
        print(message)


@click.command()
@click.argument("name", required=False)
@click.option("--all", "everything", is_flag=True, help="Stop all claims, on every host. Slots stay due.")
@click.option("--wait", is_flag=True, help="With --all: return once nothing is running.")
@settings_options
def pause(name: str | None, everything: bool, wait: bool) -> None:
    """Keep a task from running, except by hand."""
    if (name is None) != everything:
        raise Invalid("give either a task's name or --all")
    if name is None:
        get_admin().pause_all(wait=wait)
        print("Everything is paused" + (", and nothing is running." if wait else "."))
    elif wait:
        raise Invalid("--wait goes with --all")
    else:
        print(f"Paused {get_admin().set_mode(name, 'paused').name}.")


@click.command()
@click.argument("names", metavar="[NAME]…", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="End `tick pause --all`.")
@click.option("--category", help="Resume every paused task of this category.")
@settings_options
def resume(names: Sequence[str], everything: bool, category: str | None) -> None:
    """Switch tasks back on. Each goes on from its next slot."""
    if bool(names) + everything + bool(category) != 1:
        raise Invalid("give either the names of tasks, --category or --all")
    admin = get_admin()
    if everything:
        admin.resume_all()
        print("Ticks claim tasks again.")
        return
    chosen = admin.tasks(TaskFilter(state="paused", category=category)) if category else map(admin.task, names)
    found = [task for task in chosen if not (category and task.parent)]
    if not found:
        raise NotFound(f"no paused task has the category {category!r}")
    for task in found:
        resumed = admin.set_mode(task.name, "auto")
        if resumed.hold == Hold.SET_ASIDE:  # only a task that is gone is returned as it was
            print(one_line(f"{task.name} is no longer set aside, and is done."))
        else:
            _confirm(admin, "Resumed", resumed)


@click.command()
@click.argument("name")
@settings_options
def disable(name: str) -> None:
    """Keep a task from running at all, even by hand."""
    print(f"Disabled {get_admin().set_mode(name, 'disabled').name}.")
