"""`tick run --forever`: a watchdog that does cron's job. It imports no app and opens no database."""

import gc
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tick.cli import exits
from tick.errors import Invalid

if TYPE_CHECKING:
    from tick.cli.source_files import SourceFiles

START_LIMIT = 150.0
"""Seconds that a tick may take to import the app and open the database. So at most three are starting at once."""

_RESTART_DELAYS = (0, 1, 2, 4, 8)  # seconds after the first death in a row, the second, and so on
_STEADY = 20.0  # a tick that has lived this long ends a row of deaths
_KILL_AFTER = 3.0  # for a tick that has not started up, and ignores TERM
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_READY_PIPE = "TICK_WATCHDOG_PIPE"


def run_forever(given: Mapping[str, Any], *, forever: bool, reload: bool, once: bool) -> int:
    """Starts ticks by the program and options that started this process, which may be `manage.py tick run`."""
    if not forever:
        raise Invalid("--reload needs --forever")
    if once:
        raise Invalid("give either --once or --forever")
    words = sys.orig_argv[1:]
    if "--forever" not in words:
        raise Invalid("--forever starts its own command line again, so it works only from a command line")
    words = [word for word in words if word not in ("--forever", "--reload")]
    trigger = [] if any(word.startswith("--trigger") for word in words) else ["--trigger", "forever"]
    files = None
    if reload:
        from tick.cli.source_files import SourceFiles
        from tick.tasks.reconcile import RELOADING

        os.environ[RELOADING] = "1"  # an edit that is undone must count as the newest code
        files = SourceFiles(given)
    gc.enable()  # the command line switches it off, for processes that are short-lived
    Watchdog([sys.executable, *words, "--stay", *trigger], files).run()
    return exits.OK


def report_started() -> None:
    """Called by a tick that has started up. If a watchdog started it, that lifts START_LIMIT."""
    watchdog, _, pipe = os.environ.pop(_READY_PIPE, "").partition(":")
    if watchdog == str(os.getppid()):  # a tick that some task starts has inherited the variable, but not the pipe
        with suppress(OSError), open(int(pipe), "w") as stream:
            print(os.getpid(), file=stream)


@dataclass
class _Tick:
    began: float
    started_up: bool = False
    told_to_stop: float | None = None


class Watchdog:
    """Keeps a staying tick going. It never ends an older one that is working: each hands over to the next by itself."""

    def __init__(
        self,
        command: list[str],
        files: "SourceFiles | None" = None,
        *,
        period: float = 60,
        start_limit: float = START_LIMIT,
    ) -> None:
        self._command, self._files, self._period, self._start_limit = command, files, period, start_limit
        self._folder = _folder_as_named()
        self._ticks: dict[int, _Tick] = {}  # by process id
        self._newest: int | None = None
        self._minute: float | None = None  # in which the latest regular tick was started
        self._restart_at: float | None = None
        self._deaths = 0  # in a row
        self._left_early = False  # whether a tick of this minute has ended in good order
        self._stopping = False
        self._ready, self._ready_end = os.pipe()
        self._signals = _signal_pipe()

    def run(self) -> None:
        """Returns when a signal has asked for that and every tick has ended."""
        while self._ticks or not self._stopping:
            if not self._stopping and self._is_time_for_a_tick():
                self._start()
            self._wait()
            self._reap()
            self._end_hung_starts()

    def _is_time_for_a_tick(self) -> bool:
        if self._files and (changed := self._files.changed()):
            _say(f"{changed} has changed; starting a new tick")
            self._deaths = 0
            for pid, tick in self._ticks.items():
                if not tick.started_up:  # it may have read the old code, and must not take over from the new
                    self._stop(pid)
            return True
        if (minute := time.time() // self._period) != self._minute:
            self._minute, self._left_early = minute, False
            return True
        return self._restart_at is not None and time.monotonic() >= self._restart_at

    def _start(self) -> None:
        self._restart_at = self._newest = None
        try:
            os.chdir(self._folder)
            process = subprocess.Popen(
                self._command,
                env=os.environ | {_READY_PIPE: f"{os.getpid()}:{self._ready_end}"},
                stdin=subprocess.DEVNULL,
                pass_fds=[self._ready_end],
                start_new_session=True,  # otherwise Ctrl-C would reach it twice, and the second cuts its runs off
            )
        except OSError as error:
            self._restart_after(f"no tick could be started ({error})")
        else:
            process.returncode = 0  # `_reap` collects it, so `subprocess` must not.
            self._newest = process.pid
            self._ticks[process.pid] = _Tick(time.monotonic())

    def _wait(self) -> None:
        """Sleeps until something happens or is due. It wakes every second, since the clock may be set or suspended."""
        waits = [1.0, self._period - time.time() % self._period]
        if self._files:
            waits.append(self._files.interval)
        if self._restart_at is not None and not self._stopping:
            waits.append(max(self._restart_at - time.monotonic(), 0))
        readable, _, _ = select.select([self._ready, self._signals], [], [], min(waits))
        if self._ready in readable:
            for pid in map(int, os.read(self._ready, 65536).split()):
                if pid in self._ticks:
                    self._ticks[pid].started_up = True
        if self._signals in readable and any(number in _STOP_SIGNALS for number in os.read(self._signals, 65536)):
            self._stopping = True
            for pid in self._ticks:
                self._stop(pid)

    def _reap(self) -> None:
        """Collects every child that has ended. Process 1 also inherits the orphans of its container."""
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                pid, status = ended
                tick = self._ticks.pop(pid, None)
                if tick and time.monotonic() - tick.began >= _STEADY:
                    self._deaths = 0
                if tick and pid == self._newest and not self._stopping:
                    self._replace(tick, os.waitstatus_to_exitcode(status))

    def _replace(self, tick: _Tick, code: int) -> None:
        if not tick.started_up or code not in (exits.OK, exits.FAILED):
            how = f"exited with {code}" if code >= 0 else f"was ended by signal {-code} ({signal.strsignal(-code)})"
            self._restart_after(f"the newest tick {how}")
        elif not self._left_early:
            # Once a minute is enough. More often, two watchdogs of one app and host would keep displacing each other.
            self._left_early, self._restart_at = True, time.monotonic()

    def _restart_after(self, reason: str) -> None:
        delay = _RESTART_DELAYS[min(self._deaths, len(_RESTART_DELAYS) - 1)]
        self._deaths += 1
        self._restart_at = time.monotonic() + delay
        _say(f"{reason}; starting another {f'in {delay}s' if delay else 'now'}")

    def _stop(self, pid: int) -> None:
        os.kill(pid, signal.SIGTERM)
        self._ticks[pid].told_to_stop = self._ticks[pid].told_to_stop or time.monotonic()

    def _end_hung_starts(self) -> None:
        now = time.monotonic()
        for pid, tick in self._ticks.items():
            if tick.started_up:
                continue
            if tick.told_to_stop and now - tick.told_to_stop > _KILL_AFTER:
                os.killpg(pid, signal.SIGKILL)
            elif not tick.told_to_stop and now - tick.began > self._start_limit:
                _say(
                    f"stopping a tick that has not started up in {self._start_limit:g}s: "
                    "the app's import or the database hangs"
                )
                self._stop(pid)


def _say(message: str) -> None:
    with suppress(OSError):  # a log on a full disk must not end the scheduling
        exits.complain(message)


def _signal_pipe() -> int:
    """A pipe that receives each signal's number. Process 1 gets only the signals that it has a handler for."""
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
    for number in (*_STOP_SIGNALS, signal.SIGCHLD):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    return reading


def _folder_as_named() -> str:
    """The current directory with its symbolic links unresolved, so that new ticks follow one that a deploy moves."""
    with suppress(KeyError, OSError):
        if os.path.samefile(os.environ["PWD"], os.curdir):
            return os.path.abspath(os.environ["PWD"])
    return os.getcwd()
