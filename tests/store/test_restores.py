"""tick does not take a half-restored database, or a mistyped file, for a new one."""

import subprocess
from contextlib import closing

import pytest

from tick import Tick
from tick.errors import Unavailable


@pytest.mark.databases("postgresql")
def test_a_tick_between_the_sections_of_a_restore_spoils_nothing(app, database, tmp_path):
    app.enqueue("command", {"command": "true"})
    dump, server = tmp_path / "dump", database.server
    subprocess.run([server.program.with_name("pg_dump"), "-Fc", "-f", dump, database.url], check=True)
    url = server.create_database()
    with closing(Tick(url, allow_commands=True)) as restored:
        for section in ("pre-data", "data", "post-data"):
            if section != "pre-data":
                with pytest.raises(Unavailable, match=r"without their keys.*restore"):
                    restored.run()
            restore = [server.program.with_name("pg_restore"), "--exit-on-error", "--section", section, "-d", url, dump]
            subprocess.run(restore, check=True)
        assert restored.run().counts == {"ok": 1}
    server.drop_database(url)


def test_tables_without_their_version_or_their_fellows_are_refused_until_that_is_mended(app, database):
    app.enqueue("job", name="kept")
    app.close()
    database.sql("DELETE FROM tick_meta")
    with pytest.raises(Unavailable, match=r"no version.*\('version', '0'\)"):
        app.init()
    assert database.sql("SELECT * FROM tick_meta") == []
    database.sql("INSERT INTO tick_meta (name, value) VALUES ('version', '0')")
    app.init()
    app.close()

    database.sql("DROP TABLE tick_lease")
    with pytest.raises(Unavailable, match=r"lacks some of tick's tables \(tick_lease\)"):
        app.run()
    database.sql("UPDATE tick_meta SET value = '0' WHERE name = 'version'")
    assert app.admin.task("kept").action == "job"
    app.close()

    database.sql("DROP TABLE tick_meta")
    with pytest.raises(Unavailable, match="no tick_meta"):
        app.run()


def test_a_table_that_was_copied_without_its_keys_is_refused(app, database):
    app.init()
    app.close()
    database.sql("CREATE TABLE copied AS SELECT * FROM tick_lock")
    database.sql("DROP TABLE tick_lock")
    database.sql("ALTER TABLE copied RENAME TO tick_lock")
    with pytest.raises(Unavailable, match=r"without their keys \(tick_lock\)"):
        app.run()


def test_without_an_app_a_mistyped_file_is_not_created(lite):
    for command, env in ((["run", "--database-url", "tikc.db"], {}), (["ls"], {"TICK_DATABASE_URL": "tikc.db"})):
        done = lite.tick(*command, env=env, check=None)
        assert done.returncode and "tikc.db does not exist" in done.stderr and "tick init" in done.stderr
    assert not (lite.path / "tikc.db").exists()
    lite.tick("init", "--database-url", "tikc.db")
    lite.tick("run", "--database-url", "tikc.db")
