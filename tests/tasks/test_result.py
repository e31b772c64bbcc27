"""What a page that polls is told, and what a wake or a cancel does to that."""

import asyncio
from decimal import Decimal

import pytest

from tests.support.site import wait_for
from tick import Fail
from tick.errors import NotFound


def summary(result):
    return result.status, result.value, result.error, result.attempts


def test_a_result_follows_its_task_from_waiting_to_its_value(site, app):
    site.write_app("""
        from decimal import Decimal

        @app.task(retries=1, retry_delay="1h")
        def report(total: Decimal):
            if current().attempt == 1:
                raise OSError("not yet")
            current().progress(1, 2, "adding")
            while not Path("go").exists():
                time.sleep(0.02)
            return {"total": total * 2}
    """)
    name = app.enqueue("report", {"total": "9.90"})
    assert summary(app.result(name)) == ("waiting", None, None, 0)
    site.tick("run")
    assert summary(app.result(name)) == ("waiting", None, "OSError: not yet", 1)
    app.wake(name)
    process = site.start("run")
    wait_for(lambda: app.result(name).progress)
    running = app.result(name)
    assert (running.status, running.attempts, running.done) == ("running", 2, False)
    assert running.progress == {"done": 1, "total": 2, "message": "adding"}
    (site.path / "go").touch()
    assert process.wait() == 0
    assert summary(asyncio.run(app.aresult(name))) == ("ok", {"total": "19.80"}, None, 2)
    app.enqueue("report", {"total": "1"}, name=name)
    assert summary(app.result(name)) == ("waiting", None, None, 0)


@pytest.mark.databases("sqlite")
def test_every_end_is_told(app, database):
    @app.task(retries=3)
    def book(amount: Decimal):
        raise Fail("out of stock")

    @app.task()
    def huge():
        return "x" * 100_000

    app.task(name="nightly", cron="0 0 29 2 *")(lambda: 7)
    failed, large = book.enqueue(Decimal(1)), huge.enqueue()
    withdrawn = huge.using(delay="1h").enqueue()
    app.cancel(withdrawn)
    app.run()
    assert summary(app.result(withdrawn)) == ("cancelled", None, "cancelled before it started", 0)
    assert app.result(large).status == "ok" and "too large" in app.result(large).error
    assert summary(app.result(failed)) == ("failed", None, "out of stock", 1)

    original = app.admin.task(failed), next(run.id for run in app.admin.runs() if run.task == failed)
    app.wake(failed)
    app.wake("nightly")
    assert app.result(failed).status == app.result("nightly").status == "waiting"
    assert (app.admin.task(failed).slot, app.admin.task(failed).retry_of) == (original[0].slot, original[1])
    app.run()
    assert summary(app.result("nightly")) == ("ok", 7, None, 1)

    database.sql("DELETE FROM tick_run")
    assert summary(app.result(failed))[:3] == ("failed", None, "out of stock")
    assert app.cancel(failed) is False
    for name in (failed, large, "\0", "", None):
        with pytest.raises(NotFound):
            app.result(name)


@pytest.mark.databases("sqlite")
def test_a_cancel_also_withdraws_the_run_that_was_to_follow(site, app):
    site.write_app("""
        @app.task()
        def job():
            note("started")
            time.sleep(600)
    """)
    app.enqueue("job", name="job")
    process = site.start("run")
    wait_for(lambda: site.ledger() and app.result("job").status == "running")
    app.enqueue("job", name="job")
    assert app.cancel("job") is True
    process.wait()
    assert site.ledger() == ["started"] and app.result("job").status == "cancelled"
