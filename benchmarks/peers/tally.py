"""The body of every no-op task, tick's and the peers': proof that it ran, at the price of one addition.

Each process counts in a mapped file of its own in the current directory, so the count survives any kind of exit.
"""

import functools
import mmap
import os

FOLDER = os.getcwd()


@functools.cache
def _counter():
    with open(os.path.join(FOLDER, f"{os.getpid()}.tally"), "a+b") as file:
        file.truncate(8)
        return memoryview(mmap.mmap(file.fileno(), 8)).cast("Q")


def count():
    _counter()[0] += 1


os.register_at_fork(after_in_child=_counter.cache_clear)
