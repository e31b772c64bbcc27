"""The hosts of a campaign. Each starts its ticks in another way, and a minute lasts PERIOD seconds."""

import contextlib
import glob
import os
import re
import signal
import subprocess
import sys
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

from tests.faults.campaign import evidence, sabotage
from tests.support.servers import Missing, Proxy, alive

LEASE = 1
PERIOD = 6
WORKERS = 4
HOST_WORKERS = 6
HOSTS = {"ash": ["--budget", f"{PERIOD}s"], "birch": ["--stay"], "cedar": ["--forever"]}
_ROOT = Path(__file__).parents[3]
_SETTINGS = {
    "APP": "tests.faults.campaign.jobs:app",
    "LEASE": LEASE,
    "WORKERS": WORKERS,
    "HOST_WORKERS": HOST_WORKERS,
    "SHUTDOWN_GRACE": 2,
}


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
    proxies: list  # one for each server that it knows
    next_tick: dict = field(default_factory=dict)  # variables for its next tick alone
    watchdog: subprocess.Popen | None = None


@dataclass
class Running:
    host: Host
    pid: int
    began: float = field(default_factory=time.monotonic)
    frozen: bool = False

    def guardians(self):
        return children(self.pid)

    def workers(self):
        return [worker for guardian in self.guardians() for worker in children(guardian)]


class Fleet(contextlib.ExitStack):
    def __init__(self, folder, database, cut=None, **settings):
        """`cut` names a sabotage."""
        super().__init__()
        self.folder, self.database = folder, database
        self.hosts = []
        for number, name in enumerate(HOSTS):
            proxies = [self.enter_context(Proxy(node)) for node in database.nodes_for(number)]
            self.hosts.append(Host(name, database.url_through(proxies), proxies))
        self.outages = []  # when no host could use the database, as pairs of times
        self.enqueued = {}  # the rows of tasks that users' transactions have enqueued, committed or not
        self._ticks, self._processes = [], []
        self._settings = _SETTINGS | settings | {"CONFIG": folder / "tick.toml"}
        self._settings["CONFIG"].touch(0o600)
        self._path = [sabotage.install(cut, folder), _ROOT] if cut else [_ROOT]
        self._log = self.enter_context((folder / "ticks.log").open("ab"))
        self._retired = threading.Event()
        self._cron = threading.Thread(target=self._keep_ticking)
        self.callback(self._kill_all)

    def begin(self):
        self._cron.start()

    def awake(self):
        return [tick for tick in self._ticks if not tick.frozen]

    def start(self, host, *options):
        own = self._settings | {"HOST": host.name, "DATABASE_URL": host.url}
        env = {name: value for name, value in os.environ.items() if not name.startswith("TICK_")}
        env |= {f"TICK_{name}": str(value) for name, value in own.items()}
        env |= {"CAMPAIGN_URL": host.url, "CAMPAIGN_PERIOD": str(PERIOD), "CAMPAIGN_PID": str(os.getpid())}
        extra, host.next_tick = host.next_tick, {}
        path = [*self._path, Path(__file__).with_name("wrong_clock")] if "FAKETIME" in extra else self._path
        process = subprocess.Popen(
            [sys.executable, "-m", "tests.faults.campaign.short_minutes", "run", *options],
            cwd=self.folder,
            env=env | extra | {"PYTHONPATH": os.pathsep.join(map(str, path))},
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            start_new_session=True,
        )
        self._processes.append(process)
        return process

    def retire(self):
        """Starts no more ticks, and lets those that are there finish."""
        self._stop_cron(signal.SIGTERM)

    def crashes(self):
        """Ticks that ended in a way that no fault accounts for."""
        log = (self.folder / "ticks.log").read_text(errors="replace")
        found = re.findall(r"^Traceback.*\n(?: .*\n)*.*", log, re.MULTILINE)
        usual = (0, 1, 3, -signal.SIGKILL, -signal.SIGTERM)
        codes = [process.returncode for process in self._processes]
        codes += map(int, re.findall(r"the newest tick exited with (\d+)", log))
        return found + [f"a tick exited with {code}" for code in codes if code not in usual]

    def _keep_ticking(self):
        while not self._retired.wait(0.05):
            for process in self._processes:
                process.poll()
            self._ticks = [tick for tick in self._ticks if alive(tick.pid)]
            for host in self.hosts:
                self._ticks = self._ticks + [Running(host, pid) for pid in self._new_ticks(host)]

    def _new_ticks(self, host):
        """Unlike cron, this also starts one at once when the last has died or is frozen."""
        if "--forever" in HOSTS[host.name]:
            host.watchdog = host.watchdog or self.start(host, *HOSTS[host.name])
            return set(filter(alive, children(host.watchdog.pid))) - {tick.pid for tick in self._ticks}
        recent = [tick for tick in self.awake() if tick.host is host and time.monotonic() - tick.began < PERIOD]
        return [] if recent else [self.start(host, *HOSTS[host.name]).pid]

    def _stop_cron(self, number):
        self._retired.set()
        if self._cron.is_alive():
            self._cron.join()
        for process in self._processes:
            process.send_signal(number)
        for process in self._processes:
            process.wait(90)

    def _kill_all(self):
        self._stop_cron(signal.SIGKILL)
        for pid in evidence.processes_in(self.folder):  # a watchdog's ticks outlive it
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
