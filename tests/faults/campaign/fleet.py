"""The hosts of a campaign. Like cron, only sooner, each starts a new tick when its last has ended or hangs."""

import contextlib
import glob
import os
import re
import signal
import subprocess
import sys
import threading
from dataclasses import dataclass, field
from pathlib import Path

from tests.support.servers import Missing, Proxy

HOSTS = ("ash", "birch", "cedar")
LEASE = 1
_ROOT = Path(__file__).parents[3]
_SETTINGS = {"APP": "tests.faults.campaign.jobs:app", "LEASE": f"{LEASE}s", "WORKERS": "4", "BUDGET": "4s"}


def children(pid):
    with contextlib.suppress(OSError):
        return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]
    return []


def wrong_clock(seconds):
    """Variables that put a process's calendar clock off. Its monotonic clocks stay true, as on a real host."""
    libraries = glob.glob("/usr/lib*/**/faketime/libfaketimeMT.so.1") + glob.glob("/usr/lib*/faketime/*MT.so.1")
    if not libraries:
        raise Missing("libfaketime was not found: install it (Debian: apt install libfaketime)")
    return {"LD_PRELOAD": libraries[0], "FAKETIME": f"{seconds:+d}", "FAKETIME_DONT_FAKE_MONOTONIC": "1"}


@dataclass
class Host:
    name: str
    url: str
    proxy: Proxy | None
    next_tick: dict = field(default_factory=dict)  # variables for its next tick alone


@dataclass
class Running:
    host: Host
    process: subprocess.Popen
    frozen: bool = False

    def guardians(self):
        return children(self.process.pid) if self.process.poll() is None else []

    def workers(self):
        return [worker for guardian in self.guardians() for worker in children(guardian)]


class Fleet(contextlib.ExitStack):
    def __init__(self, folder, url, server, sabotage=None):
        super().__init__()
        self.folder, self.url, self.server = folder, url, server
        self.hosts = []
        for name in HOSTS:
            proxy = server and self.enter_context(Proxy(server))
            self.hosts.append(Host(name, proxy.url(url) if proxy else url, proxy))
        self.ticks = []
        self._module = ["tests.faults.campaign.sabotage", sabotage] if sabotage else ["tick"]
        self._log = self.enter_context((folder / "ticks.log").open("ab"))
        self._retired = threading.Event()
        self._cron = threading.Thread(target=self._keep_ticking)
        self.callback(self._kill_all)

    def begin(self):
        self._cron.start()

    def awake(self):
        return [tick for tick in self.ticks if not tick.frozen and tick.process.poll() is None]

    def start(self, host, *options):
        own = _SETTINGS | {"HOST": host.name, "DATABASE_URL": host.url}
        env = {name: value for name, value in os.environ.items() if not name.startswith("TICK_")}
        env |= {f"TICK_{name}": value for name, value in own.items()} | {"PYTHONPATH": str(_ROOT)}
        extra, host.next_tick = host.next_tick, {}
        process = subprocess.Popen(
            [sys.executable, "-m", *self._module, "run", *options],
            cwd=self.folder,
            env=env | extra | {"TICK_CONFIG": str(self.folder / "tick.toml")},
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            start_new_session=True,
        )
        self.ticks.append(Running(host, process))
        return process

    def retire(self):
        """Starts no more ticks, and lets those that are there finish."""
        self._stop_cron(signal.SIGTERM)

    def crashes(self):
        """Ticks that ended in a way that no fault accounts for."""
        log = (self.folder / "ticks.log").read_text(errors="replace")
        found = re.findall(r"^Traceback.*\n(?: .*\n)*.*", log, re.MULTILINE)
        usual = (0, 1, 3, -signal.SIGKILL, -signal.SIGTERM)
        codes = [tick.process.returncode for tick in self.ticks]
        return found + [f"a tick exited with {code}" for code in codes if code not in usual]

    def _keep_ticking(self):
        while not self._retired.wait(0.05):
            busy = {tick.host.name for tick in self.awake()}
            for host in self.hosts:
                if host.name not in busy:
                    self.start(host)

    def _stop_cron(self, number):
        self._retired.set()
        if self._cron.is_alive():
            self._cron.join()
        for tick in self.ticks:
            tick.process.send_signal(number)
        for tick in self.ticks:
            tick.process.wait(60)

    def _kill_all(self):
        self._stop_cron(signal.SIGKILL)
