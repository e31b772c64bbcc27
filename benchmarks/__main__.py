"""Time tick and its peers on the same work, and print a Markdown table.

Exits 1 if any work was not really done; a missed target is only reported.
"""

import argparse
import os
import platform
import sys
import time

from benchmarks import (
    django_tasks,
    enqueueing,
    exactly_once,
    idle,
    memory,
    mixed,
    pruning,
    recovery,
    staying,
    throughput,
    web,
    wide,
    workers,
)
from benchmarks.harness import KINDS, WORK, Bench, NotDone, compile_sources, install_peers
from benchmarks.report import HEADER
from tests.support.servers import Missing, Servers

THREE = ("postgresql", "sqlite", "mariadb")
# Each scenario, and the databases that it runs on unless --db names others.
SCENARIOS = {
    "mixed": (mixed.near, KINDS),
    "mixed-far": (mixed.far, tuple(kind for kind in KINDS if kind != "sqlite")),
    "one-offs": (throughput.one_offs, ("postgresql", "sqlite")),
    "actions": (throughput.many_actions, ("postgresql",)),
    "async": (throughput.async_waits, ("postgresql",)),
    "typed": (throughput.typed_parameters, ("postgresql",)),
    "group": (throughput.group, ("postgresql",)),
    "cron": (throughput.cron, THREE),
    "cron-functions": (throughput.cron_functions, ("postgresql",)),
    "complete": (exactly_once.complete, ("postgresql",)),
    "enqueue": (enqueueing.typed, ("postgresql", "sqlite")),
    "stay": (staying.stay, KINDS),
    "killed": (recovery.killed, ("postgresql",)),
    "django": (django_tasks.django_tasks, ("postgresql", "sqlite")),
    "django-idle": (django_tasks.django_idle, ("postgresql", "sqlite")),
    "idle": (idle.idle, THREE),
    "idle-large": (idle.idle_large, THREE),
    "commands": (workers.commands, ("postgresql", "sqlite")),
    "waiting": (workers.waiting, ("postgresql",)),
    "memory": (memory.memory, ("postgresql",)),
    "pruning": (pruning.pruning, THREE),
    "web": (web.web, KINDS),
    "wide": (wide.wide, KINDS),
}
WITH_PEERS = {"one-offs", "actions", "async", "typed", "cron", "cron-functions", "complete", "django", "idle"}
# Django 6 needs Python 3.12.
ONLY_BY_NAME = ("wide", "django", "django-idle") if sys.version_info < (3, 12) else ("wide",)


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"{', '.join(SCENARIOS)} (default: all but {', '.join(ONLY_BY_NAME)})")
    parser.add_argument("--repeat", type=int, default=3, metavar="N", help="take the median of N turns (default: 3)")
    parser.add_argument("--scale", type=float, default=1, metavar="F", help="multiply every size; targets assume 1")
    parser.add_argument("--db", default="", metavar="KIND,...", help=", ".join(KINDS))
    parser.add_argument("--only-tick", action="store_true", help="neither install nor run the peers")
    parser.add_argument(
        "--vary",
        action="append",
        default=[],
        metavar="NAME=VALUE,...",
        help=f"run the mixed day once for each value of {', '.join(mixed.Day._fields)}; `all` tries extremes of each",
    )
    options = parser.parse_args()
    try:
        options.vary = mixed.variations(options.vary)
    except ValueError as error:
        parser.error(f"--vary: {error}")
    options.names = options.names or [name for name in SCENARIOS if name not in ONLY_BY_NAME]
    options.db = options.db.lower().replace(",", " ").split()
    for given, known in [(options.names, SCENARIOS), (options.db, KINDS)]:
        if unknown := [name for name in given if name not in known]:
            parser.error(f"{unknown[0]} is not one of {', '.join(known)}")
    if options.repeat < 1 or not 0 < options.scale < float("inf"):
        parser.error("--repeat and --scale must be above 0")
    return options


def main():
    options = parse_arguments()
    WORK.mkdir(exist_ok=True)
    if not options.only_tick and WITH_PEERS.intersection(options.names):
        install_peers()
    compile_sources()
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}"
    print(f"{machine}; medians of {options.repeat}, scale {options.scale:g}\n\n{HEADER}", flush=True)
    failures = []
    with Servers(durable=True) as servers:
        bench = Bench(servers, options.repeat, options.scale, options.only_tick, options.vary)
        for name in options.names:
            scenario, kinds = SCENARIOS[name]
            for kind in options.db or kinds:
                began = time.monotonic()
                try:
                    for row in scenario(bench, kind):
                        print(row, flush=True)
                except (NotDone, Missing) as error:
                    print(f"| {name} | {kind} | **failed** | | | | |", flush=True)
                    failures.append(f"\n{name} on {kind}: {error}")
                print(f"{name} on {kind} took {time.monotonic() - began:.0f} s", file=sys.stderr)
    sys.exit("\n".join(failures) or 0)


main()
