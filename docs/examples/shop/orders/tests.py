from unittest import mock

from django.contrib.auth.models import Permission, User
from django.core import mail
from django.test import TestCase

from orders import tasks
from orders.models import Invoice, Order
from tick.django import app
from tick.testing import Simulation


class OrderTests(TestCase):
    def order(self):
        return self.client.post("/orders/", {"email": "ada@example.org", "cents": 990})

    def test_an_order_enqueues_its_invoice_and_receipt(self):
        self.order()
        enqueued = {task.action for task in app.admin.tasks()}
        self.assertEqual(enqueued, {"orders.tasks.send_receipt", "orders.tasks.write_invoice"})
        app.run()
        self.assertEqual(Invoice.objects.get().cents, 990)
        self.assertEqual(mail.outbox[0].to, ["ada@example.org"])

    def test_an_order_that_is_rolled_back_enqueues_nothing(self):
        with mock.patch.object(tasks, "send_receipt", None), self.assertRaises(AttributeError):
            self.order()
        self.assertEqual(list(app.admin.tasks()), [])

    def test_a_receipt_is_tried_again(self):
        with Simulation(app) as sim, mock.patch.object(tasks, "send_mail", side_effect=[OSError, None]):
            self.order()
            sim.advance("1m")
            self.assertEqual([run.status for run in sim.runs(tasks.send_receipt)], ["failed", "ok"])

    def test_unpaid_orders_go_on_the_third_night(self):
        with Simulation(app, "2027-03-01 12:00") as sim:
            self.order()
            sim.advance("2d")
            self.assertEqual(Order.objects.count(), 1)
            sim.advance("15h")
            self.assertEqual(Order.objects.count(), 0)

    def test_the_backoffice_needs_a_permission(self):
        self.assertRedirects(self.client.get("/tick/"), "/admin/login/?next=/tick/")
        self.client.force_login(user := User.objects.create_user("ada"))
        self.assertEqual(self.client.get("/tick/").status_code, 403)
        user.user_permissions.add(Permission.objects.get(content_type__app_label="tick", codename="view_task"))
        self.order()
        self.assertContains(self.client.get("/tick/"), "orders.tasks.send_receipt")
