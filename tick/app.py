"""The `Tick` object: an app's declarations, its settings and its database, wired together."""

import os
import sys
import threading
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tick import main_module
from tick.client import Client
from tick.config.settings import Settings, load_settings
from tick.errors import BadSettings, Busy, Invalid, Unavailable
from tick.model import AppSource, Report

if TYPE_CHECKING:  # importing an app should cost little: the store waits until the database is first used
    from tick.admin.commands import Admin
    from tick.tasks.context import Context

_FROM_SETTINGS: Any = object()


class Tick(Client):
    """An app. It reads its settings and connects on first use.

    `name` tells its declarations from those of other apps in the same database. It defaults to the name of the
    module that makes it. Further keywords are settings, and go before the environment and the settings file.
    """

    def __init__(
        self,
        database_url: str | os.PathLike[str] = _FROM_SETTINGS,
        *,
        name: str | None = None,
        config: str | Path | None = None,
        **settings: Any,
    ) -> None:
        super().__init__()
        if database_url is None:
            raise BadSettings("Tick(None): the database URL is missing; call Tick() to take it from the settings")
        if database_url is not _FROM_SETTINGS:
            settings["database_url"] = _url_text(database_url)
        module = sys._getframe(1).f_globals
        self.name: str | None = name or main_module.module_name(module)
        self.file = None if name else module.get("__file__")
        if not self.name.isprintable() or "/" in self.name or len(self.name) > 100:
            raise Invalid(f"the app's name {self.name!r} must be at most 100 characters, without a slash")
        self._config, self._overrides = config, settings
        self.source: AppSource | None = None  # set by whatever imports the app for a tick
        self.import_error: str | None = None
        self.simulation: Context | None = None  # set by tick.testing
        self._settings: Settings | None = None
        self._opening = threading.Lock()

    @property
    def settings(self) -> Settings:
        if self.simulation:
            return self.simulation.settings
        if self._settings is None:
            self._settings = load_settings(self._config, **self._overrides)
        return self._settings

    def configure(self, config: str | Path | None = None, **settings: Any) -> None:
        """Lays further settings over those given so far."""
        self.close()
        self._config = config or self._config
        self._overrides |= {key: value for key, value in settings.items() if value is not None}
        self._settings = None

    def open(self, *, create: bool = False, engine: str | None = None, patience: float = 30) -> "Context":
        """Connects, and creates the tables if they are missing. `create` allows that for the default SQLite file."""
        if context := self._test_context():
            return context
        if self._context is None or engine:
            from tick.store.database import Database
            from tick.store.opening import open_database
            from tick.tasks.context import Context

            with self._opening:
                if self._context is None or engine:
                    self.close()
                    db = Database(self.settings)
                    try:
                        open_database(
                            db.with_patience(patience), create=create, engine=engine, has_app=self.name is not None
                        )
                    except BaseException:
                        db.close()
                        raise
                    self._context = Context(self.name, self, db, self.source, self.import_error)
        return self._context

    def _test_context(self) -> "Context | None":
        """What takes the place of the real database in a test."""
        if self.simulation is None and "django.test.utils" in sys.modules:  # Django's test runner may be at work.
            return import_module("tick.django.testing").context_for(self)  # type: ignore[no-any-return]
        return self.simulation

    def init(self, engine: str | None = None) -> None:
        """Creates the tables beforehand. `engine` is for MySQL and MariaDB: InnoDB, MyISAM or Aria."""
        self.open(create=True, engine=engine)

    def close(self) -> None:
        """Closes the connections. The next use opens them again."""
        if self._context:
            self._context.db.close()
            self._context = None

    @property
    def admin(self) -> "Admin":
        """The operator's verbs: add, edit, trigger, status and the others."""
        from tick import runner
        from tick.admin.commands import Admin

        main_module.gather(self)
        return Admin(self.open(), runner)

    def run(
        self,
        *,
        once: bool = False,
        workers: int | None = None,
        budget: str | float | timedelta | None = None,
        trigger: str = "python",
        on_progress: Callable[[Report], object] | None = None,
    ) -> Report:
        """One tick: runs what is due and returns. With `once` it does not stay for short intervals and retries."""
        from tick.runner import run_tick

        main_module.gather(self)
        context = self.open(create=self.name is not None)
        if workers is not None or budget is not None:
            given = {key: value for key, value in (("workers", workers), ("budget", budget)) if value is not None}
            parsed = load_settings(self._config, **self._overrides | given)
            context = context.with_patience(context.db.patience)
            context.db.settings = replace(context.settings, workers=parsed.workers, budget=parsed.budget)
        return run_tick(context, trigger, once=once, on_progress=on_progress)

    def action_name(self, action: str | Callable[..., Any]) -> str:
        try:
            return super().action_name(action)
        except Invalid:
            main_module.gather(self)
            return super().action_name(action)

    def _app(self) -> "Tick":
        return self

    def _open_for(self, connection: Any) -> "Context":
        if context := self._test_context() or self._context:
            return context
        if connection is None or not self.settings.database_url.startswith("sqlite"):
            return self.open()
        try:
            return self.open(patience=2)
        except Busy as error:
            raise Unavailable(f"{error}. Your transaction may be in the way: call app.init() at start-up") from error


def _url_text(url: Any) -> str:
    return url.render_as_string(hide_password=False) if hasattr(url, "render_as_string") else os.fspath(url)  # type: ignore[no-any-return]
