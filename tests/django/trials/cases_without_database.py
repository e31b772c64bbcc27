"""Django makes no test database for these, so its connection still leads to the real one."""

from unittest import TestCase

from trials import tasks

from tick import TickError


class Plain(TestCase):
    def test_an_enqueue_is_refused(self):
        with self.assertRaisesRegex(TickError, "no test database"):
            tasks.count_orders.enqueue()
