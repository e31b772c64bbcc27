"""Runs of `async` functions that share a worker's event loop."""

from collections import Counter

from tests.support.site import wait_for


def stories(site):
    found = {}
    for run in site.runs():
        found.setdefault(run["task"], []).append(run["status"])
    return found


def test_each_run_keeps_its_own_identity_output_timeout_and_cancel(site, app):
    site.write_app("""
        import logging

        log, waiting = logging.getLogger(__name__), set()

        @app.task(concurrency=50)
        async def job(hangs=False):
            name = current().task
            waiting.add(name)
            print("printed", name)
            while len(waiting) < 42:
                await asyncio.sleep(0.01)
            log.info("logged %s", current().task)
            await asyncio.get_running_loop().run_in_executor(None, lambda: print("thread", current().task))
            try:
                await asyncio.sleep(600 if hangs else 0)
            finally:
                await asyncio.sleep(0)
                print("cleaned up")
            return os.getpid()
    """)
    app.enqueue_many("job", [{}] * 40)
    app.enqueue("job", {"hangs": True}, name="late", timeout=3)
    app.enqueue("job", {"hangs": True}, name="unwanted")
    tick = site.start("run")
    wait_for(lambda: "thread" in "".join(run["output"] or "" for run in site.runs("unwanted")))
    app.cancel("unwanted")
    assert tick.wait() == 1
    runs = site.runs()
    assert Counter(run["status"] for run in runs) == {"ok": 40, "timeout": 1, "cancelled": 1}
    assert all(run["output"] == "printed {0}\nlogged {0}\nthread {0}\ncleaned up\n".format(run["task"]) for run in runs)
    assert len({run["result"] for run in runs if run["status"] == "ok"}) == 1
    assert "asyncio.sleep(600" in site.runs("late")[0]["error"]


NEIGHBOURS = """
@app.task(concurrency=10, timeout=2)
async def job(does=None):
    await asyncio.sleep(0.3)
    if does == "block":
        time.sleep(600)
    if does == "crash":
        os._exit(7)
    await asyncio.sleep(0.5)
"""


def test_a_run_that_blocks_the_loop_costs_its_worker_and_its_neighbours_follow_on_lost(lite, client):
    lite.write_app(NEIGHBOURS)
    client.enqueue("job", name="again")
    client.enqueue("job", name="once", on_lost="skip")
    client.enqueue("job", {"does": "block"}, name="blocker")
    lite.tick("run", check=1)
    assert stories(lite) == {"again": ["lost", "ok"], "once": ["lost"], "blocker": ["timeout"]}
    assert "time.sleep(600)" in lite.runs("blocker")[0]["error"]


def test_a_run_that_crashes_a_shared_worker_is_found_and_fails_alone(lite, client):
    lite.write_app(NEIGHBOURS)
    for name, does in (("a", None), ("crasher", "crash"), ("b", None)):
        client.enqueue("job", {"does": does}, name=name)
    lite.tick("run", check=1)
    assert {name: story[-1] for name, story in stories(lite).items()} == {"a": "ok", "crasher": "failed", "b": "ok"}
    assert "exited with 7" in lite.runs("crasher")[-1]["error"]


def test_a_failing_start_hook_fails_the_runs_and_a_working_one_keeps_its_coroutines(lite, client):
    lite.write_app("""
        kept = []

        @app.on_worker_start
        async def begin():
            assert Path("go").exists(), "not yet"
            kept.append(asyncio.create_task(asyncio.sleep(600)))

        @app.task(concurrency=5)
        async def job():
            kept.append(asyncio.create_task(asyncio.sleep(600)))
            return [task.done() for task in kept]
    """)
    client.enqueue("job")
    assert "not yet" in lite.tick("run", check=1).stderr
    (lite.path / "go").touch()
    client.enqueue_many("job", [{}] * 2, concurrency=1)
    lite.tick("run")
    assert [run["result"] for run in lite.runs()[1:]] == ["[false,false]", "[false,true,false]"]
