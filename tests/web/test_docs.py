"""The examples in the pages on the web side and the API run."""

import json
import sys

from tests.support.manual import blocks, local, run
from tests.support.site import tool, wait_for
from tests.web.conftest import ADMIN, prepare

DIRECT = {"no_proxy": "*"}


def test_the_settings_open_the_ping_to_each_kind_of_call(lite, serve):
    settings = blocks("docs/web.md", "toml")[0].replace("...", "one", 1).replace("...", "other")
    (lite.path / "tick.toml").write_text(f'{settings}database_url = "{lite.database.url}"\n')
    lite.tick("add", "job", "--at", "now", "--", "true")
    tool("curl")
    calls = local(blocks("docs/web.md", "sh")[0], https=serve(lite).url)
    replies = run("sh", "-ec", calls, env=DIRECT | {"PASSWORD": "one"}).splitlines()
    assert ["started" in json.loads(reply) for reply in replies] == [True] * 3
    wait_for(lambda: [run["status"] for run in lite.runs()] == ["ok"])


def test_the_backoffice_mounts_in_a_site(lite):
    prepare(lite)
    (lite.path / "jobs.py").write_text("from tasks import app")
    (lite.path / "mysite").mkdir()
    (lite.path / "mysite/wsgi.py").write_text("import werkzeug\napplication = werkzeug.Response('the site')")
    visit = """
from werkzeug.test import Client
print(Client(application).get("/").text, Client(application).get("/tick/").location)
"""
    assert (
        run(sys.executable, "-c", blocks("docs/web.md", "python")[0] + visit, cwd=lite.path) == "the site /tick/login\n"
    )


def test_a_site_lets_its_own_users_in(lite):
    prepare(lite, admin_password=None)
    (lite.path / "jobs.py").write_text("from tasks import app")
    visit = """
for name in ("", "ana", "cy"):
    reply = application.test_client().get("/new", environ_base={"REMOTE_USER": name})
    print(reply.location or reply.status_code)
"""
    replies = run(sys.executable, "-c", blocks("docs/web.md", "python")[1] + visit, cwd=lite.path)
    assert replies.split() == ["/accounts/login", "200", "403"]


def test_the_api_calls_and_body(lite, serve):
    source = """
        app.task(name="send_digest")(lambda: None)
        app.task(name="build_pages")(lambda full: None)
    """
    web = serve(prepare(lite, source))
    tool("curl")
    calls = local(blocks("docs/api.md", "sh")[0], http=web.url)
    replies = run(tool("bash"), "-ec", calls, env=DIRECT | {"ADMIN_PASSWORD": ADMIN}).splitlines()
    added, edited, started, failed = map(json.loads, replies)
    assert (added["timezone"], edited["retries"], failed["runs"]) == ("Europe/Paris", 3, [])
    assert web.finished(started["id"])["status"] == "ok"
    web.add("prune", "send_digest", cron="@daily")
    assert web.api("POST", "/tasks", json.loads(blocks("docs/api.md", "json")[0]), expect=201)["after"] == ["prune"]
