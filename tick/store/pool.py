"""tick's connections. SQLAlchemy pools them, but is imported only once a statement needs it.

That import takes longer than the rest of an idle tick, which gets by on the plain SQL in `idle_check.py`.
"""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from tick.store import dialects

if TYPE_CHECKING:
    import sqlalchemy as sa

_PING_AFTER = 1.0
_WAIT_FOR_TURN = 0.3


class Pool:
    """Safe to share between threads, and to carry across a fork."""

    def __init__(self, url: str, idle_limit: float) -> None:
        self._url, self._idle_limit = url, idle_limit
        self._pid = os.getpid()
        self._engine: sa.Engine | None = None
        self._early: list[tuple[Any, float]] = []  # opened before there was an engine, and when each was last used
        self._starting = threading.Lock()
        self._turns: threading.RLock | None = None

    def share_one_connection(self, on: bool) -> None:
        """While this is on, threads take turns on one connection, and open another only if that one is held up."""
        self._turns = (self._turns or threading.RLock()) if on else None
        if on and len(self._early) + (self._engine.pool.checkedin() if self._engine else 0) > 1:  # type: ignore[attr-defined]
            self.close()

    @contextmanager
    def lend(self, *, plain: bool) -> Iterator[tuple[Any, "sa.Connection | None"]]:
        """A driver's connection and, unless plain SQL can do without, SQLAlchemy's wrapper of it."""
        self._leave_parent()
        turns = self._turns
        has_turn = turns is not None and turns.acquire(timeout=_WAIT_FOR_TURN)
        try:
            yield from self._lend(plain)
        finally:
            if turns and has_turn:
                turns.release()

    def _lend(self, plain: bool) -> Iterator[tuple[Any, "sa.Connection | None"]]:
        if plain and self._engine is None:
            raw = self._connect()
            try:
                yield raw, None
            except BaseException:
                with suppress(Exception):
                    raw.close()
                raise
            self._early.append((raw, time.monotonic()))
        else:
            with self._get_engine().connect() as connection:
                yield connection.connection.driver_connection, connection

    def close(self) -> None:
        self._leave_parent()
        while self._early:
            self._early.pop()[0].close()
        if self._engine:
            # The engine's own `dispose` replaces the pool, and a connection that another thread then gave back
            # to the old one would stay open until the garbage collector came.
            self._engine.pool.dispose()

    def _leave_parent(self) -> None:
        """After a fork the connections are the parent's, and closing one would end it for the parent too."""
        if self._pid != os.getpid():
            self._pid, self._early, self._starting, self._turns = os.getpid(), [], threading.Lock(), None
            if self._engine:
                self._engine.dispose(close=False)

    def _connect(self) -> Any:
        with suppress(IndexError):
            raw, used = self._early.pop()
            if time.monotonic() - used < _PING_AFTER:
                return raw
            raw.close()
        return dialects.of(self._url).connect(self._url, self._idle_limit)

    def _get_engine(self) -> "sa.Engine":
        if self._engine is None:
            import sqlalchemy as sa

            with self._starting:
                if self._engine is None:
                    options = {"isolation_level": "AUTOCOMMIT", "skip_autocommit_rollback": True, "max_overflow": -1}
                    engine = dialects.of(self._url).create_engine(self._connect, **options)
                    if engine.name != "sqlite":
                        sa.event.listen(engine, "checkin", lambda _, record: record.info.update(used=time.monotonic()))
                        sa.event.listen(engine, "checkout", lambda raw, record, _: _ping_if_idle(engine, raw, record))
                    self._engine = engine
        return self._engine


def _ping_if_idle(engine: "sa.Engine", raw: Any, record: Any) -> None:
    """Finds a connection that the server has dropped before a write can leave its outcome in doubt."""
    from sqlalchemy.exc import DisconnectionError

    if time.monotonic() - record.info.get("used", time.monotonic()) > _PING_AFTER:
        try:
            engine.dialect.do_ping(raw)
        except engine.dialect.loaded_dbapi.Error as error:
            raise DisconnectionError from error
