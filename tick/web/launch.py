"""Starts ticks and runs in processes of their own, which outlive the request and the server."""

import json
import os
import re
import selectors
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from tick import errors
from tick.config.settings import Settings
from tick.errors import Unavailable

WAIT_BUDGET = 10.0
LONGEST_WAIT = 25.0

# Under CGI the request is in the environment: its password, and a `Proxy:` header that would pass for HTTP_PROXY.
_OF_THE_REQUEST = re.compile(r"(HTTP|REQUEST|REDIRECT|CONTENT|SCRIPT|REMOTE|AUTH|QUERY|GATEWAY)_|PATH_(INFO|TRANS)")


def _python() -> str:
    """Under uWSGI and mod_wsgi, `sys.executable` is the server, or another Python than the one that is embedded."""
    name = f"python{sys.version_info.major}.{sys.version_info.minor}"
    candidates = [Path(sys.prefix, "bin", name), Path(sys.prefix, "bin", "python3"), Path(sys.executable or "")]
    for path in candidates:
        if path.name.lower().startswith("python") and os.access(path, os.X_OK):
            return str(path)
    raise Unavailable(f"there is no {candidates[0]} to run tasks with; point the server at a virtual environment")


def _spawn(settings: Settings, *arguments: str, stdout: Any = subprocess.DEVNULL, **more: Any) -> threading.Thread:
    """Returns the thread that reaps the process, and ends when it does."""
    is_cgi = "GATEWAY_INTERFACE" in os.environ
    environment = {key: value for key, value in os.environ.items() if not (is_cgi and _OF_THE_REQUEST.match(key))}
    environment |= settings.environ() | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    try:
        process = subprocess.Popen(
            [_python(), "-P", "-m", "tick.web.child", *arguments],
            cwd=settings.folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=subprocess.DEVNULL,  # a CGI server holds its reply back until all of its pipes are closed
            start_new_session=True,
            **more,
        )
    except OSError as error:
        raise Unavailable(f"no process could be started: {error}") from error
    reaper = threading.Thread(target=process.wait, daemon=True)
    reaper.start()
    return reaper


def start_tick(settings: Settings, trigger: str) -> None:
    _spawn(settings, "run", "--trigger", trigger)


def await_tick(settings: Settings) -> dict[str, int] | None:
    """Runs a short tick and returns its runs by status, or None if it goes on beyond a watchdog's patience."""
    options = ("--trigger", "ping", "--once", "--json", "--budget", f"{min(settings.budget, WAIT_BUDGET):f}")
    with tempfile.TemporaryFile() as output:  # unlike a pipe, it can still be written once we have stopped waiting
        reaper = _spawn(settings, "run", *options, stdout=output)
        reaper.join(LONGEST_WAIT)
        if reaper.is_alive():
            return None
        output.seek(0)
        for line in output:  # the app may print too
            with suppress(ValueError, TypeError, KeyError):
                return dict(json.loads(line)["counts"])
    raise Unavailable("the tick could not do its job; `tick run` on this host says why")


def start_run(settings: Settings, verb: str, subject: str | int) -> int:
    """Starts `trigger` or `retry`. Returns the run's id as soon as it has one, or raises the refusal."""
    reading, writing = os.pipe()
    with open(reading, "rb") as pipe, selectors.DefaultSelector() as selector:
        try:
            _spawn(settings, verb, json.dumps(subject), str(writing), pass_fds=[writing])
        finally:
            os.close(writing)
        selector.register(pipe, selectors.EVENT_READ)
        if not selector.select(LONGEST_WAIT):
            raise Unavailable(f"the run has not started within {LONGEST_WAIT:g}s; history will show it if it does")
        line = pipe.readline()
    if not line:
        raise Unavailable(f"the process ended before the run began; `tick {verb}` on this host says why")
    answer = json.loads(line)
    if "error" in answer:
        raise getattr(errors, answer["error"], Unavailable)(answer["message"])
    return int(answer["run"])
