"""PostgreSQL: alone, behind PgBouncer, or with a standby."""

import glob
import os
import shutil
import signal
from pathlib import Path

import sqlalchemy as sa

from tests.support.servers.base import HOST, PASSWORD, SEARCH_PATH, USER, Cluster, Server, find_program, wait_for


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
        return Path(find_program("postgres", "install PostgreSQL (Debian: apt install postgresql)", path)).resolve()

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
        return find_program("pgbouncer", "install PgBouncer (Debian: apt install pgbouncer)")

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


class _ReplicatedNode(PostgreSQL):
    def _command(self):
        return [*super()._command(), "--synchronous_standby_names=*", "--wal_keep_size=256MB"]

    def follow(self, primary):
        """Throw this node's data away, and start as a standby of the other."""
        if self.folder is None:
            self._make_folder()
        shutil.rmtree(self.folder / "data", ignore_errors=True)
        options = ["-D", "data", "--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
        self._run([self.program.with_name("pg_basebackup"), "-d", primary.url(""), *options])
        self.start()
        wait_for(lambda: primary.admin("SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'"))


class PostgreSQLWithStandby(Cluster):
    """A primary and a synchronous standby. Its URLs name both, and the standby first to begin with."""

    def start(self):
        primary = self.enter_context(_ReplicatedNode(self.durable))
        standby = _ReplicatedNode(self.durable)
        self.callback(standby.close)
        standby.follow(primary)
        self.nodes = [primary, standby]

    def create_database(self):
        """The URL is in SQLAlchemy's spelling, which tick reads too."""
        name = sa.make_url(self.primary.create_database()).database
        hosts = "&".join(f"host={HOST}:{node.port}" for node in reversed(self.nodes))
        return f"postgresql://{USER}:{PASSWORD}@/{name}?{hosts}"

    def restart(self, kill=False):
        self.primary.restart(kill)

    def failover(self):
        """Kill the primary and promote the standby. Commits wait until the old primary is back as its standby."""
        old, new = self.nodes
        old.stop(kill=True)
        assert new.admin("SELECT pg_promote()") == [(True,)]
        self.nodes = [new, old]
        old.follow(new)
