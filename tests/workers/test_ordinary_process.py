"""A worker is an ordinary Python process, and what one run changes in it does not reach the next."""

import gzip
import json
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest


def test_what_the_app_sets_up_at_import_works_in_each_worker(lite, client):
    lite.write_app("""
        import atexit, concurrent.futures, logging, logging.handlers, queue, threading
        import numpy
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

        records = queue.Queue()
        listener = logging.handlers.QueueListener(records, logging.FileHandler("log.txt"))
        listener.start()
        atexit.register(listener.stop)
        logging.basicConfig(level=logging.INFO, handlers=[logging.handlers.QueueHandler(records)])
        provider = TracerProvider()
        exporter = ConsoleSpanExporter(out=open("spans.txt", "a"), formatter=lambda span: span.name + "\\n")
        provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=600_000))
        pool = concurrent.futures.ThreadPoolExecutor(1)
        pool.submit(int).result()
        numpy.random.random()
        unclosed = open("unclosed.txt", "a")

        @app.task()
        def job():
            Path(f"worker-{os.getpid()}").touch()
            while len(list(Path().glob("worker-*"))) < 2:
                time.sleep(0.02)
            with provider.get_tracer("t").start_as_current_span("span"):
                logging.info("logged by a task")
            unclosed.write("written\\n")
            threading.Thread(target=lambda: (time.sleep(0.5), note("thread"))).start()
            return pool.submit(numpy.random.random).result()
    """)
    client.enqueue_many("job", [{}] * 2)
    assert lite.tick("run").stderr == ""
    assert len({run["result"] for run in lite.runs()}) == 2 and lite.ledger() == ["thread"] * 2
    for file, text in (("log.txt", "logged by a task"), ("spans.txt", "span"), ("unclosed.txt", "written")):
        assert (lite.path / file).read_text().count(text) == 2


def test_info_lines_of_the_apps_own_modules_are_output_unless_it_has_set_logging_up(lite, client):
    source = """
        import logging, dotenv

        @app.task()
        def job():
            logging.getLogger("billing").info("ours")
            logging.getLogger("billing").debug("too fine")
            dotenv.dotenv_values("missing", verbose=True)
    """
    for more, expected in (("", "ours\n"), ("    logging.basicConfig(level=logging.ERROR)", None)):
        lite.write_app(source + more)
        client.enqueue("job")
        lite.tick("run")
        assert lite.runs()[-1]["output"] == expected


def test_nothing_that_a_run_changes_reaches_the_next(lite, client):
    lite.write_app("""
        import io

        os.environ["AT_IMPORT"] = "kept"
        signal.signal(signal.SIGUSR1, print)

        @app.on_worker_start
        def begin():
            os.umask(0o027)

        async def stray():
            await asyncio.sleep(0.05)
            print("stray")

        @app.task()
        async def meddle(how):
            if how == "for good":
                os.nice(3)
            elif how == "detach":
                sys.stdout.detach()
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)
            signal.signal(signal.SIGUSR1, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            os.environ["LEFT"] = os.environ.pop("AT_IMPORT")
            os.umask(0)
            os.chdir("/")
            sys.stdout = io.StringIO()
            os.close(2)
            await asyncio.gather(stray(), asyncio.sleep("fails"))

        @app.task()
        async def look():
            await asyncio.sleep(0.2)
            print("out"); print("err", file=sys.stderr)
            blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [])
            return [
                subprocess.call("exit 7", shell=True), signal.getsignal(signal.SIGUSR1) is print, len(blocked),
                os.environ.get("AT_IMPORT"), os.environ.get("LEFT"), os.umask(0o027), os.getcwd(), os.nice(0),
            ]
    """)
    client.enqueue("look")
    for how in ("undoably", "for good", "detach"):
        client.enqueue("meddle", {"how": how})
        client.enqueue("look")
    lite.tick("run", "--workers", 1, check=1)
    first, *later = ((run["output"], json.loads(run["result"])) for run in lite.runs() if run["action"] == "look")
    assert first[0] == "out\nerr\n" and first[1][:-1] == [7, True, 0, "kept", None, 0o027, str(lite.path)]
    assert later == [first] * 3


def test_a_worker_whose_memory_has_grown_far_is_replaced(lite, client):
    lite.write_app("""
        leaked = []

        @app.task()
        def leak():
            leaked.append(b"x" * 20_000_000)
            return len(leaked)
    """)
    client.enqueue_many("leak", [{}] * 30)
    assert lite.json("run", "--workers", 1)["counts"] == {"ok": 30}
    assert 5 < max(int(run["result"]) for run in lite.runs()) < 15


@pytest.mark.parametrize(
    ("trouble", "told"),
    [("import nope", "No module named 'nope'"), ("os._exit(5)", "exited with 5")],
)
def test_a_worker_that_cannot_import_the_app_costs_no_task_and_is_a_problem(lite, client, trouble, told):
    lite.write_app(f"@app.task()\ndef job(): ...\n\nif in_worker():\n    {trouble}")
    client.enqueue("job", name="job")
    assert told in lite.tick("run", check=1).stderr and told in lite.tick("status", check=1).stdout
    assert lite.runs() == [] and lite.task("job")["token"] is None


def test_a_thread_that_never_ends_does_not_keep_the_tick(lite, client):
    lite.configure(shutdown_grace=1)
    lite.write_app("import threading\n@app.task()\ndef job(): threading.Thread(target=time.sleep, args=[600]).start()")
    client.enqueue("job")
    assert "a thread or exit handler hangs" in lite.tick("run", check=1).stderr
    assert [run["status"] for run in lite.runs()] == ["ok"]


def test_timeouts_fire_though_the_tick_was_started_with_its_signals_blocked(lite, client):
    lite.write_app("@app.task(timeout=0.5)\ndef job(): time.sleep(600)")
    client.enqueue("job")
    before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        tick = lite.start("run")
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
    assert tick.wait() == 1 and "time.sleep(600)" in lite.runs()[0]["error"]


def test_what_only_looks_like_work_is_awaited_or_failed(lite, client):
    lite.write_app("""
        class Pending:
            def __await__(self):
                return asyncio.sleep(0, "awaited").__await__()

        app.task(name="awaitable")(lambda: Pending())
        app.task(name="generator")(lambda: (note(n) for n in [1]))
    """)
    client.enqueue("awaitable")
    client.enqueue("generator")
    assert "its body never ran" in lite.tick("run", check=1).stderr
    assert [run["result"] for run in lite.runs()] == ['"awaited"', None]


@pytest.mark.databases("postgresql")
def test_a_timeout_cancels_a_python_tasks_statement_on_the_server(site, app):
    site.write_app("""
        import sqlalchemy as sa

        @app.task(timeout=2)
        def job():
            sa.create_engine(app.settings.database_url).connect().exec_driver_sql("SELECT pg_sleep(600)")
    """)
    app.enqueue("job")
    site.tick("run", check=1)
    assert (
        site.database.sql("SELECT 1 FROM pg_stat_activity WHERE state = 'active' AND query = 'SELECT pg_sleep(600)'")
        == []
    )


@pytest.mark.parametrize("command", [["-m", "tick", "run"], ["-c", "import tasks; assert tasks.app.run().ok"]])
def test_a_sqlite_file_that_the_app_shares_in_wal_mode_stays_whole(lite, client, command):
    file = lite.database.engine.url.database
    client.enqueue("fill")
    client.close()
    with closing(sqlite3.connect(file)) as connection:
        connection.executescript("PRAGMA journal_mode = WAL; CREATE TABLE kept (n)")
    lite.write_app(f"""
        import sqlite3
        from tick import events

        os.register_at_fork(after_in_child=lambda: time.sleep(1.2))
        app.on(events.Event)(lambda event: None)

        @app.task()
        def fill():
            connection = sqlite3.connect({file!r}, timeout=30)
            for number in range(50):
                connection.execute("INSERT INTO kept VALUES (?)", [number])
                connection.commit()
                time.sleep(0.03)
    """)
    subprocess.run([sys.executable, *command], cwd=lite.path, check=True, start_new_session=True)
    assert lite.database.sql("SELECT count(*) FROM kept") == [(50,)]
    assert lite.database.sql("PRAGMA integrity_check") == [("ok",)]


def test_an_exception_reaches_sentry_once_tagged_with_its_task(lite, client):
    events = []

    class Sentry(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            lines = (gzip.decompress(body) if body[:2] == b"\x1f\x8b" else body).splitlines()
            events.extend(
                json.loads(item) for head, item in zip(lines[1::2], lines[2::2], strict=True) if b'"event"' in head
            )
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Sentry) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        lite.write_app(f"""
            import sentry_sdk
            sentry_sdk.init("http://key@127.0.0.1:{server.server_port}/1")

            @app.task(retries=1, retry_delay=0)
            def plain():
                1 / 0

            @app.task(concurrency=5)
            async def shared():
                raise KeyError("k")
        """)
        for name, action in (("a", "plain"), ("b", "shared"), ("c", "shared")):
            client.enqueue(action, name=name)
        lite.tick("run", check=1)
        server.shutdown()
    found = sorted((event["tags"]["task"], event["exception"]["values"][-1]["type"]) for event in events)
    assert found == [("a", "ZeroDivisionError"), ("b", "KeyError"), ("c", "KeyError")]
