"""tick's database on a connection that a user's test owns, so that tick sees its rows and rolls back with it."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import sqlalchemy as sa

from tick.config.settings import Settings
from tick.store.database import Database, Tx

T = TypeVar("T")
Lender = Callable[[], tuple[Any, bool]]
"""Returns the driver's connection, and whether its owner has a transaction open."""


class _Shielded:
    """Keeps SQLAlchemy from ending the owner's transaction, and from setting up a connection that is not its own."""

    # The MySQL dialect asks its own connections for these. No other host takes part in a test.
    is_galera = False
    variables: Mapping[str, str] = {"read_only": "OFF"}

    def __init__(self) -> None:
        self.__wrapped__: Any = None
        self.depth = 0

    def __getattr__(self, name: str) -> Any:
        if name in ("commit", "rollback", "close", "create_function", "add_notice_handler"):
            return lambda *arguments, **options: None
        return getattr(self.__wrapped__, name)


@contextmanager
def _aware_times(connection: Any) -> Iterator[None]:
    """Django has psycopg label times with a zone from its settings, or with none."""
    if not (adapters := getattr(connection, "adapters", None)):
        yield
        return
    from psycopg.pq import Format
    from psycopg.types.datetime import TimestamptzLoader

    owners = adapters.get_loader(adapters.types["timestamptz"].oid, Format.TEXT)
    adapters.register_loader("timestamptz", TimestamptzLoader)
    try:
        yield
    finally:
        adapters.register_loader("timestamptz", owners)


class BorrowedDatabase(Database):
    """Each of tick's transactions is a savepoint in the owner's. Threads take turns."""

    def __init__(self, settings: Settings, lender: Lender) -> None:
        super().__init__(settings)
        self.file = None
        self._lender = lender
        self._turn = threading.RLock()
        self._shielded = shielded = _Shielded()
        self._alchemy = self.dialect.create_engine(lambda: shielded, poolclass=sa.StaticPool)

    def call(self, work: Callable[[Tx], T], *, transaction: bool, plain: bool = False) -> T:
        with self._turn:
            shielded = self._shielded
            shielded.__wrapped__, in_transaction = self._lender()
            with _aware_times(shielded), self._alchemy.connect() as connection:
                tx = Tx(self, shielded, connection)
                point = f"SAVEPOINT tick_{shielded.depth}"
                begin, commit, rollback = ("BEGIN", "COMMIT", "ROLLBACK")
                if in_transaction or shielded.depth:
                    begin, commit, rollback = point, f"RELEASE {point}", f"ROLLBACK TO {point}"
                tx.sql(begin)
                shielded.depth += 1
                try:
                    result = work(tx)
                except BaseException:
                    tx.sql(rollback)
                    raise
                finally:
                    shielded.depth -= 1
                tx.sql(commit)
                return result
