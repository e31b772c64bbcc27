"""Starts ticks and runs in processes of their own, which outlive the request and the server."""

import json
import os
import re
import selectors
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

from flask import current_app

from tick import errors, loading
from tick.app import Tick
from tick.config.program import python
from tick.config.settings import Settings
from tick.errors import Unavailable
from tick.model import AppSource
from tick.web import child

WAIT_BUDGET = 10.0
LONGEST_WAIT = 25.0

# Under CGI the request is in the environment: its password, and a `Proxy:` header that would pass for HTTP_PROXY.
_OF_THE_REQUEST = re.compile(r"(HTTP|REQUEST|REDIRECT|CONTENT|SCRIPT|REMOTE|AUTH|QUERY|GATEWAY)_|PATH_(INFO|TRANS)")


def start_tick(settings: Settings, trigger: str, key: str | None = None) -> None:
    """With the `key` of a request, the tick runs what is due just once, and stores how it ended under that key."""
    inline = _app().open().inline
    request = {"verb": "run", "options": {"trigger": trigger, "once": inline or bool(key)}}
    (_ask if inline else _spawn)(settings, request | ({"key": key} if key else {}))


def await_tick(settings: Settings) -> dict[str, int] | None:
    """Runs a short tick and returns its runs by status, or None if it goes on beyond a watchdog's patience."""
    options = {"trigger": "ping", "once": True, "budget": min(settings.budget, WAIT_BUDGET)}
    answer = _ask(settings, {"verb": "run", "options": options})
    if answer is None:
        return None
    if "counts" not in answer:  # a third party holds the ping password, so the cause stays out of the reply
        raise Unavailable("the tick could not do its job; `tick run` on this host says why")
    return dict(answer["counts"])


def start_run(settings: Settings, verb: str, subject: str | int, **options: Any) -> int:
    """Starts `trigger` or `retry`, with options such as `operator` and `force`.

    Returns the run's id as soon as it has one, or raises the refusal.
    """
    answer = _ask(settings, {"verb": verb, "subject": subject, "options": options})
    if answer is None:
        raise Unavailable(f"the run has not started within {LONGEST_WAIT:g}s; history will show it if it does")
    if "error" in answer:
        raise getattr(errors, answer["error"], Unavailable)(answer["message"])
    if "run" not in answer:
        raise Unavailable("the process that was to run it crashed or was killed before the run began")
    return int(answer["run"])


def _ask(settings: Settings, request: child.Request) -> dict[str, Any] | None:
    """The process's first answer. It is empty if the process ended without one, and None if none came in time."""
    if _app().open().inline:  # a user's test, in which no process may start
        answer: dict[str, Any] = {}
        child.carry_out(_app(), request, answer.update)
        return answer
    reading, writing = os.pipe()
    with open(reading, "rb") as pipe, selectors.DefaultSelector() as selector:
        try:
            _spawn(settings, request | {"pipe": writing}, writing)
        finally:
            os.close(writing)
        selector.register(pipe, selectors.EVENT_READ)
        return dict(json.loads(pipe.readline() or "{}")) if selector.select(LONGEST_WAIT) else None


def _spawn(settings: Settings, request: child.Request, *descriptors: int) -> None:
    source = _source(settings)
    is_cgi = "GATEWAY_INTERFACE" in source.environ
    environment = {key: value for key, value in source.environ.items() if not (is_cgi and _OF_THE_REQUEST.match(key))}
    try:
        process = subprocess.Popen(
            [python(), "-P", "-m", "tick.web.child"],
            cwd=source.folder or settings.folder,
            env=environment | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, source.path))},
            stdin=subprocess.PIPE,  # the request may hold a database's password, and `ps` shows arguments
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,  # a CGI server holds its reply back until all of its pipes are closed
            pass_fds=descriptors,
            start_new_session=True,
        )
    except OSError as error:
        raise Unavailable(f"no process could be started: {error}") from error
    assert process.stdin
    with suppress(BrokenPipeError), process.stdin as stdin:
        of_app = {"loader": source.loader, "arguments": dict(source.arguments), "database_url": settings.database_url}
        stdin.write(json.dumps(request | of_app).encode())
    threading.Thread(target=process.wait, daemon=True).start()


def _app() -> Tick:
    app: Tick = current_app.extensions["tick"].app
    return app


def _source(settings: Settings) -> AppSource:
    """How the new process finds the app that is being served."""
    source = _app().source
    if source and source.loader.partition(":")[0] != loading.__name__:
        return source
    # An app that the settings name may have been mended or broken since the server started, so the process tries it
    # afresh. The server's database goes before one that the app's code names.
    environment = settings.environ()
    arguments = {"database_url": environment["TICK_DATABASE_URL"] or None}
    return AppSource("tick.web.child:load_from_settings", arguments, os.environ | environment, sys.path)
