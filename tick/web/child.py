"""The process that a request starts: `run OPTIONS...` for a tick, `trigger NAME FD` or `retry RUN FD` for one run."""

import json
import os
import runpy
import sys
from contextlib import suppress

from tick.errors import TickError


def _tick(arguments: list[str], database_url: str | None) -> None:
    sys.argv = ["tick", *arguments, *(["--database-url", database_url] if database_url else [])]
    runpy.run_module("tick", run_name="__main__")


def _by_hand(verb: str, subject: str, pipe: int, database_url: str | None) -> None:
    from tick.loading import load_app

    def answer(**message: object) -> None:
        with suppress(OSError):  # the server may be gone, which is no reason to stop
            os.write(pipe, json.dumps(message).encode() + b"\n")

    os.set_inheritable(pipe, False)
    try:
        app, _ = load_app(database_url=database_url)
        if verb == "retry":
            app.admin.retry(int(subject), on_start=lambda run: answer(run=run))
        else:
            app.admin.trigger(subject, on_start=lambda run: answer(run=run))
        app.close()
    except TickError as error:
        answer(error=type(error).__name__, message=str(error))


def main(arguments: list[str]) -> None:
    # The server's database goes before one that the app's code names. It is no argument, since `ps` shows those.
    database_url = os.environ.get("TICK_DATABASE_URL") or None
    if arguments[0] == "run":
        _tick(arguments, database_url)
    else:
        _by_hand(arguments[0], json.loads(arguments[1]), int(arguments[2]), database_url)


if __name__ == "__main__":
    main(sys.argv[1:])
