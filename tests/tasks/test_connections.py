"""Enqueueing, waking and cancelling on every kind of connection that an application has."""

import asyncio
import inspect
import sqlite3
import subprocess
import sys
import textwrap
from contextlib import AsyncExitStack, closing

import aiomysql
import aiosqlite
import asyncpg
import psycopg
import psycopg2.extras
import pymysql
import pytest
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncSession, async_scoped_session, async_sessionmaker, create_async_engine
from sqlalchemy.orm import Session

from tick.errors import Conflict, Invalid, NotFound

TRANSACTIONAL = pytest.mark.databases("sqlite", "postgresql", "mariadb", "mysql")


async def awaited(value):
    return await value if inspect.isawaitable(value) else value


class Transactions:
    """Gives an asyncpg connection the `commit` and `rollback` of the others."""

    def __init__(self, connection):
        self.commit = lambda: connection.execute("COMMIT; BEGIN")
        self.rollback = lambda: connection.execute("ROLLBACK; BEGIN")


async def connections(database, stack, *, autocommit=False):
    """Each kind of connection to a database: its label, itself, whether it is asynchronous, and what commits it."""
    url, found = database.engine.url, {}
    plain = url.set(drivername=url.get_backend_name()).render_as_string(hide_password=False)
    if database.kind == "sqlite":
        drivers, level = ("pysqlite", "aiosqlite"), {"isolation_level": None} if autocommit else {}
        found["sqlite3"] = sqlite3.connect(url.database, **level), False
        found["aiosqlite"] = await aiosqlite.connect(url.database, **level), True
    elif database.kind == "postgresql":
        drivers = ("psycopg", "psycopg2", "psycopg_async", "asyncpg")
        found["psycopg"] = psycopg.connect(plain, autocommit=autocommit, row_factory=psycopg.rows.dict_row), False
        found["psycopg2"] = psycopg2.connect(plain, cursor_factory=psycopg2.extras.RealDictCursor), False
        found["psycopg2"][0].autocommit = autocommit
        found["async psycopg"] = await psycopg.AsyncConnection.connect(plain, autocommit=autocommit), True
        pool = await stack.enter_async_context(asyncpg.create_pool(plain, min_size=1))
        pooled = await stack.enter_async_context(pool.acquire())
        if not autocommit:
            await pooled.execute("BEGIN")
            stack.push_async_callback(pooled.execute, "ROLLBACK")
        yield "asyncpg", pooled, True, Transactions(pooled)
    else:
        drivers = ("pymysql", "aiomysql")
        login = {"host": url.host, "port": url.port, "user": url.username, "password": url.password or ""}
        login["autocommit"] = autocommit
        found["pymysql"] = (
            pymysql.connect(database=url.database, cursorclass=pymysql.cursors.DictCursor, **login),
            False,
        )
        found["aiomysql"] = await aiomysql.connect(db=url.database, **login), True
    for driver in drivers:
        address = url.set(drivername=f"{url.get_backend_name()}+{driver}")
        options = {"poolclass": sa.NullPool} | ({"isolation_level": "AUTOCOMMIT"} if autocommit else {})
        if "async" in driver or driver.startswith("aio"):
            engine = create_async_engine(address, **options)
            found[f"connection on {driver}"] = await engine.connect(), True
            found[f"session on {driver}"] = AsyncSession(engine), True
            found[f"scoped session on {driver}"] = async_scoped_session(async_sessionmaker(engine), lambda: 1), True
        else:
            engine = sa.create_engine(address, **options)
            found[f"connection on {driver}"] = engine.connect(), False
            found[f"session on {driver}"] = Session(engine), False
    for connection, _ in found.values():
        stack.push_async_callback(lambda connection=connection: awaited(connection.close()))
    for label, (connection, is_async) in found.items():
        yield label, connection, is_async, connection


def caller_of(app, connection, is_async):
    return lambda verb, *args, **options: awaited(
        getattr(app, "a" * is_async + verb)(*args, connection=connection, **options)
    )


def state(app):
    return {task.name: task.next_run_at for task in app.admin.tasks()}, len(app.admin.runs(limit=1000))


@TRANSACTIONAL
def test_all_that_is_written_commits_or_rolls_back_with_the_caller(app, database):
    async def check(label, call, transactions):
        app.enqueue("ping", name="reminder", delay="1h")
        app.admin.add({"name": "nightly", "action": "ping", "cron": "0 0 29 2 *"})
        before = state(app)
        for end in ("rollback", "commit"):
            await call("enqueue", "ping", {"q": "100% ? $1 é"}, name="new", at="in 5m", unique_for="1d", priority=2)
            await call("enqueue", "ping", {"q": "again"}, name="new", unique_for="1d")
            assert await call("enqueue_many", "ping", [{"n": 1}, None], delay=1.5) == 2
            await call("enqueue", "ping", name="regretted")
            assert await call("cancel", "regretted") is False  # behind the caller's own lock
            assert await call("cancel", "reminder") is False
            await call("wake", "nightly")
            with pytest.raises(Conflict, match="recurring"):
                await call("enqueue", "ping", name="nightly", unique_for="1d")
            with pytest.raises(NotFound):
                await call("cancel", "reminder")
            assert state(app) == before, label
            await awaited(getattr(transactions, end)())
        tasks, runs = state(app)
        assert (len(tasks), runs) == (4, before[1] + 2), label
        assert app.admin.task("new").params == '{"q":"100% ? $1 é"}'
        assert tasks["nightly"] <= app.admin.now() < tasks["new"]

    async def main():
        async with AsyncExitStack() as stack:
            async for label, connection, is_async, transactions in connections(database, stack):
                await check(label, caller_of(app, connection, is_async), transactions)
                assert database.sql("SELECT name FROM tick_key") == [("new",)]
                database.sql("DELETE FROM tick_task")
                database.sql("DELETE FROM tick_key")

    asyncio.run(main())


@pytest.mark.databases("sqlite", "postgresql", "mariadb")
def test_several_statements_are_one_transaction_on_a_connection_that_commits_each(app, database):
    app.init()
    if database.kind == "sqlite":
        refuse = "SELECT RAISE(ABORT, 'no') WHERE NEW.priority = 13"
        database.sql(f"CREATE TRIGGER no BEFORE INSERT ON tick_task BEGIN {refuse}; END")
    else:
        database.sql("ALTER TABLE tick_task ADD CONSTRAINT lucky CHECK (priority <> 13)")

    async def main():
        async with AsyncExitStack() as stack:
            async for label, connection, is_async, _ in connections(database, stack, autocommit=True):
                call = caller_of(app, connection, is_async)
                with pytest.raises(Exception, match=r"lucky|\bno\b"):
                    await call("enqueue", "ping", name=label, unique_for="1d", priority=13)
                await call("enqueue", "ping", name=label, unique_for="1d")
                assert app.result(label).status == "waiting"

    asyncio.run(main())


@pytest.mark.databases("sqlite")
def test_the_wrong_kind_of_connection_is_refused_with_the_way_out(app, database):
    async def main():
        async with AsyncExitStack() as stack:
            async for _, connection, is_async, _ in connections(database, stack):
                with pytest.raises(Invalid, match="begins with a" if is_async else "would block the event loop"):
                    await caller_of(app, connection, not is_async)("enqueue", "ping")
        for engine in (database.engine, create_async_engine("sqlite+aiosqlite://"), "sqlite://"):
            with pytest.raises(Invalid, match="from an engine or a pool"):
                await app.aenqueue("ping", connection=engine)

    asyncio.run(main())
    assert state(app) == ({}, 0)


@pytest.mark.databases("postgresql", "mariadb")
def test_no_tick_runs_a_woken_task_before_the_waker_has_committed(app, database):
    app.task(name="ping")(lambda: None)
    app.enqueue("ping", name="due")
    with database.engine.connect() as connection:
        app.wake("due", connection=connection)
        assert app.run(once=True, budget="1s").counts == {}
        connection.commit()
    assert app.run(once=True).counts == {"ok": 1}


@pytest.mark.databases("postgresql")
def test_an_enqueue_is_one_statement(app, database):
    statements = []
    with closing(database.engine.connect()) as connection:
        sa.event.listen(connection, "before_cursor_execute", lambda *call: statements.append(call[2]))
        app.enqueue("ping", {"n": 1}, delay="1m", retries=2, connection=connection)
    assert len(statements) == 1


@pytest.mark.databases("postgresql")
def test_the_event_loop_neither_imports_nor_waits_for_a_lock(database):
    program = """
        import asyncio, sys, threading, uuid, asyncpg
        from tick import Tick

        app = Tick(sys.argv[1])

        @app.task()
        def job(id: uuid.UUID = None): ...

        class Spy:
            def find_spec(self, name, *_):
                if threading.current_thread() is threading.main_thread():
                    print("the loop imported", name)

        async def main():
            mine, other = [await asyncpg.connect(sys.argv[1]) for _ in "12"]
            await asyncio.to_thread(print, end="")
            sys.meta_path.insert(0, Spy())
            await job.using(connection=mine).aenqueue()
            name = await job.using(connection=mine).aenqueue(uuid.uuid4())
            await job.using(connection=mine, at="2030-01-01 09:00", tz="Europe/Paris").aenqueue()
            await job.using(connection=mine, at="1 May 2030", tz="Asia/Tokyo").aenqueue()
            await app.awake(name, connection=mine)
            await app.aenqueue_many(job, [{}, {}], connection=mine)
            await other.execute("BEGIN; LOCK tick_task")
            calls = job.aenqueue(), app.aresult(name), app.acancel(name, connection=mine)
            waiting = asyncio.gather(*calls)
            blocked = "SELECT COUNT(*) FROM pg_locks WHERE NOT granted AND relation = 'tick_task'::regclass"
            while await other.fetchval(blocked) < 3:
                await asyncio.sleep(0.01)
            await other.execute("COMMIT")
            await waiting
            del sys.meta_path[0]
            print((await app.aresult(name)).status)

        asyncio.run(main())
    """
    url = database.engine.url.set(drivername="postgresql").render_as_string(hide_password=False)
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(program), url], capture_output=True, text=True)
    assert done.stdout == "cancelled\n", done.stderr
