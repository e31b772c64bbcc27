"""MySQL, MariaDB, and a Galera cluster of MariaDB."""

import contextlib
import os
import subprocess
from pathlib import Path

import sqlalchemy as sa

from tests.support.servers.base import (
    HOST,
    PASSWORD,
    USER,
    Cluster,
    Missing,
    Server,
    find_program,
    free_port,
    plain_engine,
    wait_for,
)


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
        return find_program("mariadbd", "install MariaDB (Debian: apt install mariadb-server)")

    def _initialise(self):
        installer = find_program("mariadb-install-db", "install MariaDB (Debian: apt install mariadb-server)")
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
            return os.path.abspath(find_program(named, advice))
        program = find_program("mysqld", advice)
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


class _GaleraNode(MariaDB):
    provider = Path("/usr/lib/galera/libgalera_smm.so")

    def __init__(self, durable, peers):
        super().__init__(durable)
        self.group_port, self.incremental_port, self.snapshot_port = free_port(), free_port(), free_port()
        self.peers = peers
        self.founder = False

    def _locate(self):
        if not self.provider.exists():
            raise Missing(f"{self.provider} was not found: install Galera (Debian: apt install galera-4 rsync)")
        return super()._locate()

    def _initialise(self):
        """The founder makes the account before there is a cluster. The others are sent its files when they join."""
        if self.founder:
            super()._initialise()
            self.process = self._spawn(super()._command())
            (self.folder / "pid").write_text(str(self.process.pid))
            wait_for(self._answers, timeout=120)
            self.stop()
        else:
            self._run(["mkdir", "data"])

    def _command(self):
        peers = "" if self.founder else ",".join(f"{HOST}:{peer.group_port}" for peer in self.peers)
        provider = [f"gmcast.listen_addr=tcp://{HOST}:{self.group_port}", "gcache.size=32M", "pc.recovery=false"]
        provider += [f"ist.recv_addr={HOST}:{self.incremental_port}"]
        return [
            *(word for word in super()._command() if not str(word).startswith("--init-file")),
            "--wsrep-on=ON",
            "--binlog-format=ROW",
            "--innodb-autoinc-lock-mode=2",
            "--innodb-log-file-size=16M",
            f"--wsrep-provider={self.provider}",
            f"--wsrep-provider-options={';'.join(provider)}",
            f"--wsrep-cluster-name=tick-{self.peers[0].group_port}",
            f"--wsrep-cluster-address=gcomm://{peers}",
            f"--wsrep-node-name=node-{self.port}",
            f"--wsrep-node-address={HOST}:{self.group_port}",
            f"--wsrep-sst-receive-address={HOST}:{self.snapshot_port}",
        ]

    def start(self):
        super().start()
        wait_for(lambda: self.admin("SHOW STATUS LIKE 'wsrep_local_state_comment'")[0][1] == "Synced", timeout=120)
        self.founder = False
        return self


class Galera(Cluster):
    """Three MariaDB nodes that all take writes. Each of `nodes` can be stopped and started while the others run."""

    def start(self):
        self.nodes += [_GaleraNode(self.durable, self.nodes) for _ in range(3)]
        self.primary.founder = True
        for node in self.nodes:
            self.enter_context(node)

    def create_database(self):
        url = self.primary.create_database()
        self.catch_up()
        return url

    def urls(self, url):
        """The URL of that database on each node."""
        return [node.url(sa.make_url(url).database) for node in self.nodes]

    def catch_up(self):
        """Wait until every node shows what has been committed. Other connections than tick's may read stale rows."""
        for node in self.nodes:
            options = {"poolclass": sa.NullPool, "isolation_level": "AUTOCOMMIT"}
            with plain_engine(node.url(node.admin_database), **options).connect() as connection:
                connection.exec_driver_sql("SET wsrep_sync_wait = 1")
                connection.exec_driver_sql("SELECT COUNT(*) FROM db")

    def restart(self, kill=False):
        """Restart the last node."""
        self.nodes[-1].restart(kill)
