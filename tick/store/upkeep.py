"""Vacuum, or each database's equivalent, for tick's own tables and no others."""

import sqlalchemy as sa

from tick.errors import RunFailed
from tick.store import backends, tables
from tick.store.database import Database, Tx, reading


def tidy(db: Database) -> list[str]:
    """Returns the statements that it ran."""
    statements = _statements(db)
    # A connection without tick's time limits: on a large history this takes minutes.
    engine = backends.create_engine(db.settings.database_url, isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        for statement in statements:
            result = connection.exec_driver_sql(statement)
            for row in result.all() if result.returns_rows else ():
                if db.dialect == "mysql" and row[2] == "error":  # it reports failure as a row
                    raise RunFailed(f"{statement}: {row[3]}")
    return statements


@reading
def _statements(tx: Tx) -> list[str]:
    names = list(tables.metadata.tables)
    if tx.dialect == "postgresql":
        return [f"VACUUM (ANALYZE) {name}" for name in names]
    if tx.dialect == "mysql":  # rebuilding the leases would keep running ticks from reading them
        return [f"OPTIMIZE TABLE {table.name}" for table in (tables.task, tables.run)]
    # VACUUM rewrites the whole file, so it is left out where the file holds someone else's tables.
    present = tx.column(sa.text("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite_%'"))
    vacuum = ["VACUUM"] if set(present) <= set(names) else []
    return [*(f"REINDEX {name}" for name in names if not vacuum), *vacuum, "PRAGMA wal_checkpoint(PASSIVE)"]
