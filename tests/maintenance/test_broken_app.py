"""An app that fails to import is a problem wherever one looks, until it is mended."""

import json
import runpy
from contextlib import closing

import pytest

from tests.support.peers import told
from tick import Tick
from tick.web import create_app

WORKING = "from tick import Tick\napp = Tick({database})\napp.command('backup', 'true', cron='0 3 1 1 *')\n"
BREAKS = {"at the end": "{}import nope\n", "at the start": "import nope\n{}"}


def deploy(site, source):
    site.write_app("")
    (site.path / "tasks.py").write_text(source)


@pytest.mark.parametrize(
    ("named", "when"),
    [
        ("in the settings", "at the end"),
        ("in the code", "at the end"),
        ("in the code", "at the start"),
        ("nowhere", "at the start"),
    ],
)
def test_every_face_and_an_alert_tell_of_it(lite, hook, monkeypatch, named, when):
    lite.configure(alerts=[f"json://{hook.address}/"], heartbeat_url=f"http://{hook.address}/beat", ping_password="p")
    if named != "in the settings":
        lite.configure(database_url=None)
    working = WORKING.format(database=repr(lite.database.url) if named == "in the code" else "")
    deploy(lite, working)
    lite.tick("run")
    hook.requests.clear()
    monkeypatch.chdir(lite.path)
    with closing(runpy.run_path("tasks.py")["app"]) as imported_earlier:
        web = create_app(imported_earlier).test_client()

        deploy(lite, BREAKS[when].format(working))
        status = lite.tick("status", check=None)
        assert status.returncode and "No module named 'nope'" in status.stdout + status.stderr
        for _ in range(2):
            assert "No module named 'nope'" in lite.tick("run", check=2).stderr
        (alert,) = told(hook)
        assert "No module named 'nope'" in alert and "tasks.py, line" in alert and not hook.requests
        assert [problem.message for problem in imported_earlier.admin.status().problems] == [alert]
        reply = web.get("/health?password=p")
        assert (reply.status_code, reply.json["problems"][0]["message"]) == (503, "the app failed to import")

        deploy(lite, working)
        lite.tick("run")
        assert told(hook) == [f"Recovered. It was: {alert}"] and len(hook.requests) == 1
        assert web.get("/health?password=p").status_code == 200


def test_an_app_that_never_imported_is_alerted_once_and_shows_no_password(lite, hook):
    lite.configure(alerts=[f"json://{hook.address}/"], database_url=None)
    deploy(lite, "from tick import Tick\napp = Tick('postgresql://me:hunter2@127.0.0.1:1/shop', name=nope)\n")
    said = [lite.tick("run", check=2).stderr for _ in range(2)] + told(hook)
    assert len(said) == 3 and all("'nope' is not defined" in text and "hunter2" not in text for text in said)


def test_another_app_or_host_does_not_clear_it(lite):
    deploy(lite, "import nope")
    lite.tick("run", check=2)
    (lite.path / "other.py").write_text("from tick import Tick\napp = Tick()")
    lite.tick("run", "--app", "other")
    deploy(lite, WORKING.format(database=""))
    lite.tick("run", env={"TICK_HOST": "elsewhere"})
    assert [each["kind"] for each in json.loads(lite.tick("status", "--json", check=1).stdout)["problems"]] == [
        "import"
    ]


def test_a_server_that_started_with_a_broken_app_is_healthy_once_ticks_import_it(lite):
    lite.write_app("")
    lite.tick("run")
    with closing(Tick(lite.database.url)) as server:
        server.import_error = "app tasks failed to import: NameError"
        assert not server.admin.status().healthy
        lite.tick("run")
        verdict = server.admin.status()
    assert verdict.healthy and "restart it" in verdict.problems[0].message
