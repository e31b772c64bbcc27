"""The long campaign: python -m tests.faults.campaign"""

import argparse
import math
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.faults.campaign import campaign
from tests.faults.campaign.databases import KINDS
from tests.faults.campaign.sabotage import CUTS
from tests.support.servers import Missing

COLUMNS = ("Faults", "Runs", "Ok", "Failed", "Lost", "Repeated", "Given up", "Violations", "Seconds")


def arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.faults.campaign", description=campaign.__doc__)
    parser.add_argument("--db", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=900, help="in all, shared among the databases")
    parser.add_argument("--one-offs", type=int, default=54_000, help="in all, besides the recurring tasks")
    parser.add_argument("--seconds", type=float, default=360, help="of faults, in all")
    parser.add_argument("--sabotage", choices=CUTS, help="cut this safeguard out of tick, to see the checker fail")
    return parser.parse_args()


def figures(result, seconds):
    found, statuses = result.evidence, result.statuses
    lost = {(run.task, run.scheduled_for, run.attempt) for run in found.runs if run.status == "lost"}
    started = {execution.attempt for execution in found.executions}
    repeated = sum(key in started and (*key[:2], key[2] + 1) in started for key in lost)
    given_up = sum(row.hold == "given_up" for row in found.tasks.values())
    outcomes = (statuses[status] for status in ("ok", "failed", "lost"))
    return (
        result.faults.total(),
        statuses.total(),
        *outcomes,
        repeated,
        given_up,
        len(result.violations),
        round(seconds),
    )


def show(label, cells):
    print(f"| {label} | {' | '.join(cell if isinstance(cell, str) else f'{cell:,}' for cell in cells)} |", flush=True)


def main():
    given = arguments()
    shares = len(given.db)
    sizes = math.ceil(given.faults / shares), math.ceil(given.one_offs / shares), given.seconds / shares
    show("Database", COLUMNS)
    show("---", ["---:"] * len(COLUMNS))
    table, faults, complaints = [], Counter(), []
    for kind in given.db:
        began, folder = time.monotonic(), Path(tempfile.mkdtemp(prefix=f"tick-campaign-{kind}-"))
        plan = campaign.Plan(given.seed * 100 + KINDS.index(kind), *sizes, sabotage=given.sabotage)
        result = campaign.run(kind, folder, plan)
        table.append(figures(result, time.monotonic() - began))
        show(kind, table[-1])
        faults += result.faults
        if result.violations:
            (folder / "history.txt").write_text("".join(f"{run}\n" for run in result.evidence.runs))
            complaints += [f"{kind}: {rule}: {detail}" for rule, detail in result.violations[:20]]
            complaints.append(f"{kind}: the ledger, the history and the ticks' output are in {folder}")
        else:
            shutil.rmtree(folder)
    show("all", map(sum, zip(*table, strict=True)))
    print("\nRepeated: lost runs that had really started, and then ran again.")
    print(f"Seed {given.seed}:", ", ".join(f"{name.replace('_', ' ')} {n}" for name, n in faults.most_common()))
    return "\n".join(complaints) or 0


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # or frozen ticks would stay behind
    try:
        sys.exit(main())
    except Missing as missing:
        sys.exit(f"{missing}; or leave that database out of --db")
