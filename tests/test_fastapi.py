"""The FastAPI guide, followed on PostgreSQL with asyncpg."""

import json
import runpy
import shlex
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import UUID

import pytest
from fastapi.testclient import TestClient

from tests.support.manual import ROOT, blocks

SOURCE = (ROOT / "docs/examples/webhooks.py").read_text()
SUBSCRIBERS, PAYMENTS, SPOILED, RATE = 50, 100, 6, 30_000 / 60


class Subscribers(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.received.append((self.path, body.get("id"), body.get("amount"), self.client_address))
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def subscribers():
    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), Subscribers) as server:
        server.received = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_the_guide_quotes_its_example():
    assert all(block in SOURCE for block in blocks("docs/fastapi.md", "python"))


@pytest.mark.databases("postgresql")
def test_every_delivery_arrives_once_despite_a_bad_release(site, database, subscribers, monkeypatch):
    url = database.engine.url.set(drivername="postgresql+asyncpg")
    monkeypatch.setenv("DATABASE_URL", url.render_as_string(hide_password=False))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    site.configure(app="webhooks:jobs", database_url=None)
    module = site.path / "webhooks.py"
    module.write_text(SOURCE)
    service = runpy.run_path(str(module), run_name="webhooks")

    def pay(numbers):
        return [web.post("/payments", json={"id": str(UUID(int=n)), "amount": "9.90"}).status_code for n in numbers]

    with TestClient(service["api"]) as web:
        for number in range(SUBSCRIBERS):
            address = f"http://127.0.0.1:{subscribers.server_port}/{number}"
            hello = web.post("/subscribers", params={"url": address}).json()
        assert web.get(f"/deliveries/{hello}").json()["status"] == "waiting"

        module.write_text(SOURCE.replace("event.model_dump", "event.dump"))
        assert pay([*range(SPOILED), 0]) == [200] * SPOILED + [409]
        site.tick("run", check=1)
        assert len(site.json("ls", "--state", "failed")) == SPOILED * SUBSCRIBERS
        assert "AttributeError" in site.tick("status", check=1).stdout
        assert web.get(f"/deliveries/{hello}").json().items() >= {"status": "ok", "value": 204}.items()
        assert web.get("/deliveries/unknown").status_code == 404

        module.write_text(SOURCE)
        assert set(pay(range(SPOILED, PAYMENTS))) == {200}
    service["jobs"].close()
    for line in blocks("docs/fastapi.md", "sh")[0].splitlines():
        site.tick(*shlex.split(line)[1:])
    while database.sql("SELECT 1 FROM tick_task WHERE hold IS NULL LIMIT 1"):  # A slow host needs a second tick.
        site.tick("run")

    paid = Counter((path, id, amount) for path, id, amount, _ in subscribers.received if id)
    assert paid == {(f"/{s}", str(UUID(int=p)), "9.90"): 1 for s in range(SUBSCRIBERS) for p in range(PAYMENTS)}
    assert len({connection for *_, connection in subscribers.received}) < 500  # The client was shared.
    ((first, last, replayed),) = database.sql(
        "SELECT MIN(started_at), MAX(started_at), COUNT(retry_of) FROM tick_run"
        " WHERE status = 'ok' AND params LIKE '%amount%'"
    )
    assert (last - first).total_seconds() > 0.9 * len(paid) / RATE and replayed == SPOILED * SUBSCRIBERS
    site.tick("status")
