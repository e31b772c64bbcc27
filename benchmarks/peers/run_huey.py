"""huey on SQLite in WAL mode, with durable commits and no results kept.

Its consumer never exits by itself, so this is the consumer's worker loop, without the threads and the polling.
There is one worker, since more would only take turns at the file's lock.
"""

import sys

import tally
from huey import SqliteHuey

step, url, count = sys.argv[1], sys.argv[2], int(sys.argv[3])
huey = SqliteHuey(filename=url.removeprefix("sqlite:///"), fsync=step != "prepare", results=False, cache_mb=64)
noop = huey.task(name="noop")(tally.count)

if step == "prepare":
    for _ in range(count):
        noop()
elif step == "work":
    while (task := huey.dequeue()) is not None:
        huey.execute(task)
        huey.ack(task)
else:
    assert huey.pending_count() == 0
