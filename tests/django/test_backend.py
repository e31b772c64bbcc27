"""The backend for django.tasks, which Django has from 6.0 on."""

import pytest


@pytest.mark.databases("sqlite", "postgresql", "mariadb")
def test_djangos_promises(shop):
    shop.add_trials()
    shop.manage("test", "trials.cases_backend")


@pytest.mark.databases("sqlite", "postgresql", "mariadb")
def test_results_of_real_workers_reach_another_process(shop):
    shop.add_trials()
    shop.manage("migrate")
    ids = shop.shell("""
from django.db import transaction
from trials.django_tasks import *
with transaction.atomic():
    results = [echo.enqueue(1, 2, a=3), count.enqueue(plus=1), flaky.enqueue(1), hang.enqueue()]
    results[0].refresh()
print(json.dumps([result.id for result in results]))
""")
    shop.manage("tick", "run", check=1)
    found = shop.shell(f"""
from django.tasks import default_task_backend
results = [default_task_backend.get_result(id) for id in {ids}]
assert all(r.enqueued_at <= r.started_at <= r.last_attempted_at <= r.finished_at for r in results), results
print(json.dumps([[r.status, r._return_value, [e.exception_class_path for e in r.errors]] for r in results]))
""")
    assert found == [
        ["SUCCESSFUL", [1, [2], {"a": 3}], []],
        ["SUCCESSFUL", 2, []],
        ["SUCCESSFUL", [ids[2], "RUNNING", 2, 1, [1], ids[2]], ["trials.django_tasks.Declined.Card"]],
        ["FAILED", None, ["builtins.TimeoutError"]],
    ]


def test_checks_report_a_wrong_backend(lite_shop):
    lite_shop.set("TASKS['default']['OPTIONS'] = {'queues': {'default': {'limit': 'many'}}}")
    assert "tick.E006" in lite_shop.manage("check", check=1).stderr
    lite_shop.set("del TASKS")
    lite_shop.write("orders/tasks.py", "from django.tasks import task\n@task\ndef plain(): pass")
    assert "tick.W003" in lite_shop.manage("check").stderr
