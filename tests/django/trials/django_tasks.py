"""Tasks for django.tasks."""

import time

from django.tasks import task
from orders.models import Order

from tick import Fail, Later, current


class Declined(Exception):
    class Card(Exception):
        pass


@task
def echo(first, /, *rest, **named):
    return [first, rest, named]


@task(takes_context=True, retries=2, retry_delay="1s")
def flaky(context, failures):
    result = context.task_result
    if context.attempt <= failures:
        try:
            {}["card"]
        except KeyError as error:
            raise Declined.Card("no\nValueError: not this one") from error
    stored = flaky.get_result(result.id)
    assert (stored.status, stored.worker_ids, stored.errors) == (result.status, result.worker_ids, result.errors)
    return [result.id, result.status, context.attempt, len(result.errors), result.args, current().task]


@task(takes_context=True)
async def count(context, *, plus=0):
    return await Order.objects.acount() + plus + context.attempt


@task(retries=3)
def give_up():
    raise Fail("out of stock: for good")


@task
def unserialisable():
    return object()


@task
def large():
    return "x" * 100_000


@task
def wait_once():
    if current().attempt == 1:
        raise Later("1h")


@task(queue_name="mail", priority=5)
def mail():
    pass


@task(timeout="0.3s")
def hang():
    time.sleep(60)


@task(cron="0 9 * * *", takes_context=True)
def morning(context):
    return context.task_result.id


@task(after=morning)
def after_morning():
    pass
