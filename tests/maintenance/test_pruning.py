"""Pruning of what is not history: failed one-offs, keys, rates and hosts."""

from datetime import timedelta

import pytest

from tests.maintenance.tables import insert, insert_failed
from tick import Tick
from tick.store import tables


@pytest.fixture
def app():
    return Tick(name="pruning")


def names(database, table):
    return sorted(name for (name,) in database.sql(f"SELECT name FROM {table}"))


def insert_old_and_new(sim, database):
    for name, days in (("old", 91), ("new", 89)):
        at = sim.now - timedelta(days=days)
        insert_failed(database, 1, at, name=name)
        insert(database, tables.task, name=f"paused-{name}", action="a", mode="paused", next_run_at=at)
        insert(database, tables.key, kind="unique", name=name, expires_at=at + timedelta(days=90))
        insert(database, tables.rate, name=name, next_start=int(at.timestamp() + 89 * 86400) * 10**6)


def test_failed_one_offs_keys_and_rates_go_when_they_are_old(sim, database):
    insert_old_and_new(sim, database)
    insert(database, tables.key, kind="request", name="old", expires_at=sim.now + timedelta(days=1))
    sim.advance("1h")
    assert names(database, "tick_task") == ["new", "paused-new", "paused-old"]
    assert names(database, "tick_key") == ["new", "old"]
    assert names(database, "tick_rate") == ["new"]


@pytest.mark.databases("sqlite")
def test_hosts_are_forgotten_though_no_host_ever_ticks_twice(sim, database):
    for day in range(9):
        database.sql("UPDATE tick_host SET host = :pod WHERE host = 'test'", pod=f"pod-{day}")
        sim.jump("25h")
        sim.tick()
    assert len(database.sql("SELECT host FROM tick_host")) == 7


@pytest.mark.databases("postgresql", "mariadb")
def test_a_row_that_cannot_be_deleted_is_a_problem_and_the_rest_is_pruned(app, sim, database):
    insert_old_and_new(sim, database)
    database.sql("CREATE TABLE invoice (task BIGINT, FOREIGN KEY (task) REFERENCES tick_task (id))")
    database.sql("INSERT INTO invoice SELECT id FROM tick_task WHERE name = 'old'")
    sim.tick()
    assert names(database, "tick_key") == ["new"]
    assert [problem.kind for problem in app.admin.status().problems if problem.serious] == ["pruning"]
