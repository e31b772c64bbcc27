"""The process that a request starts, for a tick or for one run. `launch.py` sends the request on standard input."""

import json
import os
import pkgutil
import signal
import sys
from contextlib import closing, suppress
from typing import Any

from tick.app import Tick
from tick.errors import TickError
from tick.loading import load_app
from tick.model import AppSource

_MOST_PROBLEMS = 5


def load_from_settings(**given: Any) -> Tick:
    """The app or, if it fails to import, its stand-in."""
    return load_app(**given)[0]


def _drop_server_state() -> None:
    """Blocked and ignored signals and the umask are inherited, and web servers change all three for themselves."""
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:  # Python itself ignores these two
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    # A server that makes itself a daemon clears the umask, which would let every user write to the files of tasks.
    os.umask(os.umask(0) or 0o022)


def _answer(request: dict[str, Any], **message: object) -> None:
    """Tells the server, through its pipe if it waits, or through the database if a later request will ask."""
    if "pipe" in request:
        with suppress(OSError):  # the server may be gone, which is no reason to stop
            os.write(request["pipe"], json.dumps(message).encode() + b"\n")
    elif "key" in request:
        from tick.store import request_keys

        if "error" in message:
            message = {"counts": {}, "problems": [message["message"]], "paused": False}
        with closing(Tick(request["database_url"])) as plain:  # the app itself may be what failed
            request_keys.answer(plain.open().db, request["key"], message)


def _serve(request: dict[str, Any]) -> None:
    source = AppSource(request["loader"], request["arguments"], dict(os.environ), list(sys.path))
    app: Tick = pkgutil.resolve_name(source.loader)(**source.arguments)
    app.source = app.source or source
    with closing(app):
        if request["verb"] == "run":
            report = app.run(**request["options"])
            problems = list(dict.fromkeys(filter(None, [app.import_error, *report.problems])))[:_MOST_PROBLEMS]
            _answer(request, counts=report.counts, problems=problems, paused=report.paused)
        else:
            by_hand = app.admin.retry if request["verb"] == "retry" else app.admin.trigger
            by_hand(request["subject"], on_start=lambda run: _answer(request, run=run), **request["options"])


def main() -> None:
    _drop_server_state()
    request = json.load(sys.stdin)
    if "pipe" in request:
        os.set_inheritable(request["pipe"], False)
    try:
        _serve(request)
    except TickError as error:
        _answer(request, error=type(error).__name__, message=str(error))
    except Exception as error:  # its text, unlike that of tick's own errors, may hold a secret
        _answer(request, error="Unavailable", message=f"the process that runs tasks failed with {type(error).__name__}")


if __name__ == "__main__":
    main()
