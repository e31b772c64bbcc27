"""The guides to getting started, to failures and to coming from Celery do what they say, step by step."""

import gzip
import json
import sys
from pathlib import Path

from tests.support import crontabs
from tests.support.manual import ROOT, blocks, local, run
from tests.support.peers import told, web_server

spool = crontabs.spool

(SETTINGS,) = blocks("docs/getting-started.md", "toml")


def shell(step):
    """Runs a block as someone would type it. Returns what it printed, with the exit code of each line that failed."""
    return run("sh", "-c", "".join(f"{line} 2>&1 || echo exit $?\n" for line in step.splitlines()))


def test_getting_started(spool):
    page = "docs/getting-started.md"
    Path("jobs.py").write_text(blocks(page, "python")[0])
    Path("tick.toml").write_text(SETTINGS)
    first_tick, by_hand, enqueue, install = printed = [shell(step) for step in blocks(page, "sh")]
    assert "\nexit " not in "".join(printed)
    assert "disk: ok" in first_tick and "prune_sessions\tAt 03:00" in first_tick
    assert "Pruning for" in by_hand
    assert "Welcome, Ada" in enqueue
    assert spool.read_text().strip() in install and " run --config " in spool.read_text()


def test_failures_are_told_found_replayed_and_removed():
    page = "docs/failures.md"
    jobs, sentry = blocks(page, "python")
    with web_server() as server:
        here = f"http://{server.address}"
        Path("jobs.py").write_text(
            sentry.replace("https://key@sentry.example.org", f"http://key@{server.address}") + jobs
        )
        telling = blocks(page, "toml")[0].replace("jsons://", "json://")
        Path("tick.toml").write_text(SETTINGS + local(telling, json=f"json://{server.address}", https=here))
        outage, find, replay, remove = blocks(page, "sh")

        assert shell(outage).endswith("exit 1\n")
        assert any("send_invoice failed for good" in message for message in told(server, "/tick"))
        sent = [body for _, path, _, body in server.requests if path == "/api/1/envelope/"]
        envelopes = [gzip.decompress(body.encode(errors="surrogateescape")) for body in sent]
        events = [json.loads(envelope.splitlines()[2]) for envelope in envelopes if b'"exception"' in envelope]
        assert sorted(event["tags"]["attempt"] for event in events) == [1, 3, 3]
        assert "/ping/your-id" not in [path for _, path, _, _ in server.requests]

        found = shell(find)
        assert "3 one-offs of send_invoice failed" in found and found.count("\nexit ") == 1
        assert "cy is not an address" in found and 'raise ConnectionError("the mail server refused")' in found

        replayed = shell(replay)
        assert "Would requeue 2" in replayed and "2 ok" in replayed
        assert "Removed 1" in (removed := shell(remove)) and "send_invoice" not in removed
        run("tick", "run")
        assert any("Recovered" in message for message in told(server, "/tick"))
        assert "/ping/your-id" in [path for _, path, _, _ in server.requests]


def test_the_app_that_came_from_celery():
    Path("jobs.py").write_text(blocks("docs/celery.md", "python")[1])
    Path("tick.toml").write_text(blocks("docs/celery.md", "toml")[0])
    assert run("tick", "sync", "--database-url", "jobs.db") == "registered: send_digests\n"
    script = """
from jobs import app, send_digest
from tick.testing import Simulation

with Simulation(app, "2027-03-01 06:00") as sim:
    send_digest.using(missed="skip", grace=120, name="expires").enqueue(9)
    sim.jump("3m")
    for run in sim.advance("2h"):
        print(run.task, run.status, f"{run.started_at:%H:%M}")
    print(app.result("digest:2").value)
"""
    assert sorted(run(sys.executable, "-c", script).splitlines()) == [
        "Sent to user 2 at attempt 1",
        *(f"digest:{user} ok 07:10" for user in (1, 2, 3)),
        "expires skipped 06:03",
        "send_digests ok 07:00",
    ]


def test_the_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in (ROOT / "docs").glob("*.md") if f"](docs/{page.name})" not in readme] == []
