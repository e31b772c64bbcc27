"""`python counted.py ARGS` is `tick ARGS`, and adds a line to ./statements.log for each statement sent.

An executemany counts once. BEGIN and COMMIT count; connecting and PostgreSQL's COPY are not seen.
"""

import os
import runpy

import sqlalchemy as sa

from tick.store.database import Tx

log = os.open("statements.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND)


@sa.event.listens_for(sa.Engine, "before_cursor_execute")
def record(connection, cursor, statement, *_):
    os.write(log, f"{' '.join(statement[:300].split())}\n".encode())


def plain(tx, statement, *values, send=Tx.sql):
    record(None, None, statement)
    return send(tx, statement, *values)


Tx.sql = plain
runpy.run_module("tick", run_name="__main__", alter_sys=True)
