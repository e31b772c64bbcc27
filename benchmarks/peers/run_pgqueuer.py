"""pgqueuer on asyncpg and uvloop, draining in large batches, with tasks on its event loop.

Options: `actions` entrypoints in turn; `typed` payloads, which msgspec decodes; `at_once` waits of `wait` seconds.
"""

import asyncio
import sys
from datetime import timedelta

import asyncpg
import tally
import uvloop
from pgqueuer import AsyncpgDriver, Queries, QueueManager
from pgqueuer.types import QueueExecutionMode

OPTIONS = dict(word.split("=") for word in sys.argv[4:])
BATCH, AT_ONCE = int(OPTIONS.get("batch", 250)), int(OPTIONS.get("at_once", 0))
NAMES = [f"noop_{number}" for number in range(int(OPTIONS.get("actions", 1)))]
TYPED, WAIT = OPTIONS.get("typed") == "True", float(OPTIONS.get("wait", 0))

if TYPED:
    from typed import PARAMS, decoder

    decode = decoder()


async def noop(job):
    tally.count()


async def typed_noop(job):
    decode(job.payload)
    tally.count()


async def wait(job):
    if TYPED:
        decode(job.payload)
    await asyncio.sleep(WAIT)
    tally.count()


async def prepare(connection, count):
    queries = Queries(AsyncpgDriver(connection))
    await queries.install()
    payloads = [(PARAMS % number).encode() if TYPED else None for number in range(count)]
    await queries.enqueue([NAMES[number % len(NAMES)] for number in range(count)], payloads, [0] * count)


async def work(connection, count):
    manager = QueueManager(Queries(AsyncpgDriver(connection)))
    for name in NAMES:
        manager.entrypoint(name)(wait if WAIT else typed_noop if TYPED else noop)
    await manager.run(
        mode=QueueExecutionMode.drain,
        batch_size=BATCH,
        max_concurrent_tasks=AT_ONCE or None,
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


uvloop.run(main(*sys.argv[1:4]))
