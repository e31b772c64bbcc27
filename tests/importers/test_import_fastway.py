"""`tick import fastway`, from a source on each kind of server."""

import json
from datetime import UTC, datetime

import pytest

from tests.conftest import opened

TABLES = (
    """CREATE TABLE system_scheduler (id INTEGER PRIMARY KEY, task_name VARCHAR(100), plugin_name VARCHAR(100),
    description TEXT, category VARCHAR(50), schedule_type VARCHAR(20), interval_seconds INTEGER, cron_expr VARCHAR(100),
    enabled BOOLEAN, last_run TIMESTAMP NULL, next_run TIMESTAMP NULL, last_result VARCHAR(20), last_error TEXT,
    run_count INTEGER, fail_count INTEGER, user_modified BOOLEAN, created_at TIMESTAMP NULL)""",
    """CREATE TABLE scheduler_log (task_name VARCHAR(100), plugin_name VARCHAR(100), started_at TIMESTAMP NULL,
    finished_at TIMESTAMP NULL, duration_ms INTEGER, result VARCHAR(20), error_message TEXT, output TEXT)""",
)
ROWS = (
    """INSERT INTO system_scheduler VALUES
    (1, 'cleanup', 'system', 'Tidies up', 'care', 'interval', 3600, NULL, TRUE, '2024-03-01 10:00:00',
        '2024-03-01 11:00:02', 'success', NULL, 40, 2, FALSE, NULL),
    (2, 'digest', 'blog', 'Résumé', NULL, 'cron', 0, '0 3 1 1 *', TRUE, '2024-01-01 02:00:00',
        '2035-01-01 02:00:00', 'error', 'no route', 7, 1, TRUE, NULL),
    (3, 'ping', 'blog', NULL, NULL, 'interval', 60, '', FALSE, NULL,
        '2024-01-01 00:00:00', NULL, NULL, 0, 0, FALSE, NULL),
    (4, 'feeds', 'blog', NULL, NULL, 'interval', 900, NULL, TRUE, '2024-03-01 10:00:00',
        NULL, 'running', NULL, NULL, NULL, TRUE, NULL)""",
    """INSERT INTO scheduler_log VALUES
    ('cleanup', 'system', '2024-03-01 10:00:00', '2024-03-01 10:00:02', 1500, 'success', NULL, 'tidied 100%'),
    ('digest', 'blog', '2024-01-01 02:00:00', '2024-01-01 02:00:03', NULL, 'error', 'no route', NULL),
    ('feeds', 'blog', '2024-03-01 10:00:01', NULL, NULL, 'running', NULL, NULL)""",
)
APP = """
from tick import Plugin

blog = Plugin("blog")
app.task(name="cleanup", every="2h")(lambda: note("cleanup"))
blog.task(name="digest", every="1d")(lambda: note("digest"))
blog.task(name="ping", every="1m")(lambda: note("ping"))
blog.task(name="feeds", cron="@daily")(lambda: note("feeds"))
app.include(blog)
"""


def fill(database):
    for statement in (*TABLES, *ROWS):
        database.sql(statement)
    return database


@pytest.fixture
def source(tmp_path):
    with opened("sqlite", f"sqlite:///{tmp_path}/fast way.db") as database:
        yield fill(database)


def move(site, source, *flags, **how):
    return site.tick("import", "fastway", source.url, "--tz", "europe/paris", *flags, **how)


def by_name(site, *keys):
    return {task["name"]: tuple(task[key] for key in keys) for task in site.json("ls")}


def test_tasks_counts_and_history_come_over_once(site):
    source = fill(site.database)  # tick's tables may live beside Fastway's
    before = source.sql("SELECT * FROM system_scheduler ORDER BY id")
    assert "4 tasks and 3 runs" in move(site, source, env={"TZ": "Asia/Tokyo"}).stdout
    assert "0 tasks and 0 runs" in move(site, source).stdout
    assert source.sql("SELECT * FROM system_scheduler ORDER BY id") == before
    assert by_name(site, "action", "plugin", "every_seconds", "after_finish", "cron", "mode") == {
        "cleanup": ("cleanup", None, 3600, True, None, "auto"),
        "blog.digest": ("blog.digest", "blog", None, False, "0 3 1 1 *", "auto"),
        "blog.ping": ("blog.ping", "blog", 60, True, None, "disabled"),
        "blog.feeds": ("blog.feeds", "blog", 900, True, None, "auto"),
    }
    keys = ("description", "timezone", "run_count", "fail_count", "last_status", "last_error", "next_run_at")
    digest = ("Résumé", "Europe/Paris", 7, 1, "failed", "no route", "2035-01-01T02:00:00+00:00")
    assert by_name(site, *keys)["blog.digest"] == digest
    log = site.json("log")
    assert [(run["task"], run["status"], run["duration"], run["output"], run["error"]) for run in log] == [
        ("blog.feeds", "lost", None, "", None),
        ("cleanup", "ok", 1.5, "tidied 100%", None),
        ("blog.digest", "failed", 3.0, "", "no route"),
    ]
    assert datetime.fromisoformat(log[1]["started_at"]) == datetime(2024, 3, 1, 10, tzinfo=UTC)


def test_tasks_run_once_a_plugin_registers_their_names(lite, source):
    move(lite, source)
    lite.tick("run", "--once", check=None)
    assert by_name(lite, "run_count")["cleanup"] == (40,)
    lite.write_app(APP.replace(', every="2h"', "").replace(', cron="@daily"', "").replace(', every="1d"', ""))
    lite.tick("run", "--once")
    assert sorted(lite.ledger()) == ["cleanup", "feeds"]
    assert by_name(lite, "run_count", "every_seconds")["cleanup"] == (41, 3600)


@pytest.mark.parametrize("app_first", [False, True])
def test_declared_schedules_win_except_where_a_person_chose(lite, source, app_first):
    if not app_first:
        move(lite, source)
    lite.write_app(APP)
    lite.tick("sync")
    move(lite, source)
    move(lite, source)
    lite.write_app(APP.replace("2h", "3h"))
    lite.tick("sync")
    assert by_name(lite, "every_seconds", "cron", "mode", "run_count") == {
        "cleanup": (10800, None, "auto", 40),
        "blog.digest": (None, "0 3 1 1 *", "auto", 7),
        "blog.ping": (60, None, "disabled", 0),
        "blog.feeds": (900, None, "auto", 0),
    }
    assert by_name(lite, "timezone")["blog.digest"] == ("Europe/Paris",)
    assert len(lite.runs()) == 3
    assert json.loads(lite.tick("edit", "blog.feeds", "--reset", "--json").stdout)["cron"] == "@daily"


def test_bad_rows_are_named_and_nothing_is_imported(lite, source):
    source.sql("UPDATE system_scheduler SET cron_expr = '0 25 * * *' WHERE id = 2")
    source.sql("UPDATE system_scheduler SET last_run = '03/01/24' WHERE id = 4")
    lite.tick("init")
    error = move(lite, source, check=2).stderr
    assert "id 2 ('digest'): cron: hour 25" in error
    assert "id 4 ('feeds'): last_run '03/01/24'" in error
    assert lite.json("ls") == []


def test_a_dry_run_writes_nothing(lite, source):
    lite.tick("init")
    assert "Would import 4 tasks and 3 runs" in move(lite, source, "--dry-run").stdout
    assert (lite.json("ls"), lite.runs()) == ([], [])


def test_a_missing_source_is_not_created_and_a_foreign_one_is_refused(lite):
    assert "no SQLite file" in lite.tick("import", "fastway", "typo.db", "--tz", "UTC", check=2).stderr
    assert not (lite.path / "typo.db").exists()
    lite.tick("init")
    assert "not a Fastway database" in move(lite, lite.database, check=2).stderr
