"""What checking parameters against their annotations adds to an enqueue."""

import json
import statistics

from benchmarks.harness import expect
from benchmarks.peers.typed import ARGUMENTS, IMPORTS, PARAMS, SIGNATURE
from benchmarks.project import Project
from benchmarks.report import Row

BLOCKS = 10

FUNCTIONS = f"""{IMPORTS}
@app.task()
def annotated({SIGNATURE}): ...

@app.task()
def plain(hook, amount, due, number): ...
"""

TIMING = """
import json
number = 1
contenders = dict(annotated=(annotated, {arguments}), plain=(plain, json.loads({params!r})))
seconds = dict(annotated=[], plain=[])
for _ in range({blocks}):
    for name, (function, arguments) in contenders.items():
        started = time.perf_counter()
        for _ in range({calls}):
            function.enqueue(**arguments)
        seconds[name].append((time.perf_counter() - started) / {calls})
print(json.dumps(seconds))
"""


def typed(bench, kind):
    calls, blocks = bench.sized(50), BLOCKS * bench.repeat
    with bench.place(kind) as place:
        project = Project(place)
        project.write_app(FUNCTIONS)
        output = project.python(TIMING.format(arguments=ARGUMENTS, params=PARAMS % 1, blocks=blocks, calls=calls))
        expect("tasks", place.count("tick_task"), 2 * blocks * calls)
    taken = {name: statistics.median(seconds) * 1000 for name, seconds in json.loads(output).items()}
    yield Row(
        "An enqueue with annotated parameters", kind, "ms", taken["annotated"], "none", taken["plain"], at_most=1.2
    )
