from datetime import timedelta

import django
from django.core.mail import send_mail
from django.db import connection, transaction
from django.utils import timezone

from orders.models import Invoice, Order
from tick import current
from tick.django import app

if django.VERSION >= (6, 1):
    from django.tasks import task
else:
    task = app.task


@task(retries=3, timeout="1m")
def send_receipt(order_id):
    order = Order.objects.get(id=order_id)
    send_mail(f"Your order {order.id}", "Thank you.", "shop@example.org", [order.email])


@task(retries=3)
def write_invoice(order_id):
    """Writes one invoice, and never a second, whatever crashes."""
    with transaction.atomic():
        order = Order.objects.get(id=order_id)
        Invoice.objects.create(order=order, cents=order.cents)
        current().complete(connection)


@task(cron="0 3 * * *")
def drop_unpaid_orders():
    return Order.objects.filter(paid=False, placed_at__lt=timezone.now() - timedelta(days=2)).delete()[0]


app.management_command("clearsessions", cron="@weekly")
