"""The crontab line of `tick install` and `tick add`, run as cron would run it."""

import stat
from pathlib import Path

import pytest
import sqlalchemy as sa

from tests.support import crontabs
from tests.support.crontabs import run_as_cron
from tests.support.site import Site

spool = crontabs.spool

APP = "@app.task()\ndef hello(): note('hello')"


def reaches(site, line, tmp_path):
    """The hosts that ran the site's one due task, once cron has run the line."""
    done = run_as_cron(line, tmp_path)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert site.ledger() == ["hello"]
    return [run["host"] for run in site.runs()]


@pytest.mark.parametrize("way", ["file", "options", "variables", "env_file", "python_path"])
def test_the_line_reaches_the_same_database_app_and_host(lite, tmp_path, way):
    with Site(tmp_path / "it's 100% a\\%b\\\\ $é", lite.database) as site:
        site.write_app(APP)
        given = {"TICK_DATABASE_URL": lite.database.url, "TICK_APP": "tasks:app", "TICK_HOST": "Web1"}
        flags, env = [], {}
        if way == "file":
            site.configure(host="web1")
        else:
            (site.path / "tick.toml").unlink()
        if way == "options":
            flags, env = ["--database-url", lite.database.url, "--app", "tasks:app"], {"TICK_HOST": "web1"}
        elif way == "variables":
            env = given
        elif way == "env_file":
            (site.path / "vars").write_text("".join(f"{name}={value}\n" for name, value in given.items()))
            env = {"TICK_ENV_FILE": "vars"}
        elif way == "python_path":
            (site.path / "src").mkdir()
            (site.path / "tasks.py").rename(site.path / "src/tasks.py")
            env = given | {"PYTHONPATH": "src"}
        added = site.tick("add", "one", "--at", "now", "--action", "hello", *flags, env=env).stdout
        line = site.tick("install", *flags, env=env).stdout
        assert line in added
        assert r"100\% a" in line
        assert reaches(site, line, tmp_path) == ["web1"]


def test_the_default_database_is_reached_from_another_home(lite, tmp_path):
    (lite.path / "tick.toml").unlink()
    assert "no database yet" in lite.tick("install").stderr
    lite.tick("add", "one", "--at", "now", "--", "touch done")
    assert run_as_cron(lite.tick("install").stdout, tmp_path).returncode == 0
    assert (lite.path / "done").exists()


@pytest.mark.databases("postgresql", "mariadb")
@pytest.mark.parametrize("way", ["variable", "option"])
def test_a_secret_goes_to_a_private_file_and_never_on_the_line(site, spool, tmp_path, way):
    url = sa.make_url(site.database.url)
    # A server that trusts local users takes any password, but MariaDB then takes none.
    secret = url.password or ("s3cr'et" if site.database.kind == "postgresql" else None)
    text = url.set(password=secret).render_as_string(hide_password=False)
    site.write_app(APP)
    site.configure(database_url=None, host="web1")
    flags, env = (["--database-url", text], {}) if way == "option" else ([], {"TICK_DATABASE_URL": text})
    env |= {"TICK_ADMIN_PASSWORD": "s3cr-admin", "TICK_ALERTS": "syslog://?token=s3cr-token"}

    added = site.tick("add", "one", "--at", "now", "--action", "hello", *flags, env=env).stdout
    assert "tick install --write" in added
    line = site.tick("install", *flags, env=env).stdout
    assert run_as_cron(line, tmp_path).returncode != 0  # and does not tick some other database

    written = site.tick("install", "--write", *flags, env=env).stdout
    assert spool.read_text() == line
    for shown in (added, line, written):
        assert "s3cr" not in shown and (not secret or f":{secret}@" not in shown)
    (private,) = (Path.home() / ".config/tick").iterdir()
    assert stat.S_IMODE(private.stat().st_mode) == 0o600
    assert "s3cr-admin" not in private.read_text()
    assert reaches(site, line, tmp_path) == ["web1"]


def test_a_secret_that_a_file_holds_already_is_not_copied(lite):
    (lite.path / "secrets").write_text("TICK_ALERTS=syslog://?token=s3cret\n")
    lite.configure(env_file="secrets")
    done = lite.tick("install", "--write")
    assert done.stdout.endswith(f"run --config {lite.path}/tick.toml\n")
    assert not list(Path.home().iterdir())


def test_writing_adds_one_line_once_and_touches_no_other(lite, spool):
    line = lite.tick("install").stdout.encode()
    assert not spool.exists()
    spool.write_bytes(before := b"# caf\xe9\r\n\n5 * * * *\tdate +\\%F  \n# " + line + b"* * * * * /old/tick run")
    assert "line 5 starts a tick too" in lite.tick("install", "--write").stderr
    assert "already" in lite.tick("install", "--write").stdout
    assert spool.read_bytes() == before + b"\n" + line


def test_the_line_goes_above_variables_that_would_mislead_it(lite, spool):
    spool.write_text("A=1\nTICK_DATABASE_URL=other.db\n@daily x\n")
    lite.tick("install", "--write")
    assert spool.read_text() == f"A=1\n{lite.tick('install').stdout}TICK_DATABASE_URL=other.db\n@daily x\n"


def test_a_crontab_that_cannot_be_read_is_not_overwritten(lite, spool):
    spool.write_text("@daily precious\n")
    spool.with_name("broken").touch()
    assert "cannot open the spool" in lite.tick("install", "--write", check=3).stderr
    assert spool.read_text() == "@daily precious\n"
    assert "install cron" in lite.tick("install", "--write", env={"PATH": lite.path}, check=3).stderr
