"""Alerts and the heartbeat, delivered to local servers."""

import json
import tracemalloc

import pytest
from aiosmtpd.controller import Controller

from tests.support.peers import told
from tests.support.servers import free_port
from tests.support.site import wait_for
from tick import Tick, TickError
from tick.maintenance import notify
from tick.store import check_in, problems
from tick.testing import Simulation


def breakable(**options):
    app = Tick(name="alerts")
    app.broken = True

    @app.task(**options)
    def job():
        if app.broken:
            raise OSError("disk <b>full</b>")

    return app


def test_three_racing_ticks_send_one_mail_and_one_webhook(site, hook):
    mails = []

    class Inbox:
        async def handle_DATA(self, server, session, envelope):
            mails.append(envelope.content.decode())
            return "250 OK"

    smtp = Controller(Inbox(), hostname="127.0.0.1", port=free_port())
    smtp.start()
    try:
        mailto = f"mailto://127.0.0.1:{smtp.port}?from=tick@example.org&to=ops@example.org"
        site.configure(alerts=[mailto, f"json://{hook.address}/"])
        site.write_app("for name in 'ab': app.command(name, 'false', every='1h')")
        site.tick("run", check=1, env={"TICK_ALERTS": ""})
        for process in [site.start("run", env={"TICK_HOST": f"h{n}"}) for n in range(3)]:
            assert process.communicate() == ("", "")
    finally:
        smtp.stop()
    assert len(mails) == 1 and "2 problems" in mails[0]
    assert [sorted(message.splitlines()) for message in told(hook)] == [
        ["a is failing (1 in a row): exit 1", "b is failing (1 in a row): exit 1"]
    ]


def test_alerts_come_after_n_failures_then_at_widening_intervals_then_on_recovery(hook, database):
    app = breakable(every="30m", alert_after=3)
    with Simulation(app, "2027-03-01", alerts=(f"json://{hook.address}/",), database_url=database.url) as sim:
        hours = []
        for half_hours in range(1, 18):
            sim.advance("30m")
            hours += [half_hours / 2] * len(told(hook))
        assert hours == [1, 2, 4, 8]
        app.broken = False
        sim.advance("2h")
        (message,) = told(hook)
        assert message.startswith("Recovered") and "job is failing" in message


def test_a_dead_channel_is_tried_again_and_a_live_one_is_told_once(hook):
    hook.replies["/dead"] = (500, [], 0)
    app = breakable(cron="5 * * * *")
    with Simulation(app, "2027-03-01", alerts=(f"json://{hook.address}/dead", f"json://{hook.address}/")) as sim:
        sim.jump("5m")
        for _ in range(2):
            with pytest.raises(TickError, match="did not take the message"):
                sim.tick()
        assert [run.status for run in sim.runs()] == ["failed"]
        del hook.replies["/dead"]
        sim.tick()
        sim.tick()
    assert (len(told(hook)), len(told(hook, "/dead"))) == (1, 3)


def test_a_silence_holds_alerts_back_and_what_is_still_wrong_is_told_afterwards(hook):
    app = breakable(cron="5 * * * *")
    with Simulation(app, "2027-03-01", alerts=(f"json://{hook.address}/",)) as sim:
        app.admin.silence("2h")
        sim.advance("119m")
        assert told(hook) == []
        sim.advance("2m")
        assert told(hook) == ["job is failing (2 in a row): OSError: disk <b>full</b>"]


def test_overdue_tasks_and_one_offs_that_fail_for_good_are_told(hook):
    app = breakable(retries=1)
    with Simulation(app, "2027-03-01", alerts=(f"json://{hook.address}/",)) as sim:
        app.enqueue("job")
        app.enqueue("job", name="pinned", hosts="gone")
        sim.advance("11m")
        failed, overdue = told(hook)
    assert failed == "1 one-off of job failed for good within a day: OSError: disk <b>full</b>"
    assert overdue == "pinned is overdue by 11m: it runs only on gone, where no tick has come lately"


@pytest.mark.parametrize(("pattern", "alert_after", "first_alerts"), [("F.", 1, 3), ("FF.", 3, 1)])
def test_a_task_that_fails_on_and_off_is_told_of_once_and_again_when_it_has_settled(
    hook, pattern, alert_after, first_alerts
):
    app = breakable(cron="* * * * *", alert_after=alert_after)
    app.broken = False
    with Simulation(app, "2027-03-01 00:00:30", alerts=(f"json://{hook.address}/",)) as sim:
        for outcome in pattern * (36 // len(pattern)):
            app.broken = outcome == "F"
            sim.advance("1m")
        messages = told(hook)
        assert len(messages) <= first_alerts and messages[-1].startswith("job keeps failing")
        sim.advance("8m")
        assert told(hook) == [] and not app.admin.status().healthy
        sim.advance("1m")
        assert told(hook) == [f"Recovered. It was: {messages[-1]}"] and app.admin.status().healthy


def test_a_host_that_is_full_on_and_off_is_not_told_of_every_minute(hook):
    app = Tick(name="alerts")
    with Simulation(app, "2027-03-01", alerts=(f"json://{hook.address}/",)) as sim:
        for minute in range(30):
            problems.put(app.open().db, "host_full", "web1", None if minute % 2 else "web1 is full")
            sim.advance("1m")
        assert told(hook) == ["web1 is full", "Recovered. It was: web1 is full", "web1 is full"]
        sim.advance("1h")
        assert told(hook) == ["Recovered. It was: web1 is full"]


def test_failed_one_offs_recover_when_they_are_put_right_but_not_when_they_grow_old(hook, database):
    app = breakable()
    with Simulation(app, "2027-03-01", alerts=(f"json://{hook.address}/",), database_url=database.url) as sim:
        app.enqueue("job")
        for _ in range(3):
            sim.advance("10h")
        assert len(told(hook)) == 1
        app.enqueue("job")
        sim.tick()
        assert "within a day, and 1 before" in told(hook)[0]
        database.sql("DELETE FROM tick_task")
        sim.tick()
        assert told(hook)[0].startswith("Recovered")


def test_the_first_tick_after_a_break_does_not_call_overdue_what_it_is_about_to_run(hook):
    app = breakable(every="5m")
    app.broken = False
    with Simulation(app, "2027-03-01", alerts=(f"json://{hook.address}/",)) as sim:
        sim.jump("3h")
        check_in.check_in(app.open().db, "test", "alerts", "test", None)
        notify.alerter(app.open(), pytest.fail)()
        assert told(hook) == [] and [problem.kind for problem in app.admin.status().problems] == ["overdue"]


@pytest.mark.databases("sqlite", "postgresql")
def test_alerts_take_no_more_memory_for_tasks_with_large_parameters(app, database, hook):
    app.configure(alerts=[f"json://{hook.address}/"])
    app.init()
    insert = "INSERT INTO tick_task (name, action, params, every_seconds, streak, next_run_at) VALUES"
    for number in range(20):
        values = f"('t{number}', 'job', :params, {number % 2 * 3600 or 'NULL'}, 1, '2099-01-01 00:00:00')"
        database.sql(f"{insert} {values}", params=json.dumps({"text": "x" * 1_000_000}))
    notify.alerter(app.open(), pytest.fail)()
    assert len(told(hook)[0].splitlines()) == 10
    tracemalloc.start()
    try:
        notify.alerter(app.open(), pytest.fail)()
        assert tracemalloc.get_traced_memory()[1] < 900_000
    finally:
        tracemalloc.stop()


def test_an_overlong_run_shows_in_status_and_is_told(lite, hook):
    lite.configure(alerts=[f"json://{hook.address}/"])
    lite.tick("add", "long", "--every", "1h", "--warn-after", "1ms", "--", "until [ -e go ]; do sleep .1; done")
    owner = lite.start("run")
    wait_for(lite.runs)
    assert "long is overlong" in lite.tick("status", check=1).stdout
    lite.tick("run")
    (lite.path / "go").touch()
    owner.wait()
    assert [message.split()[0] for message in told(hook)] == ["long", "Recovered."]


def test_the_heartbeat_follows_healthy_ticks_only(lite, hook):
    lite.configure(heartbeat_url=f"http://{hook.address}/beat")
    lite.tick("init")
    lite.tick("run")
    lite.tick("add", "bad", "--at", "now", "--", "false")
    lite.tick("run", check=1)
    assert [path for _, path, _, _ in hook.requests] == ["/beat"]
