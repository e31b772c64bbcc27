"""SQLite."""

import json
import re
import sqlite3
from collections.abc import Collection, Sequence
from datetime import datetime
from operator import methodcaller
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from tick.store.dialects.base import LOCK_WAIT, REPLY_TIMEOUT, Dialect, Update, as_range, as_rows
from tick.store.times import EPOCH, within_reason

if TYPE_CHECKING:
    import sqlalchemy as sa

    from tick.store.database import Tx

_BUSY = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)
# The plain ERROR is what a trigger gives that uses a table or a function which is not there.
_REFUSALS = (sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_TOOBIG, sqlite3.SQLITE_MISMATCH, sqlite3.SQLITE_ERROR)

_COMMENTS = r"(?is)(?:\s|--[^\n]*|/\*.*?\*/)*+"
_OUTSIDE_TRANSACTIONS = r"(VACUUM|ATTACH|PRAGMA\s+(\w+\.)?(foreign_keys|journal_mode|synchronous|wal_checkpoint))\b"


class SQLite(Dialect):
    name = "sqlite"
    driver = "sqlite3"
    begin = plain_begin = "BEGIN IMMEDIATE"
    begin_read_only = ("PRAGMA query_only = ON", "BEGIN")
    now = "strftime('%Y-%m-%d %H:%M:%f', 'now') || '000'"
    now_plus = "strftime('%Y-%m-%d %H:%M:%f', 'now', ROUND({}, 3) || ' seconds') || '000'"
    time_as_text = "{}"
    mark = "?"
    for_update = ""
    column_types = {"time": "TEXT", "long_text": "TEXT", "name": "TEXT"}  # noqa: RUF012

    def file(self, url: str) -> Path:
        return Path(url.removeprefix("sqlite:///").partition("?")[0])

    def connect(self, url: str, idle_limit: float | None = None) -> Any:
        connection = sqlite3.connect(
            f"file:{quote(bytes(self.file(url)))}?mode=rw",  # This mode never creates the file.
            uri=True,
            check_same_thread=False,
            isolation_level=None,
            timeout=REPLY_TIMEOUT if idle_limit is None else LOCK_WAIT,
        )
        # Another program may have stored text that is not UTF-8; that must spoil one row, not the whole read.
        connection.text_factory = methodcaller("decode", "utf-8", "replace")
        try:
            connection.execute("PRAGMA cache_size = -16000")  # This is in KB, and a batch should fit.
        except BaseException:
            connection.close()
            raise
        return connection

    def is_busy(self, error: Any) -> bool:
        return _code(error) in _BUSY

    def is_refusal(self, error: Any) -> bool:
        return _code(error) in _REFUSALS or isinstance(error, sqlite3.DataError)

    @staticmethod
    def read_time(value: str | None) -> datetime | None:
        if value is None:
            return None
        try:
            return within_reason(datetime.fromisoformat(value[:26] + "+00:00"))
        except (TypeError, ValueError):
            return EPOCH

    def indexed_by(self, index: str) -> str:
        return f" INDEXED BY {index}"

    def byte_length(self, column: "sa.ColumnElement[Any]") -> "sa.ColumnElement[int]":
        import sqlalchemy as sa

        return sa.func.length(sa.cast(column, sa.LargeBinary))

    def among(self, column: "sa.ColumnElement[Any]", values: list[Any]) -> "sa.ColumnElement[bool]":
        import sqlalchemy as sa

        if (between := as_range(column, values)) is not None:
            return between
        return column.in_(sa.select(sa.column("value")).select_from(sa.func.json_each(json.dumps(values))))

    def update(self, tx: "Tx", update: Update) -> int:
        columns = {**update.keys, **update.varied}
        given = {name: value for name, value in update.same.items() if value is not None}  # Binding None is slow.
        same = [f"{name} = ?{number}" for number, name in enumerate(given, len(columns) + 1)]
        sets, where = update.clauses("?{}", same + [f"{name} = NULL" for name in update.same if name not in given])
        rest = tuple(given.values())
        rows = [row + rest for row in as_rows(columns)]
        return tx.connection.exec_driver_sql(f"UPDATE {update.table} SET {sets} WHERE {where}", rows).rowcount

    def inspect(self, tx: "Tx", tables: Collection[str]) -> dict[str, int]:
        tx.db.can.server = f"SQLite {sqlite3.sqlite_version}"
        rows = tx.sql(
            "SELECT name, EXISTS (SELECT 1 FROM pragma_table_info(t.name) WHERE pk)"
            " + (SELECT COUNT(*) FROM pragma_index_list(t.name) WHERE \"unique\" AND origin <> 'pk')"
            " FROM sqlite_master t WHERE type = 'table' AND name GLOB 'tick_*'"
        )
        return {name: keys for name, keys in rows if name in tables}

    def parts_of(self, tx: "Tx", table: str) -> set[str]:
        query = "SELECT name FROM pragma_table_xinfo(?) UNION SELECT name FROM pragma_index_list(?)"
        return {name for (name,) in tx.sql(query, table, table)}

    def upkeep(self, tx: "Tx", tables: Collection[str]) -> list[str]:
        # VACUUM rewrites the whole file, so it is left out where the file holds someone else's tables.
        present = tx.sql("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite_%'")
        alone = all(name in tables for (name,) in present)
        return [*(["VACUUM"] if alone else (f"REINDEX {name}" for name in tables)), "PRAGMA wal_checkpoint(PASSIVE)"]

    def in_one_transaction(self, statements: Sequence[str]) -> list[str]:
        """What SQLite refuses or ignores inside a transaction may come first, and runs before it."""
        before, rest = [], list(statements)
        while rest and re.match(_COMMENTS + _OUTSIDE_TRANSACTIONS, rest[0]):
            before.append(rest.pop(0))
        if not rest or re.match(_COMMENTS + r"BEGIN\b", rest[0]):
            return before + rest
        # A transaction that reads first would fail at its first write, without waiting, if someone else is writing.
        may_read_first = len(rest) > 1 and not all(re.match(_COMMENTS + r"SELECT\b", each) for each in rest)
        return [*before, self.begin if may_read_first else "BEGIN", *rest]

    def cancel(self, connection: Any, url: str, label: str) -> None:
        connection.interrupt()


def _code(error: Any) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


DIALECT = SQLite()
