"""What `manage.py migrate` does for tick: its tables, and the permissions that open its backoffice."""

from typing import Any

from django.apps import apps as installed
from django.core.management import CommandError
from django.db import connections, router

from tick.django import settings, test_mode
from tick.django.project import app
from tick.errors import TickError

PERMISSIONS = {"view_task": "Can view tick's tasks and runs", "change_task": "Can change and run tick's tasks"}


def create_tables(using: str, **details: Any) -> None:
    """Creates or upgrades the tables. `flush` sends the same signal, without a plan, after a TransactionTestCase."""
    try:
        if using != settings.alias():
            return
        if test_mode.is_on():
            from tick.store import simulated

            app.forget_settings("TICK")
            db = app.open().db
            if "plan" not in details:
                simulated.empty(db)
        elif "database_url" in settings.given() or not settings.is_in_memory(connections[using]):
            app.configure()  # A script may have pointed Django at another database.
            app.init()
            app.close()
    except TickError as error:
        raise CommandError(f"tick: {error}") from error


def create_permissions(using: str, apps: Any = installed, **_: Any) -> None:
    try:
        permissions, content_types = apps.get_model("auth.Permission"), apps.get_model("contenttypes.ContentType")
    except LookupError:  # The project has no users, or their tables are not migrated yet.
        return
    if router.allow_migrate_model(using, permissions):
        content_type = content_types.objects.using(using).get_or_create(app_label="tick", model="task")[0]
        for codename, name in PERMISSIONS.items():
            permissions.objects.using(using).get_or_create(
                content_type=content_type, codename=codename, defaults={"name": name}
            )
