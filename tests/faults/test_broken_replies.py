"""A connection that ends in the middle of any reply is an outage, whatever the driver makes of it."""

import contextlib
import itertools
import struct

import pytest

from tests.support.servers import Proxy
from tick import Tick
from tick.errors import Unavailable
from tick.runner import run_tick

POSTGRES_READY = 6  # bytes in the message that ends a reply
POSTGRES_FATAL = b"SFATAL\0C57P01\0Mterminating connection due to administrator command\0\0"
MYSQL_SHUTDOWN = b"\xff\x1d\x04#08S01Server shutdown in progress"


def half(reply, kind):
    return reply[: len(reply) // 2]


def farewell(reply, kind, postgres=POSTGRES_FATAL, mysql=MYSQL_SHUTDOWN):
    """What a server, or a pooler that has lost its server, says as it goes."""
    if kind == "postgresql":
        return reply[:-POSTGRES_READY] + b"E" + struct.pack("!i", len(postgres) + 4) + postgres
    return len(mysql).to_bytes(3, "little") + reply[3:4] + mysql


def speechless(reply, kind):
    """An error without its text, as from a MySQL 5.7 that is shutting down."""
    return farewell(reply, kind, b"SFATAL\0C57P01\0\0", MYSQL_SHUTDOWN[:3])


def outcome_with_one_reply_spoiled(database, proxy, spoil, number):
    """None if there are not that many replies."""
    replies, ran = itertools.count(1), []
    for table in ("tick_task", "tick_run", "tick_lease", "tick_lock"):
        database.sql(f"DELETE FROM {table}")
    proxy.last_words = lambda reply: spoil(reply, database.kind) if next(replies) == number else None
    with contextlib.closing(Tick(proxy.url(database.url))) as app:
        app.task(name="job")(lambda item: ran.append(item))
        try:
            app.enqueue_many("job", [{"item": 1}, {"item": 2}])
            app.open().inline = True
            run_tick(app.open(), "test", once=True)
        except Unavailable:
            outcome = "refused"
        else:
            assert sorted(ran) == [1, 2]
            assert database.sql("SELECT status FROM tick_run") == [("ok",), ("ok",)]
            outcome = "done"
    assert len(ran) == len(set(ran))
    return outcome if next(replies) > number else None


@pytest.mark.databases("postgresql", "mariadb", "myisam", "mysql")
@pytest.mark.parametrize("spoil", [half, farewell, speechless])
def test_a_tick_carries_on_or_names_the_database(app, database, spoil):
    app.init()
    with Proxy(database.server) as proxy:
        outcomes = (outcome_with_one_reply_spoiled(database, proxy, spoil, number) for number in itertools.count(1))
        assert set(itertools.takewhile(bool, outcomes)) == {"done", "refused"}
