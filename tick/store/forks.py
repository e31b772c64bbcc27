"""After a fork: has the app's own SQLAlchemy and Django connections connect afresh on their next use."""

import gc
import logging
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import sqlalchemy as sa

from tick.store.database import Database


def reconnector(db: Database) -> Callable[[int], None]:
    """A function for the child to call with the number of sockets that it cut."""
    return partial(_reconnect, 0 if db.file else db.pool.size)


def _reconnect(our_sockets: int, sockets_cut: int) -> None:
    """The sockets are already cut, so closing a connection here tells its server nothing."""
    if django := sys.modules.get("django.db"):
        with suppress(Exception):
            for connection in django.connections.all(initialized_only=True):
                connection.close()
                getattr(connection, "close_pool", lambda: None)()
    if sockets_cut <= our_sockets:
        return
    gc.unfreeze()
    found = [item for item in gc.get_objects() if issubclass(type(item), sa.Connection | sa.Engine)]
    orm = sys.modules.get("sqlalchemy.orm")
    sessions = [item for item in gc.get_objects() if issubclass(type(item), orm.Session)] if orm else []
    logging.disable()  # pools log each connection that fails to say goodbye
    for item in sorted(sessions + found, key=lambda item: isinstance(item, sa.Engine)):
        with suppress(Exception):
            if isinstance(item, sa.Engine):
                item.dispose(close=False)
            else:
                item.invalidate()
                item.rollback()
    logging.disable(logging.NOTSET)
