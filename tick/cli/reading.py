"""Commands that only read."""

import json
import shlex
import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

import click

from tick.cli import exits
from tick.cli.common import distance, get_admin, get_app, json_option, print_json, print_table, settings_options, when
from tick.cli.text import one_line, printable
from tick.config.options import OPTIONS
from tick.errors import BadSettings, Invalid
from tick.model import TASK_STATES, Run, RunFilter, Status, TaskFilter
from tick.schedule.cron import Cron
from tick.schedule.durations import format_duration, parse_duration, rough_duration
from tick.schedule.times import local_zone, parse_time

if TYPE_CHECKING:
    from tick.admin.commands import Admin

_RUN_HEADER = ("RUN", "TASK", "STATUS", "STARTED", "TOOK", "HOST", "NOTE")


@click.command()
@click.option("-l", "--long", is_flag=True, help="Also show the zone, the counts and what each task runs.")
@click.option("--state", type=click.Choice(TASK_STATES, case_sensitive=False), help="Only tasks in this state.")
@click.option("--search", help="Only tasks whose name, action or description holds this.")
@click.option("--plugin", help="Only this plugin's tasks.")
@click.option("--category", help="Only tasks of this category.")
@json_option
@settings_options
def ls(long: bool, as_json: bool, **wanted: Any) -> None:
    """List tasks, the next to run first."""
    admin = get_admin()
    found, now = map(admin.view, admin.tasks(TaskFilter(**wanted))), admin.now()
    if as_json:
        print_json(found)
        return

    def row(view: dict[str, Any]) -> list[object]:
        cells = [view["name"], view["schedule"], view["state"], distance(view["next_run_at"], now)]
        cells.append(view["last_status"] or "-")
        return [*cells, view["timezone"], view["run_count"], view["fail_count"], _runs_what(view)] if long else cells

    header = ["NAME", "SCHEDULE", "STATE", "NEXT", "LAST", *(["ZONE", "RUNS", "FAILED", "ACTION"] if long else [])]
    print_table(header, map(row, found), empty="No tasks yet. See `tick add --help`, or `tick sync` for an app.")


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
    lines += [("counts", f"{task.run_count:,} runs, {task.fail_count:,} failed")]
    for label, text in lines:
        print(f"{label:<13}{one_line(text)}")
    if recent := admin.runs(RunFilter(task=task.name), limit=5, brief=True):
        print()
        print_table(_RUN_HEADER, (_run_row(run, zone) for run in recent), empty="")


def _shown(value: object) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(str, value))
    if isinstance(value, float):
        return format_duration(value)
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else str(value)


def _run_row(run: Run, zone: str) -> Sequence[object]:
    notes = [f"attempt {run.attempt}"] * (run.attempt > 1) + [f"{run.merged} merged"] * bool(run.merged)
    notes += [f"{run.passed} passed"] * bool(run.passed) + (run.error or "").splitlines()[:1]
    took = "-" if run.duration is None else rough_duration(run.duration)
    return run.id, run.task, run.status, when(run.started_at, zone)[4:], took, run.host, "; ".join(notes)[:200]


@click.command()
@click.argument("name", required=False)
@click.option("-n", "--limit", type=click.IntRange(1, 1_000_000), default=50, help="How many runs.  [default: 50]")
@click.option("--status", type=click.Choice([str(status) for status in Status], case_sensitive=False))
@click.option("--host", help="Only runs on this host.")
@click.option("--since", metavar="TIME|DURATION", help="Only runs that started since then, or within that long.")
@click.option("--run", "run_id", type=int, help="Show this one run, with its output.")
@click.option("-o", "--output", is_flag=True, help="Show each run's output and error.")
@click.option("-f", "--follow", is_flag=True, help="Go on printing runs and their output as they come.")
@json_option
@settings_options
def log(name: str | None, limit: int, since: str | None, run_id: int | None, follow: bool, **flags: Any) -> None:
    """List runs, newest first."""
    from tick.admin.views import run_view

    admin = get_admin()
    as_json, detailed = flags["as_json"], flags["output"] or run_id is not None
    wanted = RunFilter(name, flags["status"], flags["host"], _since(admin, since) if since else None)
    if follow:
        _follow(admin, wanted, min(limit, 10), as_json)
    found = (
        [admin.run(run_id)] if run_id is not None else admin.runs(wanted, limit=limit, brief=not (as_json or detailed))
    )
    if as_json:
        print_json(map(run_view, found))
    elif detailed:
        for run in found:
            print(_headline(run, admin.timezone), printable(f"{run.output or ''}{run.error or ''}").rstrip(), sep="\n")
    else:
        if name and not found and not admin.runs(RunFilter(name), limit=1, brief=True):
            admin.task(name)  # a name with neither runs nor a task is a typo
        print_table(_RUN_HEADER, (_run_row(run, admin.timezone) for run in found), empty="No runs.")


def _since(admin: "Admin", text: str) -> datetime:
    try:
        return admin.now() - timedelta(seconds=parse_duration(text))
    except Invalid:
        return parse_time(text, admin.timezone, admin.now() - timedelta(days=1))


def _headline(run: Run, zone: str) -> str:
    return "== " + "  ".join(one_line(cell) for cell in _run_row(run, zone) if cell)


def _follow(admin: "Admin", wanted: RunFilter, backlog: int, as_json: bool) -> None:
    from tick.admin.views import run_view

    printed: dict[int | None, str] = {}
    for run in _changes(admin, wanted, backlog):
        if as_json:
            print(json.dumps(run_view(run)), flush=True)
            continue
        before, output = printed.pop(run.id, None), run.output or ""
        if before is None:
            print(_headline(run, admin.timezone))
        if news := _unseen(before or "", output):
            print(printable(news).removesuffix("\n"))
        if run.status == Status.RUNNING:
            printed[run.id] = output
        elif before is not None:
            print(_headline(run, admin.timezone))
        print(end="", flush=True)


def _unseen(before: str, output: str) -> str:
    """Once the middle of the output is being cut, the new part is found by what came just before it."""
    if output.startswith(before):
        return output[len(before) :]
    _, found, rest = output.rpartition(before[-200:])
    return rest if found else output[len(output) // 2 :]


def _changes(admin: "Admin", wanted: RunFilter, backlog: int) -> Iterator[Run]:
    """The last runs, oldest first; then each run whenever it appears or changes."""
    window = admin.runs(wanted, limit=1000, brief=True)
    known = {run.id for run in window[backlog:]}
    watched: dict[int, Run | None] = {}
    while True:
        watched |= {run.id: None for run in reversed(window) if run.id and run.id not in known}
        known = {run.id for run in window}
        for id, last in list(watched.items()):
            watched[id] = run = admin.run(id)
            if run != last:
                yield run
            if run.status != Status.RUNNING:
                del watched[id]
        time.sleep(0.5)
        window = admin.runs(wanted, limit=1000, brief=True)


@click.command()
@json_option
@settings_options
def status(as_json: bool) -> int:
    """Say whether everything is fine, and if not, why. Exits with 1 if it is not."""
    from tick.admin.views import verdict_view

    admin = get_admin()
    verdict, db = admin.status(), admin.context.db
    if as_json:
        print_json(verdict_view(verdict) | {"database": db.settings.safe_url, "strategy": db.strategy})
    else:
        print("Everything is fine." if verdict.healthy else "Something needs attention.")
        for problem in verdict.problems:
            print(f"  {'problem' if problem.serious else 'warning'}: {one_line(problem.message)}")
        if verdict.silenced_until:
            print(f"  alerts are held back until {when(verdict.silenced_until, admin.timezone)}")
        print(f"Database: {db.settings.safe_url} ({db.can.server}; claims by {db.strategy})")
        if verdict.hosts:
            ticks = [(h.host, h.app or "-", h.trigger, distance(h.last_tick_at, verdict.now)) for h in verdict.hosts]
            print_table(("HOST", "APP", "TRIGGER", "LAST TICK"), ticks[:20], empty="")
    return exits.OK if verdict.healthy else exits.FAILED


@click.command("next")
@click.argument("expression", metavar="EXPR", nargs=-1, required=True)
@click.option("--tz", "zone", metavar="ZONE", help="By default, the zone that a new task would get.")
@click.option("-n", "--count", type=click.IntRange(1, 1000), default=5, help="How many times.  [default: 5]")
@click.option("--after", metavar="TIME", default="now", help="Count from this time.")
@json_option
@settings_options
def next_times(expression: Sequence[str], zone: str | None, count: int, after: str, as_json: bool) -> None:
    """Show a cron expression in words, and its next times."""
    cron, now = Cron(" ".join(expression), zone or _default_zone()), datetime.now(UTC)
    times = [cron.next_after(parse_time(after, cron.timezone, now))]
    while len(times) < count:
        times.append(cron.next_after(times[-1]))
    if as_json:
        print_json(time.isoformat() for time in times)
        return
    print(f"{cron.describe()} ({cron.timezone})")
    for each in times:
        print(" ", when(each, cron.timezone, now))


def _default_zone() -> str:
    app = get_app()
    try:
        return app.settings.timezone or app.admin.timezone
    except BadSettings:  # there is no database yet
        return local_zone()
