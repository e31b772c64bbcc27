"""`tick ls` and `tick show`."""

import json
import shlex
from typing import Any

import click

from tick.cli.common import distance, get_admin, json_option, print_json, print_table, settings_options, when
from tick.cli.filters import task_filter, task_filter_options
from tick.cli.log import print_runs
from tick.cli.text import one_line
from tick.config.options import OPTIONS
from tick.maintenance.findings import count
from tick.model import TASK_STATES, RunFilter
from tick.schedule.durations import format_duration


@click.command()
@click.option("-l", "--long", is_flag=True, help="Also show the zone, the counts and what each task runs.")
@click.option("--state", type=click.Choice(TASK_STATES, case_sensitive=False), help="Only tasks in this state.")
@task_filter_options
@click.option("--plugin", help="Only this plugin's tasks.")
@click.option("--category", help="Only tasks of this category.")
@json_option
@settings_options
def ls(long: bool, as_json: bool, **wanted: Any) -> None:
    """List tasks, the next to run first."""
    admin = get_admin()
    found, now = map(admin.view, admin.tasks(task_filter(admin, wanted))), admin.now()
    if as_json:
        print_json(found)
        return

    if wanted["state"] == "failed":
        keys = ("name", "action", "last_error")
        rows = (
            [*map(view.get, keys), distance(view["failed_at"], now), _shown(view["params"])[:200]] for view in found
        )
        print_table(("NAME", "ACTION", "ERROR", "FAILED", "PARAMETERS"), rows, empty="No one-off has failed.")
        return

    def row(view: dict[str, Any]) -> list[object]:
        cells = [view["name"], view["schedule"], view["state"], distance(view["next_run_at"], now)]
        cells.append(view["last_status"] or "-")
        return [*cells, view["timezone"], view["run_count"], view["fail_count"], _runs_what(view)] if long else cells

    header = ["NAME", "SCHEDULE", "STATE", "NEXT", "LAST", *(["ZONE", "RUNS", "FAILED", "ACTION"] if long else [])]
    hint = "No tasks yet. See `tick add --help`, or `tick sync` for an app."
    print_table(header, map(row, found), empty="No task matches." if any(wanted.values()) else hint)


def _runs_what(view: dict[str, Any]) -> str:
    command = view["command"]
    return shlex.join(map(str, command)) if isinstance(command, list) else str(command or view["action"])


@click.command()
@click.argument("name")
@json_option
@settings_options
def show(name: str, as_json: bool) -> None:
    """Show one task: its options, its next times and its last runs."""
    admin = get_admin()
    task, now = admin.task(name), admin.now()
    view, upcoming = admin.view(task), admin.upcoming(task, 3, now)
    if as_json:
        print_json(view | {"upcoming": [time.isoformat() for time in upcoming], "why": admin.explain(task)})
        return
    zone = view["timezone"] if upcoming else admin.timezone
    lines = [("name", task.name), ("schedule", view["schedule"]), ("state", admin.explain(task))]
    lines += [("next" if number == 0 else "", when(time, zone, now)) for number, time in enumerate(upcoming)]
    lines += [("runs", _runs_what(view))]
    for option in OPTIONS.values():
        value = view.get(option.name, option.default)
        if option.name not in ("name", "action") and value != option.default and value != {}:
            lines.append((option.name, _shown(value)))
    lines += [(key, _shown(view[key])) for key in ("declared_by", "edited", "copy_of", "last_error") if view[key]]
    lines += [("counts", f"{count(task.run_count, 'run')}, {task.fail_count:,} failed")]
    for label, text in lines:
        print(f"{label:<13}{one_line(text)}")
    if recent := admin.runs(RunFilter(task=task.name), limit=5, brief=True):
        print()
        print_runs(recent, zone)


def _shown(value: object) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(str, value))
    if isinstance(value, float):
        return format_duration(value)
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else str(value)
