"""The peak resident memory of each process of a tick. It reads /proc, so it needs Linux."""

import contextlib
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.harness import NotDone, expect, finish
from benchmarks.project import TICK, Project
from benchmarks.report import Row


def memory(bench, kind):
    """Measured once, whatever --repeat says: memory varies little, and a million rows take long."""
    few, many = bench.sized(10_000), bench.sized(1_000_000)
    small, large = _peaks(bench, kind, few), _peaks(bench, kind, many)
    for process in large:
        work = f"Peak memory of {process}, {many:,} due rows"
        yield Row(work, kind, "MB", large[process], "the limit", 100, at_most=1)
        yield Row(work, kind, "MB", large[process], f"{few:,} rows", small[process], at_most=1.1)


def _peaks(bench, kind, count):
    with bench.place(kind) as place:
        project = Project(place)
        project.add_one_offs(count, due=True)
        place.settle()
        process = place.start([*TICK, "run"])
        peaks = watch(process)
        # The tick's budget may end before the rows do.
        expect("tasks that tick called", place.tally(), count - place.count("tick_task"))
    own = peaks.pop(process.pid)
    if not peaks:
        raise NotDone("no worker process was seen: raise --scale")
    return {"the tick": own, "its largest child": max(peaks.values())}


def watch(process):
    """The high-water mark, in MB, of the process and of each descendant, by process id."""
    peaks = {process.pid: 0.0}
    with ThreadPoolExecutor(1) as pool:
        finished = pool.submit(finish, process)
        while not finished.done():
            for file in Path("/proc").glob("[0-9]*/status"):
                with contextlib.suppress(OSError):  # it has just ended
                    status = dict(re.findall(rb"^(Pid|PPid|VmHWM):\s*(\d+)", file.read_bytes(), re.MULTILINE))
                    if b"VmHWM" in status and peaks.keys() & {int(status[b"Pid"]), int(status[b"PPid"])}:
                        peaks[int(status[b"Pid"])] = int(status[b"VmHWM"]) * 1024 / 1e6
            time.sleep(0.02)
        finished.result()
    return peaks
