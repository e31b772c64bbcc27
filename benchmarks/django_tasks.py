"""Django's tasks through tick and through django-tasks-db, in the same project. This needs Django 6."""

import shutil
import sys
from functools import partial
from importlib.util import find_spec

from benchmarks.harness import PEER_PYTHON, PEERS, expect, finish
from benchmarks.idle import ROUNDS
from benchmarks.report import Row
from tests.support.django_settings import database_settings
from tests.support.manual import ROOT
from tests.support.servers import Missing

PEER = "django-tasks-db"
PEER_TABLE = "django_tasks_database_dbtaskresult"

TASKS = """\
import tally
from django.tasks import task


@task
def noop(number):
    tally.count()
"""

ENQUEUE = """
import time
from orders.tasks import noop

noop.enqueue(0)  # The first one connects and imports.
started = time.perf_counter()
for number in range({count}):
    noop.enqueue(number)
print(time.perf_counter() - started)
"""


class Shop:
    """The example shop, with one task that does nothing."""

    def __init__(self, place, contender):
        if not find_spec("django.tasks"):
            raise Missing("django.tasks needs Django 6, and so Python 3.12 or later")
        self.place, self.ours = place, contender == "tick"
        self._manage = [sys.executable if self.ours else PEER_PYTHON, "manage.py"]
        shutil.copytree(ROOT / "docs/examples/shop", place.folder, dirs_exist_ok=True)
        shutil.copy(PEERS / "tally.py", place.folder)
        (place.folder / "orders/tasks.py").write_text(TASKS)
        lines = ["DEBUG = False", f"DATABASES = {{'default': {database_settings(place.url)}}}"]
        if not self.ours:
            lines += ["INSTALLED_APPS[INSTALLED_APPS.index('tick.django')] = 'django_tasks_db'", "del ROOT_URLCONF"]
            lines += ["TASKS = {'default': {'BACKEND': 'django_tasks_db.DatabaseBackend'}}"]
        with open(place.folder / "shop/settings.py", "a") as settings:
            print(*lines, sep="\n", file=settings)
        self.manage("migrate")

    def manage(self, *words):
        """The seconds that one command takes."""
        return self.place.time([*self._manage, *words])

    def enqueue(self, count):
        """Enqueue one task more than `count`, each with its own commit, and return the seconds that `count` took."""
        script = ENQUEUE.format(count=count)
        return float(finish(self.place.start([*self._manage, "shell", "-v0", "-c", script])))


def django_tasks(bench, kind):
    many, few = bench.sized(20_000), bench.sized(4000)
    for work, rate, count, goal in [
        (f"{many:,} Django tasks", _run_rate, many, 10),
        ("Enqueueing Django tasks one by one", _enqueue_rate, few, 1),
    ]:
        peers = bench.peers({PEER: (partial(rate, bench, kind, PEER, few), goal)})
        yield from bench.race(work, kind, partial(rate, bench, kind, "tick", count), peers)


def _run_rate(bench, kind, contender, count):
    with bench.place(kind) as place:
        shop = Shop(place, contender)
        shop.enqueue(count - 1)
        place.settle()
        seconds = shop.manage(
            *(["tick", "run"] if shop.ours else ["db_worker", "--batch", "--no-startup-delay", "-v0"])
        )
        expect(f"tasks that {contender} called", place.tally(), count)
        done = "tick_run WHERE status = 'ok'" if shop.ours else f"{PEER_TABLE} WHERE status = 'SUCCESSFUL'"
        expect(f"tasks that {contender} recorded", place.count(done), count)
        return count / seconds


def _enqueue_rate(bench, kind, contender, count):
    with bench.place(kind) as place:
        shop = Shop(place, contender)
        seconds = shop.enqueue(count)
        table = "tick_task" if shop.ours else PEER_TABLE
        expect(f"tasks that {contender} enqueued", place.count(table), count + 1)
        return count / seconds


def django_idle(bench, kind):
    with bench.place(kind) as place:
        shop = Shop(place, "tick")
        contenders = {"tick": partial(shop.manage, "tick", "run"), "check": partial(shop.manage, "check")}
        for turn in contenders.values():
            turn()  # A first pass compiles the project.
        seconds = bench.medians(contenders, ROUNDS)
        expect("runs", place.count("tick_run"), 0)
    yield Row(
        "An idle `manage.py tick run`", kind, "s", seconds["tick"], "`manage.py check`", seconds["check"], at_most=1.3
    )
