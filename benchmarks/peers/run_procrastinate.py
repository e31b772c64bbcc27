"""procrastinate's one-shot worker, with tasks on its event loop and no listener."""

import asyncio
import sys

import procrastinate
import tally

step, url, count = sys.argv[1], sys.argv[2], int(sys.argv[3])
# An idle pass is quickest with one connection, a backlog with several.
connector = procrastinate.PsycopgConnector(conninfo=url, min_size=1, max_size=8 if count else 1)
app = procrastinate.App(connector=connector)


@app.task(name="noop")
async def noop():
    tally.count()


async def prepare():
    await app.schema_manager.apply_schema_async()
    if count:
        await noop.batch_defer_async(*[{}] * count)


async def work():
    await app.run_worker_async(wait=False, listen_notify=False, concurrency=30 if count else 1)


async def check():
    assert [job.status for job in await app.job_manager.list_jobs_async()] == ["succeeded"] * count


async def main():
    async with app.open_async():
        await {"prepare": prepare, "work": work, "check": check}[step]()


if count:  # uvloop repays its import only when there is work
    import uvloop

    uvloop.run(main())
else:
    asyncio.run(main())
