"""Throw-away database servers on free loopback ports, for the tests and the benchmarks.

with PostgreSQL() as server:
    url = server.create_database()
    server.restart(kill=True)
"""

import contextlib
import threading

from tests.support.servers.base import (
    HOST,
    PASSWORD,
    SEARCH_PATH,
    USER,
    Missing,
    Server,
    alive,
    free_port,
    plain_engine,
    wait_for,
)
from tests.support.servers.mysql import Galera, MariaDB, MySQL, MySQL57
from tests.support.servers.postgresql import PgBouncer, PostgreSQL, PostgreSQLWithStandby
from tests.support.servers.proxy import Proxy

__all__ = [
    "HOST",
    "PASSWORD",
    "SEARCH_PATH",
    "SERVERS",
    "USER",
    "Galera",
    "MariaDB",
    "Missing",
    "MySQL",
    "MySQL57",
    "PgBouncer",
    "PostgreSQL",
    "PostgreSQLWithStandby",
    "Proxy",
    "Server",
    "Servers",
    "alive",
    "free_port",
    "plain_engine",
    "wait_for",
]

SERVERS = {"postgresql": PostgreSQL, "mariadb": MariaDB, "mysql": MySQL, "mysql57": MySQL57}
SERVERS |= {"standby": PostgreSQLWithStandby, "galera": Galera}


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
