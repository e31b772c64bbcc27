"""The project's `Tick`: its settings are Django's, and its tasks are those of the installed apps."""

import os
import shlex
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from datetime import datetime
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from django.apps import apps
from django.db import connections
from django.utils.connection import ConnectionProxy
from django.utils.module_loading import module_has_submodule

from tick.app import Tick
from tick.config.program import find_manage_py
from tick.config.settings import Settings, load_settings
from tick.config.urls import normalise_url
from tick.django import settings, test_mode
from tick.django.connections import AroundRun
from tick.errors import BadSettings, Invalid
from tick.model import AppSource

if TYPE_CHECKING:
    from tick.store.database import Database
    from tick.tasks.context import Context

IMPORT_NAME = "tick.django:app"
_NAME = "django"

# These lead out of a test.
_NOT_IN_TESTS = ("alerts", "heartbeat_url", "database_url", "env_file", "budget")


class Project(Tick):
    def __init__(self) -> None:
        super().__init__(name=_NAME)
        self.management_commands: set[str] = set()
        self.late: list[str] = []  # actions that were registered after start-up, which a worker would lack
        self._discovering = False
        self._in_tests: Context | None = None
        self._shares_database = False
        self.around_run(self._around_run)

    # Declaring

    if not TYPE_CHECKING:  # The signature is that of `Tick.task`.

        def task(self, bare=None, /, *, name=None, **options):
            """As `Tick.task`, but the action is named by its module path, so that two apps may each have `cleanup`."""

            def register(function):
                path = hasattr(function, "__qualname__") and f"{function.__module__}.{function.__qualname__}"
                return Tick.task(self, name=name or path or None, **options)(function)

            return register if bare is None else register(bare)

    def management_command(self, line: str, /, *, name: str | None = None, **options: Any) -> None:
        """Registers a management command with its arguments, such as "clearsessions". It runs in the worker."""
        try:
            command, *arguments = shlex.split(line)
        except ValueError:
            raise Invalid(f"{line!r} must be a command's name and its arguments, with every quote closed") from None

        def run() -> None:
            from django.core.management import call_command

            call_command(command, *arguments)

        self.management_commands.add(command)
        options.setdefault("description", f"manage.py {line}")
        self.task(name=name or line, **options)(run)

    def action_name(self, action: Any) -> str:
        return getattr(action, "module_path", None) or super().action_name(action)  # The first is a Django task's.

    def _values(self, options: Mapping[str, Any]) -> dict[str, Any]:
        if hasattr(after := options.get("after"), "module_path"):
            options = {**options, "after": [after]}
        return super()._values(options)

    def _add(self, table: str, name: str, value: object) -> None:
        if self.import_error:  # A module that failed halfway declares the same again when it is next imported.
            getattr(self, table).pop(name, None)
        if table == "actions" and apps.ready and not self._discovering:
            self.late.append(name)
        super()._add(table, name, value)

    def discover(self) -> None:
        """Imports each installed app's tasks.py. One that fails is noted, for a tick to report, and stops no other."""
        self._discovering, errors = True, []
        for config in apps.get_app_configs():
            try:
                if module_has_submodule(config.module, "tasks"):
                    import_module(f"{config.name}.tasks")
            except (Exception, SystemExit) as error:
                errors.append(f"{config.name}.tasks failed to import: {_describe(error)}")
        if "django.tasks" in sys.modules:
            from tick.django.backend import register_found_tasks

            register_found_tasks()
        self._discovering = False
        self.import_error = "; ".join(errors) or None
        self.name = None if errors else _NAME  # An app without a name declares nothing, and so retires nothing.
        if errors:  # The functions of a module that failed halfway must not run.
            self.actions = {name: action for name, action in self.actions.items() if _is_whole(action.function)}

    # Settings and connections

    @property
    def settings(self) -> Settings:
        if self.simulation:
            return self.simulation.settings
        if test_mode.is_on():
            from tick.django.testing import settings_for

            return settings_for(self.test_settings())
        if self._settings is None:
            values = settings.given() | self._overrides | {"app": IMPORT_NAME}
            values["database_url"] = values.get("database_url") or settings.database_url()
            # Workers enter this folder, where a settings file in the user's home must not lead them.
            loaded = replace(load_settings(self._config or _settings_file(), **values), folder=Path.cwd())
            self._shares_database = loaded.database_url == _url_of_django()
            self._settings = loaded
        return self._settings

    def forget_settings(self, setting: str, **_: Any) -> None:
        if setting in ("TICK", "TIME_ZONE"):
            self.configure()
            self._in_tests = None

    def _default_connection(self) -> Any:
        """Django's own, so that a call inside `atomic()` commits or rolls back with it."""
        if self.simulation:
            from tick.store.database import Database

            shared = type(self.simulation.db) is not Database  # A plain one is a database that the test has named.
        else:
            shared = test_mode.is_on() or bool(self.settings and self._shares_database)
        return ConnectionProxy(connections, settings.alias()) if shared else None

    def _open_for(self, connection: Any) -> "Context":
        opened = self._context
        context = super()._open_for(connection)
        if connection is not None and self._context is not opened:
            context.db.close()  # A web process that only enqueues has no further use for a connection of tick's own.
        return context

    def _around_run(self) -> Any:
        if self.simulation or test_mode.is_on():
            from tick.django.testing import run_in_test_transaction

            return run_in_test_transaction()
        return AroundRun()

    # Under test

    def _test_context(self) -> "Context | None":
        if self.simulation or not test_mode.is_on():
            return self.simulation
        test_mode.connection(settings.alias())  # This raises unless there is a test database.
        if self._in_tests is None:
            from tick.django import testing

            self._in_tests = testing.context_on(self, testing.borrow_database(self.test_settings()))
        return self._in_tests

    def test_settings(self) -> dict[str, Any]:
        kept = {name: value for name, value in settings.given().items() if name not in _NOT_IN_TESTS}
        return {"host": "test", "app": IMPORT_NAME} | kept

    @contextmanager
    def test_database(self, values: Mapping[str, Any], clock: Callable[[], datetime]) -> Iterator["Database"]:
        """For `Simulation`: Django's test database or, outside its tests, a throw-away one."""
        from tick.django import testing
        from tick.testing import throwaway_database

        if self.import_error:
            raise BadSettings(self.import_error)
        testing.keep_queries_on_this_thread(self)
        borrow = test_mode.is_on() and "database_url" not in values
        database = nullcontext(testing.borrow_database(values)) if borrow else throwaway_database(values)
        with database as db, testing.following(clock):
            yield db


def _settings_file() -> Path | None:
    """A tick.toml beside manage.py counts whatever folder the web server was started in."""
    file = (manage_py := find_manage_py()) and manage_py.with_name("tick.toml")
    return file if file and file.is_file() and not os.environ.get("TICK_CONFIG") else None


def _url_of_django() -> str | None:
    try:
        return normalise_url(settings.database_url(), Path.cwd())
    except BadSettings:
        return None


def _is_whole(function: object) -> bool:
    return function is None or getattr(function, "__module__", "builtins") in sys.modules


def _describe(error: BaseException) -> str:
    import traceback

    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
    where = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{where}"


def source(**given: Any) -> AppSource:
    """How another process comes by this project, with these settings laid over its own."""
    arguments = {name: str(value) for name, value in given.items() if value is not None}
    path = [os.path.abspath(folder) for folder in sys.path]
    if manage_py := find_manage_py():
        arguments["manage_py"] = str(manage_py)
    return AppSource("tick.django.loading:load", arguments, dict(os.environ), path, os.getcwd())


app = Project()
