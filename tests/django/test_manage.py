"""`manage.py tick`, with real ticks and workers."""

import json
import subprocess
import sys

import pytest

from tests.support.manual import run
from tests.support.site import wait_for

ORDER = """
from django.test import Client
assert Client(SERVER_NAME="localhost").post("/orders/", {"email": "a@example.org", "cents": 5}).status_code == 201
"""


@pytest.mark.databases("sqlite", "postgresql", "mariadb")
def test_the_crontab_line_runs_what_a_request_enqueued(shop):
    shop.add_trials()
    shop.write("tick.toml", 'database_url = "other.db"\n')
    shop.manage("migrate")
    shop.shell(f"""{ORDER}
from django.db import transaction
from trials import tasks
tasks.complete_then_raise.enqueue(False)
with transaction.atomic():
    tasks.count_orders.enqueue()
    transaction.set_rollback(True)
""")
    line = shop.manage("tick", "install").stdout.strip()
    assert line.startswith("* * * * * ") and line.endswith(f"{shop.path}/manage.py tick run")
    cron = subprocess.run(["/bin/sh", "-c", line[10:]], env={}, cwd="/", capture_output=True, text=True)
    assert (cron.returncode, cron.stdout) == (0, ""), cron.stderr
    shop.manage("tick", "trigger", "greet --name 'Ada L'", "--settings", "shop.settings")
    runs = {run["action"].rpartition(".")[2]: run for run in shop.runs() if run["status"] == "ok"}
    assert sorted(runs) == ["complete_then_raise", "greet --name 'Ada L'", "send_receipt", "write_invoice"]
    assert "Thank you." in runs["send_receipt"]["output"] and runs["greet --name 'Ada L'"]["output"] == "Hello, Ada L\n"
    assert shop.database.sql("SELECT cents FROM orders_invoice") == [(5,)]
    assert shop.database.sql("SELECT timezone FROM tick_task WHERE name = 'clearsessions'") == [("Europe/Paris",)]
    assert not (shop.path / "other.db").exists()


def test_workers_go_through_manage_py_and_an_idle_tick_imports_little(lite_shop):
    shop = lite_shop
    script = (shop.path / "manage.py").read_text()
    shop.write("manage.py", script.replace("import sys\n", "import sys\nsys.set_up_by = 'manage.py'\n"))
    with open(shop.path / "orders/tasks.py", "a") as tasks:
        print("import sys\napp.task(name='who', manual=True)(lambda: sys.set_up_by)", file=tasks)
    shop.manage("migrate")
    shop.manage("tick", "run")
    shop.manage("tick", "trigger", "who")
    assert shop.runs()[-1]["result"] == '"manage.py"'
    imports = shop.python("-X", "importtime", "manage.py", "tick", "run").stderr
    imported = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert not imported & {"click", "sqlalchemy", "msgspec", "flask", "httpx", "django.test", "orders.views"}
    findings = json.loads(shop.manage("tick", "doctor", "--json", check=None).stdout)
    assert not [found for found in findings if found["level"] == "problem" and "crontab" not in found["message"]]


def test_a_broken_tasks_py_is_reported_and_stops_no_other_app(lite_shop):
    shop = lite_shop
    shop.set("INSTALLED_APPS.insert(0, 'news')")
    good = "from tick.django import app\n@app.task(cron='@daily')\ndef digest(): pass\n"
    shop.write("news/tasks.py", good)
    shop.manage("migrate")
    shop.manage("tick", "run")
    shop.shell(f"{ORDER}\nfrom news.tasks import digest; digest.enqueue()")
    shop.write("news/tasks.py", good + "import no_such_module")
    assert "news.tasks failed to import" in shop.manage("tick", "run", check=2).stderr
    assert sorted(run["action"] for run in shop.runs()) == ["orders.tasks.send_receipt", "orders.tasks.write_invoice"]
    assert shop.database.sql("SELECT hold FROM tick_task WHERE name = 'news.tasks.digest'") == [(None,)]
    assert "no_such_module" in shop.manage("tick", "status", check=1).stdout
    assert "(tick.E002) news.tasks failed to import: ModuleNotFoundError" in shop.manage("check", check=1).stderr


@pytest.mark.parametrize("choice", ["{'database': 'jobs'}", "{'database_url': 'jobs.db'}"])
def test_the_tables_can_be_in_another_database(lite_shop, choice):
    shop = lite_shop
    shop.set(f"TICK = {choice}\nDATABASES['jobs'] = DATABASES['default'] | {{'NAME': 'jobs.db'}}")
    shop.manage("migrate")
    shop.shell("from orders.tasks import drop_unpaid_orders; drop_unpaid_orders.enqueue()")
    assert json.loads(shop.manage("tick", "run", "--json").stdout)["counts"] == {"ok": 1}
    assert shop.database.sql("SELECT name FROM sqlite_master WHERE name LIKE 'tick%'") == []


def test_forever_picks_up_a_saved_task(lite_shop):
    shop = lite_shop
    shop.manage("migrate")
    command = [sys.executable, "manage.py", "tick", "run", "--forever", "--reload"]
    with subprocess.Popen(command, cwd=shop.path) as watchdog:
        try:
            wait_for(lambda: shop.database.sql("SELECT 1 FROM tick_task"))
            with open(shop.path / "orders/tasks.py", "a") as tasks:
                print("app.task(name='new', every='1s')(lambda: Order.objects.count())", file=tasks)
            wait_for(lambda: "0" in [run["result"] for run in shop.runs()])
        finally:
            watchdog.terminate()
    assert watchdog.returncode == 0


def test_checks_report_a_wrong_set_up(lite_shop):
    shop = lite_shop
    assert "no issues" in shop.manage("check").stdout
    shop.set("TICK = {'wrokers': 4}")
    with open(shop.path / "orders/tasks.py", "a") as tasks:
        print("app.management_command('clearsesions', cron='0 25 * * *')", file=tasks)
        print("app.task(name='needy', cron='@daily')(lambda order: None)", file=tasks)
    with open(shop.path / "orders/views.py", "a") as views:
        print("@tasks.task\ndef hidden(): pass", file=views)
    said = shop.manage("check", check=1).stderr
    for text in ("did you mean workers", "hour 25", "no management command 'clearsesions'", "needy", "views.hidden"):
        assert text in said
    assert "did you mean workers" in shop.manage("tick", "run", check=2).stderr


@pytest.mark.databases("postgresql")
@pytest.mark.parametrize(
    "kept", ["{}", "{'CONN_MAX_AGE': 60}", "{'OPTIONS': {'pool': {'min_size': 1, 'max_size': 1}}}"]
)
def test_connections_are_looked_after_round_each_run(shop, kept):
    shop.add_trials()
    shop.set(f"DATABASES['default'] |= {kept}\nTICK = {{'workers': 1, 'host_workers': 1}}")
    shop.manage("migrate")
    for function in ("session_id", "async_session_id"):
        shop.shell(f"from trials.tasks import *\nfor drop in (0, 0, 1, 0): {function}.enqueue(bool(drop))")
        shop.manage("tick", "run", check=1)
        first, second, dropped, last = shop.runs()[-4:]
        assert [run["status"] for run in (first, second, dropped, last)] == ["ok", "ok", "failed", "ok"]
        assert (first["result"] == second["result"]) == (kept != "{}")


def test_nobody_else_imports_django():
    code = """
import sys, tick, tick.cli.group, tick.testing, tick.web.factory
with tick.testing.Simulation(tick.Tick()): pass
assert "django" not in sys.modules
"""
    run(sys.executable, "-c", code)
