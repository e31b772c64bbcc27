"""tick's side of every scenario: a project with default settings, and ways to fill its tables."""

import contextlib
import itertools
import json
import py_compile
import shutil
import sys
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

import tick
from benchmarks.harness import PEERS, NotDone, expect, finish

TICK = (sys.executable, "-m", "tick")
TIME = sa.DateTime(timezone=True)
TASKS = sa.table(
    "tick_task", *map(sa.column, ["name", "action", "params", "cron", "slot_local"]), sa.column("next_run_at", TIME)
)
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
    def __init__(self, place, **settings):
        self.place, self._settings = place, settings
        shutil.copy(PEERS / "tally.py", place.folder)
        self.connect_to(place.url)
        self.declare(0)
        with self.app() as app:
            app.init("MyISAM" if place.kind == "myisam" else None)

    def connect_to(self, url):
        self.url = url
        settings = {"database_url": url, "app": "tasks:app", "allow_commands": True, "timezone": "UTC"}
        lines = [
            f"{name} = {json.dumps(value, ensure_ascii=False)}\n" for name, value in (settings | self._settings).items()
        ]
        (self.place.folder / "tick.toml").write_text("".join(lines), encoding="utf-8")

    def declare(self, count):
        """Write the app, with `count` scheduled tasks that are not due."""
        task = '\n\n@app.task(cron="{}")\ndef declared_{}():\n    tally.count()\n'
        self.write_app("".join(task.format(distant_cron(number), number) for number in range(count)))

    def write_app(self, source):
        """Write the app with `source` at its end, and compile it, as an earlier tick would have."""
        (self.place.folder / "tasks.py").write_text(APP + source)
        py_compile.compile(self.place.folder / "tasks.py", doraise=True)

    def python(self, code):
        """Run code that has the app's names, in a process of its own, and return what it prints."""
        return finish(self.place.start([sys.executable, "-c", f"from tasks import *\n{code}\napp.close()"]))

    def move_slots(self, slots):
        """Give declared tasks these next times, by name."""
        update = TASKS.update().where(TASKS.c.name == sa.bindparam("task"))
        with self.place.engine.begin() as connection:
            rows = [{"task": name, "slot": slot} for name, slot in slots.items()]
            connection.execute(update.values(next_run_at=sa.bindparam("slot", type_=TIME), slot_local=None), rows)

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

    def add_failed(self, count):
        """One-offs that failed for good two days ago, with twenty different errors."""
        when = sa.literal(datetime.now(UTC) - timedelta(days=2), TIME)
        same = {"action": "noop", "params": "{}", "hold": "failed", "last_status": "failed", "streak": 1}

        def values(number, start):
            times = dict.fromkeys(("next_run_at", "slot_at", "held_since", "last_run_at"), when)
            error = sa.literal("ConnectionError: no answer from server ") + sa.cast(number % 20, sa.String)
            varied = {"name": sa.literal("failed-") + sa.cast(number, sa.String), "last_error": error}
            return times | varied | {name: sa.literal(value) for name, value in same.items()}

        self._bulk_insert("tick_task", count, values)

    def add_in_turn(self, count, actions, params):
        """Due one-offs of noop_0, noop_1 and so on in turn. Each has its own number in place of `params`' %d."""
        due = sa.literal(datetime.now(UTC) - timedelta(minutes=1), TIME)
        before, numbered, after = params.partition("%d")

        def values(number, start):
            return {
                "name": _named(number),
                "action": sa.literal("noop_") + sa.cast(number % actions, sa.String),
                "params": sa.literal(before) + sa.cast(number, sa.String) + after if numbered else sa.literal(params),
                "next_run_at": due,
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

    def rate_of_one_tick(self, count):
        """Runs a second, of a tick that finds `count` one-offs. A slow one's budget may end before they do."""
        self.place.settle()
        seconds = self.tick("run")
        if not (done := self.place.tally()):
            raise NotDone(f"a tick ran none of {count:,} due tasks")
        expect("runs that were ok", self.place.count("tick_run WHERE status = 'ok'"), done)
        expect("tasks that ran", self.place.sql("SELECT count(DISTINCT task) FROM tick_run")[0][0], done)
        expect("tasks left", self.place.count("tick_task"), count - done)
        return done / seconds

    def forget_runs(self):
        with self.place.engine.begin() as connection:
            connection.exec_driver_sql("DELETE FROM tick_run")
        for file in self.place.folder.glob("*.tally"):
            file.unlink()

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
