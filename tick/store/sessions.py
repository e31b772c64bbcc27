"""Connections for statements that may take long: users' own, upkeep, and imports from other databases.

They are not bound by the short waits of tick's own connections. Each statement runs on a thread, so that the caller
can be interrupted at any moment, whatever the driver is doing, and then stops the statement on the server.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from hashlib import sha256
from itertools import islice
from typing import Any, NamedTuple, TypeVar
from uuid import uuid4

import sqlalchemy as sa

from tick.config.unlogged import unlogged
from tick.errors import TickError
from tick.store import dialects
from tick.store.database import Database

T = TypeVar("T")


class Answer(NamedTuple):
    changed: int
    rows: Sequence[sa.Row[Any]]


class Session:
    def __init__(self, url: str, label: str, raw: Any, thread: ThreadPoolExecutor) -> None:
        self.dialect = dialects.of(url)
        self._url, self._label, self._raw, self._thread = url, label, raw, thread
        self._connection = self.dialect.create_engine(lambda: raw, poolclass=sa.NullPool).connect()

    def execute(self, statement: str, values: Mapping[str, Any] | None = None, limit: int | None = None) -> Answer:
        """`values` fills :name places, and `limit` bounds the rows that are returned."""

        def work() -> Answer:
            if values:
                result = self._connection.execute(sa.text(statement), values)
            else:
                result = self._connection.exec_driver_sql(statement, execution_options={"no_parameters": True})
            with result:
                return Answer(max(result.rowcount, 0), list(islice(result, limit)) if result.returns_rows else [])

        return self._interruptibly(work)

    def commit(self) -> None:
        self._interruptibly(self._raw.commit)

    def has_table(self, name: str) -> bool:
        return self._interruptibly(lambda: sa.inspect(self._connection).has_table(name))

    def close(self) -> None:
        """What was not committed is rolled back."""
        with suppress(Exception):
            self._connection.close()

    def _interruptibly(self, work: Callable[[], T]) -> T:
        def quietly() -> T:
            with _guarded(self._url):
                return work()

        future = self._thread.submit(quietly)
        try:
            while not future.done():  # A signal that reaches another thread would not end a single long wait.
                wait([future], 0.2)
        except BaseException:
            # This goes on until the statement has ended. If that never happens, the process is killed.
            while not future.done():
                with suppress(TickError), _guarded(self._url):
                    self.dialect.cancel(self._raw, self._url, self._label)
                wait([future], 0.2)
            raise
        return future.result()


@contextmanager
def _guarded(url: str) -> Iterator[None]:
    """Keeps the libraries' logs quiet, and turns whatever they raise into one of tick's errors."""
    try:
        with unlogged():
            yield
    except TickError:
        raise
    except Exception as error:
        raise dialects.of(url).failure(url, error) from error


def label_of(db: Database, task: str) -> str:
    """A label that all runs of a task share, on every host, and no task of another installation."""
    return "tick " + sha256(f"{db.can.installation} {task}".encode()).hexdigest()[:24]


@contextmanager
def session(url: str, label: str | None = None) -> Iterator[Session]:
    """A connection in autocommit mode. It first ends any statement that a killed process left under the label."""
    dialect, label = dialects.of(url), label or f"tick {uuid4().hex[:24]}"
    with _guarded(url):
        raw = dialect.connect(url)
    try:
        with ThreadPoolExecutor(1) as thread:
            with _guarded(url):
                dialect.label_session(raw, label)
                opened = Session(url, label, raw, thread)
            try:
                yield opened
            finally:
                with unlogged():
                    opened.close()
    finally:
        with suppress(Exception):
            raw.close()
