"""A project that is served by a real `tick serve`, and clients for it."""

import contextlib
import html
import re
from dataclasses import dataclass
from subprocess import Popen

import httpx
import pytest

from tests.support.site import Site, wait_for

PING, ADMIN, VIEWER = "ping+sécret=1", "admin=secret", "viewer=secret"
AS_PING = {"Authorization": f"Bearer {PING}".encode()}
AS_ADMIN = {"Authorization": f"Bearer {ADMIN}"}

APP = '''
    from typing import Literal

    @app.task()
    def greet(who: str, times: int = 1, loud: bool = False, tone: Literal["warm", "cold"] = "warm", extra=None):
        """Says hello."""
        note(repr((who, times, loud, tone, extra)))
        print("hello", who)

    @app.task()
    def gated():
        note("started")
        print("at the gate", flush=True)
        deadline = time.monotonic() + 60
        while not Path("gate").exists() and time.monotonic() < deadline:
            time.sleep(0.02)
        print("through the gate")

    @app.task()
    def fragile():
        if not Path("mended").exists():
            raise ValueError("<b>broken</b>")

    @app.task(cron="0 3 1 1 *", retries=2, category="upkeep")
    def yearly():
        note("yearly")
'''


@dataclass
class Served:
    site: Site
    process: Popen
    url: str
    http: httpx.Client

    def api(self, method, path, body=None, *, expect=200, **params):
        response = self.http.request(method, f"/api{path}", json=body, params=params or None, headers=AS_ADMIN)
        assert response.status_code == expect, response.text
        return response.json() if response.content else None

    def add(self, name, action="greet", **options):
        given = {"params": {"who": "x"}} if action == "greet" else {}
        return self.api("POST", "/tasks", {"name": name, "action": action} | given | options, expect=201)

    def finished(self, run_id):
        return wait_for(lambda: (run := self.api("GET", f"/runs/{run_id}"))["status"] != "running" and run)

    def post(self, path, data=None, **more):
        """Sends a form with its token, as a browser would."""
        token = token_of(self.http.get("/login", follow_redirects=True).text)
        return self.http.post(path, data={"csrf_token": token} | (data or {}), **more)

    def log_in(self, password=ADMIN, **more):
        assert self.post("/login", {"password": password} | more).status_code == 303
        return self

    def page(self, path, **params):
        response = self.http.get(path, params=params or None, follow_redirects=True)
        assert response.status_code == 200, response.text
        return response.text

    def fail_one_offs(self, names, error, action="fragile"):
        """Leaves one-offs as a tick does when they have failed for good."""
        for name in names:
            self.add(name, action, at="2099-01-01")
            self.site.database.sql(
                "UPDATE tick_task SET hold = 'failed', last_error = :error, last_status = 'failed', streak = 1,"
                " next_run_at = :then, held_since = :then WHERE name = :name",
                error=error,
                name=name,
                then="2020-01-01 00:00:00.000000",
            )


def token_of(page):
    return re.search(r'name="csrf_token" value="([^"]+)"', page)[1]


def hidden_fields(page):
    """What a browser would send along with the fields that were typed."""
    found = re.findall(r'type="hidden" name="(csrf_token|once|shown|seen|shown_at)" value="([^"]*)"', page)
    return {name: html.unescape(value) for name, value in found}


def text_of(page):
    """The words of a page, without the banners that only its script reveals."""
    page = re.sub(r"<div [^>]* hidden>.*", "", page)
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", page)).split())


def prepare(site, source=APP, **settings):
    site.write_app(source)
    site.configure(**{"ping_password": PING, "admin_password": ADMIN, "host": "web-1"} | settings)
    return site


@pytest.fixture
def serve():
    with contextlib.ExitStack() as stack:

        def start(site, *options):
            process = site.start("serve", "--port", "0", *options)
            line = process.stdout.readline()
            assert line.startswith("Serving on http://127.0.0.1:"), process.stderr.read()
            url = line.split()[-1]
            stack.callback((site.path / "gate").touch)
            return Served(
                site, process, url, stack.enter_context(httpx.Client(base_url=url, timeout=60, trust_env=False))
            )

        yield start


ON_THREE_DATABASES = pytest.mark.databases("sqlite", "postgresql", "mariadb")


@pytest.fixture
def served(site, serve):
    """`web` on each kind of database, logged in."""
    return serve(prepare(site)).log_in()


@pytest.fixture
def web(lite, serve):
    return serve(prepare(lite))
