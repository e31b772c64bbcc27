"""What a project's own tests can do. `manage.py test` and pytest-django run these."""

import json
import re
from contextlib import nullcontext, suppress
from datetime import timedelta
from io import StringIO
from pathlib import Path

from asgiref.sync import sync_to_async
from django.contrib.auth.models import Permission, User
from django.core.management import call_command
from django.db import connection, transaction
from django.test import TestCase, TransactionTestCase, override_settings
from django.utils import timezone
from orders.models import Order
from trials import tasks

from tick import Tick
from tick.django import app
from tick.testing import Simulation

own_app = Tick()
own_app.task(name="noop")(lambda: None)


def one_offs():
    return sorted(task.action.rpartition(".")[2] for task in app.admin.tasks() if task.one_off)


class Shared:
    def test_each_test_starts_without_tasks_and_they_are_in_the_test_database(self):
        self.assertEqual(one_offs(), [])
        tasks.drop_unpaid_orders.enqueue()
        with connection.cursor() as cursor:
            cursor.execute("SELECT action FROM tick_task")
            self.assertEqual(list(cursor.fetchall()), [("trials.tasks.drop_unpaid_orders",)])

    def test_enqueue_and_cancel_follow_atomic(self):
        self.assertEqual(one_offs(), [])
        name = tasks.count_orders.enqueue()
        with suppress(KeyError), transaction.atomic():
            tasks.follow_up.enqueue()
            app.cancel(name)
            raise KeyError
        self.assertEqual(one_offs(), ["count_orders"])

    def test_runs_see_the_tests_rows_and_a_failed_query_spoils_nothing(self):
        Order.objects.create(email="a@example.org", cents=1)
        with Simulation(app) as sim:
            tasks.follow_up.enqueue()
            self.assertEqual([run.result for run in sim.advance(1)], [None, "1"])
            tasks.bad_query.enqueue()
            self.assertEqual([run.status for run in sim.advance(1)], ["failed"])
        self.assertTrue(Order.objects.exists())

    def test_complete_commits_with_the_work(self):
        with Simulation(app) as sim:
            tasks.complete_then_raise.enqueue(True)
            self.assertEqual([run.status for run in sim.advance("5m")], ["failed", "ok"])
        self.assertEqual(Order.objects.count(), 1)

    async def test_an_async_enqueue_uses_the_tests_connection(self):
        name = await tasks.count_orders.aenqueue()
        self.assertEqual((await app.aresult(name)).status, "waiting")
        self.assertEqual(await sync_to_async(one_offs)(), ["count_orders"])

    def test_a_tick_of_the_projects_own_is_kept_from_its_database(self):
        for inside_simulation in (False, True):
            with Simulation(own_app) if inside_simulation else nullcontext():
                before = len(list(own_app.admin.tasks()))
                with transaction.atomic():
                    own_app.enqueue("noop", connection=connection)
                    with suppress(KeyError), transaction.atomic():
                        own_app.enqueue("noop", connection=connection)
                        raise KeyError
                own_app.enqueue("noop")
                self.assertEqual(len(list(own_app.admin.tasks())), before + 2)


class InATransaction(Shared, TestCase):
    def test_the_clock_moves_for_django_too(self):
        with Simulation(app, "2027-03-01 12:00") as sim:
            self.assertEqual(timezone.localtime().hour, 12)
            tasks.count_orders.using(at=timezone.now() + timedelta(hours=1)).enqueue()
            self.assertEqual((len(sim.advance("59m")), len(sim.advance("1m"))), (0, 1))
        self.assertNotEqual(timezone.now(), sim.now)

    def test_management_commands_run_and_shell_commands_do_not(self):
        with Simulation(app) as sim:
            self.assertEqual(sim.trigger("greet --name 'Ada L'").output, "Hello, Ada L\n")
            self.assertIn("CommandError: whom?", sim.trigger("greet_nobody").error)
        self.assertEqual(app.admin.trigger("overwrite").status, "ok")
        self.assertFalse(Path("precious.txt").exists())

    def test_call_command_stays_in_the_test(self):
        tasks.drop_unpaid_orders.enqueue()
        call_command("tick", "run")
        call_command("tick", "log", "--json", stdout=(printed := StringIO()))
        self.assertEqual([run["action"] for run in json.loads(printed.getvalue())], ["trials.tasks.drop_unpaid_orders"])

    @override_settings(TICK={"ping_password": "sesame", "database_url": "real.db"})
    def test_ping_has_its_own_password_and_starts_no_process(self):
        tasks.drop_unpaid_orders.enqueue()
        self.assertEqual(self.client.get("/tick/ping").status_code, 401)
        self.assertLess(self.client.get("/tick/ping?password=sesame").status_code, 300)
        self.assertEqual(one_offs(), [])

    def test_a_viewer_looks_and_an_operator_changes(self):
        self.client = self.client_class(enforce_csrf_checks=True)
        self.client.force_login(user := User.objects.create_user("ada"))
        tasks.drop_unpaid_orders.using(name="é x", delay="1h").enqueue()
        permissions = Permission.objects.filter(content_type__app_label="tick")

        def pause():
            return self.client.post("/tick/api/pause", {}, content_type="application/json").status_code

        user.user_permissions.set(permissions.filter(codename="view_task"))
        page = self.client.get("/tick/", {"search": "é"})
        self.assertContains(page, "é x")
        self.assertNotContains(page, 'method="post"')
        self.assertEqual(pause(), 403)
        style = re.search(r'href="(/tick/static/style[^"]*)"', page.content.decode())[1]
        self.assertEqual(self.client.get(style)["Content-Type"], "text/css; charset=utf-8")
        user.user_permissions.set(permissions.filter(codename="change_task"))
        self.assertLess(pause(), 300)


class WithCommits(Shared, TransactionTestCase):
    pass
