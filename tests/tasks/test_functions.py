"""What the decorator does to a function, and to the tasks that use it."""

import asyncio
import functools
import inspect
import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import pytest

from tick import Plugin, Tick
from tick.config.options import OPTIONS
from tick.errors import Invalid
from tick.tasks import enqueue
from tick.testing import Simulation

pytestmark = pytest.mark.databases("sqlite")
ID = UUID(int=7)


def test_a_function_stays_plain_and_enqueues_itself(app):
    shop = Plugin("shop")

    def deliver(hook: UUID, amount: Decimal = Decimal(0), *, name: str = "", self: int = 0):
        return repr((hook, amount, name))

    assert shop.task(retries=2)(deliver) is deliver and inspect.isfunction(deliver)
    with pytest.raises(Invalid, match=r"app\.include"):
        deliver.enqueue(ID)
    app.include(shop)
    urgent = deliver.using(priority=5)
    names = [
        deliver.enqueue(ID, Decimal("9.90"), name="mine", self=1),
        urgent.using(name="named").enqueue(hook=ID),
        asyncio.run(urgent.aenqueue(ID)),
        asyncio.run(app.aenqueue(deliver, {"hook": str(ID)})),
    ]
    assert [app.admin.task(name).priority for name in names] == [0, 5, 5, 0] and names[1] == "named"
    assert json.loads(app.admin.task(names[0]).params)["amount"] == "9.90"
    assert app.run().counts == {"ok": 4}
    assert app.result(names[0]).value == deliver(ID, Decimal("9.90"), name="mine")


def test_a_declared_task_takes_typed_parameters(app):
    def bill(customers: dict[UUID, Decimal]):
        return repr(customers)

    app.task(manual=True, params={"customers": {ID: Decimal(1)}})(bill)
    app.schedule("again", bill, {"customers": {ID: Decimal(2)}}, manual=True)
    assert app.run().ok
    assert json.loads(app.admin.trigger("again").result) == bill({ID: Decimal(2)})


def test_a_decorator_supplies_an_argument_and_a_generator_behind_one_fails(app):
    def with_session(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return function("session", *args, **kwargs)

        return wrapper

    @app.task(every="1h")
    @with_session
    def nightly(session):
        return session

    @app.task()
    @with_session
    def lazy(session, n: int):
        yield n

    name = lazy.enqueue(n=1)
    app.run(once=True)
    assert app.result("nightly").value == "session"
    assert app.result(name).status == "failed" and "generator" in app.result(name).error


EXAMPLES = {
    "timezone": "Asia/Tokyo",
    "jitter": 60,
    "missed": "skip",
    "grace": 5,
    "mode": "paused",
    "priority": 3,
    "timeout": 5,
    "retries": 2,
    "retry_delay": 5,
    "on_lost": "skip",
    "lease": 5,
    "hosts": ("a",),
    "user": "nobody",
    "group": "g",
    "limit": 2,
    "rate": "5/s",
    "concurrency": 2,
    "unique_for": 5,
    "alert_after": 2,
    "warn_after": 5,
    "plugin": "p",
    "category": "c",
    "description": "d",
}
REFUSED = {"action": "a", "params": {}, "at": "now", "starts": "2030-01-01", "ends": "2030-01-01", "after_finish": True}


def test_every_option_on_an_action_is_a_default_or_is_refused(app):
    assert {*EXAMPLES, *REFUSED, "name", "when", "cron", "every", "after", "manual"} == OPTIONS.keys()
    app.command("job", "true", **EXAMPLES)
    task = app.admin.task(app.enqueue("job", name="once", at="2030-01-01 09:00"))
    spec = app.open().policy(task)
    found = {name: getattr(task if name in ("plugin", "category", "description") else spec, name) for name in EXAMPLES}
    assert found == EXAMPLES
    assert timedelta(0) < task.next_run_at - datetime(2030, 1, 1, tzinfo=UTC) < timedelta(seconds=60)
    for option, value in (*REFUSED.items(), ("hosts", "*"), ("retry_on", "OSError"), ("renamed_from", 1)):
        with pytest.raises(Invalid, match=option):
            app.task(**{option: value})(lambda: None)


def test_a_late_one_off_is_skipped_if_its_function_says_so():
    app = Tick()
    job = app.task(name="job", missed="skip", grace="5m")(lambda: None)
    with Simulation(app) as sim:
        name = job.enqueue()
        sim.jump("3h")
        sim.tick()
        assert app.result(name).status == "skipped"


@pytest.mark.databases("postgresql", "mariadb")
def test_times_that_count_from_now_go_by_the_databases_clock(app, monkeypatch):
    class Fast(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + timedelta(hours=3)

    monkeypatch.setattr(enqueue, "datetime", Fast)
    before = app.admin.now()
    now, later = (app.admin.task(app.enqueue("ping", at=at)).next_run_at for at in ("now", "in 5m"))
    assert before <= now <= later - timedelta(minutes=5) <= app.admin.now()


def test_declaring_imports_no_library():
    program = """
import sys, uuid
from tick import Tick
app = Tick()
@app.task(cron="@daily", retry_on=OSError)
def job(id: uuid.UUID | None = None): ...
app.actions["job"].check(None)
print({"msgspec", "sqlalchemy", "asyncio", "tick.store"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


@pytest.mark.parametrize("order", ["{app}\n{tasks}", "{tasks}\n{app}"])
def test_a_script_runs_the_tasks_of_modules_that_import_it(lite, order):
    app = "from tick import Tick\napp = Tick()\napp.task(name='own', every='1h')(lambda: 1)\n"
    hook = "app.on_worker_start(lambda: open('hooks', 'a').write('{}'))\n"
    main = "if __name__ == '__main__':\n    app.enqueue(work.report)\n    print(app.run(workers=1).counts)\n"
    (lite.path / "jobs.py").write_text(order.format(app=app + hook.format("a"), tasks="import work\n") + main)
    (lite.path / "work.py").write_text(
        f"from jobs import app\n{hook.format('b')}@app.task(every='1h')\ndef report(): ...\n"
    )
    said = subprocess.check_output([sys.executable, "jobs.py"], cwd=lite.path, text=True)
    assert said == "{'ok': 3}\n" and lite.task("report")["hold"] is None
    assert (lite.path / "hooks").read_text() == "ab"
