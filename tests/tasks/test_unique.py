"""`unique_for`, and what enqueueing does to a name that has been used before."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from threading import Barrier

import pytest

from tick.errors import Conflict, Invalid, NotFound


@pytest.mark.databases("sqlite", "postgresql", "mariadb", "myisam", "mysql", "mysql57", "pgbouncer")
def test_a_name_is_enqueued_once_within_its_time_whatever_has_become_of_it(app, database):
    @app.task(unique_for="1h")
    def remind(n: int):
        return n

    db, now = app.open().db, app.admin.now()
    assert (
        remind.using(name="remind:7").enqueue(1) == remind.using(name="remind:7", delay="1d").enqueue(2) == "remind:7"
    )
    app.enqueue("other", name="remind:7")
    assert app.admin.trigger("remind:7").result == "1"
    database.sql("DELETE FROM tick_run")
    db.clock = lambda: now + timedelta(minutes=59)
    remind.using(name="remind:7").enqueue(3)
    assert app.admin.count() == 0
    db.clock = lambda: now + timedelta(minutes=61)
    remind.using(name="remind:7").enqueue(4)
    remind.using(name="remind:7").enqueue(5)
    remind.using(name="REMIND:7").enqueue(6)
    assert sorted(task.params for task in app.admin.tasks()) == ['{"n":4}', '{"n":6}']


@pytest.mark.parametrize("expired", [False, True])
def test_of_those_who_race_for_a_name_one_wins(app, database, expired):
    names, barrier = [f"job:{n}" for n in range(10)], Barrier(4)
    app.init()
    for name in names if expired else ():
        database.sql(
            "INSERT INTO tick_key (kind, name, expires_at) VALUES ('unique', :n, '2020-01-01 00:00:00')", n=name
        )

    def enqueue(number):
        for name in names:
            barrier.wait(60)
            if number % 2 and database.kind != "myisam":
                with database.engine.begin() as connection:
                    app.enqueue("ping", name=name, unique_for="1h", connection=connection)
            else:
                app.enqueue("ping", name=name, unique_for="1h")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(enqueue, range(4)))
    assert [task.version for task in app.admin.tasks()] == [0] * len(names)


@pytest.mark.databases("sqlite", "myisam")
def test_a_refused_enqueue_does_not_use_up_its_name(app):
    for call in (lambda: app.enqueue("ping", unique_for="1h"), lambda: app.enqueue_many("ping", [{}], unique_for=5)):
        with pytest.raises(Invalid, match="give name="):
            call()
    app.admin.add({"name": "job", "action": "ping", "cron": "@daily"})
    with pytest.raises(Conflict):
        app.enqueue("ping", name="job", unique_for="1h")
    app.admin.remove("job")
    assert app.result(app.enqueue("ping", name="job", unique_for="1h")).status == "waiting"


def test_a_name_whose_task_failed_or_was_removed_starts_afresh(app, database):
    stale = "checkpoints = '{}', losses = 2, retry_of = 5, operator = 'ann', streak = 3, attempts = 2, retried = 2"
    for hold, more in (
        ("failed", ""),
        ("set_aside", ", problem = 'no'"),
        ("removed", ", token = 't', cron = '@daily'"),
    ):
        app.enqueue("old", {"n": 1}, name=hold, priority=5, retries=3)
        database.sql(
            f"UPDATE tick_task SET hold = :hold, held_since = next_run_at, {stale}{more} WHERE name = :hold", hold=hold
        )
        if hold == "removed":
            with pytest.raises(NotFound):
                app.wake(hold)
        app.enqueue("new", name=hold)
        task = app.admin.task(hold)
        left = (
            "params options cron hold held_since problem checkpoints losses retry_of operator streak attempts priority"
        )
        assert [column for column in left.split() if getattr(task, column)] == []
        assert (task.action, task.moved) == ("new", hold == "removed")
