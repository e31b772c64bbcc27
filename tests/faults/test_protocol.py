"""Death at the worst moment: between any two statements of the lock-table protocol, and just before a job starts."""

import contextlib
import itertools
import multiprocessing
import os
import signal
import traceback
from datetime import UTC, datetime
from pathlib import Path

import pytest
import sqlalchemy as sa

from tests.faults.campaign import evidence
from tests.faults.campaign.checker import check
from tests.faults.campaign.jobs import Job, make_app
from tests.support.site import alive, wait_for
from tick import Tick
from tick.store import tables

JOBS = {
    "one_off": Job(),
    "recurring": Job({"every": "365d"}),
    "at_most_once": Job({"on_lost": "skip"}),
    "limited_and_shown_running": Job({"group": "one", "limit": 1}, seconds=0.3),
}
PROTOCOL = {"claims.py", "leases.py"}
LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)

forks = multiprocessing.get_context("forkserver")
forks.set_forkserver_preload([__name__, "tick.runner", "tick.engine.due_work", "tick.store.schema", "pymysql"])


def mortal_tick(url, folder, name, counted, fatal, host):
    """One tick, killed just before the `fatal`th statement of the protocol that contains `counted`."""
    os.chdir(folder)
    os.environ["TICK_HOST"] = host
    numbers = itertools.count(1)

    @sa.event.listens_for(sa.Engine, "before_cursor_execute")
    def die(connection, cursor, statement, *_):
        frames = traceback.walk_stack(None)
        steps = [frame.f_code.co_name for frame, _ in frames if Path(frame.f_code.co_filename).name in PROTOCOL]
        if steps and counted in statement and next(numbers) == fatal:
            with open("deaths.txt", "a") as deaths:
                print(steps[-1], file=deaths)
            os.kill(os.getpid(), signal.SIGKILL)

    make_app({name: JOBS[name]}, url).run(once=True)


class Trial:
    """One task, from the moment it is due until all is quiet again."""

    def __init__(self, database, folder, name):
        self.database, self.folder, self.name = database, folder, name

    def begin(self):
        for table in ("tick_task", "tick_run"):
            self.database.sql(f"DELETE FROM {table}")
        (self.folder / evidence.LEDGER).unlink(missing_ok=True)
        with contextlib.closing(make_app({self.name: JOBS[self.name]}, self.database.url)) as app:
            app.admin.sync()
            if "every" not in JOBS[self.name].options:
                app.enqueue(self.name)
        self.owed = evidence.task_rows(self.database.engine)

    def tick(self, fatal=None, counted="", host="ash"):
        """True if it died."""
        given = (self.database.url, self.folder, self.name, counted, fatal, host)
        process = forks.Process(target=mortal_tick, args=given)
        process.start()
        process.join()
        wait_for(lambda: not evidence.processes_in(self.folder))
        assert process.exitcode in (0, -signal.SIGKILL)
        return bool(process.exitcode)

    def let_time_pass(self, *, marked=True):
        """Every process is gone, so nothing is gained by sitting out the leases and their graces."""
        lease = tables.lease
        with self.database.engine.begin() as connection:
            connection.execute(lease.update().values(expires_at=LONG_AGO))
            graced = sa.true() if marked else lease.c.take_at.is_not(None)
            connection.execute(lease.update().where(graced).values(mark=1, take_at=LONG_AGO))

    def recover_and_check(self, where, *, marked=True):
        self.let_time_pass(marked=marked)
        self.tick()
        found = evidence.gather(self.database.engine, self.folder, JOBS, self.owed, datetime.now(UTC))
        assert check(found) == [], f"killed before statement {where}, in {self.deaths()[-1:]}"
        assert found.executions or self.name == "at_most_once"
        return found

    def deaths(self):
        return (self.folder / "deaths.txt").read_text().split()


@pytest.mark.databases("myisam")
@pytest.mark.parametrize("name", JOBS)
def test_a_tick_may_die_before_any_statement_of_claiming_and_finishing(database, tmp_path, name):
    trial, stories = Trial(database, tmp_path, name), set()
    for fatal in itertools.count(1):
        trial.begin()
        died = trial.tick(fatal)
        stories.add(tuple(run.status for run in trial.recover_and_check(fatal).runs))
        if not died:
            break
    assert {"begin", "claim", "finish", "end"} <= set(trial.deaths())
    assert stories == {("ok",), ("lost",) if name == "at_most_once" else ("lost", "ok")}


@pytest.mark.databases("myisam")
@pytest.mark.parametrize(
    ("name", "counted", "fatal", "story"),
    [
        pytest.param("one_off", "INSERT INTO tick_run", 1, ["lost", "ok"], id="unrecorded"),
        pytest.param("at_most_once", "INSERT INTO tick_run", 1, ["lost"], id="unrecorded at most once"),
        pytest.param("limited_and_shown_running", "STRAIGHT_JOIN tick_run", 1, ["lost", "ok"], id="shown running"),
        pytest.param("one_off", "DELETE FROM tick_task", 1, ["ok"], id="recorded but not removed"),
        pytest.param("recurring", "STRAIGHT_JOIN tick_task", 1, ["ok"], id="recorded but not rescheduled"),
    ],
)
def test_a_recoverer_may_die_before_any_statement_too(database, tmp_path, name, counted, fatal, story):
    trial = Trial(database, tmp_path, name)

    def die():  # on a busy machine a run can end before history shows it, and then there is nothing to update
        trial.begin()
        return trial.tick(fatal, counted)

    for second in itertools.count(1):
        wait_for(die, 60)
        trial.let_time_pass()
        # Once it looks for strays its recovery is over, and what follows is an ordinary claim.
        assert trial.tick(second, host="birch")
        assert [run.status for run in trial.recover_and_check(second).runs] == story
        if trial.deaths()[-1] == "strays":
            break
    assert {"kill", "adopt", "record_lost", "finish", "end"} <= set(trial.deaths())


@pytest.mark.databases("myisam")
def test_a_recoverer_may_die_while_it_marks_a_lease(database, tmp_path):
    trial = Trial(database, tmp_path, "one_off")
    for second in itertools.count(1):
        trial.begin()
        assert trial.tick(1, "INSERT INTO tick_run")
        trial.let_time_pass(marked=False)
        assert trial.tick(second)
        trial.tick()
        assert [run.status for run in trial.recover_and_check(second, marked=False).runs] == ["lost", "ok"]
        if trial.deaths()[-1] == "strays":
            break
    assert {"mark", "start_grace"} <= set(trial.deaths())


FROZEN_WHEN_READY = """
in_worker() and note(f"{os.getpid()} {os.getppid()}")


@app.task()
def job(name):
    note(name)
"""


def start_with_a_frozen_worker(site):
    """History shows the job as running, though its worker has not got to it."""
    site.write_app(FROZEN_WHEN_READY)
    tick = site.start("run", "--stay", "--workers", 1)
    worker, guardian = map(int, wait_for(site.ledger)[0].split())
    with contextlib.closing(Tick(site.database.url)) as app:
        app.enqueue("job", {"name": "ready"})
        wait_for(lambda: [run["status"] for run in site.runs()] == ["ok"])
        os.kill(worker, signal.SIGSTOP)
        app.enqueue("job", {"name": "ran"}, name="job")
    wait_for(lambda: site.runs("job"))
    return tick, guardian, worker


def test_a_worker_whose_guardian_died_before_a_job_runs_nothing(lite):
    tick, guardian, worker = start_with_a_frozen_worker(lite)
    os.kill(guardian, signal.SIGKILL)
    wait_for(lambda: not alive(guardian))
    tick.communicate()
    wait_for(lambda: not alive(worker))
    assert "ran" not in lite.ledger()
    assert [run["status"] for run in lite.runs("job")] == ["lost"]


def test_a_run_that_was_shown_as_running_is_not_handed_back(lite):
    tick, _, worker = start_with_a_frozen_worker(lite)
    tick.terminate()
    with contextlib.suppress(AssertionError):  # handing back would take a moment, and leaves nothing to wait for
        wait_for(lambda: tick.poll() is not None or not lite.task("job")["token"], timeout=1)
    os.kill(worker, signal.SIGCONT)
    tick.communicate()
    assert [run["status"] for run in lite.runs("job")] == ["ok"]
