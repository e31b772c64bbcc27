"""A test under `Simulation` sees what would happen, and touches nothing real."""

import asyncio
import os
import sqlite3
from contextlib import closing, suppress
from datetime import timedelta
from pathlib import Path

import pytest
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from tests.support.peers import web_server
from tick import Tick, TickError, current
from tick.testing import Simulation
from tick.web import create_app


@pytest.fixture
def jobs():
    app = Tick("real.db")
    app.task(name="note")(lambda n=0: n)
    yield app
    assert not Path("real.db").exists()


def notes(sim):
    return [int(run.result) for run in sim.advance(1)]


@pytest.mark.parametrize("commands", [False, True])
def test_commands_requests_and_sql_run_only_if_asked_to(jobs, commands):
    here = Path.cwd()
    sqlite3.connect("stats.db").close()
    with web_server() as server:
        server.replies["/"] = (200, [b""], 0)
        request = {"url": f"http://{server.address}/"}
        jobs.command("declared", f"touch {here}/declared", cron="@daily")
        jobs.task(name="guarded", cron="@daily", when=f"touch {here}/condition")(lambda: "ran")
        jobs.schedule("request", "http", request, cron="@daily")
        with Simulation(jobs, "2027-03-01 12:00", commands=commands, databases={"stats": here / "stats.db"}) as sim:
            jobs.enqueue("command", {"command": f"touch {here}/stored"}, when=f"touch {here}/stored_condition")
            jobs.enqueue("http", request)
            jobs.enqueue("sql", {"sql": "CREATE TABLE made (n INT)", "database": "stats"})
            runs = [*sim.advance("1d"), jobs.admin.trigger("declared")]
    assert [run.status for run in runs] == ["ok"] * 7 and sim.runs("guarded")[0].result == '"ran"'
    touched = {"declared", "condition", "stored", "stored_condition"} & {*os.listdir()}
    done = len(touched), len(server.requests), Path("stats.db").stat().st_size > 0
    assert done == ((4, 2, True) if commands else (0, 0, False))
    assert commands or all(text in "".join(run.output or "" for run in runs) for text in ("/declared", "CREATE TABLE"))


def test_the_apps_own_settings_stay_out_of_reach_whatever_the_test_calls(jobs, monkeypatch):
    jobs.task(name="fails", cron="@daily")(lambda: 1 / 0)
    jobs.task(name="pid")(lambda: os.getpid())
    with web_server() as server:
        monkeypatch.setenv("TICK_ALERTS", f"json://{server.address}/")
        jobs.configure(heartbeat_url=f"http://{server.address}/", app="jobs:app")
        web = create_app(jobs, authorize=lambda request: True).test_client()
        with Simulation(jobs, "2027-03-01") as sim:
            jobs.configure(workers=2)
            jobs.close()
            jobs.init()
            sim.advance("1d")
            jobs.enqueue("pid")
            jobs.run(workers=1)
            jobs.enqueue("pid", name="later", delay="1d")
            assert web.post("/api/tasks/later/run", json={}).status_code < 300
            assert [(run.result, run.scheduled_for.year) for run in sim.runs("pid")] == [(str(os.getpid()), 2027)] * 2
    assert server.requests == []


def test_no_run_is_lost_to_pruning_and_settings_are_parsed(jobs):
    jobs.task(name="monthly", cron="@monthly")(lambda: None)
    for settings in ({}, {"keep_runs": "7d", "timezone": " utc ", "workers": "2"}, {"keep_runs": 0, "keep_count": 1}):
        with Simulation(jobs, "2027-03-15", **settings) as sim:
            assert len(sim.advance("366d")) == 12 and len(jobs.admin.runs()) < 12
            jobs.enqueue_many("note", [{"n": n} for n in range(50)])
            assert sorted(notes(sim)) == list(range(50))
        assert len(sim.runs()) == 62
    with pytest.raises(TickError, match="did you mean keep_runs"), Simulation(jobs, keep_run="7d"):
        pass
    with pytest.raises(TickError, match="not entered"):
        sim.tick()


def test_advance_stops_for_rates_and_retries(jobs):
    jobs.task(name="paced", rate="6/h")(lambda: None)
    jobs.task(name="fails", retries=2, retry_delay="1h")(lambda: 1 / 0)
    with Simulation(jobs, "2027-03-01") as sim:
        start = sim.now
        jobs.enqueue_many("paced", [None] * 4)
        jobs.enqueue("fails")
        sim.advance("1d")
    minutes = [round((run.started_at - start) / timedelta(minutes=1)) for run in sim.runs("paced")]
    assert minutes == [0, 10, 20, 30]
    assert len(sim.runs("fails")) == 3 and sim.runs("fails")[-1].started_at < start + timedelta(hours=5)


@pytest.mark.databases("sqlite", "postgresql")
@pytest.mark.parametrize("kind", ["connection", "session"])
def test_an_enqueue_follows_the_callers_transaction_and_writes_nothing_there(jobs, database, kind):
    with (
        Simulation(jobs) as sim,
        database.engine.connect() if kind == "connection" else Session(database.engine) as own,
    ):
        jobs.enqueue("note", {"n": 1}, connection=own)
        assert notes(sim) == []
        own.rollback()
        jobs.enqueue("note", {"n": 2}, connection=own)
        with suppress(KeyError), own.begin_nested():
            jobs.enqueue("note", {"n": 3}, connection=own)
            raise KeyError
        with own.begin_nested():
            jobs.enqueue("note", {"n": 4}, connection=own)
        jobs.cancel(jobs.enqueue("note", {"n": 5}, name="withdrawn", delay="1h", connection=own), connection=own)
        own.commit()
        assert [run.result for run in sim.advance("2h")] == ["2", "4"]
    assert sa.inspect(database.engine).get_table_names() == []


def test_sqlite3_and_async_sessions_are_followed_too(jobs):
    async def enqueue_twice():
        engine = create_async_engine("sqlite+aiosqlite://")
        async with AsyncSession(engine) as session:
            for n, end in ((3, session.rollback), (4, session.commit)):
                await jobs.aenqueue("note", {"n": n}, connection=session)
                await end()
        await engine.dispose()

    with Simulation(jobs) as sim, closing(sqlite3.connect(":memory:")) as own:
        for n, end in ((1, own.rollback), (2, own.commit)):
            jobs.enqueue("note", {"n": n}, connection=own)
            end()
        asyncio.run(enqueue_twice())
        assert notes(sim) == [2, 4]


def test_complete_and_checkpoints_count_only_if_the_callers_transaction_commits(jobs):
    engine, seen = sa.create_engine("sqlite://"), []

    @jobs.task(retries=5)
    def book():
        seen.append(current().last_checkpoint)
        with engine.begin() as connection:
            current().checkpoint(current().attempt, connection=connection)
        with engine.begin() as connection:
            current().checkpoint("rolled back", connection=connection)
            current().complete(connection)
            assert current().attempt > 1
        raise OSError("after the commit")

    with Simulation(jobs) as sim:
        book.enqueue()
        assert [run.status for run in sim.advance("1h")] == ["failed", "ok"] and seen == [None, 1]
    engine.dispose()
