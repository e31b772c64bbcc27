"""MySQL and MariaDB, with any of three storage engines, and Galera clusters."""

import re
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from datetime import UTC, datetime
from itertools import chain
from typing import TYPE_CHECKING, Any

from tick.errors import BadSettings, Invalid
from tick.store.dialects.base import Dialect, Doubt, Update, as_rows
from tick.store.times import EPOCH, within_reason

if TYPE_CHECKING:
    import sqlalchemy as sa

    from tick.store.database import Tx

ENGINES = ("InnoDB", "MyISAM", "Aria")

_UPDATE_ROWS = 250
_UPDATE_CHARACTERS = 500_000  # With escapes and four bytes a character, this is under the smallest default packet.

_BUSY = {
    *(1020, 1205, 1213),  # a changed row, a lock wait, and a deadlock or a conflict with another Galera node
    *(1060, 1061),  # another tick has just added the column or index that this one's migration found missing
}
_REFUSALS = {
    *(1048, 1062, 1169, 1216, 1217, 1364, 1369, 1451, 1452, 1526, 1586, 1761, 1762, 3819, 4025),  # constraints
    *(1054, 1305, 1442, 1449, 1643, 1644),  # triggers that raise or are broken
    *(1118, 1153, 1264, 1265, 1292, 1301, 1365, 1406, 1690),  # values or statements that do not fit
    *(1267, 1270, 1271, 1300, 1366, 3854, 3988),  # characters that a column's encoding lacks
    *(1142, 1143, 1370),  # privileges on one table, column or routine
}
_GROUP_NAME, _SINGLE_PRIMARY = "group_replication_group_name", "group_replication_single_primary_mode"
_VARIABLES = ("version", "wsrep_on", _GROUP_NAME, _SINGLE_PRIMARY)
_MIGRATION_TIMEOUT = 3600
_OURS = "WHERE table_schema = DATABASE() AND table_name"


class MySQL(Dialect):
    name = "mysql"
    driver = "pymysql"
    begin = "BEGIN"
    begin_read_only = ("START TRANSACTION READ ONLY",)
    now = "UTC_TIMESTAMP(6)"
    now_plus = "UTC_TIMESTAMP(6) + INTERVAL ROUND({} * 1000000) MICROSECOND"
    time_as_text = "CAST({} AS CHAR)"
    column_types = {"time": "DATETIME(6)", "long_text": "MEDIUMTEXT", "name": "VARCHAR({})"}  # noqa: RUF012
    sorts_before_limit = counts_untouched_rows = has_claim_key = True

    def connect(self, url: str, idle_limit: float | None = None) -> Any:
        from tick.store.dialects.mysql_connections import connect

        return connect(url, idle_limit)

    def is_busy(self, error: Any) -> bool:
        return bool(error.args) and error.args[0] in _BUSY

    def is_refusal(self, error: Any) -> bool:
        return bool(error.args) and error.args[0] in _REFUSALS

    @staticmethod
    def read_time(value: datetime | str | None) -> datetime | None:
        if isinstance(value, str):  # The zero date arrives as text.
            return EPOCH
        return None if value is None else within_reason(value.replace(tzinfo=UTC))

    def on_conflict_ignore(self, column: str) -> str:
        return f" ON DUPLICATE KEY UPDATE {column} = {column}"

    def on_conflict_update(self, key: str, values: Mapping[str, str], only_if: str) -> str:
        sets = (f"{column} = IF({only_if}, {value}, {column})" for column, value in values.items())
        return f" ON DUPLICATE KEY UPDATE {', '.join(sets)}"

    def proposed(self, column: str) -> str:
        return f"VALUES({column})"

    def force_index(self, index: str) -> str:
        return f" FORCE INDEX ({index})"

    def later_than(self, columns: Sequence["sa.Column[Any]"], values: Sequence[Any]) -> "sa.ColumnElement[bool]":
        later: sa.ColumnElement[bool] = (columns[0] > values[0]) | (
            (columns[0] == values[0]) & (columns[1] > values[1])
        )
        return later

    def among(self, column: "sa.ColumnElement[Any]", values: list[Any]) -> "sa.ColumnElement[bool]":
        """Never BETWEEN: InnoDB would also lock the row after the range. The driver writes a tuple as a list."""
        import sqlalchemy as sa

        return column.bool_op("IN")(sa.literal(tuple(values), sa.types.NullType())) if values else sa.false()

    def keyed(self, statement: "sa.Executable") -> "sa.Executable":
        """InnoDB locks every row that it reads, and it reads all of a small table unless it is told to use the key."""
        import sqlalchemy as sa

        if not isinstance(statement, sa.Update | sa.Delete | sa.Select):
            return statement
        if isinstance(statement, sa.Select) and statement._for_update_arg is None:
            return statement
        named = set(_named_columns(statement.whereclause))
        for table in {column.table for column in named if isinstance(column.table, sa.Table)}:
            unique = [key for key in table.constraints if isinstance(key, sa.UniqueConstraint)]
            for key in (table.primary_key, *unique):
                if named.issuperset(key.columns):
                    hint = self.force_index("PRIMARY" if key is table.primary_key else str(key.name)).strip()
                    if isinstance(statement, sa.Select):
                        # An index that holds all of a query's columns may still be read whole, so it is given another.
                        other = next(column for column in table.c if not (column.primary_key or column.key in key))
                        return statement.with_hint(table, hint, self.name).where(other.is_not_distinct_from(other))
                    # DELETE takes a hint only in its form for several tables.
                    hint = f"USING {table.name} {hint}" if statement.is_delete else hint
                    return statement.with_hint(hint, dialect_name=self.name)
        return statement

    def update(self, tx: "Tx", update: Update) -> int:
        columns = {**update.keys, **update.varied}
        sets, where = update.clauses("v{}", [f"{name} = %s" for name in update.same])
        head = "SELECT " + ", ".join(f"%s AS v{number + 1}" for number in range(len(columns)))
        tail = " UNION ALL SELECT " + ", ".join(["%s"] * len(columns))
        rest = f"STRAIGHT_JOIN {update.table} FORCE INDEX (PRIMARY) ON {where} SET {sets}"
        matched = 0
        for chunk in _chunks(as_rows(columns)):
            statement = f"UPDATE ({head}{tail * (len(chunk) - 1)}) v {rest}"
            matched += tx.connection.exec_driver_sql(statement, (*chain(*chunk), *update.same.values())).rowcount
        return matched

    def inspect(self, tx: "Tx", tables: Collection[str]) -> dict[str, int]:
        """Other engines accept FOR UPDATE SKIP LOCKED and ignore it, so the version alone proves nothing."""
        variables, can = dict(tx.sql("SHOW VARIABLES WHERE Variable_name IN ?", _VARIABLES)), tx.db.can
        if variables.get(_GROUP_NAME) and variables[_SINGLE_PRIMARY] == "OFF":
            raise BadSettings(
                f"database {tx.db.settings.safe_url} uses group replication with several primaries, where a tick may"
                " not see that it has lost its claims; use single-primary mode"
            )
        engines = dict(tx.sql(f"SELECT table_name, engine FROM information_schema.tables {_OURS} IN ?", tuple(tables)))
        mariadb, version = "mariadb" in variables["version"].lower(), re.findall(r"\d+", variables["version"])[:3]
        can.engine, can.galera = engines.get("tick_task"), variables.get("wsrep_on") == "ON"
        can.transactions = set(engines.values()) <= {"InnoDB"}
        can.row_locks = can.transactions and tuple(map(int, version)) >= ((10, 6) if mariadb else (8, 0, 1))
        can.server = f"{'MariaDB' if mariadb else 'MySQL'} {'.'.join(version)}{' with Galera' * can.galera}"
        can.server += f", {' and '.join(sorted(set(engines.values())))}"
        _refuse_unreplicated(tx, engines.values())
        query = f"SELECT table_name, COUNT(*) FROM information_schema.statistics {_OURS} IN ?"
        keys = dict(tx.sql(f"{query} AND non_unique = 0 AND seq_in_index = 1 GROUP BY table_name", tuple(tables)))
        return {table: keys.get(table, 0) for table in engines}

    def doubts(self, tx: "Tx", tables: Collection[str]) -> Iterator[Doubt]:
        if tx.sql("SHOW VARIABLES LIKE 'read_only'")[0][1] != "OFF":
            yield Doubt("it is read-only", "name the primary server, or list all of them in the URL", fatal=True)
        query = f"SELECT DISTINCT table_name FROM information_schema.columns {_OURS} IN ? AND collation_name <> ?"
        if other := sorted(name for (name,) in tx.sql(query, tuple(tables), "utf8mb4_bin")):
            message = f"{', '.join(other)}: the collation is not utf8mb4_bin, so names may clash and text be refused"
            yield Doubt(message, "ALTER TABLE ... CONVERT TO CHARACTER SET utf8mb4 COLLATE utf8mb4_bin")

    def engine_named(self, engine: str | None) -> str | None:
        for name in ENGINES if engine else ():
            if name.lower() == str(engine).strip().lower():
                return name
        if engine:
            raise Invalid(f"engine {engine!r} is not one of {', '.join(ENGINES)}", "engine")
        return None

    def begin_migration(self, tx: "Tx", engine: str | None) -> None:
        _refuse_unreplicated(tx, [engine] if engine else [])
        # MyISAM, Aria and MySQL 5.7 copy a table to add a column, and the driver has no public way to wait longer.
        tx.raw._read_timeout = _MIGRATION_TIMEOUT

    def create_table(
        self, table: "sa.Table", text: str, indexes: Sequence["sa.Index"], engine: str | None
    ) -> list[str]:
        """It has no CREATE INDEX IF NOT EXISTS, so each table is one statement, which can be repeated."""
        keys, engine = "".join(f",\n    {_key(index)}" for index in indexes), engine or ENGINES[0]
        rows = " ROW_FORMAT=DYNAMIC" if engine == "InnoDB" else ""  # The older format's keys are too short.
        return [f"{text[:-2]}{keys}\n) ENGINE={engine}{rows} CHARSET=utf8mb4 COLLATE=utf8mb4_bin"]

    def extend_table(self, table: str, columns: Sequence[str], indexes: Sequence["sa.Index"]) -> list[str]:
        """Columns alone are added instantly where the server can do that, so they get a statement of their own."""
        groups = ([f"COLUMN {column}" for column in columns], [_key(index) for index in indexes])
        return [f"ALTER TABLE {table}\n    ADD " + ",\n    ADD ".join(group) for group in groups if group]

    def parts_of(self, tx: "Tx", table: str) -> set[str]:
        sources = (("column_name", "columns"), ("index_name", "statistics"))
        queries = (f"SELECT {column} FROM information_schema.{view} {_OURS} = ?" for column, view in sources)
        return {name for query in queries for (name,) in tx.sql(query, table)}

    def upkeep(self, tx: "Tx", tables: Collection[str]) -> list[str]:
        large = ("tick_task", "tick_run")  # Rebuilding the leases would keep running ticks from reading them.
        if tx.db.can.galera:  # A rebuild would block the whole cluster, and could not be cancelled.
            return [f"ANALYZE TABLE {name}" for name in large]
        if tx.db.can.transactions:
            return [f"OPTIMIZE TABLE {name}" for name in large]
        # OPTIMIZE works in place on the other engines, and leaves a table corrupt if it is cancelled.
        return [each for name in large for each in (f"ALTER TABLE {name} FORCE", f"ANALYZE TABLE {name}")]

    def upkeep_error(self, rows: Sequence[Any]) -> str | None:
        return next((str(text) for _, _, kind, text in rows if kind.lower() == "error"), None)

    def in_one_transaction(self, statements: Sequence[str]) -> list[str]:
        """Unlike BEGIN, this begins another transaction after a statement that commits by itself, as DDL does."""
        return ["SET autocommit = 0", *statements]

    def one_by_one(self, statements: Sequence[str]) -> list[str]:
        """In autocommit mode, a write can commit after its client has gone, and even after KILL."""
        if not all(re.match(r"(?i)\s*(INSERT|REPLACE|UPDATE|DELETE|WITH|SELECT)\b", each) for each in statements):
            return list(statements)  # A procedure, or a script with its own BEGIN, relies on that mode.
        return self.in_one_transaction([each for statement in statements for each in (statement, "COMMIT")])

    def label_session(self, connection: Any, label: str) -> None:
        with suppress(connection.NotSupportedError):  # Some releases of Galera have no named locks.
            while not connection.rows("SELECT GET_LOCK(CONCAT(%s, MD5(COALESCE(DATABASE(), ''))), 0)", label)[0][0]:
                _end_session(connection, label)

    def cancel(self, connection: Any, url: str, label: str) -> None:
        with closing(self.connect(url)) as other:
            _end_session(other, label)


def _end_session(connection: Any, label: str) -> None:
    """KILL QUERY would not do: it can end just a SLEEP(), and leave the rest of the statement to commit."""
    holder = "SELECT IS_USED_LOCK(CONCAT(%s, MD5(COALESCE(DATABASE(), ''))))"
    while thread := connection.rows(holder, label)[0][0]:  # It holds the lock until it has rolled back.
        try:
            connection.rows("KILL %s", thread)
        except connection.Error as error:
            if error.args[0] != 1094:  # It has just ended.
                raise
        time.sleep(0.05)


def _refuse_unreplicated(tx: "Tx", engines: Iterable[str]) -> None:
    if tx.db.can.galera and (others := set(engines) - {"InnoDB"}):
        raise BadSettings(
            f"database {tx.db.settings.safe_url} is a Galera cluster, which does not keep {min(others)} tables the"
            " same on its nodes, so a task could run once on each; make tick's tables InnoDB"
        )


def _named_columns(condition: Any) -> Iterator["sa.Column[Any]"]:
    """The columns that a WHERE clause holds to given values."""
    import sqlalchemy as sa

    operator = getattr(condition, "operator", None)
    if operator is sa.sql.operators.and_:
        for clause in condition.clauses:
            yield from _named_columns(clause)
    elif operator in (sa.sql.operators.eq, sa.sql.operators.in_op) or getattr(operator, "opstring", None) == "IN":
        left, right = condition.left, condition.right
        if isinstance(left, sa.Column) and isinstance(right, sa.BindParameter):
            yield left


def _key(index: "sa.Index") -> str:
    """InnoDB ends every key with the id. MyISAM does not, and would sort all of history for each page of it."""
    assert index.table is not None
    columns = dict.fromkeys([*(column.name for column in index.columns), *["id"] * ("id" in index.table.c)])
    return f"KEY {index.name} ({', '.join(columns)})"


def _chunks(rows: Iterable[tuple[Any, ...]]) -> Iterator[list[tuple[Any, ...]]]:
    chunk: list[tuple[Any, ...]] = []
    size = 0
    for row in rows:
        length = sum(len(value) for value in row if type(value) is str)
        if chunk and (len(chunk) == _UPDATE_ROWS or size + length > _UPDATE_CHARACTERS):
            yield chunk
            chunk, size = [], 0
        chunk.append(row)
        size += length
    yield chunk


DIALECT = MySQL()
