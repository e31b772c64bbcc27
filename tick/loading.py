"""Finds and imports the app that the settings name."""

import os
import sys
from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from tick.app import Tick
from tick.config.settings import load_settings
from tick.config.urls import normalise_url
from tick.errors import BadSettings
from tick.model import AppSource


def load_app(config: str | Path | None = None, **overrides: Any) -> tuple[Tick, BadSettings | None]:
    """The app that the settings name, with `overrides` laid over its own settings.

    Without one, a stand-in declares nothing and so retires nothing. It also comes, with the error, when the import
    fails but the settings name the database: a broken deploy must not keep stored commands from running, nor an
    operator from looking and pausing.
    """
    source = _source(config, overrides)
    settings, error = load_settings(config, **overrides), None
    if settings.app:
        if settings.file:  # for whatever reads the settings while the app is being imported
            os.environ["TICK_CONFIG"] = str(settings.file)
        try:
            app = _import_app(settings.app, settings.folder)
            if settings.file and "database_url" in app._overrides:  # a relative path must not follow cron's directory
                app.configure(database_url=normalise_url(app._overrides["database_url"], settings.folder))
            app.configure(config, **overrides)
            app.source = source
            return app, None
        except BadSettings as failure:
            if settings.default_database:
                raise
            settings, error = replace(settings, heartbeat_url=None), failure
    app = Tick()
    app.name, app._settings = None, settings
    app.source, app.import_error = source._replace(loader=f"{__name__}:load_stand_in"), str(error) if error else None
    return app, error


def _source(config: str | Path | None, overrides: Mapping[str, Any]) -> AppSource:
    given = {key: str(value) for key, value in {"config": config, **overrides}.items() if value is not None}
    return AppSource(f"{__name__}:load_whole_app", given, dict(os.environ), list(sys.path))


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
        raise BadSettings(
            f"app {target} failed to import: {type(error).__name__}: {error}\n{where}".rstrip()
        ) from error
    for part in (attribute or "app").split("."):
        found = getattr(found, part, None)
    if not isinstance(found, Tick):
        raise BadSettings(f"app {target}: {module_name} has no Tick named {attribute or 'app'}")
    return found
