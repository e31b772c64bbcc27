"""The examples in the README and the manual run."""

import re
import shutil
import sqlite3
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from tests.conftest import opened
from tests.importers.test_import_fastway import fill
from tests.support import crontabs
from tests.support.django_settings import database_settings
from tests.support.manual import ROOT, blocks, local, run
from tests.support.peers import web_server
from tests.support.site import tool
from tick.actions.command import DEFAULT_PATH
from tick.cli.group import commands
from tick.config.options import OPTIONS
from tick.config.settings import load_settings

spool = crontabs.spool

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]

DJANGO_TESTS = """
from django.test import TestCase
import jobs
from tick.testing import Simulation

class Tests(TestCase):
    def test_with_nothing_special(self):
        jobs.sign_up("cy")
        jobs.app.enqueue(jobs.welcome, {"user_id": 1})

    def test_with_a_simulation(self):
        with Simulation(jobs.app) as sim:
            jobs.sign_up("di")
            assert [run.result for run in sim.advance(1)] == ['"Welcome, di"']
"""


@pytest.mark.parametrize("page", ["tasks", "workflows", "python", "cli", "alerts"])
def test_a_pages_examples_run(page):
    page = f"docs/{page}.md"
    Path("example.py").write_text("\n".join(blocks(page, "python")))
    run(sys.executable, "example.py")
    run("sh", "-ec", "\n".join(blocks(page, "sh")))
    database = Path.home() / ".local/share/tick/tick.db"
    with closing(sqlite3.connect(database)) as connection:
        connection.executescript("\n".join(blocks(page, "sql")))
        assert connection.execute("SELECT COUNT(*) FROM tick_task WHERE hold = 'invalid'").fetchone() == (0,)
    for settings in blocks(page, "toml"):
        Path("example.toml").write_text(settings)
        assert run("tick", "ls", "--config", "example.toml").startswith("NAME")


def test_the_readmes_first_task_and_app_run():
    first_task = blocks("README.md", "sh")[0].partition("pip install . && ")[2]
    assert "1 ok" in run("sh", "-c", first_task)
    Path("jobs.py").write_text(blocks("README.md", "python")[0])
    Path("tick.toml").write_text(blocks("README.md", "toml")[0])
    assert run("tick", "sync", "--database-url", "jobs.db") == "registered: backup, prune_sessions\n"


def test_the_testing_guides_example_passes():
    for name, source in zip(("jobs.py", "test_jobs.py"), blocks("docs/testing.md", "python"), strict=True):
        Path(name).write_text(source)
    assert "3 passed" in run(sys.executable, "-m", "pytest", "-q", env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})


def test_the_django_guide_quotes_the_shop():
    shop = {
        line.strip() for file in (ROOT / "docs/examples/shop").rglob("*.py") for line in file.read_text().split("\n")
    }
    quoted = [block for block in blocks("docs/django.md", "python") if re.search(r"\border\b", block)]
    assert len(quoted) == 3 and {line.strip() for block in quoted for line in block.split("\n")} <= shop


def test_the_example_settings_load():
    Path("tick.toml").write_text(blocks("docs/settings.md", "toml")[0])
    Path("secrets.env").touch()
    settings = load_settings()
    assert (settings.keep_runs, settings.databases) == (14 * 86400, {"stats": f"sqlite:///{Path.cwd()}/stats.db"})


def test_the_steps_that_install_the_crontab_line(spool):
    run("tick", "init")
    line = run("sh", "-ec", blocks("docs/deploying.md", "sh")[0]).splitlines()[0]
    assert spool.read_text() == f"{line}\n"


@pytest.mark.databases("postgresql")
def test_the_steps_of_moving_in(site, spool):
    spool.write_text("@daily echo mine\n")
    Path("system").write_text("@hourly nobody date\n")
    with opened("sqlite", f"sqlite:///{Path.cwd()}/fastway.db") as fastway:
        steps = "".join(blocks("docs/moving-in.md", "sh")).replace("/etc/crontab", "system")
        steps = local(steps, mysql=fill(fastway).url, postgresql=site.database.url)
    run("sh", "-ec", steps, env={"TICK_ALLOW_COMMANDS": "yes"})
    site.write_app(blocks("docs/moving-in.md", "python")[0])
    assert len(site.json("ls")) == 2 + 4
    site.tick("trigger", "blog.digest")


def test_the_manual_covers_every_option_and_command():
    tasks, cli = ((ROOT / "docs" / page).read_text() for page in ("tasks.md", "cli.md"))
    assert [name for name in OPTIONS if f"`{name}`" not in tasks] == []
    assert [name for name in commands.list_commands(None) if not re.search(rf"`{name}\b", cli)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", file.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


@pytest.mark.databases("sqlite", "postgresql")
@pytest.mark.parametrize("at_import", [False, True])
def test_the_django_recipe(site, at_import):
    settings = database_settings(site.database.url) | {"CONN_MAX_AGE": 60, "CONN_HEALTH_CHECKS": True}
    (site.path / "shop").mkdir()
    installed = ["django.contrib.auth", "django.contrib.contenttypes"]
    (site.path / "shop/settings.py").write_text(f"DATABASES = {{'default': {settings}}}\nINSTALLED_APPS = {installed}")
    extra = """
@app.task(every="1h")
def drop_own_connection():
    connection.ensure_connection()
    connection.connection.close()
"""
    extra += "set_up_django(); connection.ensure_connection()" * at_import
    (site.path / "jobs.py").write_text(
        blocks("docs/django.md", "python")[-1] + extra * (site.database.kind != "sqlite")
    )
    site.configure(app="jobs:app")
    site.tick("init")
    script = """
import contextlib, django.core.management, jobs
jobs.set_up_django()
django.core.management.call_command("migrate", verbosity=0)
for name in ("ada", "bo"):
    jobs.sign_up(name)
with contextlib.suppress(KeyError), jobs.transaction.atomic():
    jobs.sign_up("rolled back")
    raise KeyError
"""
    run(sys.executable, "-c", script, cwd=site.path)
    site.tick("run", "--workers", 2 if at_import else 1)
    assert sorted(run["result"] for run in site.runs() if run["action"] == "welcome") == [
        '"Welcome, ada"',
        '"Welcome, bo"',
    ]
    if not at_import:
        (site.path / "jobs.py").write_text(blocks("docs/django.md", "python")[-1])
        (site.path / "test_jobs.py").write_text(DJANGO_TESTS)
        run(sys.executable, "-m", "django", "test", "test_jobs", "--settings", "shop.settings", cwd=site.path)
        assert site.database.sql("SELECT name FROM tick_task WHERE action = 'welcome'") == []


@pytest.mark.databases("sqlite", "postgresql", "mariadb")
def test_the_blog(site):
    tool("openssl", DEFAULT_PATH)
    shutil.copy(ROOT / "docs/examples/blog.py", site.path)
    site.configure(app="blog:app", env_file="blog.env")
    sql = site.database.sql
    sql("CREATE TABLE posts (title VARCHAR(99) PRIMARY KEY, referrer VARCHAR(99))")
    for table in ("stats", "sessions"):
        sql(f"CREATE TABLE {table} (seen BIGINT)")
        sql(f"INSERT INTO {table} VALUES (0), (:now)", now=int(time.time()))
    for host in ("web1", "web2"):
        (site.path / f"{host}.log").write_text(host)
    with web_server() as server:
        url = f"http://{server.address}"
        server.replies |= {"/blocklist": (200, [b"spam.example"], 0), "/fan": (200, [b"I read Hello"], 0)}
        (site.path / "blog.env").write_text(f"BLOG_HOME={site.path}\nBLOG_BLOCKLIST_URL={url}/blocklist\n")
        site.tick("sync")
        script = f"""
import contextlib, sqlalchemy, blog
blog.app.init()
for directory in ("first", "duplicate"):
    with contextlib.suppress(sqlalchemy.exc.IntegrityError):
        blog.publish("Hello", ["{url}/" + directory], "{url}/fan")
"""
        run(sys.executable, "-c", script, cwd=site.path, env={"BLOG_HOME": str(site.path)})
        sql("UPDATE tick_task SET next_run_at = '2020-01-01 03:00:00' WHERE cron IS NOT NULL")
        site.tick("run", env={"TICK_HOST": "web1"})
        site.tick("wake", "renew_certificate")
        site.tick("run", env={"TICK_HOST": "web2"})
    assert sorted(path for _, path, _, _ in server.requests) == ["/blocklist", "/fan", "/first"]
    assert sql("SELECT referrer FROM posts") == [(f"{url}/fan",)] and len(sql("SELECT * FROM sessions")) == 1
    assert (site.path / "index.html").read_text() == "<h2>Hello</h2><p>1 views</p>"
    assert (site.path / "blocklist.txt").read_text() == "spam.example"
    assert [run["status"] for run in site.runs("renew_certificate")] == ["ok", "skipped"]
    for host in ("web1", "web2"):
        assert (site.path / f"{host}.log.1").read_text() == host
        assert [run["host"] for run in site.runs(f"rotate_logs@{host}")] == [host]
