"""The WSGI application outside `tick serve`: as CGI, mounted in a site, and behind a proxy."""

import json
import os
import socket
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import pytest
from werkzeug.middleware.dispatcher import DispatcherMiddleware
from werkzeug.test import Client

from tests.support.crontabs import run_as_cron
from tests.support.site import tool, wait_for
from tests.web.conftest import ADMIN, APP, AS_ADMIN, AS_PING, prepare, token_of
from tick import Tick
from tick.errors import BadSettings, Conflict
from tick.store import request_keys
from tick.web import create_app, launch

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
    (prepare(lite, database_url=None).path / "tasks.py").write_text("raise RuntimeError('bad deploy')")
    head, body, log = cgi(lite, "/ping")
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


def prepare_unnamed_app_in_src(lite):
    prepare(lite, '@app.task(every="1h")\ndef hourly(): note("ran")').configure(app=None)
    (lite.path / "src").mkdir()
    (lite.path / "tasks.py").rename(lite.path / "src" / "tasks.py")


def test_an_app_that_no_setting_names_is_found_even_where_python_is_embedded(lite):
    prepare_unnamed_app_in_src(lite)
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


def test_the_crontab_line_of_a_mounted_app_reaches_it(lite):
    prepare_unnamed_app_in_src(lite)
    script = (
        "import sys; sys.path.append('src'); import tasks, tick.web, tick.config.crontab_line as cron;"
        "print(cron.crontab_line(tick.web.create_app(tasks.app).extensions['tick'].settings, tasks.app.source))"
    )
    line = subprocess.check_output([sys.executable, "-c", script], cwd=lite.path, text=True)
    assert run_as_cron(line, "/").stderr == "" and lite.ledger() == ["ran"]


UNDER_UWSGI = """
    @app.task(every="1h", timeout="1s")
    def hangs():
        time.sleep(600)

    app.command("exits", "exit 7", every="1h")
    app.command("state", "umask; exec grep -E 'SigBlk|SigIgn' /proc/self/status", every="1h")
    app.command("descriptors", "ls -l /proc/self/fd/", every="1h")
"""

# What a server or the site round tick may have done to its own process.
WSGI_FILE = """
import os, signal, site, sys
for folder in {path!r}:
    site.addsitedir(folder)
os.set_inheritable(os.open("of-the-server", os.O_CREAT | os.O_WRONLY), True)
for number in (signal.SIGCHLD, signal.SIGHUP, signal.SIGINT, signal.SIGUSR2):
    signal.signal(number, signal.SIG_IGN)
from tick.web import application
"""


@pytest.fixture
def uwsgi(lite):
    """A client of uWSGI. Its request threads, unlike its main one, block every signal."""
    prepare(lite, UNDER_UWSGI)
    (lite.path / "site.wsgi").write_text(WSGI_FILE.format(path=sys.path))
    options = f"--master --threads 4 --umask 0 --die-on-term --wsgi-file site.wsgi --virtualenv {sys.prefix}".split()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [tool("uwsgi", sysconfig.get_path("scripts")), *options, "--http-socket", f"fd://{listener.fileno()}"]
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with (
            subprocess.Popen(command, cwd=lite.path, pass_fds=[listener.fileno()]) as server,
            httpx.Client(base_url=url, timeout=60, trust_env=False) as client,
        ):
            yield client
            server.terminate()


def test_ticks_and_runs_under_uwsgi_inherit_nothing_of_the_server(lite, uwsgi):
    assert uwsgi.get("/ping", headers=AS_PING).json() == {"started": True}
    wait_for(lambda: len([run for run in lite.runs() if run["status"] != "running"]) == 4)
    # Four at once, so that most of them are served by request threads.
    with ThreadPoolExecutor(4) as pool:
        names = ("hangs", "exits", "state", "descriptors")
        replies = pool.map(lambda name: uwsgi.post(f"/api/tasks/{name}/run", headers=AS_ADMIN), names)
        assert [reply.status_code for reply in replies] == [202] * 4
    wait_for(lambda: len([run for run in lite.runs() if run["status"] != "running"]) == 8)
    assert [run["status"] for run in lite.runs("hangs")] == ["timeout"] * 2
    assert all("exit 7" in run["error"] for run in lite.runs("exits"))
    for run in lite.runs("state"):
        umask, _, blocked, _, ignored = run["output"].split()
        # The two lowest real-time signals are the C library's own.
        assert (umask, int(blocked, 16), int(ignored, 16) & ~(0b11 << 31)) == ("0022", 0, 0)
    assert not any("of-the-server" in run["output"] for run in lite.runs("descriptors"))


def test_a_process_started_by_a_request_gets_its_options_and_reports_back(lite):
    prepare(lite).tick("sync")
    app = Tick(config=lite.path / "tick.toml")
    web = create_app(app)
    with closing(app), web.app_context():
        settings, db = web.extensions["tick"].settings, app.open().db
        first = launch.start_run(settings, "trigger", "yearly", operator="Zoë")
        wait_for(lambda: [run["status"] for run in lite.runs()] == ["ok"])
        with pytest.raises(Conflict, match="second time"):
            launch.start_run(settings, "retry", first)
        launch.start_run(settings, "retry", first, force=True, operator="Bo")
        wait_for(lambda: [run["status"] for run in lite.runs()] == ["ok", "ok"])
        assert [run["operator"] for run in lite.runs()] == ["Zoë", "Bo"]

        # Even a process that cannot read its settings says why it did nothing.
        (lite.path / "tick.toml").write_text("not TOML")
        request_keys.take(db, "key")
        launch.start_tick(settings, "button", "key")
        assert "not valid TOML" in wait_for(lambda: request_keys.answer_of(db, "key"))["problems"][0]
