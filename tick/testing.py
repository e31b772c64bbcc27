"""Test your own tasks and schedules with a clock that you set, without sleeping.

Real ticks run against a throw-away SQLite database. Tasks run in the test's own process, so that mocks apply;
timeouts therefore do not. No alert is sent and no heartbeat is called.
"""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from tick.app import Tick
from tick.config.settings import Settings
from tick.config.urls import normalise_url
from tick.errors import TickError
from tick.model import Report, Run, RunFilter
from tick.runner import run_tick
from tick.schedule.durations import parse_duration
from tick.schedule.times import parse_time


class Simulation:
    """While it is entered, `app` uses the throw-away database and this clock: for `enqueue` and `admin` too.

    Entering it is the first tick. Further keywords are settings; `database_url` names a database to use instead.
    """

    def __init__(self, app: Tick, start: datetime | str = "now", *, timezone: str = "UTC", **settings: Any) -> None:
        self._app = app
        self._settings: dict[str, Any] = {"timezone": timezone, "allow_commands": True, "host": "test"} | settings
        self.now = parse_time(start, timezone, datetime.now(UTC))

    def __enter__(self) -> Self:
        app = self._app
        self._folder = TemporaryDirectory(prefix="tick-")
        self._before = app._settings, app._context
        # Built directly, so that the developer's own settings file and variables cannot reach in.
        url = normalise_url(self._settings.get("database_url", "tick.db"), Path(self._folder.name))
        app._settings, app._context = replace(Settings(**self._settings), database_url=url, budget=86400), None
        app.open().db.clock = lambda: self.now
        try:
            self.tick()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._app.close()
        self._app._settings, self._app._context = self._before
        self._folder.cleanup()

    def tick(self, trigger: str = "test") -> Report:
        """One tick at the present time. A bad declaration, supplier or observer raises."""
        report = run_tick(self._app.open(), trigger, once=True, inline=True)
        if report.problems:
            raise TickError("; ".join(report.problems))
        return report

    def advance(self, by: str | float | timedelta) -> list[Run]:
        """Lets time pass, with a tick whenever something falls due. Returns the runs of that time, oldest first."""
        end = self.now + timedelta(seconds=parse_duration(by))
        seen = max((run.id or 0 for run in self.runs()), default=0)
        self.tick()
        while self.now < end:
            times = (task.next_run_at for task in self._app.admin.tasks() if task.mode == "auto" and not task.hold)
            self.now = min(next((time for time in times if time and time > self.now), end), end)
            self.tick()
        return [run for run in self.runs() if (run.id or 0) > seen]

    def jump(self, by: str | float | timedelta) -> None:
        """Lets time pass with no tick at all, as when the host is down."""
        self.now += timedelta(seconds=parse_duration(by))

    def trigger(self, name: str) -> Run:
        """Runs a task by hand."""
        return self._app.admin.trigger(name, inline=True)

    def runs(self, name: str | None = None) -> list[Run]:
        """All runs so far, or those of one task or action, oldest first."""
        found = sorted(self._app.admin.runs(RunFilter(), limit=1_000_000), key=lambda run: run.id or 0)
        return [run for run in found if name in (None, run.task, run.action)]
