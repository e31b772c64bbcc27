"""Everything else that a user waits for, at the usual size and at ten times it, and across a slow network.

The size is the number of tasks; history is ten times that.
"""

import contextlib
import statistics
import sys
import time
from datetime import timedelta

from benchmarks import web
from benchmarks.harness import ROOT, NotDone, expect, finish
from benchmarks.peers.slots import daily_slots
from benchmarks.project import TICK, Project, distant_cron
from benchmarks.report import Row
from tests.support.servers import Proxy, wait_for

USUAL = 1000
DELAY = 0.001

COMMANDS = ["ls", "ls -l", "ls --json", "show task-1", "log", "log task-1", "log --json", "status", "next @daily"]
COMMANDS += ["schema", "init", "sync", "doctor", "run"]


def wide(bench, kind):
    usual = bench.sized(USUAL)
    settings = {"ten times the size": (usual * 10, 0)} | ({} if kind == "sqlite" else {"1 ms away": (usual, DELAY)})
    for group in (_library, _commands, _pages, _imports, _reconciling, _pruning, _statements):
        base = _medians(bench, kind, group, usual, 0)
        for (work, unit), value in base.items():
            yield Row(f"{work}, size {usual:,}", kind, unit, value)
        for label, (size, delay) in settings.items():
            for (work, unit), value in _medians(bench, kind, group, size, delay).items():
                yield Row(f"{work}, {label}", kind, unit, value, f"size {usual:,}", base[work, unit])


def _medians(bench, kind, group, size, delay):
    @contextlib.contextmanager
    def new_project():
        with bench.place(kind) as place, contextlib.ExitStack() as stack:
            project = Project(place)
            if delay:
                project.connect_to(stack.enter_context(Proxy(place.server, delay)).url(place.url))
            yield project

    figures = {}
    for _ in range(bench.repeat):
        for work, unit, value in group(new_project, size):
            figures.setdefault((work, unit), []).append(value)
    return {key: statistics.median(values) for key, values in figures.items()}


def _library(new_project, size):
    calls = 100
    with new_project() as project, project.app() as app:
        app.enqueue("noop")  # connects
        started = time.perf_counter()
        app.enqueue_many("wait", ({"seconds": number} for number in range(size * 10)))
        yield "`enqueue_many`", "/s", size * 10 / (time.perf_counter() - started)
        for work, name in [("`enqueue`", None), ("`enqueue(name=...)`", "again")]:
            started = time.perf_counter()
            for number in range(calls):
                app.enqueue("wait", {"seconds": number}, name=name)
            yield work, "ms", (time.perf_counter() - started) / calls * 1000
        expect("tasks", project.place.count("tick_task"), 1 + size * 10 + calls + 1)


def _commands(new_project, size):
    with new_project() as project:
        place = project.place
        project.add_history(size * 10)
        project.add_one_offs(max(size, 2), due=False)
        place.settle()
        project.tick("run")
        for command in COMMANDS:
            # These two report on health by their exit code, and this project has no crontab line.
            allowed = (0, 1) if command in ("status", "doctor") else (0,)
            yield f"`tick {command}`", "s", place.time([*TICK, *command.split()], allowed=allowed)
        yield "`tick add`", "s", project.tick("add", "new", "--cron", distant_cron(0), "--", "true")
        yield "`tick edit`", "s", project.tick("edit", "new", "--timeout", "5m")
        for verb in ("pause", "resume", "trigger"):
            yield f"`tick {verb}`", "s", project.tick(verb, "new")
        yield "`tick retry`", "s", project.tick("retry", "--force", place.sql("SELECT max(id) FROM tick_run")[0][0])
        expect("runs by hand", place.count("tick_run WHERE task = 'new' AND status = 'ok'"), 2)
        yield "`tick rm`", "s", project.tick("rm", "new")
        expect("removed tasks left", place.count("tick_task WHERE name = 'new'"), 0)
        yield "`tick cancel`", "s", _cancel(project)


def _cancel(project):
    project.tick("add", "long", "--at", "now", "--", "sleep 30")
    process = project.place.start([*TICK, "run"])
    try:
        wait_for(lambda: project.place.count("tick_run WHERE task = 'long' AND status = 'running'"))
        seconds = project.tick("cancel", "long")
    finally:
        finish(process, allowed=(0, 1))
    expect("cancelled runs", project.place.count("tick_run WHERE task = 'long' AND status = 'cancelled'"), 1)
    return seconds


def _pages(new_project, size):
    with new_project() as project:
        for work, taken in web.timings(project, size, 1):
            yield work, "ms", taken


def _imports(new_project, size):
    with new_project() as source, new_project() as target:
        crontab, export = source.place.folder / "crontab", source.place.folder / "tasks.json"
        crontab.write_text("".join(f"{distant_cron(number)} echo {number}\n" for number in range(size)))
        yield "`tick import crontab`", "s", source.tick("import", "crontab", crontab)
        expect("imported lines", source.place.count("tick_task"), size)
        started = time.perf_counter()
        text = finish(source.place.start([*TICK, "export"]))
        yield "`tick export`", "s", time.perf_counter() - started
        export.write_text(text, encoding="utf-8")
        yield "`tick import tasks`", "s", target.tick("import", "tasks", export)
        expect("imported tasks", target.place.count("tick_task"), size)


def _reconciling(new_project, size):
    with new_project() as project:
        for work, count in [("all new", size), ("one more", size + 1), ("unchanged", size + 1)]:
            project.declare(count)
            yield f"A tick, declarations {work}", "s", project.tick("run")
            expect("declared tasks", project.place.count("tick_task"), count)
        with project.place.engine.begin() as connection:
            connection.exec_driver_sql("UPDATE tick_task SET next_run_at = '2020-01-01 00:00:00', slot_local = NULL")
        yield "Due tasks, each with its own function", "/s", count / project.tick("run")
        expect("tasks that tick called", project.place.tally(), count)


def _pruning(new_project, size):
    with new_project() as project:
        project.add_history(size * 10, age=timedelta(days=400))
        project.place.settle()
        yield "A tick that prunes", "s", project.tick("run")
        if not (pruned := size * 10 - project.place.count("tick_run")):
            raise NotDone("a tick pruned none of the runs that are over a year old")
        yield "Pruned by one tick", "runs", pruned


def _statements(new_project, size):
    with new_project() as project:

        def statements():
            project.place.time([sys.executable, ROOT / "benchmarks" / "counted.py", "run"])
            return len((project.place.folder / "statements.log").read_text().splitlines())

        project.tick("run")
        idle = statements()
        yield "An idle tick", "statements", idle
        project.enqueue("noop", {}, size)
        yield "Each one-off", "statements", (statements() - idle) / size
        project.expect_drained(size)
        project.add_daily(daily_slots(size))
        yield "Each cron task", "statements", (statements() - idle) / (project.place.tally() - size)
