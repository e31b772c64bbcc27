"""What `app.run()` does about open connections when it forks the program that called it."""

import gc
import logging
import os
import socket
import stat
import sys
from contextlib import suppress
from typing import Any

from tick.store.database import Database


def prepare(db: Database) -> None:
    """Before the fork. A child that inherits an open SQLite file believes that it holds its parent's locks on it."""
    db.close()
    if db.file and any(os.path.samestat(found, db.file.stat()) for found in _open_files().values()):
        for engine in _instances("sqlalchemy", "Engine"):
            if engine.name == "sqlite" and os.path.exists(engine.url.database or ""):
                engine.dispose()
        if django := sys.modules.get("django.db"):
            django.connections.close_all()


def reconnect() -> None:
    """In the child: has the app's own SQLAlchemy and Django connections connect afresh on their next use."""
    cut = _cut_sockets()  # so closing a connection below tells its server nothing
    if django := sys.modules.get("django.db"):
        with suppress(Exception):
            for connection in django.connections.all(initialized_only=True):
                connection.close()
                getattr(connection, "close_pool", lambda: None)()
    if not cut:
        return
    logging.disable()  # pools log each connection that fails to say goodbye
    for user in (*_instances("sqlalchemy.orm", "Session"), *_instances("sqlalchemy", "Connection")):
        with suppress(Exception):
            user.invalidate()
            user.rollback()
    for engine in _instances("sqlalchemy", "Engine"):
        engine.dispose(close=False)
    logging.disable(logging.NOTSET)


def _instances(module: str, name: str) -> list[Any]:
    if module not in sys.modules:
        return []
    gc.unfreeze()
    kind = getattr(sys.modules[module], name)
    return [item for item in gc.get_objects() if issubclass(type(item), kind)]


def _open_files() -> dict[int, os.stat_result]:
    found = {}
    for fd in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):
            found[fd] = os.fstat(fd)
    return found


def _cut_sockets() -> int:
    """Makes each inherited connection look closed by its server, so that no two processes ever speak on one."""
    sockets = [fd for fd, found in _open_files().items() if fd > 2 and stat.S_ISSOCK(found.st_mode)]
    inherited = list(filter(_is_stream, sockets))
    dead, other = socket.socketpair()
    other.close()
    with dead:
        for fd in inherited:
            os.dup2(dead.fileno(), fd, inheritable=False)
    return len(inherited)


def _is_stream(fd: int) -> bool:
    with socket.socket(fileno=os.dup(fd)) as duplicate:
        return duplicate.type == socket.SOCK_STREAM
