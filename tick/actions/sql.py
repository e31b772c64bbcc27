"""Runs SQL, on tick's own database or on one that the settings name."""

from collections.abc import Mapping
from typing import Any

from tick.actions.params import expect_text, refuse
from tick.config.secrets import scrub
from tick.errors import RunFailed, Unavailable
from tick.store import sessions
from tick.store.database import Database
from tick.workers.current import current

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
    statements, count = [sql] if isinstance(sql, str) else sql, 0
    try:
        with sessions.session(_url(db, database), sessions.label_of(db, current().task)) as session:
            arrange = session.dialect.in_one_transaction if transaction else session.dialect.one_by_one
            for statement in arrange(statements):
                answer = session.execute(statement, values, ROWS_SHOWN)
                count += answer.changed
                for row in answer.rows:
                    print(*row, sep="\t")
            session.commit()
    except Unavailable as error:
        raise RunFailed(scrub(str(error))) from None
    return {"rows": count}


def _url(db: Database, name: str | None) -> str:
    if not name:
        return db.settings.database_url
    if (url := db.settings.databases.get(name.strip().lower())) is None:
        raise refuse("database", f"{scrub(name)!r} is not among the `databases` of this host's settings")
    return url


def check(db: Database, params: Mapping[str, Any]) -> None:
    statements = params["sql"] if isinstance(params["sql"], list) else [params["sql"]]
    if not statements or not all(isinstance(statement, str) and statement.strip() for statement in statements):
        raise refuse("sql", "must be a statement or a list of statements")
    expect_text(params, "database")
    if not isinstance(params.get("values") or {}, Mapping):
        raise refuse("values", "must be an object")
