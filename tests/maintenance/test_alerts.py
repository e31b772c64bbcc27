"""Alerts and the heartbeat, delivered to local servers."""

import pytest
from aiosmtpd.controller import Controller

from tests.support.peers import told
from tests.support.servers import free_port
from tests.support.site import wait_for
from tick import Tick, TickError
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
    assert failed == "1 one-off of job failed for good within a day; the last is run 2"
    assert overdue == "pinned is overdue by 11m: it runs only on gone, where no tick has come lately"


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
    lite.tick("run")
    lite.tick("add", "bad", "--at", "now", "--", "false")
    lite.tick("run", check=1)
    assert [path for _, path, _, _ in hook.requests] == ["/beat"]
