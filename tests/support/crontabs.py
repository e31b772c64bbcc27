"""Stand-ins for cron, so that no test reads or writes a real crontab."""

import os
import pwd
import subprocess

import pytest

from tick.importers import cronfile

PROGRAM = """#!/bin/sh
cd "$(dirname "$0")"
if [ -e broken ]; then echo "crontab: cannot open the spool" >&2; exit 1; fi
if [ "$1" = - ]; then exec cat >spool; fi
if [ -e spool ]; then exec cat spool; fi
echo "no crontab for you" >&2
exit 1
"""


@pytest.fixture(autouse=True)
def spool(tmp_path, monkeypatch):
    """The file behind the `crontab` program that is first on PATH."""
    folder = tmp_path / "bin"
    folder.mkdir()
    (folder / "crontab").write_text(PROGRAM)
    (folder / "crontab").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    return folder / "spool"


def run_as_cron(line, folder):
    """Runs a crontab line with cron's variables alone."""
    (entry,), _ = cronfile.parse(line, system=False)
    assert entry.stdin is None
    me = pwd.getpwuid(os.geteuid())
    env = {"SHELL": "/bin/sh", "PATH": "/usr/bin:/bin", "HOME": me.pw_dir, "LOGNAME": me.pw_name}
    return subprocess.run(["/bin/sh", "-c", entry.command], env=env, cwd=folder, capture_output=True, text=True)
