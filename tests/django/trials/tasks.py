"""Tasks that every Django can run."""

import django
from django.db import connection, transaction
from orders.models import Order

from tick import current
from tick.django import app

if django.VERSION >= (6, 1):
    from trials import django_tasks  # noqa: F401

app.management_command("greet --name 'Ada L'", manual=True)
app.management_command("greet", name="greet_nobody", manual=True)
app.command("overwrite", "echo > precious.txt", manual=True)


@app.task
def drop_unpaid_orders():
    """The orders app has a task of this name too."""
    return "trials"


@app.task(concurrency=5)
async def count_orders():
    return await Order.objects.acount()


@app.task
def bad_query():
    Order.objects.create(email="kept@example.org", cents=1)
    with connection.cursor() as cursor:
        cursor.execute("SELECT * FROM nowhere")


@app.task
def follow_up():
    with transaction.atomic(durable=True):
        transaction.on_commit(count_orders.enqueue)


@app.task(retries=2)
def complete_then_raise(roll_back: bool):
    with transaction.atomic():
        Order.objects.create(email="once@example.org", cents=1)
        current().complete(connection)
        if roll_back and current().attempt == 1:
            raise OSError("before the commit")
    raise OSError("after the commit")


@app.task
def session_id(drop: bool = False):
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_backend_pid()")
        (pid,) = cursor.fetchone()
        if drop:
            cursor.execute("SELECT pg_terminate_backend(pg_backend_pid())")
    return pid


@app.task
async def async_session_id(drop: bool = False):
    from asgiref.sync import sync_to_async

    return await sync_to_async(session_id)(drop)
