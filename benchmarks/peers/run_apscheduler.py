"""One pass of APScheduler over its SQLAlchemy store.

Jobs run inline, with no thread pool to feed. Autocommit saves it two round trips a job, and SQLite is in WAL mode.
"""

import sys
from datetime import UTC, datetime

import sqlalchemy as sa
from apscheduler.executors.debug import DebugExecutor
from apscheduler.jobstores.sqlalchemy import SQLAlchemyJobStore
from apscheduler.schedulers.blocking import BlockingScheduler

step, url, count = sys.argv[1], sys.argv[2], int(sys.argv[3])
own_functions = "functions=own" in sys.argv
sys.path.append("")  # for the module of such functions
url = url.replace("postgresql://", "postgresql+psycopg://").replace("mysql://", "mysql+pymysql://")
store = SQLAlchemyJobStore(
    engine=sa.create_engine(url, isolation_level="AUTOCOMMIT", pool_reset_on_return=None, skip_autocommit_rollback=True)
)


class OnePass(BlockingScheduler):
    def _main_loop(self):
        if step == "work":
            self._process_jobs()


scheduler = OnePass(
    jobstores={"default": store},
    executors={"default": DebugExecutor()},
    job_defaults={"coalesce": True, "misfire_grace_time": None},
    timezone=UTC,
)
scheduler.start()

if step == "prepare":
    from slots import daily_slots

    if url.startswith("sqlite"):
        with store.engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA journal_mode=WAL")
    if own_functions:
        with open("functions.py", "w") as module:
            module.writelines(["import tally\n", *(f"def daily_{n}():\n    tally.count()\n" for n in range(count))])
    for number, slot in enumerate(daily_slots(count)):
        function = f"functions:daily_{number}" if own_functions else "tally:count"
        scheduler.add_job(function, "cron", hour=slot.hour, minute=slot.minute, id=str(number), next_run_time=slot)
elif step == "check":
    jobs = store.get_all_jobs()
    assert len(jobs) == count
    assert all((datetime.now(UTC) - job.next_run_time).total_seconds() < 60 for job in jobs)
