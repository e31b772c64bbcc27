"""What goes out to alert channels and the heartbeat, and what the app's logs learn of it."""

import json
import re
import subprocess
from itertools import repeat

import pytest

from tests.support.peers import certificate, told, web_server
from tests.support.site import wait_for
from tick.maintenance import channels, notify
from tick.maintenance.digest import Digest, Entry


def test_an_alert_has_the_last_lines_of_the_output_as_plain_text(lite, hook):
    lite.configure(alerts=[f"json://{hook.address}/"], admin_password="hunter2")
    script = r"seq 9; printf '\033[31m@everyone <!here>\n\nhttp://me:pw@db/ hunter2\n'; echo disk full >&2; exit 1"
    lite.tick("add", "backup", "--every", "1h", "--", script)
    lite.tick("run", check=1)
    assert told(hook)[0].splitlines() == [
        "backup is failing (1 in a row): exit 1",
        "  | 8",
        "  | 9",
        "  | @\u200beveryone <\u200b!here>",
        "  | http://***@\u200bdb/ ***",
        "  | disk full",
    ]


@pytest.mark.parametrize(("url", "most_requests"), [("mmost://{}/token", 1), ("json://{}/", 2)])
def test_a_long_digest_fits_a_channel_whose_limit_is_known_or_not(hook, url, most_requests):
    hook.limit = 4200 if most_requests == 1 else 2000
    entries = [Entry(f"task-{number} is failing: " + "why " * 120, ["line " * 50] * 5) for number in range(14)]
    assert list(channels.send_all({"key": (url.format(hook.address), Digest("host", entries, 14))})) == [("key", None)]
    assert len(hook.requests) == most_requests
    assert all(f"task-{number} is failing" in hook.requests[-1][3] for number in range(14))


@pytest.mark.parametrize(("size", "most_lines"), [(8000, 0), (1900, 0), (140, 0), (1900, 2)])
def test_what_does_not_fit_is_counted(size, most_lines):
    digest = Digest("host", [Entry(f"tâche-{number} " + "é" * 400) for number in range(500)], 500)
    body = digest.body(size, most_lines)
    *named, rest = body.splitlines()
    assert len(body.encode()) <= size and 0 < len(named) < (most_lines or 51)
    assert (digest.title, rest) == ("tick on host: 500 problems", f"… and {500 - len(named)} more; see `tick status`.")


def test_a_refusing_channel_is_asked_once_in_a_tick_and_is_a_problem_until_it_takes_a_message(app, hook):
    hook.replies["/"] = (500, [], 0)
    app.configure(alerts=[f"json://{hook.address}/"], host="web1")
    app.import_error, reported = "broken", []
    alert = notify.alerter(app.open(), reported.append)
    for _ in range(3):
        alert()
    refusal = "alert channel 1 (json://) of web1 did not take the message; the next tick tries again"
    assert (len(told(hook)), reported) == (1, [refusal])

    app.import_error = None
    app.close()
    assert app.run().problems == [refusal]
    assert [problem.message for problem in app.admin.status().problems if problem.serious] == [refusal]
    del hook.replies["/"]
    assert app.run().ok and app.admin.status().healthy
    assert "refused an alert earlier" in told(hook)[-1]


def test_a_channel_that_was_mistyped_is_no_problem_once_it_is_replaced(lite, hook):
    lite.configure(alerts=["nonesuch://hunter2@host"])
    lite.tick("add", "bad", "--every", "1h", "--", "false")
    assert "hunter2" not in lite.tick("run", check=1).stderr
    assert "(nonesuch://) of" in lite.tick("status", check=1).stdout
    lite.configure(alerts=[f"json://{hook.address}/"])
    lite.tick("run")
    assert "channel" not in lite.tick("status", check=1).stdout and len(told(hook)) == 1


def test_a_channel_that_never_ends_its_reply_holds_up_neither_another_nor_the_exit(lite, hook):
    hook.replies["/slow"] = (200, repeat(b"."), 0.1)
    lite.configure(alerts=[f"json://{hook.address}/slow", f"json://{hook.address}/"])
    lite.write_app("""
        import apprise, tick.maintenance.channels
        tick.maintenance.channels.PATIENCE = 5
        app.command("bad", "false", every="1h")
    """)
    assert "did not answer within 5s" in lite.tick("run", check=1).stderr
    assert told(hook) == ["bad is failing (1 in a row): exit 1"]


def test_runs_start_while_a_channel_hangs(lite, hook):
    hook.replies["/"] = (200, repeat(b"."), 0.1)
    lite.configure(alerts=[f"json://{hook.address}/"])
    lite.write_app("""
        app.command("bad", "false", every="1h")
        app.task(name="often", every="1s")(lambda: note("ran"))
    """)
    lite.start("run")
    wait_for(lambda: hook.requests)
    before = len(lite.ledger())
    wait_for(lambda: len(lite.ledger()) >= before + 2)
    assert lite.database.sql("SELECT name FROM tick_lock WHERE name = 'alerts'") and len(hook.requests) == 1


def test_a_heartbeat_follows_a_redirect_or_reports_it(hook):
    hook.replies["/moved"] = (301, [], 0)
    assert channels.beat(f"http://{hook.address}/moved") is None
    assert [path for _, path, _, _ in hook.requests] == ["/moved", "/elsewhere"]
    hook.replies["/elsewhere"] = (301, [], 0)
    assert channels.beat(f"http://{hook.address}/moved") == "heartbeat_url could not be reached (TooManyRedirects)"
    hook.replies["/elsewhere"] = (304, [], 0)
    assert channels.beat(f"http://{hook.address}/moved") == "heartbeat_url answered with HTTP 304"


def test_requests_trust_the_certificates_that_the_system_trusts(lite, tmp_path):
    """The variables stand for the system's store, as OpenSSL reads it: a file and a folder."""
    trusted, unrelated = certificate(tmp_path / "trusted"), certificate(tmp_path / "unrelated")
    subprocess.run(["openssl", "rehash", trusted.parent], check=True)
    with web_server(trusted) as server:
        lite.configure(heartbeat_url=f"https://{server.address}/beat")
        params = json.dumps({"url": f"https://{server.address}/call"})
        lite.tick("add", "call", "--every", "1h", "--action", "http", "--params", params)
        store = {"SSL_CERT_FILE": unrelated, "SSL_CERT_DIR": trusted.parent}
        lite.tick("run", env=store | {"REQUESTS_CA_BUNDLE": None, "CURL_CA_BUNDLE": None})
        assert [path for _, path, _, _ in server.requests] == ["/call", "/beat"]

        lite.configure(alerts=[f"jsons://{server.address}/"])
        lite.tick("wake", "call")
        store = {"SSL_CERT_FILE": unrelated, "REQUESTS_CA_BUNDLE": None, "CURL_CA_BUNDLE": None}
        errors = lite.tick("run", env=store, check=1).stderr
        assert "CERTIFICATE_VERIFY_FAILED" in errors and "did not take the message" in errors
        lite.tick("run", env=store | {"SSL_CERT_FILE": trusted})
        assert "call is failing" in told(server)[0]


def test_requests_take_a_proxy_from_the_variables_and_never_ask_the_system(hook, monkeypatch):
    monkeypatch.setattr("httpx._utils.getproxies", lambda: pytest.fail("on macOS this can crash a forked process"))
    with web_server() as proxy:
        monkeypatch.setenv("http_proxy", proxy.address)
        for no_proxy in ("", "127.0.0.1"):
            monkeypatch.setenv("no_proxy", no_proxy)
            assert channels.beat(f"http://{hook.address}/beat") is None
    assert [[path for _, path, _, _ in server.requests] for server in (proxy, hook)] == [
        [f"http://{hook.address}/beat"],
        ["/beat"],
    ]


@pytest.mark.databases("sqlite", "postgresql")
def test_no_secret_reaches_the_logs_history_or_sentry_whatever_the_app_has_set_up(site, hook):
    site.configure(
        alerts=[f"json://me:hunter2@{hook.address}/hunter2"], heartbeat_url=f"http://{hook.address}/b/hunter2"
    )
    hook.replies["/call?token=hunter2"] = (404, [b"Cannot GET /call?token=hunter2"], 0)
    params = {"url": f"http://me:hunter2@{hook.address}/call?token=hunter2", "headers": {"X-Key": "hunter2"}}
    site.tick("add", "call", "--every", "1h", "--action", "http", "--params", json.dumps(params))
    site.write_app("""
        import atexit, logging, httpx, sentry_sdk

        class Transport(sentry_sdk.transport.Transport):
            def capture_envelope(self, envelope):
                note(envelope.serialize().decode())

        sentry_sdk.init("http://key@127.0.0.1:1/1", transport=Transport)
        logging.basicConfig(level=logging.DEBUG, filename="app.log")
        for name in ("httpx", "httpcore", "apprise", "urllib3", "sqlalchemy", "psycopg"):
            logging.getLogger(name).setLevel(logging.DEBUG)
            logging.getLogger(name).addHandler(logging.StreamHandler())

        atexit.register(sentry_sdk.capture_message, "with the breadcrumbs so far")

        @app.task(every="1h")
        def own():
            httpx.get(os.environ["OWN_URL"])
    """)
    env = {"OWN_URL": f"http://{hook.address}/own"}
    failed, healthy = site.tick("run", env=env, check=1), site.tick("run", env=env)

    (alert,) = told(hook, "/hunter2")
    assert alert.endswith("Cannot GET /call?token=***")
    assert healthy.stdout + healthy.stderr == "" and env["OWN_URL"] in site.runs("own")[0]["output"]
    history = [f"{run['output']} {run['error']}" for run in site.runs()]
    written = [failed.stderr, (site.path / "app.log").read_text(), *history, *site.ledger()]
    assert any("breadcrumbs" in line for line in site.ledger())
    assert re.findall(".{0,200}hunter2", "\n".join(written)) == []


@pytest.mark.databases("sqlite", "postgresql", "mariadb")
def test_a_tick_with_nothing_to_tell_imports_neither_sqlalchemy_nor_apprise(site, hook):
    site.configure(alerts=[f"json://{hook.address}/"])
    site.write_app("""
        app.command("yearly", "true", cron="0 3 1 1 *")
        app.command("next", "true", after="yearly")
        app.command("everywhere", "true", cron="0 3 1 1 *", hosts="*")
        app.command("known", "false", every="1h")
    """)
    site.tick("add", "later", "--at", "2099-01-01", "--", "true")
    site.tick("run", check=1)
    imports = site.tick("run", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    modules = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "tick.maintenance.alerts" in modules and not {"sqlalchemy", "apprise", "httpx"} & modules
    assert len(told(hook)) == 1
