"""Exit codes, and errors as one message instead of a traceback."""

import atexit
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress

from tick.errors import Conflict, TickError, Unavailable

OK, FAILED, USAGE, UNAVAILABLE = range(4)


def complain(message: object) -> None:
    print(f"tick: {message}", file=sys.stderr)


def discard_output() -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


def guarded(command: Callable[[], int]) -> int:
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError):
            stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        code = command()
        sys.stdout.flush()
    except TickError as error:
        complain(error)
        return UNAVAILABLE if isinstance(error, Unavailable) else FAILED if isinstance(error, Conflict) else USAGE
    except BrokenPipeError:  # as in `tick ls | head`
        discard_output()
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except Exception:
        sys.excepthook(*sys.exc_info())
        return UNAVAILABLE
    return code


def wind_up() -> None:
    """The part of the interpreter's exit that an app can notice: its threads end, and its exit handlers run."""
    if threading := sys.modules.get("threading"):
        threading._shutdown()
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
