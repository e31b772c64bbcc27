"""Turns what a task returned or raised into text for history."""

import contextlib
import os
import traceback
from collections.abc import Callable
from itertools import chain
from types import AsyncGeneratorType, GeneratorType

from tick.config import params
from tick.config.options import dump_json
from tick.errors import Invalid, RunFailed
from tick.workers.capture import clip, clip_joined

ERROR_LIMIT = 16 * 1024
RESULT_LIMIT = 64 * 1024
_NOT_YET_RUN = (GeneratorType, AsyncGeneratorType, contextlib._GeneratorContextManagerBase)
_OUR_FOLDER = os.path.dirname(__file__) + os.sep


class Stopped(KeyboardInterrupt):
    """Raised inside a task on SIGTERM, so that its `finally` blocks run and the traceback shows where it was.

    Database drivers cancel their statement on the server only for a KeyboardInterrupt or a SystemExit.
    """


def value_text(value: object) -> str | None:
    """The work is done by now, so a value that JSON cannot hold is kept as text instead of failing the run."""
    if value is None:
        return None
    if isinstance(value, _NOT_YET_RUN):
        raise RunFailed("it returned a generator, so its body never ran; a task must do its work when it is called")
    try:
        text = params.dump_result(value)
    except Exception:
        text = dump_json(message(value, repr))
    if len(text) <= RESULT_LIMIT // 4 or (size := len(text.encode())) <= RESULT_LIMIT:
        return text
    return dump_json({"too_large": True, "bytes": size})


def message(thing: object, show: Callable[[object], str] = str) -> str:
    try:
        return show(thing)
    except Exception:
        return f"<unprintable {type(thing).__name__}>"


def error_text(error: BaseException) -> str:
    """One line that says what went wrong, then the traceback from the task's own code on."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(_OUR_FOLDER):
        frames = frames.tb_next
    if isinstance(error, Stopped):
        return where_stopped(error)
    summary = f"{type(error).__name__}: {message(error)[:500]}".rstrip(": ").partition("\n")[0]
    if frames is None and isinstance(error, TypeError | Invalid):
        return summary
    parts = traceback.TracebackException(type(error), error, frames, compact=True).format()
    return clip_joined(chain([f"{summary}\n\n"], parts), ERROR_LIMIT)


def where_stopped(error: BaseException) -> str:
    frames = [
        frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(_OUR_FOLDER)
    ]
    where = f"\n\nIt was at:\n{''.join(traceback.format_list(frames))}" if frames else ""
    return clip(f"stopped by SIGTERM{where}", ERROR_LIMIT)
