"""Completion marks, checkpoints and progress."""

import json
import signal

import pytest

from tests.support.site import wait_for

TRANSACTIONAL = pytest.mark.databases("sqlite", "postgresql", "mariadb", "mysql", "mysql57")
LEDGER = """
import sqlalchemy as sa
from tick import Later

engine = sa.create_engine(app.settings.database_url)


def book(connection, what):
    connection.execute(sa.text("INSERT INTO ledger VALUES (:what)"), {"what": str(what)})
"""


def with_ledger(site, source):
    site.database.sql("CREATE TABLE ledger (what VARCHAR(50))")
    site.write_app(LEDGER + source)
    return lambda: sorted(what for (what,) in site.database.sql("SELECT what FROM ledger"))


@TRANSACTIONAL
def test_nothing_repeats_a_completed_run_and_a_rolled_back_mark_is_nothing(site, app):
    ledger = with_ledger(
        site,
        """
@app.task(retries=1, retry_delay=0, timeout=3)
def job(then):
    with engine.begin() as connection:
        book(connection, then)
        current().complete(connection)
        assert then != "roll back" or current().attempt == 2
    if then == "raise":
        raise ValueError("afterwards")
    if then == "exit":
        os._exit(9)
    if then == "kill":
        os.kill(tick_pid(), signal.SIGKILL)
    if then in ("hang", "kill"):
        time.sleep(600)
""",
    )
    for then in ("raise", "exit", "hang", "roll back"):
        app.enqueue("job", {"then": then}, name=then)
    assert site.tick("run").stderr == ""
    app.enqueue("job", {"then": "kill"}, name="kill")
    site.tick("run", check=-signal.SIGKILL)
    site.database.sql("UPDATE tick_lease SET dead = 1")
    site.tick("run")
    assert ledger() == ["exit", "hang", "kill", "raise", "roll back"] and app.admin.count() == 0
    assert [run["status"] for run in site.runs("roll back")] == ["failed", "ok"]
    for name, noted in (("raise", "afterwards"), ("exit", "exited with 9"), ("hang", "timed out"), ("kill", "died")):
        (run,) = site.runs(name)
        assert run["status"] == "ok" and noted in run["error"]


@TRANSACTIONAL
def test_a_run_that_has_lost_its_claim_cannot_commit(site, app):
    ledger = with_ledger(
        site,
        """
@app.task()
def job():
    with engine.begin() as connection:
        connection.execute(sa.text("UPDATE tick_task SET claim = 1"))
        book(connection, "late")
        current().complete(connection)
""",
    )
    app.enqueue("job")
    assert "ClaimLost" in site.tick("run", check=1).stderr and ledger() == []


@TRANSACTIONAL
def test_a_checkpoint_outlives_retries_losses_and_later_and_goes_with_its_slot(site, app):
    ledger = with_ledger(
        site,
        """
@app.task(every="1h", retries=1, retry_delay=0, tz="Asia/Tokyo")
def job():
    note(f"{current().last_checkpoint} {current().scheduled_for.tzinfo}")
    for number in range((current().last_checkpoint or 0) + 1, 6):
        with engine.begin() as connection:
            book(connection, number)
            current().checkpoint(number, connection=connection)
            assert (number, current().attempt) != (2, 1)
        if number == 3:
            raise Later(0)
        if number == 4 and current().trigger == "cron":
            os.kill(tick_pid(), signal.SIGKILL)
            time.sleep(600)
""",
    )
    site.tick("run", check=-signal.SIGKILL)
    site.database.sql("UPDATE tick_lease SET dead = 1")
    site.tick("run")
    assert site.ledger() == [f"{last} Asia/Tokyo" for last in (None, 1, 3, 4)]
    assert ledger() == list("12345") and site.task("job")["checkpoints"] is None


@pytest.mark.databases("sqlite", "postgresql")
def test_async_runs_complete_on_async_connections(site, app):
    ledger = with_ledger(
        site,
        """
from sqlalchemy.ext.asyncio import create_async_engine

url = app.settings.database_url.replace("+psycopg", "+asyncpg").replace("sqlite:", "sqlite+aiosqlite:")
async_engine = create_async_engine(url, poolclass=sa.NullPool)


@app.task(concurrency=4, retries=1)
async def job(number):
    await current().acheckpoint("begun")
    async with async_engine.begin() as connection:
        await connection.run_sync(book, number)
        await current().acheckpoint({"at": number}, connection=connection)
        await current().acomplete(connection)
    raise ValueError
""",
    )
    app.enqueue_many("job", ({"number": number} for number in range(10)))
    assert site.json("run")["counts"] == {"ok": 10} and ledger() == list("0123456789")


@pytest.mark.databases("myisam")
def test_tables_that_cannot_roll_back_refuse_a_connection_but_take_a_plain_checkpoint(site, app):
    with_ledger(
        site,
        """
@app.task(retries=1, retry_delay=0)
def job():
    note(current().last_checkpoint)
    current().checkpoint("x" * 70_000 if current().attempt == 2 else "saved")
    with engine.begin() as connection:
        current().complete(connection)
""",
    )
    app.enqueue("job")
    site.tick("run", check=1)
    first, second = (run["error"] for run in site.runs())
    assert "cannot roll back" in first and "limit of 64 KB" in second and site.ledger() == ["None", "saved"]


def test_progress_is_readable_while_a_run_goes_on(site, app):
    site.write_app("""
        @app.task()
        def job():
            for number in range(1001):
                current().progress(number, 2000, "charging")
            while not Path("go").exists():
                time.sleep(0.02)
    """)
    app.enqueue("job")
    tick = site.start("run")
    expected = {"done": 1000, "total": 2000, "message": "charging"}
    wait_for(lambda: [json.loads(run["progress"] or "null") for run in site.runs()] == [expected])
    (site.path / "go").touch()
    assert tick.wait() == 0


@pytest.mark.parametrize("schedule", ["manual=True", "cron='0 0 29 2 *'", "cron='0 0 29 2 *', mode='paused'"])
def test_a_run_by_hand_that_asks_for_later_goes_on_from_its_checkpoint(lite, schedule):
    lite.write_app(f"""
        from tick import Later

        @app.task({schedule})
        def steps():
            note(done := current().last_checkpoint or 0)
            if done < 2:
                current().checkpoint(done + 1)
                raise Later(0)
    """)
    lite.tick("trigger", "steps")
    for command in [("trigger", "steps")] * 2 if "paused" in schedule else [("run",)] * 2:
        lite.tick(*command)
    assert lite.ledger() == ["0", "1", "2"] and lite.task("steps")["checkpoints"] is None
