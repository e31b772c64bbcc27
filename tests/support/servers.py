"""Throw-away database servers on free loopback ports, for the tests and the benchmarks.

with PostgreSQL() as server:
    url = server.create_database()
    server.restart(kill=True)
"""

import contextlib
import glob
import os
import pwd
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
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
    return sa.create_engine(url.set(drivername=driver), connect_args=arguments, **options)


def _find(name, advice, path=SEARCH_PATH):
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


class PostgreSQL(Server):
    scheme = "postgresql"
    admin_database = "postgres"
    clean_signal = signal.SIGINT
    quick_signal = "QUIT"  # unlike KILL, it frees the shared memory

    def drop_connections(self, url):
        name = sa.make_url(url).database
        self.admin(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}'")

    def drop_database(self, url):
        self.admin(f"DROP DATABASE IF EXISTS {sa.make_url(url).database} WITH (FORCE)")

    def _locate(self):
        debian = sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True)
        path = os.pathsep.join([SEARCH_PATH, *debian])
        return Path(_find("postgres", "install PostgreSQL (Debian: apt install postgresql)", path)).resolve()

    def _initialise(self):
        options = f"-D data -U {USER} -A scram-sha-256 -E UTF8 --no-locale --no-sync".split()
        self._run([self.program.with_name("initdb"), *options, "--pwfile", self._write("password", PASSWORD)])

    def _command(self):
        settings = [f"listen_addresses={HOST}", "unix_socket_directories=", "timezone=Asia/Kolkata"]
        settings += ["max_connections=300"]
        if not self.durable:
            settings += ["fsync=off", "full_page_writes=off"]
        return [self.program, "-D", "data", "-p", str(self.port), *(f"--{setting}" for setting in settings)]


class PgBouncer(Server):
    """Transaction pooling in front of a running PostgreSQL."""

    scheme = "postgresql"
    admin_database = "postgres"
    clean_signal = signal.SIGQUIT  # TERM waits for the clients since 1.23

    def __init__(self, backend):
        self.backend = backend
        super().__init__(backend.durable)

    def drop_connections(self, url):
        self.backend.drop_connections(url)

    def drop_database(self, url):
        self.backend.drop_database(url)

    def _locate(self):
        return _find("pgbouncer", "install PgBouncer (Debian: apt install pgbouncer)")

    def _initialise(self):
        users = self._write("users", f'"{USER}" "{PASSWORD}"\n')
        lines = ["[databases]", f"* = host={HOST} port={self.backend.port}", "[pgbouncer]"]
        lines += [f"listen_addr = {HOST}", f"listen_port = {self.port}", "unix_socket_dir ="]
        lines += ["auth_type = scram-sha-256", f"auth_file = {users}", "pool_mode = transaction"]
        # A small pool makes clients really share connections.
        lines += ["default_pool_size = 4", "max_client_conn = 300", "server_login_retry = 1", ""]
        self._write("pgbouncer.ini", "\n".join(lines))

    def _command(self):
        return [self.program, "pgbouncer.ini"]


class _MySQLFamily(Server):
    scheme = "mysql"
    admin_database = "mysql"
    options = ()
    fast_options = ()

    def drop_connections(self, url):
        name = sa.make_url(url).database
        for (thread,) in self.admin(f"SELECT id FROM information_schema.processlist WHERE db = '{name}'"):
            with contextlib.suppress(sa.exc.OperationalError):  # it has just ended by itself
                self.admin(f"KILL {thread}")

    def _storage(self):
        options = ["--no-defaults", f"--datadir={self.folder}/data", f"--tmpdir={self.folder}"]
        if not self.durable:
            options += ["--innodb-flush-log-at-trx-commit=2", "--innodb-doublewrite=0", *self.fast_options]
        return options

    def _command(self):
        account = f"'{USER}'@'{HOST}'"
        grants = f"CREATE USER IF NOT EXISTS {account} IDENTIFIED BY '{PASSWORD}';\n"
        grants += f"GRANT ALL ON *.* TO {account} WITH GRANT OPTION;\n"
        return [
            self.program,
            *self._storage(),
            f"--init-file={self._write('init.sql', grants)}",
            f"--socket={self.folder}/socket",
            f"--bind-address={HOST}",
            f"--port={self.port}",
            "--skip-name-resolve",
            "--default-time-zone=+05:30",
            "--max-connections=300",
            *self.options,
        ]


class MariaDB(_MySQLFamily):
    options = ("--character-set-server=latin1",)
    fast_options = ("--debug-no-sync",)

    def _locate(self):
        return _find("mariadbd", "install MariaDB (Debian: apt install mariadb-server)")

    def _initialise(self):
        installer = _find("mariadb-install-db", "install MariaDB (Debian: apt install mariadb-server)")
        self._run([installer, *self._storage(), "--skip-test-db"])


class MySQL(_MySQLFamily):
    """MySQL 8 or later; the suite is run on 8.4."""

    variable = "TICK_TEST_MYSQL"
    package = "mysql-server=8.4"
    options = ("--mysqlx=OFF",)
    fast_options = ("--skip-log-bin", "--performance-schema=OFF")

    def _suits(self, version):
        return "MariaDB" not in version and "Ver 5." not in version

    def _locate(self):
        advice = f"set {self.variable} to the path of mysqld (micromamba create -p DIR -c conda-forge {self.package})"
        if named := os.environ.get(self.variable):
            return os.path.abspath(_find(named, advice))
        program = _find("mysqld", advice)
        if not self._suits(subprocess.run([program, "--version"], capture_output=True, text=True).stdout):
            raise Missing(f"{program} is another server: {advice}")
        return program

    def _initialise(self):
        self._run([self.program, *self._storage(), "--initialize-insecure"])


class MySQL57(MySQL):
    variable = "TICK_TEST_MYSQL57"
    package = "mysql=5.7"
    options = ()
    fast_options = ("--sync-frm=0", "--performance-schema=OFF")

    def _suits(self, version):
        return "Ver 5.7." in version


SERVERS = {"postgresql": PostgreSQL, "mariadb": MariaDB, "mysql": MySQL, "mysql57": MySQL57}


class Servers(contextlib.ExitStack):
    """At most one server of each kind, started when first asked for and closed together."""

    def __init__(self, durable=False):
        super().__init__()
        self._durable = durable
        self._started = {}
        self._locks = {kind: threading.Lock() for kind in [*SERVERS, "pgbouncer"]}

    def get(self, kind):
        with self._locks[kind]:
            if kind not in self._started:
                server = PgBouncer(self.get("postgresql")) if kind == "pgbouncer" else SERVERS[kind](self._durable)
                self._started[kind] = self.enter_context(server)
            return self._started[kind]


class Proxy:
    """An unreliable network in front of a server: connect to `proxy.url(url)` instead of `url`.

    `delay`, which may be changed at any time, is the number of seconds added to each round trip.
    With `delay_only` set, only requests that hold those bytes are delayed.
    `last_words` sees each reply. If it returns bytes, they are sent instead, and the connection ends.
    """

    def __init__(self, server, delay=0.0):
        self.delay = delay
        self.delay_only = b""
        self.last_words = lambda reply: None
        self._target = (HOST, server.port)
        self._listener = socket.create_server((HOST, 0))
        self.port = self._listener.getsockname()[1]
        self._sockets = set()
        self._refusing = self._closed = False
        self._flowing = threading.Event()
        self._flowing.set()
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def url(self, url):
        return sa.make_url(url).set(port=self.port).render_as_string(hide_password=False)

    def cut(self, refuse=False):
        """Drop every open connection; with `refuse`, new ones too until `restore`."""
        self._refusing = refuse
        self._hang_up(*self._sockets.copy())

    def black_hole(self):
        """Pass nothing on and close nothing, until `restore`."""
        self._flowing.clear()

    def restore(self):
        self._refusing = False
        self._flowing.set()

    def close(self):
        if self._closed:
            return
        self._closed = True
        with contextlib.suppress(OSError):
            socket.create_connection((HOST, self.port)).close()  # wakes accept()
        self._acceptor.join()
        self.cut(refuse=True)
        self._flowing.set()

    def _accept(self):
        with self._listener:
            while not self._closed:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client):
        with client, socket.socket() as upstream, contextlib.suppress(OSError):
            if self._refusing or self._closed:
                return
            upstream.connect(self._target)
            for end in (client, upstream):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._sockets.update((client, upstream))
            replies = threading.Thread(target=self._pump, args=[upstream, client, False], daemon=True)
            replies.start()
            self._pump(client, upstream, True)
            replies.join()
            self._sockets.difference_update((client, upstream))

    def _pump(self, source, sink, requests):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 18):
                if requests and self.delay and self.delay_only in data:
                    time.sleep(self.delay)
                self._flowing.wait()
                if not requests and (words := self.last_words(data)) is not None:
                    sink.sendall(words)
                    break
                sink.sendall(data)
        self._flowing.wait()
        self._hang_up(source, sink)

    def _hang_up(self, *ends):
        for end in ends:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
