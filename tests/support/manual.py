"""Takes examples out of the manual, and runs them."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)


def run(*command, **options):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"} | options.pop("env", {})
    done = subprocess.run(command, capture_output=True, text=True, env=env, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def local(example, **addresses):
    """An example with ours in place of its addresses, so that it reaches nothing else."""
    for scheme, address in addresses.items():
        example = re.sub(rf"{scheme}://[\w.:@]+(/shop|/site)?", address.rstrip("/"), example)
    assert "example.org" not in example
    return example
