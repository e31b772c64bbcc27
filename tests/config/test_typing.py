"""Type checkers see a decorated function's parameters, and the options."""

import json
import re
import subprocess
import sys
from pathlib import Path

from tests.support.manual import ROOT
from tick.config.option_types import EnqueueOptions, TaskOptions
from tick.config.options import ALIASES, OPTIONS

PROGRAM = """\
from datetime import timedelta
from decimal import Decimal
from uuid import UUID, uuid4

from tick import Plugin, Tick

app, hook = Tick(), uuid4()


@app.task(retries=5, retry_on=(OSError, KeyError), rate="600/m", timeout=timedelta(hours=1))
async def deliver(hook: UUID, amount: Decimal = Decimal(0)) -> int:
    return 1


@Plugin("feeds").task
def bare(n: int) -> str:
    return ""


@app.task(retrys=5)  # wrong
def misspelt() -> None: ...


@app.task(missed="never")  # wrong
def no_such_choice() -> None: ...


async def main() -> None:
    name: str = deliver.enqueue(hook, amount=Decimal("9.90"))
    name = await deliver.using(delay="3d", name=name, unique_for=60, connection=None).aenqueue(hook)
    count: int = await deliver(hook) + await app.aenqueue_many(bare, [{"n": 1}], priority=1)
    print(bare(count).upper(), bare.__name__, app.result(name).status)
    app.schedule("nightly", deliver, {"hook": hook}, after=[bare])
    deliver.enqueue("hook")  # wrong
    deliver.enqueue(hook, amont=Decimal(1))  # wrong
    bare.enqueue()  # wrong
    bare("1")  # wrong
    deliver.using(dealy="3d")  # wrong
    deliver.using(cron="@daily")  # wrong
    await deliver.using(delay=3).aenqueue(1)  # wrong
    app.enqueue(deliver, priority="high")  # wrong
    app.command("backup", "true", corn="@daily")  # wrong
"""
WRONG = {number for number, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}


def check(*command):
    Path("program.py").write_text(PROGRAM)
    return subprocess.run([sys.executable, "-m", *command, "program.py"], capture_output=True, text=True).stdout


def test_mypy_flags_the_wrong_lines_and_no_others(monkeypatch):
    monkeypatch.setenv("MYPYPATH", str(ROOT))
    # Libraries are left unread, which saves most of the time.
    said = check("mypy", "--no-site-packages", "--follow-imports=silent", "--cache-dir=/dev/null")
    assert {int(line) for line in re.findall(r"^program.py:(\d+): error", said, re.M)} == WRONG, said


def test_pyright_flags_the_wrong_lines_and_no_others():
    Path("pyrightconfig.json").write_text(json.dumps({"extraPaths": [str(ROOT)]}))
    said = json.loads(check("pyright", "--outputjson"))["generalDiagnostics"]
    assert {each["range"]["start"]["line"] + 1 for each in said} == WRONG, said


def test_the_typed_options_are_those_of_a_task():
    declared, enqueued = TaskOptions.__annotations__.keys(), EnqueueOptions.__annotations__.keys()
    every = {*OPTIONS, *ALIASES} - {"action"}
    assert declared == every - {"at"} | {"retry_on", "renamed_from"}
    of_a_schedule = {"cron", "every", "every_seconds", "after", "manual", "starts", "ends", "after_finish"}
    assert enqueued == every - of_a_schedule - {"params"} | {"delay", "connection"}
    for name, option in OPTIONS.items():
        assert all(repr(choice) in str(TaskOptions.__annotations__[name]) for choice in option.choices)
