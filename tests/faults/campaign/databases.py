"""The databases that a campaign runs on, and each host's way to them."""

import contextlib
from dataclasses import dataclass

import sqlalchemy as sa

from tests.support.servers import HOST, PASSWORD, USER, Servers, plain_engine

KINDS = ("sqlite", "postgresql", "pgbouncer", "standby", "mariadb", "myisam", "galera", "mysql", "mysql57")

metadata = sa.MetaData()

entry = sa.Table(
    "entry",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("task", sa.String(100)),
    sa.Column("slot", sa.String(40)),
    sa.Column("step", sa.Integer),
)
"""What tasks insert. No key keeps an entry from being doubled."""

order = sa.Table("customer_order", metadata, sa.Column("task", sa.String(100), primary_key=True))
"""Inserted in the transaction that enqueues a task, so it shows whether that committed."""


@dataclass(frozen=True)
class Database:
    kind: str
    url: str
    server: object
    engine: sa.Engine  # it goes through no proxy

    @property
    def rolls_back(self):
        return self.kind != "myisam"

    def nodes_for(self, host_number):
        """On Galera each host writes to a node of its own. With a standby, it knows both nodes."""
        if self.kind == "galera":
            return [self.server.nodes[host_number]]
        return getattr(self.server, "nodes", [self.server] if self.server else [])

    def url_through(self, proxies):
        if not proxies:
            return self.url
        addresses = ",".join(f"{HOST}:{proxy.port}" for proxy in proxies)
        return f"{self.server.scheme}://{USER}:{PASSWORD}@{addresses}/{sa.make_url(self.url).database}"


def of(kind, url, server):
    engine = plain_engine(url, poolclass=sa.NullPool, pool_reset_on_return=None)
    if kind == "galera":  # otherwise a read may miss what another node has committed
        sa.event.listen(engine, "connect", lambda raw, _: raw.query("SET wsrep_sync_wait = 7"))
    metadata.create_all(engine)
    return Database(kind, url, server, engine)


@contextlib.contextmanager
def own(kind, folder):
    """A new database, on a server that is durable and may be killed."""
    if kind == "sqlite":
        yield of(kind, f"sqlite:///{folder}/tick.db", None)
        return
    with Servers(durable=True) as servers:
        server = servers.get("mariadb" if kind == "myisam" else kind)
        yield of(kind, server.create_database(), server)
