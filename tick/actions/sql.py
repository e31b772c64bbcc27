"""Runs SQL, on tick's own database or on one that the settings name."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

import sqlalchemy as sa

from tick.actions.params import expect_text, refuse
from tick.errors import RunFailed
from tick.store import backends
from tick.store.database import Database

ROWS_SHOWN = 100


def run(
    db: Database,
    /,
    sql: str | list[str],
    database: str | None = None,
    values: dict[str, Any] | None = None,
    transaction: bool = True,
) -> dict[str, int]:
    """Runs a statement, or a list of them in one transaction. `values` fills :name places."""
    # A connection of its own: the user's SQL must not be bound by the short lock waits of tick's.
    engine = backends.create_engine(_url(db, database))
    count = 0
    try:
        with engine.connect() as connection:
            connection.execution_options(
                no_parameters=True, **({} if transaction else {"isolation_level": "AUTOCOMMIT"})
            )
            for statement in [sql] if isinstance(sql, str) else sql:
                result = (
                    connection.execute(sa.text(statement), values) if values else connection.exec_driver_sql(statement)
                )
                count += max(result.rowcount, 0)
                for row in islice(result, ROWS_SHOWN) if result.returns_rows else ():
                    print(*row, sep="\t")
                result.close()
            connection.commit()
    except sa.exc.StatementError as error:
        raise RunFailed(str(error.orig).strip()) from None
    return {"rows": count}


def _url(db: Database, name: str | None) -> str:
    if not name:
        return db.settings.database_url
    if (url := db.settings.databases.get(name.strip().lower())) is None:
        raise refuse("database", f"{name!r} is not among the `databases` of this host's settings")
    return url


def check(db: Database, params: Mapping[str, Any]) -> None:
    statements = params["sql"] if isinstance(params["sql"], list) else [params["sql"]]
    if not statements or not all(isinstance(statement, str) and statement.strip() for statement in statements):
        raise refuse("sql", "must be a statement or a list of statements")
    expect_text(params, "database")
    if not isinstance(params.get("values") or {}, Mapping):
        raise refuse("values", "must be an object")
