"""What every scenario needs: a fresh database, whole processes to time, and turns."""

import compileall
import contextlib
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy as sa

from benchmarks.report import Row
from tests.support.servers import Server, Servers, plain_engine

ROOT = Path(__file__).resolve().parent.parent
PEERS = ROOT / "benchmarks" / "peers"
# Not the temporary folder, which is often memory and would make SQLite's commits free.
WORK = ROOT / ".benchmarks"
PEER_HOME = WORK / "peers" / f"{sys.version_info.major}.{sys.version_info.minor}"
PEER_PYTHON = PEER_HOME / "bin" / "python"
KINDS = ("postgresql", "sqlite", "mariadb", "myisam", "mysql")


class NotDone(Exception):
    """A program failed, or did other work than it was given, so its time means nothing."""


def expect(what, found, wanted):
    if found != wanted:
        raise NotDone(f"{what}: {found}, expected {wanted}")


@dataclass(frozen=True)
class Place:
    """An empty folder and an empty database, for one contender."""

    kind: str
    url: str
    folder: Path
    server: Server | None
    engine: sa.Engine

    def sql(self, text):
        with self.engine.begin() as connection:
            return connection.execute(sa.text(text)).all()

    def count(self, rows):
        return self.sql(f"SELECT count(*) FROM {rows}")[0][0]

    def tally(self):
        """How many times a task's body really ran."""
        return sum(int.from_bytes(file.read_bytes(), sys.byteorder) for file in self.folder.glob("*.tally"))

    def settle(self):
        """Do now what the server would do after a bulk load, in the middle of somebody's turn."""
        statements = []
        if self.kind == "postgresql":
            statements = ["VACUUM ANALYZE", "CHECKPOINT"]
        elif self.server:
            statements = [f"ANALYZE TABLE {table}" for table in sa.inspect(self.engine).get_table_names()]
        with self.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            for statement in statements:
                connection.exec_driver_sql(statement)

    def start(self, command, stdin=None):
        """Start a process in a bare environment, as cron would. `finish` waits for it."""
        bare = {"PATH": "/usr/bin:/bin", "HOME": str(self.folder), "LANG": "C.UTF-8"}
        pipes = {"stdin": stdin or subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(list(map(str, command)), cwd=self.folder, env=bare, text=True, **pipes)

    def time(self, *commands, allowed=(0,), stdin=None):
        """Start the commands together, and count the seconds until the last has ended."""
        started = time.perf_counter()
        with contextlib.ExitStack() as stack:
            for command in commands:
                stack.callback(finish, self.start(command, stdin), allowed)
        return time.perf_counter() - started


def finish(process, allowed=(0,)):
    output, errors = process.communicate()
    if process.returncode not in allowed:
        raise NotDone(f"{' '.join(process.args)} exited {process.returncode}\n{output[-2000:]}{errors[-2000:]}")
    return output


@dataclass(frozen=True)
class Bench:
    servers: Servers
    repeat: int
    scale: float
    only_tick: bool
    vary: tuple[dict[str, float], ...] = ({},)  # changes to the mixed day, one set for each time that it is run

    def sized(self, count):
        return max(1, round(count * self.scale))

    @contextlib.contextmanager
    def place(self, kind):
        with contextlib.ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=WORK)))
            server, url = None, f"sqlite:///{folder}/bench.db"
            if kind != "sqlite":
                server = self.servers.get("mariadb" if kind == "myisam" else kind)
                url = server.create_database()
                stack.callback(server.drop_database, url)
            yield Place(kind, url, folder, server, plain_engine(url, poolclass=sa.NullPool))

    def turns(self, contenders, rounds=1):
        """Call each of `{name: function}` in turn, again and again, so that the machine's moods fall on all alike."""
        return [{name: turn() for name, turn in contenders.items()} for _ in range(self.repeat * rounds)]

    def medians(self, contenders, rounds=1):
        return _medians(self.turns(contenders, rounds))

    def race(self, work, kind, ours, others, in_every_turn=False):
        """Rows of rates. `others` maps a name to a function that measures, and the multiple that tick must reach."""
        turns = self.turns({"tick": ours} | {name: turn for name, (turn, _) in others.items()})
        rates = _medians(turns)
        for name, (_, goal) in others.items():
            lowest = min(turn["tick"] / turn[name] for turn in turns)
            yield Row(
                work, kind, "/s", rates["tick"], name, rates[name], goal, lowest=lowest, in_every_turn=in_every_turn
            )
        if not others:
            yield Row(work, kind, "/s", rates["tick"])

    def peers(self, peers):
        return {} if self.only_tick else peers

    def peer_rate(self, kind, peer, count, processes=1, **options):
        with self.place(kind) as place:
            peer_step(place, peer, "prepare", count, **options)
            place.settle()
            seconds = peer_step(place, peer, "work", count, processes, **options)
            peer_step(place, peer, "check", count, **options)
            expect(f"tasks that {peer} called", place.tally(), count)
            return count / seconds


def _medians(turns):
    return {name: statistics.median(turn[name] for turn in turns) for name in turns[0]}


def peer_step(place, peer, step, count, processes=1, **options):
    """Time one of a peer's steps: prepare, work or check."""
    command = [PEER_PYTHON, PEERS / f"run_{peer.lower()}.py", step, place.url, count]
    return place.time(*[command + [f"{name}={value}" for name, value in options.items()]] * processes)


def install_peers():
    wanted, installed = PEERS / "requirements.txt", PEER_HOME / "requirements.txt"
    if not installed.exists() or installed.read_bytes() != wanted.read_bytes():
        subprocess.run([sys.executable, "-m", "venv", "--clear", PEER_HOME], check=True)
        subprocess.run([PEER_PYTHON, "-m", "pip", "install", "-q", "-r", wanted], check=True, stdout=sys.stderr)
        shutil.copy(wanted, installed)


def compile_sources():
    """pip byte-compiles the peers, but not an editable tick."""
    for folder in (ROOT / "tick", PEERS):
        compileall.compile_dir(folder, quiet=1)
