"""The store's part in users' tests: a throw-away database that follows their transactions, and the next due time."""

import sqlite3
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial
from typing import Any, TypeVar

import sqlalchemy as sa

from tick.config.settings import Settings
from tick.model import Run
from tick.store import drivers, tables
from tick.store.database import Database, Tx, reading, writing
from tick.store.lanes import Lane
from tick.store.runs import RUN_COLUMNS
from tick.store.times import EPOCH

T = TypeVar("T")
Work = Callable[[Tx], Any]


@reading
def next_due(tx: Tx, after: datetime) -> datetime | None:
    """The first time after `after` at which a task falls due, or at which a rate lets one start."""
    task, rate, microsecond = tables.task.c, tables.rate.c, timedelta(microseconds=1)
    due = tx.scalar(sa.select(sa.func.min(task.next_run_at)).where(task.lane >= Lane.SUSPECT, task.next_run_at > after))
    start = tx.scalar(sa.select(sa.func.min(rate.next_start)).where(rate.next_start > (after - EPOCH) // microsecond))
    return min(filter(None, [due, start and EPOCH + start * microsecond]), default=None)


@reading
def runs_from(tx: Tx, first_id: int) -> list[Run]:
    return list(map(Run._make, tx.rows(sa.select(*RUN_COLUMNS).where(tables.run.c.id >= first_id))))


@writing
def empty(tx: Tx) -> None:
    """Leaves the tables as they were when they were made."""
    for table in tables.metadata.tables.values():
        kept = table.c.name.in_(("version", "timezone", "installation")) if table is tables.meta else sa.false()
        tx.execute(table.delete().where(~kept))


class _Rehearsed(Exception):
    """Rolls back work that was done only to learn its answer."""


class ThrowawayDatabase(Database):
    """Does here what was meant for a caller's connection, once the caller commits. That connection gets no write."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._followed: dict[int, _Transaction] = {}

    def divert(self, connection: Any, work: Callable[[Tx], T]) -> T:
        connection = _unwrapped(connection)
        if id(connection) not in self._followed:
            self._followed[id(connection)] = _follower(connection)(connection, self._apply)
        transaction = self._followed[id(connection)]
        if not transaction.begin():
            return self.call(work, transaction=True)

        def rehearse(tx: Tx) -> None:
            for earlier in transaction.pending():
                earlier(tx)
            raise _Rehearsed(work(tx))

        try:
            self.call(rehearse, transaction=True)
        except _Rehearsed as rehearsed:
            answer: T = rehearsed.args[0]
        transaction.add(work)
        return answer

    def call(self, work: Callable[[Tx], T], *, transaction: bool, plain: bool = False) -> T:
        for followed in list(self._followed.values()):
            followed.catch_up()
        return super().call(work, transaction=transaction, plain=plain)

    def _apply(self, work: Work) -> None:
        super().call(work, transaction=True)

    def close(self) -> None:
        for followed in self._followed.values():
            followed.roll_back()
        super().close()


def _unwrapped(connection: Any) -> Any:
    if hasattr(connection, "session_factory"):  # This is a scoped session.
        connection = connection()
    return getattr(connection, "sync_session", None) or getattr(connection, "sync_connection", None) or connection


def _follower(connection: Any) -> "type[_Transaction]":
    if isinstance(connection, sqlite3.Connection):
        return _SqliteTransaction
    if isinstance(connection, sa.Connection):
        return _AlchemyTransaction
    if hasattr(connection, "get_bind"):
        return _SessionTransaction
    return _DjangoTransaction if isinstance(drivers.adapt(connection), drivers.Django) else _Transaction


class _Transaction:
    """The work that waits for a connection's commit. This base serves drivers that tell nobody of theirs."""

    def __init__(self, connection: Any, apply: Callable[[Work], None]) -> None:
        self.connection, self._apply = connection, apply
        self._work: list[Work] = []
        self._savepoints: list[int] = []  # how much work there was when each was made
        self.listen()

    def listen(self) -> None:
        """Arranges to hear of commits, rollbacks and savepoints."""

    def begin(self) -> bool:
        """Begins a transaction if a write would have. False if work need not wait for one."""
        return False

    def catch_up(self) -> None:
        """Looks for the end of a transaction that is not announced."""

    def pending(self) -> list[Work]:
        return self._work

    def add(self, work: Work) -> None:
        self._work.append(work)

    def commit(self, *_: object) -> None:
        committed, self._work, self._savepoints = self.pending(), [], []
        for work in committed:
            self._apply(work)

    def roll_back(self, *_: object) -> None:
        self._work, self._savepoints = [], []

    def save(self, *_: object) -> None:
        self._savepoints.append(len(self._work))

    def release(self, *_: object) -> None:
        del self._savepoints[-1:]

    def roll_back_to_savepoint(self, *_: object) -> None:
        # A savepoint that is not listed is older than all the work.
        del self._work[self._savepoints.pop() if self._savepoints else 0 :]


class _AlchemyTransaction(_Transaction):
    def listen(self) -> None:
        listen = partial(sa.event.listen, self.connection)
        listen("commit", self.commit)
        listen("rollback", self.roll_back)
        listen("savepoint", self.save)
        listen("release_savepoint", self.release)
        listen("rollback_savepoint", self.roll_back_to_savepoint)

    def begin(self) -> bool:
        return not drivers.adapt(self.connection).commits_each_statement()


class _SessionTransaction(_Transaction):
    """A session's commit counts even where the test holds an outer transaction that it will roll back."""

    def listen(self) -> None:
        listen = partial(sa.event.listen, self.connection)
        listen("after_transaction_create", lambda _, begun: self.save() if begun.nested else None)
        listen("after_commit", lambda session: self.release() if session.in_nested_transaction() else self.commit())
        listen("after_rollback", self.roll_back_to_savepoint)
        listen("after_transaction_end", lambda _, ended: None if ended.parent else self.roll_back())

    def begin(self) -> bool:
        if not self.connection.in_transaction():
            self.connection.begin()
        return True


class _SqliteTransaction(_Transaction):
    def listen(self) -> None:
        self.connection.set_trace_callback(self._hear)

    def _hear(self, statement: str) -> None:
        match statement.upper().replace(";", " ").split():
            case ["COMMIT" | "END", *_]:
                self.commit()
            case ["ROLLBACK", *rest] if "TO" in rest:
                self.roll_back_to_savepoint()
                self.save()  # SQLite keeps the savepoint.
            case ["ROLLBACK", *_]:
                self.roll_back()
            case ["SAVEPOINT", *_]:
                self.save()
            case ["RELEASE", *_]:
                self.release()

    def begin(self) -> bool:
        if not (self.connection.in_transaction or drivers.adapt(self.connection).commits_each_statement()):
            self.connection.execute("BEGIN")
        return bool(self.connection.in_transaction)


class _DjangoTransaction(_Transaction):
    """Django forgets the `on_commit` callbacks of what it rolls back. A TestCase never calls the others."""

    def begin(self) -> bool:
        return not all(block._from_testcase for block in self.connection.atomic_blocks)

    def add(self, work: Work) -> None:
        super().add(work)
        self.connection.on_commit(partial(self._committed, work))

    def pending(self) -> list[Work]:
        callbacks = (entry[1] for entry in self.connection.run_on_commit)
        kept = [callback.args[0] for callback in callbacks if getattr(callback, "func", None) == self._committed]
        return [work for work in kept if work in self._work]

    def _committed(self, work: Work) -> None:
        if work in self._work:
            self._work.remove(work)
            self._apply(work)

    def catch_up(self) -> None:
        if self._work and self.connection.in_atomic_block and not self.begin():
            self.commit()
