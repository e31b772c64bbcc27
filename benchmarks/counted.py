"""`python counted.py ARGS` is `tick ARGS`, and adds a line to ./statements.log for each statement sent.

An executemany counts once. What bypasses SQLAlchemy's cursor events (BEGIN, COMMIT, COPY) is not seen.
"""

import os
import runpy

import sqlalchemy as sa

log = os.open("statements.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND)


@sa.event.listens_for(sa.Engine, "before_cursor_execute")
def record(connection, cursor, statement, parameters, context, executemany):
    os.write(log, f"{' '.join(statement[:300].split())}\n".encode())


runpy.run_module("tick", run_name="__main__", alter_sys=True)
