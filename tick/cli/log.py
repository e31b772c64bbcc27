"""`tick log`."""

import json
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import click

from tick.admin.commands import Admin
from tick.admin.queries import RUN_STATUSES
from tick.cli.common import get_admin, json_option, print_json, print_table, settings_options, when
from tick.cli.filters import period, period_options
from tick.cli.text import one_line, printable
from tick.model import Run, RunFilter, Status
from tick.schedule.durations import rough_duration


def print_runs(runs: Iterable[Run], zone: str) -> None:
    header = ("RUN", "TASK", "STATUS", "STARTED", "TOOK", "HOST", "NOTE")
    print_table(header, (_run_row(run, zone) for run in runs), empty="No runs.")


def _run_row(run: Run, zone: str) -> Sequence[object]:
    notes = [f"attempt {run.attempt}"] * (run.attempt > 1) + [f"{run.merged} merged"] * bool(run.merged)
    notes += [f"{run.passed} passed"] * bool(run.passed) + [f"retry of {run.retry_of}"] * bool(run.retry_of)
    notes += [f"by {run.operator}"] * bool(run.operator) + (run.error or "").splitlines()[:1]
    took = "-" if run.duration is None else rough_duration(run.duration)
    return run.id, run.task, run.status, when(run.started_at, zone)[4:], took, run.host, "; ".join(notes)[:200]


@click.command()
@click.argument("name", required=False)
@click.option("-n", "--limit", type=click.IntRange(1, 1_000_000), default=50, help="How many runs.  [default: 50]")
@click.option("--status", type=click.Choice(RUN_STATUSES, case_sensitive=False), help="Only runs that ended so.")
@click.option("--host", help="Only runs on this host.")
@click.option("--action", help="Only runs of this action.")
@click.option("--search", metavar="TEXT", help="Only runs with this in their name, action, parameters or error.")
@period_options("runs that started")
@click.option("--run", "run_id", type=int, help="Show this one run, with its output.")
@click.option("-o", "--output", is_flag=True, help="Show each run's output and error.")
@click.option("-f", "--follow", is_flag=True, help="Go on printing runs and their output as they come.")
@json_option
@settings_options
def log(
    name: str | None, limit: int, run_id: int | None, follow: bool, as_json: bool, output: bool, **flags: Any
) -> None:
    """List runs, newest first."""
    admin, detailed = get_admin(), output or run_id is not None
    wanted = RunFilter(name, **flags | period(admin, flags))
    if follow:
        _follow(admin, wanted, min(limit, 10), as_json)
    found = (
        [admin.run(run_id)] if run_id is not None else admin.runs(wanted, limit=limit, brief=not (as_json or detailed))
    )
    if as_json:
        print_json(admin.run_views(found))
    elif detailed:
        for run, view in zip(found, admin.run_views(found), strict=True):
            print(_headline(run, admin.timezone))
            for key in ("params", "progress", "retried_by"):
                if view[key] and run_id is not None:
                    print(one_line(f"{key}: {json.dumps(view[key], ensure_ascii=False)}"))
            print(printable(f"{run.output or ''}{run.error or ''}").rstrip())
    else:
        if name and not found and not admin.runs(RunFilter(name), limit=1, brief=True):
            admin.task(name)  # a name with neither runs nor a task is a typo
        print_runs(found, admin.timezone)


def _headline(run: Run, zone: str) -> str:
    return "== " + "  ".join(one_line(cell) for cell in _run_row(run, zone) if cell)


def _follow(admin: Admin, wanted: RunFilter, backlog: int, as_json: bool) -> None:
    printed: dict[int | None, str] = {}
    for run in _changes(admin, wanted, backlog):
        if as_json:
            print(json.dumps(admin.run_views([run])[0]), flush=True)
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


def _changes(admin: Admin, wanted: RunFilter, backlog: int) -> Iterator[Run]:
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
