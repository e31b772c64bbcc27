"""The WSGI application outside `tick serve`: as CGI, mounted in a site, and behind a proxy."""

import json
import os
import subprocess
import sys

import pytest
from werkzeug.middleware.dispatcher import DispatcherMiddleware
from werkzeug.test import Client

from tests.support.site import wait_for
from tests.web.conftest import ADMIN, APP, AS_PING, prepare, token_of
from tick import Tick
from tick.errors import BadSettings
from tick.web import create_app

CGI = "from wsgiref.handlers import CGIHandler; from tick.web import application; CGIHandler().run(application)"


def cgi(site, path, **variables):
    """Like a web server, returns only when every holder of the script's output has closed it."""
    request = {"GATEWAY_INTERFACE": "CGI/1.1", "REQUEST_METHOD": "GET", "SERVER_PROTOCOL": "HTTP/1.1"}
    request |= {"SERVER_NAME": "localhost", "SERVER_PORT": "80", "SCRIPT_NAME": "/tick.cgi", "PATH_INFO": path}
    environment = request | {"HOME": os.environ["HOME"], "TICK_CONFIG": str(site.path / "tick.toml")} | variables
    done = subprocess.run([sys.executable, "-c", CGI], env=environment, capture_output=True, text=True, timeout=40)
    return *done.stdout.split("\n\n", 1), done.stderr


def test_cgi_answers_while_the_tick_goes_on_and_passes_it_nothing_of_the_request(lite):
    spy = '\n    @app.task(every="1h")\n    def spy():\n        note(sorted(os.environ))\n        gated()\n'
    prepare(lite, APP + spy, ping_password="secret")
    head, body, _ = cgi(lite, "/ping", QUERY_STRING="password=secret", HTTP_PROXY="from-a-header")
    assert head.startswith("Status: 200") and json.loads(body) == {"started": True}
    wait_for(lambda: "started" in lite.ledger())
    assert "QUERY_STRING" not in lite.ledger()[0] and "HTTP_PROXY" not in lite.ledger()[0]
    (lite.path / "gate").touch()
    wait_for(lambda: [run["status"] for run in lite.runs()] == ["ok"])
    assert "Location: /tick.cgi/login" in cgi(lite, "")[0]


def test_an_app_that_fails_to_import_with_no_database_known_is_503(lite):
    head, body, log = cgi(prepare(lite, "raise RuntimeError('bad deploy')", database_url=None), "/ping")
    assert head.startswith("Status: 503") and "bad deploy" in log and "bad deploy" not in body


def log_in(client, prefix="", **more):
    token = token_of(client.get(f"{prefix}/login", **more).text)
    return client.post(f"{prefix}/login", data={"password": ADMIN, "csrf_token": token}, **more)


@pytest.mark.databases("sqlite")
def test_links_and_cookies_stay_under_the_prefix(app):
    app.configure(admin_password=ADMIN)
    client = Client(DispatcherMiddleware(None, {"/ops/tick": create_app(app)}))
    cookie = log_in(client, "/ops/tick").headers["Set-Cookie"]
    assert {"HttpOnly", "Path=/ops/tick", "SameSite=Lax"} == {*cookie.split("; ")[1:]}
    page = client.get("/ops/tick").text
    assert page.count('="/') == page.count('="/ops/tick/') > 8


@pytest.mark.databases("sqlite")
@pytest.mark.parametrize(("proxies", "home"), [(0, "/"), (1, "/tick/")])
def test_behind_a_proxy_that_ends_tls(app, proxies, home):
    app.configure(admin_password=ADMIN, trusted_proxies=proxies)
    client = Client(create_app(app), use_cookies=False)
    headers = {"X-Forwarded-Proto": "https", "X-Forwarded-Prefix": "/tick", "Referer": "https://example.invalid/"}
    page = client.get("/login", headers=headers)
    headers["Cookie"] = page.headers["Set-Cookie"].partition(";")[0]
    reply = client.post("/login", data={"password": ADMIN, "csrf_token": token_of(page.text)}, headers=headers)
    assert reply.headers["Location"] == home and "Secure" in reply.headers["Set-Cookie"]

    def guess(address):
        return client.get("/api/status", headers={"Authorization": "Bearer no", "X-Forwarded-For": address}).status_code

    assert [guess("192.0.2.1") for _ in range(12)][-1] == 429
    assert guess("192.0.2.3") == (401 if proxies else 429)


def test_an_app_that_no_setting_names_is_found_even_where_python_is_embedded(lite):
    prepare(lite, '@app.task(every="1h")\ndef hourly(): note("ran")').configure(app=None)
    (lite.path / "src").mkdir()
    (lite.path / "tasks.py").rename(lite.path / "src" / "tasks.py")
    script = (
        "import sys; sys.path.append('src'); sys.executable = '/usr/bin/uwsgi'; import tasks, tick.web;"
        "client = tick.web.create_app(tasks.app).test_client();"
        "assert client.get('/ping?wait=1', auth=('', tasks.app.settings.ping_password)).json['runs']"
    )
    subprocess.run([sys.executable, "-c", script], cwd=lite.path, check=True)
    assert lite.ledger() == ["ran"]


def test_an_app_that_no_process_could_import_is_refused_at_once():
    app = Tick("tick.db")
    app.command("job", "true", every="1h")
    with pytest.raises(BadSettings, match="module:attribute"):
        create_app(app)


def test_ticks_use_the_database_that_serve_was_given(lite, serve):
    prepare(lite, "app = Tick('other.db')\napp.command('job', 'true', every='1h')")
    web = serve(lite, "--database-url", lite.database.url)
    assert web.http.get("/ping?wait=1", headers=AS_PING).json()["runs"] == {"ok": 1}
    assert len(lite.runs()) == 1 and not (lite.path / "other.db").exists()


def test_serve_refuses_a_port_in_use_and_missing_settings(web):
    port = web.url.strip("/").rpartition(":")[2]
    assert "choose another" in web.site.tick("serve", "--port", port, check=2).stderr
    (web.site.path / "tick.toml").unlink()
    assert "tick.toml" in web.site.tick("serve", "--port", "0", check=None).stderr
