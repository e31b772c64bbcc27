"""Django's system checks for a wrong set-up. None of them connects to the database."""

from collections.abc import Iterator
from typing import Any

import django
from django.conf import settings
from django.core.checks import CheckMessage, Error, Warning
from django.core.management import get_commands

from tick.config import options
from tick.django import test_mode
from tick.django.project import app
from tick.errors import TickError


def check_set_up(**_: Any) -> list[CheckMessage]:
    return [*_settings(), *_imports(), *_declarations(), *_backend()]


def _settings() -> Iterator[CheckMessage]:
    try:
        app.settings  # noqa: B018
    except TickError as error:
        yield Error(f"tick cannot use these settings: {error}", id="tick.E001")


def _imports() -> Iterator[CheckMessage]:
    if app.import_error:
        app.discover()
    if app.import_error:
        yield Error(app.import_error, id="tick.E002")
    if test_mode.is_on():  # Tests may have tasks of their own.
        return
    if getattr(settings, "ROOT_URLCONF", None):
        from django.urls import get_resolver

        get_resolver().url_patterns  # noqa: B018  This imports the views, and any tasks that only they know.
    for name in app.late:
        hint = "Move it to the tasks.py of an installed app, or import its module there."
        yield Warning(f"The task {name} cannot run, since no tasks.py imports it.", hint, id="tick.W001")


def _declarations() -> Iterator[CheckMessage]:
    for name in sorted(app.actions.keys() | app.declarations.keys()):
        try:
            given = app.declarations.get(name) or app.actions[name].options
            spec = options.check(app.clean({key: value for key, value in given.items() if key in options.OPTIONS}))
            if name in app.declarations and spec.action in app.actions:
                app.actions[spec.action].check(spec.params, stored=True)
        except TickError as error:
            yield Error(f"The task {name} cannot run: {error}", id="tick.E003")
    for command in sorted(app.management_commands - get_commands().keys()):
        hint = "`manage.py help` lists the commands."
        yield Error(f"There is no management command {command!r} for tick to run.", hint, id="tick.E004")


def _backend() -> Iterator[CheckMessage]:
    backends = [str(values.get("BACKEND")) for values in getattr(settings, "TASKS", {}).values()]
    if django.VERSION < (6, 0) and "tick.django.Backend" in backends:
        hint = "Remove it from TASKS, and declare tasks with `@app.task` from `tick.django`."
        yield Warning("tick.django.Backend needs django.tasks, which came with Django 6.0.", hint, id="tick.W002")
    if django.VERSION >= (6, 0) and not test_mode.is_on() and not settings.is_overridden("TASKS"):
        from tick.django.backend import found_tasks

        if next(found_tasks(), None):
            hint = 'Set TASKS = {"default": {"BACKEND": "tick.django.Backend"}}.'
            yield Warning(
                "TASKS is not set, so Django runs tasks at once and tick never sees them.", hint, id="tick.W003"
            )
