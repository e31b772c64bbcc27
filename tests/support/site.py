"""A project folder as a user has it, driven through real `tick` processes."""

import itertools
import json
import os
import shutil
import subprocess
import sys
import textwrap
from contextlib import closing

import pytest
import sqlalchemy as sa

from tests.support.servers import alive, wait_for
from tick import Tick

__all__ = ["Site", "alive", "most_at_once", "tool", "wait_for"]

PRELUDE = """\
import asyncio, os, signal, subprocess, sys, time
from pathlib import Path

from tick import Cron, Tick, current

app = Tick()


def note(text):
    with open({ledger!r}, "a", encoding="utf-8") as ledger:
        ledger.write(f"{{text}}\\n")


def in_worker():
    return os.getpgrp() != os.getsid(0)


def tick_pid():
    # The parent of the worker's guardian.
    return int(Path(f"/proc/{{os.getppid()}}/stat").read_text().rpartition(") ")[2].split()[1])


"""


def tool(name, path=None):
    """The path of a program, or a skip that names it."""
    path = path or f"{os.environ['PATH']}:/usr/sbin"
    return shutil.which(name, path=path) or pytest.skip(f"{name} is not installed")


def most_at_once(spans):
    """Of runs that each noted their start and end time on one line."""
    edges = sorted((float(time), step) for line in spans for time, step in zip(line.split(), (1, -1), strict=True))
    return max(itertools.accumulate(step for _, step in edges))


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False, default=os.fspath)


class Site:
    def __init__(self, path, database):
        self.path = path
        self.database = database
        self._settings = {}
        self._started = []
        self._ledger = path / "ledger.txt"
        path.mkdir(parents=True, exist_ok=True)
        self.configure(database_url=database.url, allow_commands=True, timezone="UTC")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def configure(self, **settings):
        """Add to tick.toml. `None` removes a setting."""
        self._settings |= settings
        lines = [f"{key} = {_toml(value)}\n" for key, value in self._settings.items() if value is not None]
        config = self.path / "tick.toml"
        config.write_text("".join(lines), encoding="utf-8")
        config.chmod(0o600)

    def write_app(self, source):
        """Write tasks.py. The source can use `app`, `current`, `note(text)` and the imports of PRELUDE."""
        text = PRELUDE.format(ledger=str(self._ledger)) + textwrap.dedent(source)
        (self.path / "tasks.py").write_text(text, encoding="utf-8")
        # Python would take a rewrite of the same size within the same second for the old file.
        shutil.rmtree(self.path / "__pycache__", ignore_errors=True)
        self.configure(app="tasks:app")

    def ledger(self):
        """What tasks have passed to `note`, in order."""
        return self._ledger.read_text(encoding="utf-8").splitlines() if self._ledger.exists() else []

    def tick(self, *args, env=None, input=None, check=0):
        """Run `tick` to its end. `check` is the expected exit code, or None for any."""
        process = self._spawn(args, env, subprocess.DEVNULL if input is None else subprocess.PIPE)
        stdout, stderr = process.communicate(input)
        assert check is None or process.returncode == check, (
            f"tick {' '.join(map(str, args))} exited {process.returncode}, not {check}\n"
            f"--- stdout\n{stdout}\n--- stderr\n{stderr}"
        )
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def start(self, *args, env=None):
        """Start `tick` in a session of its own. Its output is piped: read it with `communicate()`."""
        return self._spawn(args, env, subprocess.DEVNULL)

    def json(self, *args):
        return json.loads(self.tick(*args, *([] if "--json" in args else ["--json"])).stdout)

    def runs(self, name=None):
        """Rows of tick_run, oldest first."""
        if name is None:
            return self._rows("tick_run", "ORDER BY id")
        return self._rows("tick_run", "WHERE task = :name ORDER BY id", name=name)

    def task(self, name):
        """The row of tick_task, or None."""
        return next(iter(self._rows("tick_task", "WHERE name = :name", name=name)), None)

    def close(self):
        for process in self._started:
            process.kill()
            process.wait()
            for pipe in (process.stdout, process.stderr):
                pipe.close()

    def _rows(self, table, clause, **params):
        # A test may poll before the first tick has made the tables.
        if not sa.inspect(self.database.engine).has_table(table):
            return []
        return [row._mapping for row in self.database.sql(f"SELECT * FROM {table} {clause}", **params)]

    def _spawn(self, args, env, stdin):
        """`env` is laid over this process's variables; a value of None removes one."""
        variables = {key: str(value) for key, value in {**os.environ, **(env or {})}.items() if value is not None}
        process = subprocess.Popen(
            [sys.executable, "-m", "tick", *map(str, args)],
            cwd=self.path,
            env=variables,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        )
        self._started.append(process)
        return process


@pytest.fixture
def client(lite):
    """An app without actions on the database of `lite`, to enqueue with."""
    with closing(Tick(lite.database.url, timezone="UTC")) as app:
        yield app
