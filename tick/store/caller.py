"""Runs tick's SQL inside a transaction of the caller's, on whichever kind of connection that is.

Such logic is written once, as a generator that yields a `Statement` and is sent its `Reply`. `run` and `arun` drive it.
A driver's errors reach the caller as they are, since it is the caller's transaction that they end.
"""

from collections.abc import Callable, Generator
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from tick.errors import Invalid
from tick.store import drivers
from tick.store.database import Database, Tx
from tick.store.drivers import Reply, Statement

__all__ = ["Reply", "Statement", "Steps", "arun", "run"]

T = TypeVar("T")
Steps = Generator[Statement, Reply, T]


def run(db: Database, connection: Any, steps: Callable[[], Steps[T]], *, together: bool = True) -> T:
    """Runs the statements that `steps()` yields, and returns what it returns.

    Without a connection they are a transaction of tick's own, which starts again if it meets a lock. On a connection
    that commits each statement they become one transaction too, unless `together` says that there is no need.
    """
    if connection is None:
        return db.call(lambda tx: run(db, tx, steps), transaction=True, plain=True)
    if isinstance(connection, Tx):
        return _drive(steps(), drivers.adapt(connection.raw).execute)
    if divert := getattr(db, "divert", None):  # A Simulation keeps the work away from the caller's real database.
        return divert(connection, lambda tx: run(db, tx, steps))  # type: ignore[no-any-return]
    adapter = drivers.adapt(connection)
    if adapter.is_async:
        raise Invalid(
            f"connection is asynchronous ({type(connection).__name__}); await the form of this call that begins"
            " with a, such as aenqueue",
            "connection",
        )
    return _drive(_checked(db, adapter, steps(), together), adapter.execute)


async def arun(db: Database, connection: Any, steps: Callable[[], Steps[T]], *, together: bool = True) -> T:
    """`run` for an asynchronous connection. Without one, tick's own is used from a thread."""
    if connection is None:
        from asyncio import to_thread

        return await to_thread(run, db, None, steps)
    adapter = drivers.adapt(connection)
    if isinstance(adapter, drivers.Django):  # Django keeps a thread for its synchronous connections.
        from asgiref.sync import sync_to_async

        return await sync_to_async(run)(db, connection, steps, together=together)
    if getattr(db, "divert", None):
        return run(db, connection, steps)
    if not adapter.is_async:
        raise Invalid(
            f"connection is synchronous ({type(connection).__name__}) and would block the event loop; pass an"
            " asynchronous one, or make the call without the a from a thread",
            "connection",
        )
    if isinstance(adapter, drivers.AsyncAlchemy):
        return await adapter.run_sync(partial(run, db, steps=steps, together=together))
    return await _adrive(_checked(db, adapter, steps(), together), adapter.execute)


def _checked(db: Database, adapter: drivers.Adapter, steps: Steps[T], together: bool) -> Steps[T]:
    if adapter.dialect != db.dialect.name:
        raise Invalid(
            f"connection is to {adapter.dialect}, but tick's database is {db.settings.safe_url}", "connection"
        )
    if not db.can.transactions:
        raise Invalid(
            f"tick's tables ({db.can.server}) cannot roll back, so this could not follow your transaction;"
            " make the call after your commit, without the connection",
            "connection",
        )
    return _as_transaction(db, steps) if together and adapter.commits_each_statement() else steps


def _as_transaction(db: Database, steps: Steps[T]) -> Steps[T]:
    try:
        yield Statement(db.dialect.plain_begin)
        result = yield from steps
        yield Statement("COMMIT")
    except GeneratorExit:
        raise
    except BaseException:
        with suppress(Exception):  # The first error says more than that of a connection which it broke.
            yield Statement("ROLLBACK")
        raise
    return result


def _drive(steps: Steps[T], execute: Callable[[Statement], Any]) -> T:
    try:
        statement = next(steps)
        while True:
            try:
                reply = execute(statement)
            except BaseException as error:
                statement = steps.throw(error)
            else:
                statement = steps.send(reply)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]


async def _adrive(steps: Steps[T], execute: Callable[[Statement], Any]) -> T:
    try:
        statement = next(steps)
        while True:
            try:
                reply = await execute(statement)
            except BaseException as error:
                statement = steps.throw(error)
            else:
                statement = steps.send(reply)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
