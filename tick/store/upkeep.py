"""Vacuum, or each database's equivalent, for tick's own tables and no others."""

from collections.abc import Iterator

from tick.errors import Unavailable
from tick.store import sessions, tables
from tick.store.database import Database, Tx, plain_reading


def tidy(db: Database, task: str) -> Iterator[str]:
    """Yields each statement once it has run."""
    statements = _statements(db)
    with sessions.session(db.settings.database_url, sessions.label_of(db, task)) as session:
        for statement in statements:
            if error := db.dialect.upkeep_error(session.execute(statement).rows):
                raise Unavailable(f"{statement}: {error}")
            yield statement


@plain_reading
def _statements(tx: Tx) -> list[str]:
    return tx.dialect.upkeep(tx, list(tables.metadata.tables))
