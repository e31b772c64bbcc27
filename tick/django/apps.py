"""What Django runs for `tick.django` in INSTALLED_APPS."""

from django.apps import AppConfig
from django.core import checks
from django.core.signals import setting_changed
from django.db.models.signals import post_migrate


class TickConfig(AppConfig):
    name = "tick.django"
    # The permissions are labelled "tick". Under that label, remove_stale_contenttypes would delete them.
    label = "tick_django"
    verbose_name = "tick"

    def ready(self) -> None:
        from tick.django import migrating, test_mode
        from tick.django.checks import check_set_up
        from tick.django.project import app, source

        test_mode.note_real_databases()
        checks.register(check_set_up, "tick")
        post_migrate.connect(migrating.create_tables, sender=self)
        post_migrate.connect(migrating.create_permissions, sender=self)
        setting_changed.connect(app.forget_settings)
        app.discover()
        app.source = app.source or source()
