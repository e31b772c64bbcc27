"""The backend against what Django promises of tasks and their results."""

import pickle
from contextlib import suppress
from datetime import datetime, timedelta

from asgiref.sync import sync_to_async
from django.core import mail
from django.db import connection, transaction
from django.tasks import default_task_backend, signals, task
from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist, TaskResultMismatch
from django.test import TestCase, override_settings
from django.utils import timezone
from trials import django_tasks as tasks

from tick import Fail
from tick.django import Backend, app
from tick.testing import Simulation


def undecorated():
    pass


class BackendTests(TestCase):
    def setUp(self):
        self.sim = self.enterContext(Simulation(app, "2027-03-01 12:00"))
        self.heard = []
        for name in ("enqueued", "started", "finished"):

            def hear(sender, task_result, name=name, **_):
                self.heard.append((name, task_result.status) if sender is Backend else sender)

            getattr(signals, f"task_{name}").connect(hear, weak=False)
            self.addCleanup(getattr(signals, f"task_{name}").disconnect, hear)

    def finished(self, result, after="5m"):
        self.sim.advance(after)
        result.refresh()
        return result

    def test_every_field_of_a_result(self):
        later = timezone.now() + timedelta(hours=1)
        changed = tasks.echo.using(priority=-7, queue_name="mail", run_after=later)
        result = changed.enqueue((1, 2), b"two", {3: 4}, first="é", name=None)
        self.assertLess(len(result.id), 64)
        self.assertEqual(tasks.echo.get_result(result.id), result)
        self.assertEqual((result.status, result.attempts, result.started_at), ("READY", 0, None))
        self.assertEqual(self.finished(result, "59m").status, "READY")
        self.assertEqual(self.finished(result).return_value, [[1, 2], ["two", {"3": 4}], {"first": "é", "name": None}])
        self.assertEqual((result.task, result.backend, result.worker_ids), (changed, "default", ["test"]))
        self.assertEqual(result.enqueued_at, later - timedelta(hours=1))
        for time in (result.started_at, result.last_attempted_at, result.finished_at):
            self.assertAlmostEqual(time, later, delta=timedelta(seconds=30))
        self.assertEqual(self.heard, [("enqueued", "READY"), ("started", "RUNNING"), ("finished", "SUCCESSFUL")])
        self.assertEqual(pickle.loads(pickle.dumps(result.task)), changed)

    @override_settings(USE_TZ=False)
    def test_times_are_naive_without_time_zones(self):
        result = tasks.echo.using(run_after=datetime(2027, 3, 1, 13)).enqueue(1)
        self.assertEqual(self.finished(result, "59m").status, "READY")
        self.assertAlmostEqual(self.finished(result).started_at, datetime(2027, 3, 1, 13), delta=timedelta(seconds=30))

    @override_settings(ADMINS=["admin@example.org"])
    def test_retries_keep_each_error_and_only_the_last_is_a_failure(self):
        result = self.finished(tasks.flaky.enqueue(2))
        self.assertEqual(result.return_value, [result.id, "RUNNING", 3, 2, [2], result.id])
        self.assertEqual(
            [error.exception_class_path for error in result.errors], [f"{tasks.__name__}.Declined.Card"] * 2
        )
        self.assertTrue(result.errors[0].traceback.startswith("Traceback"))
        self.assertLess(result.started_at, result.last_attempted_at)
        self.assertEqual(mail.outbox, [])
        self.heard.clear()
        result = self.finished(tasks.flaky.enqueue(3))
        self.assertEqual((result.status, result.attempts, len(result.errors)), ("FAILED", 3, 3))
        self.assertEqual([status for name, status in self.heard if name == "finished"], ["READY", "READY", "FAILED"])
        self.assertEqual(len(mail.outbox), 1)

    def test_errors_have_their_class(self):
        for failing, kind in ((tasks.give_up, Fail), (tasks.unserialisable, TypeError)):
            result = self.finished(failing.enqueue())
            self.assertEqual((result.status, [error.exception_class for error in result.errors]), ("FAILED", [kind]))

    def test_a_value_that_was_too_large_to_keep_says_so(self):
        result = self.finished(tasks.large.enqueue())
        self.assertEqual(result.status, "SUCCESSFUL")
        with self.assertRaisesRegex(ValueError, "large"):
            result.return_value  # noqa: B018

    def test_a_task_that_asks_to_wait_is_ready(self):
        result = self.finished(tasks.wait_once.enqueue())
        self.assertEqual((result.status, result.errors), ("READY", []))
        self.assertEqual(self.finished(result, "1h").status, "SUCCESSFUL")

    def test_priority_decides_the_order_and_a_queue_gives_options(self):
        ids = [tasks.echo.using(priority=priority).enqueue(1).id for priority in (-1, 9, 0)]
        self.assertEqual([run.task for run in self.sim.advance(1)], [ids[1], ids[2], ids[0]])
        tasks.mail.enqueue()
        tasks.echo.using(queue_name="mail").enqueue(1)
        rows = [(row.category, row.limit_group, row.priority) for row in app.admin.tasks() if row.one_off]
        self.assertEqual(sorted(rows), [("mail", "mail", 0), ("mail", "mail", 5)])

    def test_results_that_do_not_exist(self):
        with suppress(KeyError), transaction.atomic():
            gone = tasks.echo.enqueue(1)
            raise KeyError
        for id in (gone.id, "", "\0", "x" * 500, 7, "clearsessions"):
            with self.assertRaises(TaskResultDoesNotExist):
                default_task_backend.get_result(id)
        with self.assertRaises(TaskResultMismatch):
            tasks.mail.get_result(tasks.echo.enqueue(1).id)

    def test_a_schedule_on_djangos_decorator_counts_in_djangos_zone(self):
        self.sim.advance("2d")
        self.assertEqual([run.scheduled_for.hour for run in self.sim.runs(tasks.morning)], [8, 8])
        self.assertEqual(len(self.sim.runs(tasks.after_morning)), 2)
        result = tasks.morning.get_result(tasks.morning.module_path)
        self.assertEqual((result.return_value, result.attempts), (result.id, 1))

    def test_a_row_cannot_name_other_code(self):
        with connection.cursor() as cursor:
            cursor.execute("INSERT INTO tick_task (name, action) VALUES ('x', %s)", [f"{__name__}.undecorated"])
        self.assertEqual(self.sim.advance("1m"), [])
        with self.assertRaises(TaskResultDoesNotExist):
            default_task_backend.get_result("x")

    def test_a_call_that_this_code_cannot_take_fails_with_a_type_error(self):
        result = tasks.mail.enqueue()
        with connection.cursor() as cursor:
            cursor.execute("UPDATE tick_task SET params = %s WHERE name = %s", ['{"new": 1}', result.id])
        self.assertEqual([error.exception_class for error in self.finished(result).errors], [TypeError])

    def test_bad_declarations_and_arguments_are_refused(self):
        for options, message in (({"retrys": 1}, "did you mean 'retries'"), ({"name": "x"}, "module path")):
            with self.assertRaisesRegex(InvalidTask, message):
                task(**options)(undecorated)
        for arguments in ([datetime.now()], []):
            with self.assertRaises(TypeError):
                tasks.echo.enqueue(*arguments)

    async def test_the_async_forms(self):
        result = await tasks.count.aenqueue(plus=10)
        self.assertEqual((await tasks.count.aget_result(result.id)).status, "READY")
        await sync_to_async(self.sim.tick)()
        await result.arefresh()
        self.assertEqual(result.return_value, 11)
