"""Test your own tasks and schedules with a clock that you set, without sleeping.

Real ticks run against a throw-away SQLite database. Functions run in the test's own process, so that mocks apply;
timeouts therefore do not. Commands, requests, SQL and shell conditions are recorded and not run.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol, Self, runtime_checkable

from tick.app import Tick
from tick.config.settings import parse_settings
from tick.errors import Invalid, TickError
from tick.model import Report, Run, Status
from tick.runner import run_tick
from tick.schedule.durations import parse_duration
from tick.schedule.times import parse_time, parse_zone
from tick.store import simulated
from tick.store.database import Database
from tick.store.opening import open_database
from tick.tasks.context import Context

Clock = Callable[[], datetime]

_DEFAULTS: dict[str, Any] = {"timezone": "UTC", "allow_commands": True, "host": "test", "budget": "1d"}


@runtime_checkable
class _HasTestDatabase(Protocol):
    """An app that belongs to a framework with settings, a test database and a clock of its own."""

    def test_settings(self) -> dict[str, Any]: ...
    def test_database(self, settings: Mapping[str, Any], clock: Clock) -> AbstractContextManager[Database]: ...


@contextmanager
def throwaway_database(settings: Mapping[str, Any]) -> Iterator[Database]:
    """A new SQLite file, or the database that `settings` names. No settings file and no variable is read."""
    with TemporaryDirectory(prefix="tick-") as folder:
        named = settings.get("database_url")
        parsed = parse_settings(Path(folder), **_DEFAULTS | dict(settings) | {"database_url": named or "tick.db"})
        with closing(Database(parsed) if named else simulated.ThrowawayDatabase(parsed)) as db:
            yield db


def inline_context(app: Tick, db: Database, clock: Clock, *, commands: bool = False) -> Context:
    """Opens `db` for an app whose runs all happen in this process."""
    open_database(db, create=True)
    db.clock = clock
    context = Context(app.name, app, db)
    context.inline, context.dry_run = True, not commands
    return context


class Simulation:
    """While it is entered, `app` uses the throw-away database and this clock: for `enqueue` and `admin` too.

    Entering it is the first tick. With `commands`, commands, requests, SQL and shell conditions really run. Further
    keywords are settings; `database_url` names a database to use instead.
    """

    def __init__(self, app: Tick, start: datetime | str = "now", *, commands: bool = False, **settings: Any) -> None:
        if not isinstance(commands, bool):
            raise Invalid(f"commands must be True or False, not {commands!r}", "commands")
        self._app, self._commands = app, commands
        given = {name: value for name, value in settings.items() if value is not None}
        self._settings = _DEFAULTS | (app.test_settings() if isinstance(app, _HasTestDatabase) else {}) | given
        self.now = parse_time(start, parse_zone(self._settings["timezone"]), datetime.now(UTC))
        self._context: Context | None = None
        self._runs: dict[int, Run] = {}  # kept here too, since ticks prune history
        self._unseen = 0  # no run with a lower id is new or still going on

    def __enter__(self) -> Self:
        app = self._app
        with ExitStack() as stack:
            if isinstance(app, _HasTestDatabase):
                db = stack.enter_context(app.test_database(self._settings, lambda: self.now))
            else:
                app._test_context()  # Under Django's test runner, this fits the app's runs into the test's transaction.
                db = stack.enter_context(throwaway_database(self._settings))
            self._context = inline_context(app, db, lambda: self.now, commands=self._commands)
            stack.callback(setattr, self, "_context", None)
            stack.callback(setattr, app, "simulation", app.simulation)
            app.simulation = self._context
            self._runs, self._unseen = {}, 0
            self.tick()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        with self._stack:
            if kind is None:
                self._collect()

    def _entered(self) -> Context:
        if not self._context:
            raise TickError("this Simulation is not entered; use it inside `with Simulation(app) as sim:`")
        return self._context

    def tick(self, trigger: str = "test") -> Report:
        """One tick at the present time. A bad declaration, supplier or observer raises."""
        context = self._entered()
        # A tick prunes even its own runs, if the settings keep few enough.
        watch = (lambda _: self._collect()) if self._settings.keys() & {"keep_runs", "keep_count"} else None
        self._collect()
        report = run_tick(context, trigger, once=True, on_progress=watch)
        if report.problems:
            raise TickError("; ".join(report.problems))
        return report

    def advance(self, by: str | float | timedelta) -> list[Run]:
        """Lets time pass, with a tick whenever something falls due. Returns the runs of that time, oldest first."""
        db, end = self._entered().db, self.now + timedelta(seconds=parse_duration(by))
        self._collect()
        seen = len(self._runs)
        self.tick()
        while self.now < end:
            self.now = min(simulated.next_due(db, self.now) or end, end)
            self.tick()
        return self.runs()[seen:]

    def jump(self, by: str | float | timedelta) -> None:
        """Lets time pass with no tick at all, as when the host is down."""
        self.now += timedelta(seconds=parse_duration(by))

    def trigger(self, name: str | Callable[..., Any]) -> Run:
        """Runs a task by hand."""
        self._entered()
        return self._app.admin.trigger(self._app.action_name(name))

    def runs(self, name: str | Callable[..., Any] | None = None) -> list[Run]:
        """All runs so far, or those of one task or action, oldest first."""
        if self._context:
            self._unseen = 0  # An operator's retry changes the run that it repeats.
            self._collect()
        name = None if name is None else self._app.action_name(name)
        return [run for _, run in sorted(self._runs.items()) if name in (None, run.task, run.action)]

    def _collect(self) -> None:
        found = {run.id or 0: run for run in simulated.runs_from(self._entered().db, self._unseen)}
        self._runs |= found
        going_on = (id for id, run in found.items() if run.status == Status.RUNNING)
        self._unseen = min(going_on, default=max(found, default=self._unseen - 1) + 1)
