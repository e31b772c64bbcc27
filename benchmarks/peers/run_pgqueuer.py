"""pgqueuer on asyncpg and uvloop, draining in large batches, with tasks on its event loop."""

import sys
from datetime import timedelta

import asyncpg
import tally
import uvloop
from pgqueuer import AsyncpgDriver, Queries, QueueManager
from pgqueuer.types import QueueExecutionMode

BATCH = 250


async def prepare(connection, count):
    queries = Queries(AsyncpgDriver(connection))
    await queries.install()
    await queries.enqueue(["noop"] * count, [None] * count, [0] * count)


async def work(connection, count):
    manager = QueueManager(Queries(AsyncpgDriver(connection)))

    @manager.entrypoint("noop")
    async def noop(job):
        tally.count()

    await manager.run(
        mode=QueueExecutionMode.drain,
        batch_size=BATCH,
        # Draining ends with one wait of this length, 30 s by default.
        dequeue_timeout=timedelta(milliseconds=10),
        log_aggregation_interval=timedelta(0),
    )


async def check(connection, count):
    assert await connection.fetchval("SELECT count(*) FROM pgqueuer") == 0
    assert await connection.fetchval("SELECT count(*) FROM pgqueuer_log WHERE status = 'successful'") == count


async def main(step, url, count):
    connection = await asyncpg.connect(url)
    await {"prepare": prepare, "work": work, "check": check}[step](connection, int(count))
    await connection.close()


uvloop.run(main(*sys.argv[1:]))
