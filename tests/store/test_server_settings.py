"""Servers that are set up in ordinary ways, but not as tick's own tests would have them."""

import json
import uuid
from contextlib import closing
from datetime import UTC, datetime
from urllib.parse import quote

import pytest
import sqlalchemy as sa

from tests.conftest import opened
from tests.faults.test_outages import account
from tests.support.servers import PASSWORD, USER, PostgreSQL
from tick import Tick
from tick.cli.doctor import checks
from tick.errors import Unavailable
from tick.store.opening import TABLES

POSTGRESQL = pytest.mark.databases("postgresql")


def doctor(app):
    return [(f.level, f.message) for f in checks.of_database(app.admin) if f.check == "database"][1:]


def assert_works(url):
    with closing(Tick(url, timezone="UTC", allow_commands=True)) as app:
        app.task(name="job")(lambda number: None)
        app.enqueue_many("job", [{"number": 1}, {"number": 2}])
        app.enqueue("job", {"number": 3}, name="later", at="2999-03-04 05:06")
        app.enqueue("sql", {"sql": "SELECT CURRENT_TIMESTAMP"})
        assert app.run(once=True).counts == {"ok": 3}
        assert app.admin.task("later").next_run_at == datetime(2999, 3, 4, 5, 6, tzinfo=UTC)
        return doctor(app)


@POSTGRESQL
@pytest.mark.parametrize("encoding", ["LATIN1", "WIN1251", "EUC_JP", "SQL_ASCII"])
def test_any_text_survives_an_encoding_that_lacks_its_characters(database, encoding):
    name, text = f"db_{uuid.uuid4().hex[:12]}", "é € ж 日本 😀"
    database.server.admin(f"CREATE DATABASE {name} ENCODING '{encoding}' TEMPLATE template0")
    url = database.server.url(name)
    with closing(Tick(url)) as app, opened("postgresql", f"{url}?client_encoding=utf8") as plain:

        @app.task()
        def echo(value, fail=False):
            print(value)
            if fail:
                raise ValueError(value)
            return value

        app.schedule(f"nightly {text}", echo, {"value": text}, cron="0 3 * * *", description=text)
        tricky = f"\\{text} \\u65e5"
        app.enqueue_many(echo, [{"value": tricky}, {"value": text, "fail": True}])
        assert app.run(once=True).counts == {"ok": 1, "failed": 1}
        runs = {run.status: run for run in app.admin.runs()}
        assert json.loads(runs["ok"].result) == tricky
        assert text in runs["failed"].error and runs["failed"].output == f"{text}\n"
        assert json.loads(plain.sql("SELECT result FROM tick_run WHERE status = 'ok'")[0][0]) == tricky
        synced = app.admin.sync()
        assert not any(vars(synced).values()) and app.admin.task(f"nightly {text}").description == text
        assert any(encoding in message for _, message in doctor(app)) == (encoding != "SQL_ASCII")
    database.server.drop_database(url)


@POSTGRESQL
def test_row_level_security_works_with_policies_and_is_named_without(app, database):
    url = account(database)
    app.init()
    for table in TABLES:
        database.sql(f"ALTER TABLE {table} ENABLE ROW LEVEL SECURITY")
    with pytest.raises(Unavailable, match="row-level security"):
        Tick(url).init()
    for table in TABLES.keys() - {"tick_task"}:
        database.sql(f"CREATE POLICY everything ON {table} USING (true)")
    with closing(Tick(url)) as limited:
        assert doctor(limited) == [("problem", "this role lacks SELECT, INSERT, UPDATE, DELETE on tick_task")]
    database.sql(f"CREATE POLICY everything ON tick_task TO {sa.make_url(url).username} USING (true)")
    ((level, message),) = assert_works(url)
    assert level == "ok" and "row-level security" in message


@pytest.mark.databases("postgresql", "pgbouncer")
def test_unusual_styles_and_defaults_change_nothing(database):
    name = sa.make_url(database.url).database
    for setting in (
        "DateStyle = 'SQL, DMY'",
        "IntervalStyle = sql_standard",
        "standard_conforming_strings = off",
        "default_transaction_isolation = serializable",
        "synchronous_commit = off",
    ):
        database.server.admin(f"ALTER DATABASE {name} SET {setting}")
    ((level, message),) = assert_works(database.url)
    assert level == "warning" and "synchronous_commit" in message


class WithSocket(PostgreSQL):
    def _command(self):
        return [*super()._command(), f"--unix_socket_directories={self.folder}"]


@POSTGRESQL
def test_a_host_may_be_the_folder_of_a_socket(database):
    with WithSocket() as server:
        assert (
            assert_works(f"postgresql://{USER}:{PASSWORD}@{quote(str(server.folder), '')}:{server.port}/postgres") == []
        )


@pytest.mark.databases("mariadb")
@pytest.mark.parametrize("option", ["ssl-mode=verify_identity", "ssl-mode=REQUIRED", "ssl_verify_cert=true"])
def test_a_server_without_tls_is_refused_when_the_url_asks_for_it(database, option):
    with pytest.raises(Unavailable, match="SSL is required"):
        Tick(f"{database.url}?{option}").init()


@pytest.mark.databases("mariadb", "mysql")
def test_doctor_notices_a_table_in_another_collation(app, database):
    assert assert_works(database.url) == []
    database.sql("ALTER TABLE tick_run CONVERT TO CHARACTER SET latin1")
    ((level, message),) = doctor(app)
    assert level == "warning" and message.startswith("tick_run: the collation")
