"""Triggers that make a database refuse certain writes."""

import sqlalchemy as sa


def refuse(engine, event, table, condition):
    """Has the database refuse such a write, always."""
    head = f"CREATE TRIGGER on_{event} BEFORE {event} ON {table} FOR EACH ROW"
    statements = {
        "sqlite": [f"{head} WHEN {condition} BEGIN SELECT RAISE(ABORT, 'not here'); END"],
        "postgresql": [
            "CREATE OR REPLACE FUNCTION refuse() RETURNS trigger AS 'BEGIN RAISE ''not here''; END' LANGUAGE plpgsql",
            f"{head} WHEN ({condition}) EXECUTE FUNCTION refuse()",
        ],
        "mysql": [f"{head} IF {condition} THEN SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'not here'; END IF"],
    }
    with engine.begin() as connection:
        for statement in statements[engine.name]:
            connection.execute(sa.text(statement))
