"""What one host runs at once, across its ticks, and the limits that hold across hosts."""

import itertools
import json
from datetime import datetime

import pytest

from tests.support.peers import web_server
from tests.support.site import most_at_once, wait_for

HANGING = """
def hang_until_released():
    note(f"start {current().task} {os.getpid()}")
    while not Path("go").exists():
        time.sleep(0.05)


for name in ("a", "b", "c"):
    app.task(name=name)(lambda: hang_until_released())


@app.task()
def quick():
    note("quick")
"""


def started(site):
    return [line for line in site.ledger() if line.startswith("start")]


@pytest.mark.databases("sqlite", "postgresql", "mariadb")
def test_hung_runs_of_one_function_take_only_its_places_and_others_go_on(site, app):
    site.write_app(HANGING)
    site.configure(workers=2)
    app.enqueue_many("a", [{}] * 1000)
    first = site.start("run")
    wait_for(lambda: len(started(site)) == 2)
    app.enqueue("quick")
    for _ in range(2):
        assert site.tick("run", "--once").stderr == ""
    assert len(started(site)) == 2 and "quick" in site.ledger()
    if site.database.kind == "postgresql":
        ours = "FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'tick'"
        app.close()
        wait_for(lambda: site.database.sql(f"SELECT count(*) {ours}") == [(1,)])
    first.terminate()
    (site.path / "go").touch()
    assert first.wait() == 0


def test_one_offs_leave_a_quarter_of_the_host_and_a_full_host_is_a_problem(lite, client):
    lite.write_app(HANGING)
    lite.configure(workers=3, host_workers=4)
    for action in "abc":
        client.enqueue_many(action, [{}] * 5)
    first = lite.start("run")
    wait_for(lambda: len(started(lite)) == 3)
    lite.tick("add", "nightly", "--every", "1h", "--", "true")
    assert "is full" in lite.tick("run", "--once", check=1).stderr
    assert len(started(lite)) == 3 and wait_for(lambda: [run["status"] for run in lite.runs("nightly")] == ["ok"])
    assert "is full" in lite.tick("status", check=1).stdout
    (lite.path / "go").touch()
    assert first.wait() == 0
    lite.tick("run")
    lite.tick("status")


TIMED = """
@app.task({options})
{maybe_async}def job():
    began = time.time()
    {sleep}({seconds})
    note(f"{{began}} {{time.time()}}")
"""


def timed(options, seconds, *, is_async=False):
    how = (
        {"maybe_async": "async ", "sleep": "await asyncio.sleep"}
        if is_async
        else {"maybe_async": "", "sleep": "time.sleep"}
    )
    return TIMED.format(options=options, seconds=seconds, **how)


@pytest.mark.databases("sqlite", "postgresql")
@pytest.mark.parametrize("is_async", [False, True])
def test_concurrency_holds_across_the_ticks_of_a_host(site, app, is_async):
    site.write_app(timed("concurrency=3", 0.1, is_async=is_async))
    app.enqueue_many("job", [{}] * 60)
    for tick in [site.start("run") for _ in range(3)]:
        assert (tick.communicate(), tick.returncode) == (("", ""), 0)
    assert len(site.ledger()) == 60 and most_at_once(site.ledger()) == 3


@pytest.mark.databases("sqlite")
def test_a_tick_that_was_alone_a_moment_ago_sees_the_places_that_another_has_taken(site, app):
    # Another tick takes the only place just as this one claims.
    site.write_app(timed("concurrency=1", 0, is_async=False))
    app.enqueue("job")
    site.database.sql("""
        CREATE TRIGGER rival AFTER UPDATE OF token ON tick_task WHEN NEW.token IS NOT NULL BEGIN
            INSERT OR IGNORE INTO tick_lease (token, host, started_by, seconds, expires_at, workload)
            SELECT 'rival', host, started_by, seconds, expires_at, json_set(workload, '$[0]', 'rival', '$[2]', 0)
            FROM tick_lease WHERE token = NEW.token;
        END
    """)
    site.tick("run", "--once")
    assert site.database.sql("SELECT token FROM tick_lease") == [("rival",)] and site.runs() == []


@pytest.mark.parametrize("is_async", [False, True])
def test_a_group_is_limited_across_hosts(site, app, is_async):
    site.write_app(timed("group='g', limit=2, concurrency=8", 0.05, is_async=is_async))
    app.enqueue_many("job", [{}] * 40, group="g")
    for tick in [site.start("run", env={"TICK_HOST": host}) for host in "ab"]:
        assert (tick.communicate(), tick.returncode) == (("", ""), 0)
    assert len(site.ledger()) == 40 and most_at_once(site.ledger()) <= 2


def test_the_newest_tick_stays_for_a_place_that_an_older_one_holds(lite, client):
    lite.write_app(HANGING)
    client.enqueue("a", group="g")
    client.enqueue("quick", group="g")
    older = lite.start("run", "--budget", 0)
    wait_for(lambda: started(lite))
    newer = lite.start("run")
    wait_for(lambda: len(lite.database.sql("SELECT token FROM tick_lease")) == 2)
    (lite.path / "go").touch()
    assert (older.wait(), newer.wait()) == (0, 0) and "quick" in lite.ledger()


def test_a_rate_holds_across_hosts_spreads_its_starts_and_writes_no_history_while_waiting(site, app):
    site.write_app(timed("rate='20/s'", 0) + "\n@app.task()\ndef other(): ...")
    app.enqueue_many("job", [{}] * 30)
    app.enqueue("other", name="other")
    for tick in [site.start("run", env={"TICK_HOST": host}) for host in "ab"]:
        assert (tick.communicate(), tick.returncode) == (("", ""), 0)
    runs = app.admin.runs(limit=100)
    assert [run.status for run in runs] == ["ok"] * 31 and runs[0].task != "other"
    starts = sorted(float(line.split()[0]) for line in site.ledger())
    assert starts[-1] - starts[0] >= 29 / 20 - 0.4


def test_work_behind_a_blocked_backlog_is_found(lite, client):
    lite.write_app(timed("rate='1/h'", 0) + "\n@app.task()\ndef other(): ...")
    client.enqueue_many("job", [{}] * 10_000)
    client.enqueue_many("other", [{}] * 600)
    assert lite.json("run")["counts"] == {"ok": 601}


def test_an_alert_waits_for_no_run(lite, client):
    with web_server() as server:
        lite.configure(alerts=[f"json://{server.address}/alerts"])
        lite.write_app(HANGING + "\napp.command('backup', 'exit 1', every='1h')")
        client.enqueue("a")
        tick = lite.start("run")
        wait_for(lambda: any("backup" in json.loads(body)["message"] for *_, body in server.requests))
        assert tick.poll() is None
        (lite.path / "go").touch()
        assert tick.wait() == 1


def test_a_slow_import_is_not_paid_for_each_quick_task_and_timings_outlive_the_tick(lite, client):
    lite.write_app("""
        if in_worker():
            note("import")
            time.sleep(1.5)

        for number in range(8):
            app.task(name=f"f{number}")(lambda: None)

        @app.task()
        def slow():
            note("slow")
            time.sleep(3)
    """)
    for number in range(8):
        client.enqueue(f"f{number}")
    client.enqueue("slow")
    assert lite.json("run")["counts"] == {"ok": 9} and lite.ledger() == ["import", "slow"]
    client.enqueue_many("slow", [{}] * 3)
    lite.tick("run")
    assert lite.ledger()[2:] == ["import"] * 3 + ["slow"] * 3


def test_a_staying_tick_takes_new_work_and_hands_over_to_newer_code(site, app):
    source = "@app.task()\ndef job(): note('{}')\n\n@app.task(every=1, missed='all')\ndef beat(): ..."
    site.write_app(source.format("old"))
    older = site.start("run", "--stay")
    wait_for(lambda: site.runs("beat"))
    app.enqueue("job")
    wait_for(lambda: site.ledger() == ["old"])
    site.write_app(source.format("new"))
    newer = site.start("run", "--stay")
    assert (older.communicate(timeout=40), older.returncode) == (("", ""), 0)
    app.admin.pause_all(wait=True)
    app.enqueue("job")
    app.admin.resume_all()
    wait_for(lambda: site.ledger() == ["old", "new"])
    newer.terminate()
    assert newer.wait() == 0
    slots = [datetime.fromisoformat(run["scheduled_for"]) for run in site.json("log", "beat")]
    assert {(a - b).total_seconds() for a, b in itertools.pairwise(slots)} <= {1}
