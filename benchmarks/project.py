"""tick's side of every scenario: a project with default settings, and ways to fill its tables."""

import contextlib
import itertools
import json
import shutil
import sys
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

import tick
from benchmarks.harness import PEERS, expect

TICK = (sys.executable, "-m", "tick")
TIME = sa.DateTime(timezone=True)
TASKS = sa.table("tick_task", *map(sa.column, ["name", "action", "params", "cron"]), sa.column("next_run_at", TIME))
CHUNK = 1000

APP = """\
import time

import tally
from tick import Tick

app = Tick()


@app.task()
def noop():
    tally.count()


@app.task()
def wait(seconds):
    time.sleep(seconds)
    tally.count()
"""


def distant_cron(number):
    """One of 1,440 expressions that are months from being due."""
    return f"{number % 60} {number // 60 % 24} 1 {(datetime.now(UTC).month + 5) % 12 + 1} *"


class Project:
    def __init__(self, place):
        self.place = place
        shutil.copy(PEERS / "tally.py", place.folder)
        self.connect_to(place.url)
        self.declare(0)
        with self.app() as app:
            app.init("MyISAM" if place.kind == "myisam" else None)

    def connect_to(self, url):
        self.url = url
        settings = {"database_url": url, "app": "tasks:app", "allow_commands": True, "timezone": "UTC"}
        lines = [f"{name} = {json.dumps(value, ensure_ascii=False)}\n" for name, value in settings.items()]
        (self.place.folder / "tick.toml").write_text("".join(lines), encoding="utf-8")

    def declare(self, count):
        """Write the app, with `count` scheduled tasks that are not due."""
        task = '\n\n@app.task(cron="{}")\ndef declared_{}():\n    tally.count()\n'
        tasks = [task.format(distant_cron(number), number) for number in range(count)]
        (self.place.folder / "tasks.py").write_text(APP + "".join(tasks))

    def app(self):
        return contextlib.closing(tick.Tick(self.url, allow_commands=True, timezone="UTC"))

    def tick(self, *args):
        """The seconds that one `tick` process takes."""
        return self.place.time([*TICK, *args])

    def enqueue(self, action, params, count):
        with self.app() as app:
            app.enqueue_many(action, itertools.repeat(params, count))

    def add_daily(self, slots):
        """One due task for each slot, repeating at that time of day."""
        rows = [
            {"name": f"daily-{number}", "cron": f"{slot.minute} {slot.hour} * * *", "next_run_at": slot}
            for number, slot in enumerate(slots)
        ]
        with self.place.engine.begin() as connection:
            connection.execute(TASKS.insert().values(action="noop", params="{}"), rows)

    def add_one_offs(self, count, due):
        """Tasks named task-0, task-1 and so on, due now or next month."""
        first = datetime.now(UTC) + (timedelta(hours=-1) if due else timedelta(days=30))

        def values(number, start):
            when = sa.literal(first + timedelta(milliseconds=start), TIME)
            return {
                "name": _named(number),
                "action": sa.literal("noop"),
                "params": sa.literal("{}"),
                "next_run_at": when,
            }

        self._bulk_insert("tick_task", count, values)

    def add_history(self, count, age=timedelta()):
        """`count` runs of a thousand tasks, over the week that ended `age` ago."""
        end = datetime.now(UTC) - age
        same = {"action": "noop", "params": "{}", "status": "ok", "started_by": "cron", "host": "bench"}
        same |= {"attempt": 1, "duration": 0.01, "output": "done"}

        def values(number, start):
            when = sa.literal(end - timedelta(days=7) * (1 - start / count), TIME)
            varied = {"task": _named(number % CHUNK), "scheduled_for": when, "started_at": when}
            return varied | {name: sa.literal(value) for name, value in same.items()}

        self._bulk_insert("tick_run", count, values)

    def expect_drained(self, count):
        expect("runs that were ok", self.place.count("tick_run WHERE status = 'ok'"), count)
        expect("runs", self.place.count("tick_run"), count)
        expect("tasks left", self.place.count("tick_task"), 0)

    def _bulk_insert(self, name, count, values):
        """Let the server make the rows: sending it a million would take longer than the benchmark."""
        numbers = sa.Table("numbers", sa.MetaData(), sa.Column("n", sa.Integer), prefixes=["TEMPORARY"])
        with self.place.engine.begin() as connection:
            numbers.create(connection)
            connection.execute(numbers.insert(), [{"n": n} for n in range(CHUNK)])
            for start in range(0, count, CHUNK):
                columns = values(numbers.c.n + start, start)
                rows = sa.select(*columns.values()).where(numbers.c.n < count - start)
                table = sa.table(name, *map(sa.column, columns))
                connection.execute(table.insert().from_select(list(columns), rows))


def _named(number):
    return sa.literal("task-") + sa.cast(number, sa.String)
