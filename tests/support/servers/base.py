"""What all servers share: a folder, a process, and the promise to leave nothing behind."""

import contextlib
import os
import pwd
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import sqlalchemy as sa

HOST = "127.0.0.1"
USER = "tick"
PASSWORD = "s3cret-of-the-test-server"
SEARCH_PATH = os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin", "/usr/local/sbin"])

# Its standard input closes when the owner of the server ends, however it ends.
UNDERTAKER = 'read _; [ -f "$1/pid" ] && kill -s "$2" "$(cat "$1/pid")" && sleep 1; rm -rf "$1"'


# Background jobs and nohup ignore these. Servers and ticks would inherit that, and not stop when told.
for _number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
    if signal.getsignal(_number) == signal.SIG_IGN:
        signal.signal(_number, signal.default_int_handler if _number == signal.SIGINT else lambda *_: None)


class Missing(Exception):
    """The server is not installed. The message says how to get it."""


def wait_for(condition, timeout=30):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"still {value!r} after {timeout} s: {condition}")
        time.sleep(0.05)
    return value


def alive(pid):
    """Whether the process runs. A zombie does not."""
    if sys.platform != "linux":
        return subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout.strip()[:1] not in b"Z"
    try:  # slim images have no ps
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def free_port():
    with socket.create_server((HOST, 0)) as probe:
        return probe.getsockname()[1]


def plain_engine(url, **options):
    """A SQLAlchemy engine that owes nothing to tick, for a URL as `create_database` returns it."""
    url = sa.make_url(url)
    driver, arguments = {
        "sqlite": ("sqlite", {"timeout": 30}),
        "postgresql": ("postgresql+psycopg", {"prepare_threshold": None, "connect_timeout": 10}),
        "mysql": ("mysql+pymysql", {"charset": "utf8mb4", "read_timeout": 600}),
    }[url.get_backend_name()]
    if isinstance(url.query.get("host"), tuple):
        arguments["target_session_attrs"] = "read-write"
    return sa.create_engine(url.set(drivername=driver), connect_args=arguments, **options)


def find_program(name, advice, path=SEARCH_PATH):
    if found := shutil.which(name, path=path):
        return found
    raise Missing(f"{name} was not found: {advice}")


class Server:
    """One server process and its data. `with` starts it, and removes every trace of it afterwards.

    A `durable` server syncs commits to disk as it does by default; otherwise speed comes first.
    A pickled copy can make and drop databases, but only the original can stop the server.
    """

    scheme = ""
    admin_database = ""
    clean_signal = signal.SIGTERM
    quick_signal = "KILL"

    def __init__(self, durable=False):
        self.durable = durable
        self.program = self._locate()
        self.port = free_port()
        self.folder = None
        self.process = None
        self._undertaker = None

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_):
        self.close()

    def __getstate__(self):
        return self.__dict__ | {"process": None, "_undertaker": None}

    def url(self, database):
        return f"{self.scheme}://{USER}:{PASSWORD}@{HOST}:{self.port}/{database}"

    def create_database(self):
        """The URL of a new, empty database."""
        name = f"db_{uuid.uuid4().hex[:12]}"
        self.admin(f"CREATE DATABASE {name}")
        return self.url(name)

    def drop_database(self, url):
        self.drop_connections(url)
        self.admin(f"DROP DATABASE IF EXISTS {sa.make_url(url).database}")

    def drop_connections(self, url):
        """End every connection to that database from the server's side."""
        raise NotImplementedError

    def admin(self, statement):
        """Run one statement outside any transaction and any test's database."""
        engine = plain_engine(self.url(self.admin_database), poolclass=sa.NullPool, isolation_level="AUTOCOMMIT")
        with engine.connect() as connection:
            result = connection.execute(sa.text(statement))
            return result.all() if result.returns_rows else []

    def start(self):
        """Start, on the same port and data as last time, and wait until it answers."""
        if self.folder is None:
            self._make_folder()
            self._initialise()
        self._require_ownership()
        if self.process is None:
            self.process = self._spawn(self._command())
            (self.folder / "pid").write_text(str(self.process.pid))
            wait_for(self._answers, timeout=120)
        return self

    def stop(self, kill=False):
        """Shut down cleanly, or with `kill` as a crash would."""
        self._require_ownership()
        if self.process is None:
            return
        if kill:
            self._kill()
        else:
            self.process.send_signal(self.clean_signal)
        self.process.wait(timeout=120)
        self._forget_process()

    def restart(self, kill=False):
        self.stop(kill)
        self.start()

    def close(self):
        if self._undertaker is None:
            return
        if self.process is not None:
            self.process.send_signal(signal.Signals[f"SIG{self.quick_signal}"])
            self.process.wait()
            self._forget_process()
        self._undertaker.communicate(b"\n")
        self.folder = self._undertaker = None

    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def _locate(self):
        raise NotImplementedError

    def _initialise(self):
        raise NotImplementedError

    def _command(self):
        raise NotImplementedError

    def _require_ownership(self):
        if self._undertaker is None:
            raise RuntimeError("this server is shared: mark the test with @pytest.mark.own_server to stop or start it")

    def _forget_process(self):
        (self.folder / "pid").unlink(missing_ok=True)
        self.process = None

    def _kill(self):
        # PostgreSQL's children lead sessions of their own, so a signal to the group would miss them.
        self.process.send_signal(signal.SIGSTOP)
        children = subprocess.run(["pgrep", "-P", str(self.process.pid)], capture_output=True).stdout.split()
        children = [int(pid) for pid in children]
        for pid in children:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.process.kill()
        wait_for(lambda: not any(map(alive, children)))

    def _account(self):
        """Servers refuse to run as root."""
        if os.geteuid():
            return {}
        nobody = pwd.getpwnam("nobody")
        return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def _make_folder(self):
        # Not under TMPDIR, which may be closed to the server's user or too long for a socket's name.
        self.folder = Path(tempfile.mkdtemp(prefix=f"tick-{type(self).__name__.lower()}-", dir="/var/tmp"))
        if account := self._account():
            os.chown(self.folder, account["user"], account["group"])
        self._undertaker = subprocess.Popen(
            ["sh", "-c", UNDERTAKER, "sh", self.folder, self.quick_signal],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,
        )

    def _write(self, name, text):
        path = self.folder / name
        path.write_text(text)
        path.chmod(0o644)
        return path

    def _spawn(self, command):
        with open(self.folder / "log", "ab") as log:
            return subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.folder,
                env={"PATH": SEARCH_PATH, "HOME": str(self.folder), "LC_ALL": "C"},
                start_new_session=True,
                **self._account(),
            )

    def _run(self, command):
        self.process = self._spawn(command)
        (self.folder / "pid").write_text(str(self.process.pid))
        status = self.process.wait()
        self._forget_process()
        if status:
            raise RuntimeError(f"{command[0]} failed:\n{self.log()}")

    def _answers(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"{self.program} ended while starting:\n{self.log()}")
        try:
            return self.admin("SELECT 1")
        except sa.exc.OperationalError:
            return False


class Cluster(contextlib.ExitStack):
    """Servers that hold the same data. It makes and drops databases as one server does."""

    def __init__(self, durable=False):
        super().__init__()
        self.durable = durable
        self.nodes = []

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __reduce__(self):
        return type(self), (), {"nodes": self.nodes}

    @property
    def primary(self):
        """The node that takes writes or, where all do, the one that `create_database` names."""
        return self.nodes[0]

    @property
    def scheme(self):
        return self.primary.scheme

    def admin(self, statement):
        return self.primary.admin(statement)

    def drop_database(self, url):
        self.drop_connections(url)
        self.primary.drop_database(url)

    def drop_connections(self, url):
        for node in self.nodes:
            node.drop_connections(url)
