"""Finds and imports the app that the settings name."""

import os
import sys
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from tick.app import Tick
from tick.config import last_database
from tick.config.secrets import MASK, scrub
from tick.config.settings import Settings, load_settings
from tick.config.urls import normalise_url
from tick.errors import BadSettings, TickError
from tick.model import AppSource


class ImportFailed(BadSettings):
    """The app's module raised. `app` is the Tick that it had made by then, if any."""

    app: Tick | None = None


def load_app(config: str | Path | None = None, **overrides: Any) -> tuple[Tick, BadSettings | None]:
    """The app that the settings name, with `overrides` laid over its own settings.

    Without one, a stand-in declares nothing and so retires nothing. It also comes, with the error, when the import
    fails but the database is known: a broken deploy must not keep stored commands from running, nor an
    operator from looking and pausing.
    """
    source = _source(config, overrides)
    settings, error = load_settings(config, **overrides), None
    if settings.app == "tick.django:app":  # Its settings come from Django's.
        return import_module("tick.django.loading").load_app(config, **overrides)  # type: ignore[no-any-return]
    if settings.app:
        if settings.file:  # for whatever reads the settings while the app is being imported
            os.environ["TICK_CONFIG"] = str(settings.file)
        try:
            app = _configured(_import_app(settings.app, settings.folder), settings, config, overrides)
            app.source = source
        except BadSettings as failure:
            settings, error = replace(_despite(failure, settings, config, overrides), heartbeat_url=None), failure
            source = source._replace(environ={**source.environ, **settings.environ()})
        else:
            if settings.default_database:
                last_database.remember(settings, app.settings.safe_url)
            return app, None
    app = Tick()
    app.name, app._settings = None, settings
    app.source, app.import_error = source._replace(loader=f"{__name__}:load_stand_in"), str(error) if error else None
    return app, error


def _configured(app: Tick, settings: Settings, config: str | Path | None, overrides: Mapping[str, Any]) -> Tick:
    if settings.file and "database_url" in app._overrides:  # a relative path must not follow cron's directory
        app.configure(database_url=normalise_url(app._overrides["database_url"], settings.folder))
    app.configure(config, **overrides)
    return app


def _despite(
    failure: BadSettings, settings: Settings, config: str | Path | None, overrides: Mapping[str, Any]
) -> Settings:
    """The settings of an app that failed to import. Raises the failure if its database cannot be known."""
    half_made = failure.app if isinstance(failure, ImportFailed) else None
    if half_made:
        settings = _configured(half_made, settings, config, overrides).settings
    if settings.default_database:  # the rest of the app's code might have named another
        last_used = last_database.recall(settings)
        if not (last_used == settings.safe_url if last_used else half_made):
            raise failure
    return settings


def alert_import_failure(failure: BadSettings, config: str | Path | None = None, **overrides: Any) -> None:
    """For a tick that `load_app` refused: tells the database that the app last used, and the alert channels.

    Nothing runs there, since the app may have moved on. Where that database needs a password, a spare one is used.
    """
    from tick.maintenance import notify

    with suppress(TickError, OSError):  # the failure itself is what the tick goes on to report
        settings = load_settings(config, **overrides)
        url = last_database.recall(settings)
        if not url or MASK in url:
            url = str(last_database.make_spare(settings)) if settings.alerts else None
        if url and settings.app:
            with closing(load_stand_in(config=config, **overrides | {"database_url": url})) as app:
                app.import_error = str(failure)
                notify.alerter(app.open(create=True), lambda refusal: print(f"tick: {refusal}", file=sys.stderr))()


def _source(config: str | Path | None, overrides: Mapping[str, Any]) -> AppSource:
    given = {key: str(value) for key, value in {"config": config, **overrides}.items() if value is not None}
    return AppSource(f"{__name__}:load_whole_app", given, dict(os.environ), list(sys.path), os.getcwd())


def load_whole_app(**given: Any) -> Tick:
    """For a worker whose tick has the app."""
    app, error = load_app(**given)
    if error:
        raise error
    return app


def load_stand_in(**given: Any) -> Tick:
    """For a worker whose tick has no app, or one that fails to import."""
    app = Tick()
    app.name, app._settings = None, load_settings(**given)
    return app


def _import_app(target: str, folder: Path) -> Tick:
    module_name, _, attribute = target.partition(":")
    if module_name.endswith(".py") and (folder / module_name).is_file():
        module_name = module_name.removesuffix(".py")
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    try:
        found: Any = import_module(module_name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
            raise BadSettings(
                f"app {target}: there is no module {error.name} in {folder} or on Python's path"
            ) from None
        import traceback

        frames = [f for f in traceback.extract_tb(error.__traceback__)[1:] if "importlib" not in f.filename]
        where = "".join(traceback.format_list(frames))
        failure = ImportFailed(
            scrub(f"app {target} failed to import: {type(error).__name__}: {error}\n{where}".rstrip())
        )
        for frame, _ in traceback.walk_tb(error.__traceback__):
            made = frame.f_globals.get(attribute or "app")
            if frame.f_globals.get("__name__") == module_name and isinstance(made, Tick):
                failure.app = made
        raise failure from error
    for part in (attribute or "app").split("."):
        found = getattr(found, part, None)
    if not isinstance(found, Tick):
        raise BadSettings(f"app {target}: {module_name} has no Tick named {attribute or 'app'}")
    return found
