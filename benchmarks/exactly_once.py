"""Tasks that each insert a row, and are marked as done in the same transaction."""

from functools import partial

from benchmarks.harness import expect, peer_step
from benchmarks.project import Project
from tests.support.servers import plain_engine

BOOK = """
import sqlalchemy as sa
from tick import current

engine = sa.create_engine({url!r})
INSERT = sa.text("INSERT INTO ledger VALUES (:number)")

@app.task()
def book(number: int):
    with engine.begin() as connection:
        connection.execute(INSERT, dict(number=number))
        current().complete(connection)
    tally.count()
"""


def complete(bench, kind):
    count = bench.sized(10_000)
    peers = {"DBOS": (partial(_dbos_rate, bench, count, bench.sized(1000)), 10)} if kind == "postgresql" else {}
    work = f"{count:,} tasks that insert a row and `complete`"
    return bench.race(work, kind, partial(_rate, bench, kind, count), bench.peers(peers))


def _rate(bench, kind, count):
    with bench.place(kind) as place:
        project = Project(place)
        _create_ledger(place)
        project.write_app(BOOK.format(url=plain_engine(place.url).url.render_as_string(hide_password=False)))
        project.python(f"app.enqueue_many(book, (dict(number=number) for number in range({count})))")
        rate = project.rate_of_one_tick(count)
        _expect_ledger(place, place.tally())
        return rate


def _dbos_rate(bench, count, sample):
    """Its rate for `count` tasks, from a sample. Its start-up is timed apart, so that it counts only once."""
    with bench.place("postgresql") as place:
        _create_ledger(place)
        peer_step(place, "DBOS", "prepare", sample)
        place.settle()
        seconds = peer_step(place, "DBOS", "work", sample)
        start_up = peer_step(place, "DBOS", "work", sample)
        peer_step(place, "DBOS", "check", sample)
        _expect_ledger(place, sample)
        return count / (start_up + (seconds - start_up) * count / sample)


def _create_ledger(place):
    with place.engine.begin() as connection:
        connection.exec_driver_sql("CREATE TABLE ledger (number integer)")


def _expect_ledger(place, count):
    found = place.sql("SELECT count(*), count(DISTINCT number) FROM ledger")[0]
    expect("rows in the ledger, and distinct ones", tuple(found), (count, count))
