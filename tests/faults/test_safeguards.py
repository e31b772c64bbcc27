"""Races brought about step by step, with a safeguard in place and then cut out, to show that the checker notices."""

import contextlib
import os
import signal
import threading
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from tests.faults.campaign import databases, evidence, sabotage
from tests.faults.campaign.checker import check
from tests.faults.campaign.fleet import Fleet, children
from tests.faults.campaign.jobs import RELEASE, STAGED, make_app
from tests.support.servers import wait_for


class Stage(Fleet):
    """One due task, and ticks that start when the test says so."""

    def __init__(self, folder, database, cut, task, lease):
        own = databases.of(database.kind, database.url, database.server)
        super().__init__(folder, own, cut, APP="tests.faults.campaign.jobs:staged", LEASE=lease)
        with contextlib.closing(make_app(STAGED, database.url)) as app:
            app.admin.sync()
        database.sql("UPDATE tick_task SET mode = 'paused' WHERE name <> :task", task=task)
        self.owed = evidence.task_rows(database.engine)

    def tick(self, number):
        return self.start(self.hosts[number], "--once")

    def executions(self):
        return evidence.read_ledger(self.folder)

    def broken_rules(self, *ticks):
        (self.folder / RELEASE).touch()
        for tick in ticks:
            tick.wait(120)
        engine = self.database.engine
        found = evidence.gather(engine, self.folder, STAGED, self.owed, datetime(2000, 1, 1, tzinfo=UTC))
        assert self.crashes() == []
        return {rule for rule, _ in check(replace(found, entries=evidence.rows(engine, databases.entry)))}


@pytest.mark.databases("postgresql")
@pytest.mark.parametrize(("cut", "broken"), [(None, None), ("marks", "entries"), ("token", "repeat")])
def test_a_run_that_lost_its_claim_can_neither_commit_nor_be_recorded(database, tmp_path, cut, broken):
    with Stage(tmp_path, database, cut, "closing", lease="10m") as stage:
        first = stage.tick(0)
        wait_for(lambda: stage.executions() and database.sql("SELECT id FROM tick_run"), 120)
        # No fault of the campaign lets a run outlive its claim. A virtual machine that was paused would.
        database.sql("UPDATE tick_task SET token = 'dead' WHERE token IS NOT NULL")
        database.sql(
            "INSERT INTO tick_lease (token, host, started_by, seconds, expires_at, dead)"
            " VALUES ('dead', 'ash', 'cron', 1, '2000-01-01', 1)"
        )
        second = stage.tick(1)
        wait_for(lambda: len(stage.executions()) == 2, 120)
        rules = stage.broken_rules(first, second)
        assert broken in rules if cut else rules <= {"overlap"}


@pytest.mark.databases("myisam")
@pytest.mark.parametrize("cut", [None, "reread"])
def test_a_tick_that_is_held_up_before_its_lock_does_not_repeat_the_slot(database, tmp_path, cut):
    arrived, proceed = threading.Event(), threading.Event()

    def hold_back(request):
        if b"INSERT INTO tick_lock" in request:
            arrived.set()
            proceed.wait(120)

    with Stage(tmp_path, database, cut, "yearly", lease="10m") as stage:
        stage.hosts[0].proxies[0].on_request = hold_back
        first = stage.tick(0)
        assert arrived.wait(120)
        stage.tick(1).wait(120)
        proceed.set()
        rules = stage.broken_rules(first)
        assert "early" in rules if cut else not rules
        assert len(stage.executions()) == (2 if cut else 1)


@pytest.mark.databases("postgresql")
@pytest.mark.parametrize("cut", [None, "kill_timer"])
def test_the_run_of_a_frozen_tick_and_guardian_ends_before_its_successor_starts(database, tmp_path, cut):
    with Stage(tmp_path, database, cut, "closing", lease="3s") as stage:
        first = stage.tick(0)
        wait_for(stage.executions, 120)
        frozen = [first.pid, *children(first.pid)]
        for pid in frozen:
            os.kill(pid, signal.SIGSTOP)
        stage.hosts[1].next_tick = {"TICK_LEASE": "10m"}
        second = stage.start(stage.hosts[1], "--stay")
        wait_for(lambda: len(runs := stage.executions()) == 2 and (not cut or runs[0].last > runs[1].first), 120)
        for pid in frozen:
            os.kill(pid, signal.SIGKILL)
        (tmp_path / RELEASE).touch()
        wait_for(lambda: stage.executions()[-1].ended, 120)
        second.terminate()
        assert stage.broken_rules(first, second) == ({"overlap"} if cut else set())


@pytest.mark.parametrize("name", sabotage.CUTS)
def test_each_sabotage_still_applies_to_the_source(name):
    assert sabotage.changed_files(name)
