"""DBOS: a queue of workflows, each one transaction step that inserts a row.

The step is at READ COMMITTED, as tick's is, in place of DBOS's default of SERIALIZABLE, and the queue is polled often.
"""

import os
import sys
import time

import sqlalchemy as sa
import tally
from dbos import DBOS, DBOSClient, SQLAlchemyDatasource

step, url, count = sys.argv[1], sys.argv[2], int(sys.argv[3])
THREADS = 8  # more only take turns at the interpreter's lock

engine = sa.create_engine(url.replace("postgresql://", "postgresql+psycopg://"), pool_size=THREADS + 1)
datasource = SQLAlchemyDatasource.create(url, engine=engine, run_migrations=step == "prepare")
DBOS(config={"name": "bench", "system_database_url": url, "application_version": "1", "log_level": "ERROR"})
INSERT = sa.text("INSERT INTO ledger VALUES (:number)")


@datasource.transaction(isolation_level="READ COMMITTED")
def insert(number):
    datasource.sql_session().execute(INSERT, {"number": number})


@DBOS.workflow(name="book")
def book(number):
    insert(number)
    tally.count()


def succeeded():
    with engine.connect() as connection:
        return connection.scalar(sa.text("SELECT count(*) FROM dbos.workflow_status WHERE status = 'SUCCESS'"))


if step == "prepare":
    DBOS.launch()
    DBOS.register_queue("ledger", worker_concurrency=THREADS, polling_interval_sec=0.02)
    DBOS.destroy()
    client = DBOSClient(system_database_url=url)
    for number in range(count):
        client.enqueue({"workflow_name": "book", "queue_name": "ledger", "app_version": "1"}, number)
elif step == "work":
    DBOS.launch()
    while succeeded() < count:
        time.sleep(0.1)
    os._exit(0)  # its orderly shutdown is no part of the work
else:
    assert succeeded() == count
