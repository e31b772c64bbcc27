"""Starts a tick's guardian, and tells its workers how to get the app.

Where the app can be imported again, the guardian is a new Python process, and each worker imports the app itself.
Only a program that calls `app.run()` on an app of its own making is forked.
"""

import atexit
import gc
import logging
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any

from tick.model import AppSource
from tick.store.database import Database
from tick.tasks.context import Context
from tick.workers import link
from tick.workers.channel import Channel
from tick.workers.messages import Link

_FOR_ALL_WORKERS = ("tick.engine.calls", "tick.loading", "tick.config.param_types", "tomllib", "encodings.utf_8_sig")
"""The guardian imports these once, so that each worker need not."""


def start(context: Context) -> Link:
    db, source = context.db, context.source
    if context.inline:
        from tick.engine.calls import AppCalls
        from tick.workers.inline import InlineLink

        return InlineLink(context.registry, db, AppCalls(context))
    limits = db.settings.output_limit, max(db.settings.shutdown_grace, 1), db.file and str(db.file)
    if source is None:
        from tick.store import forks

        forks.prepare(db)
        return link.fork(partial(_forked_main, context, limits))
    origin = source.loader, dict(source.arguments), list(source.path), source.folder or os.getcwd()
    return link.spawn(__name__, source.environ, (limits, origin, sys.argv, vars(db.can)))


def main(reader: int, writer: int) -> None:
    """The whole life of a guardian that is a new process, and of its workers, which then exit as any program does."""
    gc.disable()
    from tick.workers import guardian, worker

    channel = Channel(reader, writer)
    for fd in (reader, writer):
        os.set_inheritable(fd, False)
    limits, (loader, arguments, path, folder), sys.argv, abilities = channel.receive_one()
    sys.path[:] = path
    for module in _FOR_ALL_WORKERS:
        import_module(module)
    gc.freeze()  # what the collector never visits stays shared between the workers
    gc.enable()
    if pipes := guardian.serve(channel, guardian.Limits(*limits)):
        source = AppSource(loader, arguments, dict(os.environ), path, folder)
        worker.serve(pipes, lambda: _parts(_import_app(source, abilities)))
    else:
        os._exit(0)


def _import_app(source: AppSource, abilities: dict[str, Any]) -> Context:
    with suppress(OSError):  # a deploy may have removed it
        os.chdir(source.folder or ".")
    folder = os.stat(".")
    module, _, function = source.loader.partition(":")
    app = getattr(import_module(module), function)(**source.arguments)
    if os.path.samestat(folder, os.stat(".")):  # otherwise the app has chosen a directory itself
        _enter_project(app.settings.folder)
    db = Database(app.settings)  # it connects only if a run needs that
    vars(db.can).update(abilities)
    atexit.register(db.close)
    atexit.register(app.close)
    return Context(app.name, app, db)


def _enter_project(folder: os.PathLike[str]) -> None:
    os.chdir(folder if os.access(folder, os.X_OK) else "/")


def _parts(context: Context) -> Any:
    from tick.engine.calls import AppCalls

    return context.registry, context.db, AppCalls(context)


def _forked_main(context: Context, limits: tuple[Any, ...], channel: Channel) -> None:
    """A fork must not run the exit handlers of the program that it came from, so it calls its own by hand."""
    from tick.store import forks
    from tick.workers import guardian, worker

    _enter_project(context.settings.folder)
    forks.reconnect()
    if pipes := guardian.serve(channel, guardian.Limits(*limits)):
        atexit._clear()
        worker.serve(pipes, partial(_parts, context))
        finish_threads: Callable[[], None] = threading._shutdown  # type: ignore[attr-defined]
        finish_threads()
        atexit._run_exitfuncs()
        logging.shutdown()
