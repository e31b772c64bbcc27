"""Workers: isolation, timeouts, output, commands and batches."""

import json
import os
import time
from datetime import datetime, timedelta

import pytest

from tests.support.site import alive, wait_for


def by_task(site):
    return {run["task"]: run for run in site.runs()}


def add_command(app, name, command, **options):
    params = {"command": command} | {key: options.pop(key) for key in ("cwd", "env", "env_file") if key in options}
    app.enqueue("command", params, name=name, **options)


def test_plain_and_async_functions_get_their_parameters_and_keep_their_results(site, app):
    site.write_app("""
        @app.task()
        def plain(a, b=2):
            print("out"); print("err", file=sys.stderr); os.system("echo child")
            return {"sum": a + b, "task": current().task, "attempt": current().attempt}

        @app.task()
        async def later():
            await asyncio.sleep(0)
            return range(2)
    """)
    app.enqueue("plain", {"a": 1}, name="plain")
    app.enqueue("later", name="later")
    assert site.tick("run").stderr == ""
    runs = by_task(site)
    assert json.loads(runs["plain"]["result"]) == {"sum": 3, "task": "plain", "attempt": 1}
    assert (runs["plain"]["output"], runs["plain"]["params"]) == ("out\nerr\nchild\n", '{"a":1}')
    assert (runs["later"]["status"], json.loads(runs["later"]["result"])) == ("ok", "range(0, 2)")


def test_a_crash_an_exit_or_a_timeout_costs_that_run_alone(lite, client):
    lite.write_app("""
        @app.task(timeout=3)
        def do(what):
            if what == "segfault":
                import ctypes; ctypes.string_at(0)
            if what == "hang":
                try:
                    time.sleep(600)
                finally:
                    print("cleaned up")
            if what == "fork" and os.fork() == 0:
                sys.exit(0)
            {"os._exit": os._exit, "sys.exit": sys.exit}.get(what, note)(3)
            if what == "close":
                sys.stdout.close()
    """)
    for what in ("segfault", "os._exit", "sys.exit", "hang", "fork", "close"):
        client.enqueue_many("do", [{"what": "fine"}] * 20)
        client.enqueue("do", {"what": what}, name=what)
    client.enqueue_many("do", [{"what": "fine"}] * 20)
    lite.tick("run", "--workers", 1, check=1)
    runs = by_task(lite)
    assert {name: (run["status"], run["error"].split("\n")[0]) for name, run in runs.items() if run["error"]} == {
        "segfault": ("failed", "the worker process was killed by SIGSEGV"),
        "os._exit": ("failed", "the worker process exited with 3"),
        "sys.exit": ("failed", "SystemExit: 3"),
        "hang": ("timeout", "timed out after 3s"),
    }
    assert runs["hang"]["output"] == "cleaned up\n" and "time.sleep(600)" in runs["hang"]["error"]
    assert len(lite.ledger()) == 142 and len(lite.runs()) == 146


def test_huge_errors_and_output_keep_head_and_tail_in_flat_memory(site, app):
    site.write_app("""
        import atexit

        def peak(pid):
            return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0])

        @app.task()
        def loud():
            os.write(1, b"HEAD")
            for _ in range(500):
                sys.stdout.buffer.write(b"x" * 1_000_000)
            sys.stdout.buffer.write(b"TAIL")
            note(peak(os.getppid()))

        @app.task()
        def huge():
            raise ValueError("FIRST" + "y" * 20_000_000 + "LAST")

        atexit.register(lambda: in_worker() or note(peak(os.getpid())))
    """)
    app.enqueue("loud", name="loud")
    app.enqueue("huge", name="huge")
    site.tick("run", check=1)
    output, error = by_task(site)["loud"]["output"], by_task(site)["huge"]["error"]
    assert output.startswith("HEAD") and output.endswith("TAIL") and "500,000,008 bytes" in output
    assert 60_000 < len(output.encode()) <= 65536
    assert error.startswith("ValueError: FIRST") and error.endswith("LAST\n") and len(error) < 20_000
    assert len(site.ledger()) == 2 and all(int(kilobytes) < 100_000 for kilobytes in site.ledger())


def test_no_bytes_keep_a_status_from_being_saved(site, app):
    site.write_app(r"""
        @app.task(every="1h")
        def odd():
            os.write(1, b"nul\0 bad\xff ")
            print("\ud800 \U0001F600")
            raise ValueError("nul\0 \udc80 \U0001F600")

        @app.task(every="1h")
        def returns():
            os.write(1, b"\xff" * 60_000)
            return "\0 \ud800 \U0001F600"
    """)
    site.tick("run", check=1)
    runs = {run.task: run for run in app.admin.runs()}
    assert runs["odd"].output == "nul\ufffd bad\ufffd \\ud800 \U0001f600\n"
    assert app.admin.task("odd").last_error == "ValueError: nul\ufffd \\udc80 \U0001f600"
    assert (runs["returns"].status, json.loads(runs["returns"].result)) == ("ok", "\0 \ud800 \U0001f600")
    assert len(runs["returns"].output.encode()) <= 65536


def test_output_is_readable_while_a_run_goes_on(site, app):
    add_command(
        app,
        "job",
        "echo one; until [ -e a ]; do sleep .1; done; echo two; until [ -e b ]; do sleep .1; done",
        cwd=str(site.path),
    )
    process = site.start("run")
    for text, flag in (("one\n", "a"), ("one\ntwo\n", "b")):
        wait_for(lambda: [(run["status"], run["output"]) for run in site.runs()] == [("running", text)])  # noqa: B023
        (site.path / flag).touch()
    assert process.wait() == 0 and [run["status"] for run in site.runs()] == ["ok"]


@pytest.mark.databases("postgresql", "mariadb")
def test_workers_never_share_a_socket_that_the_app_opened_at_import(site, app):
    site.write_app("""
        import sqlalchemy as sa
        from sqlalchemy.orm import Session

        engine = sa.create_engine(app.settings.database_url)
        ME = sa.text("SELECT pg_backend_pid()" if engine.name == "postgresql" else "SELECT CONNECTION_ID()")
        held, session = engine.connect(), Session(engine)
        with engine.connect() as pooled:
            for connection in (held, session, pooled):
                note(f"{os.getpid()} {connection.scalar(ME)}")
        app.init()

        @app.task()
        def use(again):
            with engine.connect() as pooled:
                for connection in (held, session, pooled):
                    note(f"{os.getpid()} {connection.scalar(ME)}")
            time.sleep(0.1)
            if again:
                app.enqueue(use, {"again": False})

        import atexit
        atexit.register(lambda: note(f"{os.getpid()} {held.scalar(ME)}"))
    """)
    app.enqueue_many("use", [{"again": True}] * 6)
    assert site.tick("run", "--workers", 3).stderr == ""
    assert [run["status"] for run in site.runs()] == ["ok"] * 12
    pairs = {tuple(line.split()) for line in site.ledger()}
    assert len({pid for pid, _ in pairs}) >= 2 and len({session for _, session in pairs}) == len(pairs)
    assert site.ledger()[-1] == site.ledger()[0]


def test_a_command_ends_with_its_shell_and_leaves_nothing_behind(site, app):
    add_command(app, "job", "sleep 600 & echo $!")
    add_command(app, "next", "echo next")
    site.tick("run", "--workers", 1)
    runs = by_task(site)
    assert runs["job"]["status"] == "ok" and runs["job"]["duration"] < 5 and runs["next"]["output"] == "next\n"
    assert not os.path.exists(f"/proc/{int(runs['job']['output'])}")


@pytest.mark.parametrize("wrapper", ["", "timeout 600 "])
def test_a_timeout_ends_children_that_ignore_term(site, app, wrapper):
    script = f"trap '' TERM; sleep 600 & echo $!; {wrapper}sh -c 'trap \"\" TERM; echo $$; exec sleep 600'; true"
    add_command(app, "job", script, timeout=1)
    site.tick("run", check=1)
    (run,) = site.runs()
    pids = filter(str.isdigit, run["output"].splitlines())  # the shell may live to say "Killed"
    assert run["status"] == "timeout" and [alive(int(pid)) for pid in pids] == [False, False]


def test_a_command_has_the_same_surroundings_from_every_trigger_and_none_of_ticks_secrets(lite):
    (lite.path / "secrets.env").write_bytes(b"\xef\xbb\xbfTOKEN = s3cret$HOME\r\n")
    lite.tick("add", "job", "--every", "1h", "--env", "A=b c", "--env-file", "secrets.env", "--", "env | sort; pwd")
    lite.tick("run", env={"TICK_ADMIN_PASSWORD": "hunter2", "OTHER": "1"})
    lite.tick("trigger", "job", env={"PATH": "/bin"})
    first, second = (run["output"] for run in lite.runs())
    assert first == second and first.endswith(f"\n{lite.path}\n")
    assert "A=b c\n" in first and "TOKEN=s3cret$HOME\n" in first and "hunter2" not in first and "OTHER" not in first
    assert "s3cret" not in lite.task("job")["params"]
    assert "b c" not in lite.tick("show", "job").stdout + lite.tick("ls", "--json").stdout


def test_several_words_are_arguments_and_no_shell_sees_them(lite):
    lite.tick("add", "job", "--at", "now", "--", "printf", "%s|", "$HOME", "a b", ";", "--help")
    assert lite.tick("trigger", "job").stdout == "$HOME|a b|;|--help|"
    assert lite.task("job") is None


def test_failures_of_commands_name_their_cause(lite, client):
    add_command(client, "exit", "exit 3")
    add_command(client, "shell", "no-such-program")
    add_command(client, "list", ["no-such-program"])
    add_command(client, "folder", "true", cwd="/no/such/folder")
    add_command(client, "file", "true", env_file="/no/such/file")
    assert "exit 3" in lite.tick("run", check=1).stderr
    errors = {name: run["error"] for name, run in by_task(lite).items()}
    assert errors["shell"] == errors["list"] and "not found. PATH was /usr/local/bin" in errors["list"]
    assert "/no/such/folder" in errors["folder"] and "/no/such/file" in errors["file"]


def test_a_declared_command_takes_nothing_from_its_row(site):
    site.configure(allow_commands=False)
    site.write_app("app.command('job', 'echo $WHO; pwd', env={'WHO': 'code'}, cwd='.', every='1h', mode='paused')")
    site.tick("sync")
    params = json.dumps({"command": "echo row", "env": {"WHO": "row"}, "cwd": "/"})
    site.database.sql("UPDATE tick_task SET params = :params, declared = :params, mode = 'auto'", params=params)
    site.tick("run")
    assert [run["output"] for run in site.runs()] == [f"code\n{site.path}\n"]


def test_quick_tasks_do_not_wait_behind_a_slow_one_of_their_batch(lite, client):
    lite.write_app("""
        @app.task()
        def do(slow):
            while slow and not Path("go").exists():
                time.sleep(0.05)
    """)
    client.enqueue_many("do", ({"slow": number == 300} for number in range(600)))
    process = lite.start("run", "--workers", 2)
    wait_for(lambda: [run["status"] for run in lite.runs()].count("ok") == 599)
    (lite.path / "go").touch()
    assert process.wait() == 0 and len(lite.runs()) == 600


def test_a_backlog_of_one_offs_leaves_a_worker_for_a_recurring_task(lite, client):
    lite.write_app("""
        @app.task(every=2)
        def beat():
            note("beat")

        @app.task()
        def hog():
            while not Path("go").exists():
                time.sleep(0.05)
    """)
    client.enqueue_many("hog", [{}] * 10)
    process = lite.start("run", "--workers", 3)
    wait_for(lambda: len(lite.ledger()) >= 3, timeout=20)
    (lite.path / "go").touch()
    process.terminate()
    assert process.wait() == 0


def test_a_tick_stays_for_short_intervals_and_retries_unless_told_once(lite):
    lite.write_app("@app.task(every=1)\ndef beat(): note(current().scheduled_for)")
    lite.tick("run", "--once")
    assert len(lite.ledger()) <= 3
    lite.tick("run", "--budget", "7s")
    assert len(lite.ledger()) == len(set(lite.ledger())) >= 5
    lite.write_app("@app.task(every='1h', retries=2, retry_delay=0.3)\ndef flaky(): assert current().attempt == 3")
    assert lite.tick("run").stderr == ""
    assert [run["status"] for run in lite.runs("flaky")] == ["failed", "failed", "ok"]


def test_a_tick_that_is_a_little_early_waits_for_the_slot(app, database):
    app.admin.add({"name": "job", "action": "command", "params": {"command": "true"}, "every": "1m"})
    for early, expected in ((10, 0), (1.5, 1)):
        slot = app.admin.now() + timedelta(seconds=early)
        text = slot if database.kind == "postgresql" else f"{slot:%Y-%m-%d %H:%M:%S.%f}"
        database.sql("UPDATE tick_task SET next_run_at = :slot", slot=text)
        assert app.run(once=True).total == expected
    assert app.admin.runs()[0].started_at >= slot


def test_waiting_for_a_worker_does_not_count_against_the_grace(lite, client):
    add_command(client, "first", "sleep 2.5", priority=1)
    add_command(client, "second", "true", missed="skip", grace="2s")
    client.run(workers=1, budget=1)
    assert list(by_task(lite)) == ["first"]
    client.run()
    assert by_task(lite)["second"]["status"] == "ok"


def test_hooks_run_in_the_worker_and_exit_handlers_run_once(lite, client):
    lite.write_app("""
        import atexit, contextlib

        in_worker() or atexit.register(note, "tick exits")

        @app.on_worker_start
        def begin():
            note("worker starts")
            atexit.register(note, "worker exits")

        @app.around_run
        @contextlib.contextmanager
        def around():
            note(f"before {current().task}")
            try:
                yield
            finally:
                note("after")

        @app.task()
        async def job():
            note("job")
    """)
    client.enqueue("job", name="a")
    client.enqueue("job", name="b")
    lite.tick("run", "--workers", 1)
    each = ["job", "after"]
    assert lite.ledger() == ["worker starts", "before a", *each, "before b", *each, "worker exits", "tick exits"]


def test_run_returns_a_report_and_logs_through_the_tick_logger(client, caplog):
    client.task(name="good")(lambda: datetime.now().year)
    client.task(name="bad")(lambda: time.sleep("x"))
    client.enqueue("good")
    client.enqueue("bad", name="bad")
    report = client.run()
    assert (report.counts, report.ok, report.failures[0].task) == ({"ok": 1, "failed": 1}, False, "bad")
    assert [(record.name, record.levelname) for record in caplog.records] == [("tick", "ERROR")]


def test_a_tasks_own_children_can_be_terminated(lite, client):
    lite.write_app("""
        import multiprocessing

        @app.task
        def job():
            started = multiprocessing.Event()
            child = multiprocessing.get_context("fork").Process(target=lambda: (started.set(), time.sleep(600)))
            child.start()
            started.wait()
            child.terminate()
            child.join()
            return child.exitcode
    """)
    client.enqueue("job")
    lite.tick("run")
    assert [(run["result"], run["output"]) for run in lite.runs()] == [("-15", None)]
