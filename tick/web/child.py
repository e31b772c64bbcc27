"""The process that a request starts, for a tick or for one run. `launch.py` sends the request on standard input."""

import json
import os
import pkgutil
import signal
import sys
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import Any

from tick.app import Tick
from tick.errors import TickError
from tick.loading import load_app
from tick.model import AppSource

_MOST_PROBLEMS = 5

Request = dict[str, Any]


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


def carry_out(app: Tick, request: Request, answer: Callable[..., object]) -> None:
    """Calls `answer` with a run's id when it begins, or with a tick's results when it ends."""
    if request["verb"] == "run":
        report = app.run(**request["options"])
        problems = list(dict.fromkeys(filter(None, [app.import_error, *report.problems])))[:_MOST_PROBLEMS]
        results = {"counts": report.counts, "problems": problems, "paused": report.paused}
        _store_answer(app, request, results)
        answer(**results)
    else:
        by_hand = app.admin.retry if request["verb"] == "retry" else app.admin.trigger
        by_hand(request["subject"], on_start=lambda run: answer(run=run), **request["options"])


def _store_answer(app: Tick, request: Request, results: dict[str, Any]) -> None:
    """For a later request, which may come to another host."""
    if "key" in request:
        from tick.store import request_keys

        request_keys.answer(app.open().db, request["key"], results)


def _tell_server(request: Request, **message: object) -> None:
    if "pipe" in request:
        with suppress(OSError):  # the server may be gone, which is no reason to stop
            os.write(request["pipe"], json.dumps(message).encode() + b"\n")


def main() -> None:
    _drop_server_state()
    request = json.load(sys.stdin)
    if "pipe" in request:
        os.set_inheritable(request["pipe"], False)
    source = AppSource(request["loader"], request["arguments"], dict(os.environ), list(sys.path), os.getcwd())
    try:
        with closing(pkgutil.resolve_name(source.loader)(**source.arguments)) as app:
            app.source = app.source or source
            carry_out(app, request, partial(_tell_server, request))
    except Exception as error:
        # The text of an error that is not tick's own may hold a secret.
        name = type(error).__name__
        message = str(error) if isinstance(error, TickError) else f"the process that runs tasks failed with {name}"
        _tell_server(request, error=name, message=message)
        # The app, or a file of settings, may be what failed.
        with closing(Tick(request["database_url"], config=os.devnull, env_file="")) as plain:
            _store_answer(plain, request, {"counts": {}, "problems": [message], "paused": False})


if __name__ == "__main__":
    main()
