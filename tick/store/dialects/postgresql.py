"""PostgreSQL, directly or through PgBouncer."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import UTC, datetime
from functools import cache
from typing import TYPE_CHECKING, Any

from tick.store.dialects.base import (
    CONNECT_TIMEOUT,
    LOCK_WAIT,
    REPLY_TIMEOUT,
    Columns,
    Dialect,
    Doubt,
    Update,
    as_range,
    is_time,
    names,
)
from tick.store.times import to_text

if TYPE_CHECKING:
    import sqlalchemy as sa

    from tick.store.database import Tx

_ADVISORY_LOCK = 0x7469636B  # "tick"
_NUMBER_TYPES = {"small_integer": "int2", "integer": "int4", "big_integer": "int8", "double": "float8"}

_BUSY = ("55P03", "40P01", "40001")
# Bad data, constraints, triggers, views' check options, limits on size, and privileges.
_REFUSALS = ("22", "23", "09", "27", "2F", "38", "39", "P0", "44", "54", "42501")
# Connections, read-only transactions, rollbacks, resources, the state of an object, shutdowns, and I/O.
_OUTAGES = ("08", "25", "40", "53", "55", "57", "58", "XX")

_VISIBLE = "FROM pg_class t WHERE relname = ANY(?::name[]) AND relkind IN ('r', 'p') AND pg_table_is_visible(t.oid)"


class PostgreSQL(Dialect):
    name = "postgresql"
    driver = "psycopg"
    # SET LOCAL leaks nothing through PgBouncer. Without the last two, a table whose statistics lag behind
    # a burst of inserts is scanned and sorted whole for each batch.
    begin = (
        f"BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '{LOCK_WAIT}s';"
        " SET LOCAL idle_in_transaction_session_timeout = '{:.0f}s'; SET LOCAL jit = off;"
        " SET LOCAL timezone = 'UTC'; SET LOCAL enable_seqscan = off; SET LOCAL enable_sort = off"
    )
    begin_read_only = ("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", "SET LOCAL DateStyle = ISO")
    now = "statement_timestamp()"
    now_plus = "statement_timestamp() + {} * interval '1 second'"
    time_as_text = "to_char({} AT TIME ZONE 'UTC', 'YYYY-MM-DD HH24:MI:SS.US')"
    column_types = {"time": "TIMESTAMP WITH TIME ZONE", "long_text": "TEXT", "name": 'VARCHAR({}) COLLATE "C"'}  # noqa: RUF012
    binds_times = scans_in_transaction = True

    def connect(self, url: str, idle_limit: float | None = None) -> Any:
        import psycopg
        from psycopg.conninfo import conninfo_to_dict
        from psycopg.types.string import TextLoader

        given = conninfo_to_dict(f"postgresql:{url.partition(':')[2]}")
        options: dict[str, Any] = {"connect_timeout": CONNECT_TIMEOUT, "application_name": "tick"}
        options |= {"keepalives_idle": REPLY_TIMEOUT // 2, "keepalives_interval": 10}
        options |= {"tcp_user_timeout": REPLY_TIMEOUT * 1000}
        if "," in str(given.get("host") or given.get("hostaddr")):
            options["target_session_attrs"] = "read-write"
        options |= given | {"client_encoding": "utf8"}
        connection = psycopg.connect(autocommit=True, prepare_threshold=None, **options)

        # The driver reads times only in the ISO style. Users' statements keep the style that they were written for.
        reported = connection.info.parameter_status
        if idle_limit is None:
            for kind in ("timestamptz", "interval"):
                connection.adapters.register_loader(kind, TextLoader)
            return connection
        if not (reported("DateStyle") or "ISO").startswith("ISO"):
            connection.execute("SET DateStyle = ISO")  # PgBouncer keeps this one for each client.
        if (encoding := reported("server_encoding") or "UTF8") not in ("UTF8", "SQL_ASCII"):
            from tick.store.dialects.postgresql_encodings import escape_missing_characters

            escape_missing_characters(connection, encoding)
        return connection

    def create_engine(self, creator: Callable[[], Any], **options: Any) -> "sa.Engine":
        return super().create_engine(creator, use_native_hstore=False, **options)

    def is_busy(self, error: Any) -> bool:
        return getattr(error, "sqlstate", None) in _BUSY

    def is_refusal(self, error: Any) -> bool:
        if not error.sqlstate:  # The driver itself refuses text that holds a NUL.
            return type(error).__name__ == "DataError"
        # A trigger may raise any code, but its error always says where it came from.
        return bool(error.sqlstate.startswith(_REFUSALS) or (error.diag.context and error.sqlstate[:2] not in _OUTAGES))

    @staticmethod
    def read_time(value: datetime | None) -> datetime | None:
        return None if value is None else value.astimezone(UTC)

    def among(self, column: "sa.ColumnElement[Any]", values: list[Any]) -> "sa.ColumnElement[bool]":
        import sqlalchemy as sa

        if (between := as_range(column, values)) is not None:
            return between
        if isinstance(column.type, sa.Integer):  # This is far quicker than having the driver adapt a list.
            return column == sa.any_(sa.cast(sa.literal(f"{{{str(values)[1:-1]}}}"), sa.ARRAY(sa.BigInteger)))
        return column == sa.any_(sa.literal(values, sa.ARRAY(sa.Text)))

    def insert(self, tx: "Tx", table: str, columns: Columns, ignore: bool) -> None:
        if ignore or not tx.db.can.copy:
            conflict = self.on_conflict_ignore("") if ignore else ""
            statement = f"INSERT INTO {table} ({names(columns)}) SELECT * FROM {_unnest(columns)}{conflict}"
            tx.connection.exec_driver_sql(statement, _arrays(columns))
            return
        with tx.raw.cursor() as cursor, cursor.copy(f"COPY {table} ({names(columns)}) FROM STDIN BINARY") as copy:
            copy.set_types([_type(column) for column in columns])
            for row in zip(*columns.values(), strict=True):
                copy.write_row(row)

    def update(self, tx: "Tx", update: Update) -> int:
        columns = {**update.keys, **update.varied}
        sets, where = update.clauses("v{}", [f"{name} = %s" for name in update.same])
        source = f"{_unnest(columns)} AS v({', '.join(f'v{number + 1}' for number in range(len(columns)))})"
        statement = f"UPDATE {update.table} SET {sets} FROM {source} WHERE {where} AND id = ANY(%s::int8[])"
        arrays = _arrays(columns)
        return tx.connection.exec_driver_sql(statement, (*update.same.values(), *arrays, arrays[0])).rowcount

    def inspect(self, tx: "Tx", tables: Collection[str]) -> dict[str, int]:
        keys = "SELECT COUNT(*) FROM pg_index WHERE indrelid = t.oid AND indisunique AND indisvalid"
        rows = tx.sql(f"SELECT relname, ({keys}), row_security_active(t.oid) {_VISIBLE}", list(tables))
        can = tx.db.can
        can.row_locks, can.copy = True, not any(secured for _, _, secured in rows)
        can.server = f"PostgreSQL {tx.raw.info.parameter_status('server_version').split()[0]}"
        return {name: count for name, count, _ in rows}

    def doubts(self, tx: "Tx", tables: Collection[str]) -> Iterator[Doubt]:
        wanted = (
            "unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE'], ARRAY['r', 'a', 'w', 'd']) AS wanted(verb, code)"
        )
        policies = (
            "SELECT 1 FROM pg_policy, unnest(polroles) AS role WHERE polrelid = t.oid AND polpermissive"
            " AND polcmd::text IN ('*', code) AND CASE role WHEN 0 THEN true ELSE pg_has_role(role, 'USAGE') END"
        )
        lacking = f"NOT has_table_privilege(t.oid, verb) OR (row_security_active(t.oid) AND NOT EXISTS ({policies}))"
        query = f"SELECT relname, (SELECT string_agg(verb, ', ') FROM {wanted} WHERE {lacking}) {_VISIBLE} ORDER BY 1"
        if barred := [f"{verbs} on {table}" for table, verbs in tx.sql(query, list(tables)) if verbs]:
            fix = "grant that and, where row-level security is on, add a policy that lets this role reach every row"
            yield Doubt(f"this role lacks {'; '.join(barred)}", fix, fatal=True)
        elif not tx.db.can.copy:
            yield Doubt("row-level security applies to this role, so tick writes with INSERT instead of COPY")
        settings = ("server_encoding", "synchronous_commit", "synchronous_standby_names", "transaction_read_only")
        encoding, commit, standbys, read_only = (tx.sql(f"SHOW {name}")[0][0] for name in settings)
        if encoding not in ("UTF8", "SQL_ASCII"):
            yield Doubt(f"its encoding is {encoding}, so tick stores the characters that this lacks as \\u escapes")
        if read_only == "on":
            yield Doubt("it is read-only", "name the primary server, or list all of them in the URL", fatal=True)
        elif commit == "off":
            message = "synchronous_commit is off, so a crash of the server can undo claims and repeat their runs"
            yield Doubt(message, "ALTER ROLE CURRENT_USER SET synchronous_commit = on")
        elif (commit == "local" or not standbys) and tx.sql("SELECT 1 FROM pg_stat_replication"):
            message = "its standbys are asynchronous, so promoting one can undo claims and repeat their runs"
            yield Doubt(message, "set synchronous_standby_names and synchronous_commit = on, if one may be promoted")

    def begin_migration(self, tx: "Tx", engine: str | None) -> None:
        # Autovacuum gives way only to someone who has waited for it for a second.
        tx.sql(f"SET LOCAL lock_timeout = '{LOCK_WAIT + 0.5}s'; SELECT pg_advisory_xact_lock({_ADVISORY_LOCK})")

    def create_table(
        self, table: "sa.Table", text: str, indexes: Sequence["sa.Index"], engine: str | None
    ) -> list[str]:
        # Room on the page lets PostgreSQL write a claim without touching any index.
        room = " WITH (fillfactor = 40)" if table.name == "tick_task" else ""
        return super().create_table(table, text + room, indexes, engine)

    def extend_table(self, table: str, columns: Sequence[str], indexes: Sequence["sa.Index"]) -> list[str]:
        return super().extend_table(table, [f"IF NOT EXISTS {column}" for column in columns], indexes)

    def parts_of(self, tx: "Tx", table: str) -> set[str]:
        columns = "SELECT attname::text FROM pg_attribute WHERE attrelid = t.oid AND NOT attisdropped"
        indexes = "SELECT relname::text FROM pg_index JOIN pg_class ON oid = indexrelid WHERE indrelid = t.oid"
        return {name for (name,) in tx.sql(f"SELECT unnest(ARRAY({columns} UNION {indexes})) {_VISIBLE}", [table])}

    def upkeep(self, tx: "Tx", tables: Collection[str]) -> list[str]:
        return [f"VACUUM (ANALYZE) {name}" for name in tables]

    def label_session(self, connection: Any, label: str) -> None:
        from psycopg import sql

        others = "FROM pg_stat_activity WHERE application_name = %s AND state <> 'idle' AND usename = session_user"
        others += " AND datname = current_database() AND pid <> pg_backend_pid()"
        while connection.execute(f"SELECT pg_terminate_backend(pid) {others}", [label]).fetchall():
            time.sleep(0.05)
        connection.execute(sql.SQL("SET application_name = {}").format(label))  # PgBouncer keeps it for each client.
        # This has the server stop a statement whose process was killed. Through a pooler, it would reach other clients.
        connection.execute(
            "SELECT set_config(name, '250', false) FROM pg_settings WHERE name = 'client_connection_check_interval'"
            " AND pg_backend_pid() = %s AND version() !~* 'windows|visual c|mingw'",
            [connection.info.backend_pid],
        )

    def cancel(self, connection: Any, url: str, label: str) -> None:
        connection.cancel_safe(timeout=CONNECT_TIMEOUT)


def _type(column: "sa.Column[Any]") -> str:
    return "timestamptz" if is_time(column) else _NUMBER_TYPES.get(column.type.__visit_name__, "text")


def _unnest(columns: Columns) -> str:
    return f"unnest({', '.join(f'%s::{_type(column)}[]' for column in columns)})"


def _arrays(columns: Columns) -> tuple[Any, ...]:
    """Numbers and times are written out here, which is far quicker than having the driver adapt a list."""
    arrays: list[Any] = []
    for column, values in columns.items():
        if _type(column) == "text":
            arrays.append(list(values))
        else:
            texts = map(str, map(cache(to_text), values) if is_time(column) else values)
            arrays.append("{" + ",".join(texts).replace("None", "NULL") + "}")
    return tuple(arrays)


DIALECT = PostgreSQL()
