"""The recipes in deploy/, each put to its own tool or run as its host would run it."""

import configparser
import json
import re
import shlex
import ssl
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
import yaml

from tests.support.crontabs import run_as_cron
from tests.support.manual import blocks, run
from tests.support.site import tool, wait_for
from tick.config.program import program
from tick.config.settings import load_settings
from tick.importers import cronfile
from tick.schedule.durations import parse_duration
from tick.web.factory import REQUEST_LIMIT

DEPLOY = Path(__file__).parent.parent / "deploy"
PASSWORD = "ping-s3cret"
SLOW = "touch started; until [ -e go ]; do sleep 0.05; done"


def recipe(name, site):
    """With this installation's paths in place of the example's."""
    text = (DEPLOY / name).read_text().replace("/opt/tick/bin/tick", shlex.join(program()))
    return text.replace("/etc/tick/tick.toml", str(site.path / "tick.toml"))


def unit(text):
    parser = configparser.ConfigParser(interpolation=None)
    parser.read_string(text)
    return parser["Service"]


def statuses(site):
    return [each["status"] for each in site.runs()]


@pytest.mark.parametrize("name", ["crontab", "cron.d/tick"])
def test_a_crontab_recipe_ticks_while_an_earlier_tick_is_busy(lite, name):
    text = recipe(name, lite)
    (entry,), mistakes = cronfile.parse(text, system=name != "crontab")
    assert not mistakes and text.endswith("\n") and "." not in Path(name).name
    lite.tick("add", "slow", "--at", "now", "--", SLOW)
    busy = lite.start("run", "--once")
    wait_for((lite.path / "started").exists)
    lite.tick("add", "quick", "--at", "now", "--", "touch go")
    assert run_as_cron(f"{entry.schedule} {entry.command}", "/").returncode == 0
    busy.communicate()
    assert statuses(lite) == ["ok", "ok"]


def test_the_example_settings_load_with_every_line_switched_on(tmp_path):
    text = (DEPLOY / "tick.toml").read_text()
    assert load_settings(DEPLOY / "tick.toml").database_url == "sqlite:////var/lib/tick/tick.db"
    (tmp_path / "secrets.env").touch()
    (tmp_path / "tick.toml").write_text(re.sub(r"(?m)^# (\w+ = )", r"\1", re.sub(r"(?m)^database_url.*", "", text)))
    assert load_settings(tmp_path / "tick.toml").trusted_proxies == 1


def test_systemd_accepts_the_units(lite, tmp_path):
    for file in (DEPLOY / "systemd").iterdir():
        (tmp_path / file.name).write_text(recipe(f"systemd/{file.name}", lite))
    names = ("tick.timer", "tick.service", "tick-run@1.service", "tick-web.service")
    done = subprocess.run([tool("systemd-analyze"), "verify", *(tmp_path / n for n in names)], capture_output=True)
    assert done.returncode == 0, done.stderr
    assert b"tick" not in done.stderr


def test_systemd_and_kubernetes_let_ticks_overlap_and_stop_in_their_own_time():
    grace = load_settings(DEPLOY / "tick.toml").shutdown_grace
    starter, tick = (unit((DEPLOY / f"systemd/{name}.service").read_text()) for name in ("tick", "tick-run@"))
    assert "--no-block tick-run@${INVOCATION_ID}" in starter["ExecStart"]
    assert tick["KillMode"] == "mixed" and int(tick["TimeoutStopSec"]) > grace
    namespace, quota, cron_job = yaml.safe_load_all((DEPLOY / "cronjob.yaml").read_text())
    job = cron_job["spec"]
    pod = job["jobTemplate"]["spec"]["template"]["spec"]
    assert job["concurrencyPolicy"] == "Allow" and pod["terminationGracePeriodSeconds"] > grace
    assert {"name": "TICK_HOST", "value": "cluster"} in pod["containers"][0]["env"]
    # Pods that cannot start are bounded by a quota, since a deadline would end long runs too.
    assert quota["metadata"]["namespace"] == cron_job["metadata"]["namespace"] == namespace["metadata"]["name"]
    assert int(quota["spec"]["hard"]["count/jobs.batch"]) <= 100
    assert "activeDeadlineSeconds" not in job["jobTemplate"]["spec"] | pod


@pytest.mark.databases("postgresql")
def test_the_compose_project_runs_the_guides_app(site):
    """There is no container engine here, so its services' commands are run with their variables."""
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    image_command = json.loads(re.search(r"(?m)^CMD (.*)", (DEPLOY / "Dockerfile").read_text())[1])
    assert "command" not in services["tick"] and image_command == ["run", "--forever"]
    assert parse_duration(services["tick"]["stop_grace_period"]) > load_settings().shutdown_grace
    source, *_ = blocks("docs/containers.md", "python")
    assert source == (DEPLOY / "app/jobs.py").read_text()
    (site.path / "jobs.py").write_text(source)
    (site.path / "tick.toml").unlink()
    env = services["tick"]["environment"] | {"TICK_DATABASE_URL": site.database.url}
    watchdog = site.start(*image_command, env=env)
    try:
        enqueue = re.search(r"exec tick (python .*)", "".join(blocks("docs/containers.md", "sh")))[1]
        run("sh", "-c", enqueue, cwd=site.path, env=env)
        wait_for(lambda: "Welcome, Ada\n" in [each["output"] for each in site.runs() if each["status"] == "ok"])
    finally:
        watchdog.terminate()
    assert (watchdog.communicate()[1], watchdog.returncode) == ("", 0)
    assert {each["host"] for each in site.runs()} == {"compose"}


def serve(site):
    """Starts the web unit's command on a free port."""
    service = unit(recipe("systemd/tick-web.service", site))
    assert service["KillMode"] == "process"
    server = site.start(*shlex.split(service["ExecStart"])[len(program()) :], "--port", "0")
    return server, server.stdout.readline().split()[-1].rstrip("/")


def test_a_run_pinged_through_nginx_outlives_the_web_server(lite, tmp_path_factory):
    folder = tmp_path_factory.mktemp("nginx")
    lite.configure(ping_password=PASSWORD, admin_password="admin-s3cret", trusted_proxies=1)
    lite.tick("add", "slow", "--at", "now", "--", SLOW)
    server, address = serve(lite)
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=tick.example.org -keyout privkey.pem -out fullchain.pem"
    subprocess.run([tool("openssl"), *request.split()], cwd=folder, check=True, capture_output=True)
    text = re.sub("/etc/ssl/tick|/var/log/nginx", str(folder), (DEPLOY / "nginx.conf").read_text())
    text = text.replace("listen 443", f"listen unix:{folder}/s").replace("http://127.0.0.1:8000", address)
    temporary = "".join(f"{kind}_temp_path {folder};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "conf").write_text(
        f"daemon off; master_process off; pid {folder}/pid; events {{}} http {{ access_log off; {temporary}\n{text}}}"
    )
    command = [tool("nginx"), "-e", "stderr", "-c", folder / "conf"]
    subprocess.run([*command, "-t"], check=True)
    (folder / "s").unlink(missing_ok=True)
    transport = httpx.HTTPTransport(
        uds=str(folder / "s"), verify=ssl.create_default_context(cafile=folder / "fullchain.pem"), retries=5
    )
    with (
        subprocess.Popen(command) as nginx,
        httpx.Client(transport=transport, base_url="https://tick.example.org") as web,
    ):
        try:
            wait_for((folder / "pid").exists)
            login = web.get("/", headers={"X-Forwarded-Prefix": "/elsewhere"}, follow_redirects=True)
            assert (login.status_code, login.url.path) == (200, "/login")
            assert "Secure" in login.headers["set-cookie"]
            as_admin = {"Authorization": "Bearer admin-s3cret", "Content-Type": "application/json"}
            for size, status in ((REQUEST_LIMIT, 400), (REQUEST_LIMIT + 1, 413)):
                reply = web.post("/api/tasks", content=b"{}".ljust(size), headers=as_admin)
                assert reply.status_code == status and reply.json()["error"]  # tick's own answer
            assert web.get("/ping", params={"password": PASSWORD}).json() == {"started": True}
            wait_for((lite.path / "started").exists)
            server.terminate()
            server.wait()
            assert web.get("/ping", params={"password": PASSWORD}).status_code == 502
        finally:
            nginx.terminate()
            (lite.path / "go").touch()
    wait_for(lambda: statuses(lite) == ["ok"])
    logs = "".join(log.read_text() for log in folder.glob("*.log"))
    assert "GET /ping" in logs and PASSWORD not in logs


@pytest.mark.parametrize(
    "arguments",
    [
        ["tick.cgi"],
        ["-Bc", "import passenger_wsgi as p, wsgiref.handlers as h; h.CGIHandler().run(p.application)"],
    ],
    ids=["cgi", "passenger"],
)
def test_a_run_outlives_the_request_on_shared_hosting(lite, arguments):
    lite.configure(ping_password=PASSWORD)
    lite.tick("add", "slow", "--at", "now", "--", SLOW)
    env = {"GATEWAY_INTERFACE": "CGI/1.1", "REQUEST_METHOD": "GET", "SERVER_NAME": "example.org", "SERVER_PORT": "80"}
    env |= {"SERVER_PROTOCOL": "HTTP/1.1", "SCRIPT_NAME": "/tick.cgi", "PATH_INFO": "/ping"}
    env |= {"QUERY_STRING": f"password={PASSWORD}", "TICK_CONFIG": str(lite.path / "tick.toml")}
    reply = subprocess.check_output([sys.executable, *arguments], cwd=DEPLOY, env=env, stdin=subprocess.DEVNULL)
    (lite.path / "go").touch()
    head, body = reply.split(b"\r\n\r\n")
    assert head.startswith(b"Status: 200") and json.loads(body) == {"started": True}
    wait_for(lambda: statuses(lite) == ["ok"])
