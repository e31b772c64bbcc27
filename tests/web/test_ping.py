import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.site import tool, wait_for
from tests.web.conftest import ADMIN, AS_ADMIN, AS_PING, PING, prepare


def forget_pings(site):
    site.database.sql("DELETE FROM tick_meta WHERE name = 'throttle:ping'")


def statuses(site, name):
    return [run["status"] for run in site.runs(name)]


@pytest.mark.databases("sqlite", "postgresql", "mariadb")
def test_curl_alone_runs_due_tasks(site, serve):
    web = serve(prepare(site, '@app.task(every="1h")\ndef hourly(): note("ran")'))
    subprocess.run([tool("curl"), "-fsS", "--noproxy", "*", "-u", f"any:{PING}", f"{web.url}ping"], check=True)
    wait_for(lambda: statuses(site, "hourly") == ["ok"])
    assert (site.ledger(), site.runs()[0]["started_by"]) == (["ran"], "ping")


def test_every_method_and_form_of_the_password_starts_a_tick(web):
    for method, path, more in [
        ("GET", f"/ping?password={PING}", {}),
        ("POST", "/ping/", {"headers": AS_PING}),
        ("HEAD", "/ping", {"auth": ("", PING)}),
    ]:
        forget_pings(web.site)
        web.add(method)
        response = web.http.request(method, path, **more)
        assert (response.status_code, response.headers["Cache-Control"]) == (200, "no-store")
        assert "set-cookie" not in response.headers
        wait_for(lambda name=method: statuses(web.site, name) == ["ok"])


def test_the_two_passwords_open_different_doors(web):
    for path in ("/ping", "/health", "/metrics"):
        assert web.http.get(path, headers=AS_ADMIN).status_code == 401
        assert web.http.get(path).headers["WWW-Authenticate"].startswith("Basic")
    assert web.http.get("/api/tasks", headers=AS_PING).status_code == 401
    assert web.http.get("/api/tasks", params={"password": ADMIN}).status_code == 401
    assert web.http.get("/", headers=AS_PING).status_code == 303
    assert web.post("/login", {"password": PING}).status_code == 401


def test_without_a_database_a_wrong_password_is_still_401_and_a_right_one_503(lite, serve):
    web = serve(prepare(lite, database_url=f"postgresql://user:hunter2@/db?host={lite.path}"))
    assert web.http.get("/ping?password=wrong").status_code == 401
    for path in ("/ping", "/health", "/metrics"):
        response = web.http.get(path, headers=AS_PING)
        assert response.status_code == 503
        assert len(response.content) < 1024 and "hunter2" not in response.text
    page = web.http.get("/login")
    assert page.status_code == 503 and "postgresql" not in page.text
    web.process.terminate()
    assert not re.search("wrong|hunter2|cret", "".join(web.process.communicate()))


def test_everything_is_closed_until_its_password_is_set(lite, serve):
    web = serve(prepare(lite, ping_password=None, admin_password=None))
    for path in ("/ping?password=", "/health", "/metrics", "/api/tasks", "/", "/login"):
        response = web.http.get(path)
        assert response.status_code == 403
        assert ("admin_password" if path in ("/api/tasks", "/", "/login") else "ping_password") in response.text


@pytest.mark.databases("sqlite", "postgresql", "myisam")
def test_a_flood_on_two_servers_starts_one_tick(site, serve):
    servers = [serve(prepare(site)), serve(site)]
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda web: web.http.get("/ping", headers=AS_PING), servers * 10))
    assert {reply.status_code for reply in replies} == {200}
    assert sum(reply.json()["started"] for reply in replies) == 1
    wait_for(lambda: site.task("yearly"))


@pytest.mark.databases("sqlite", "postgresql", "mariadb")
def test_a_ping_a_tick_and_a_button_at_once_run_a_task_once(site, serve):
    web = serve(prepare(site)).log_in()
    web.add("once")
    with ThreadPoolExecutor(3) as pool:
        ping = pool.submit(web.http.get, "/ping?wait=1", headers=AS_PING)
        button, cron = pool.submit(web.post, "/tick"), pool.submit(site.tick, "run")
    assert (ping.result().json()["finished"], button.result().status_code, cron.result().returncode) == (True, 303, 0)
    wait_for(lambda: len(site.database.sql("SELECT * FROM tick_host")) == 3)
    wait_for(lambda: not site.task("once") and not site.database.sql("SELECT * FROM tick_lease"))
    assert (len(site.ledger()), statuses(site, "once")) == (1, ["ok"])


def test_a_tick_and_a_run_outlive_the_server(web):
    web.add("by-ping", "gated")
    web.add("by-hand", "gated", cron="@yearly")
    assert web.http.get("/ping", headers=AS_PING).json() == {"started": True}
    web.api("POST", "/tasks/by-hand/run", expect=202)
    wait_for(lambda: len(web.site.ledger()) == 2)
    web.process.kill()
    web.process.communicate()  # returns only if neither holds the server's output
    (web.site.path / "gate").touch()
    wait_for(lambda: [run["status"] for run in web.site.runs()] == ["ok", "ok"])


def test_waiting_reports_failures_with_200_and_health_with_503(web):
    unhealthy = web.http.get("/health", headers=AS_PING)
    assert (unhealthy.status_code, unhealthy.json()["problems"][0]["kind"]) == (503, "no_tick")
    web.add("bad", "fragile", every="1h")
    assert web.http.get("/ping?wait=maybe", headers=AS_PING).json()["error"] == "wait: 'maybe' must be true or false"
    reply = web.http.get("/ping?wait=1", headers=AS_PING)
    assert (reply.status_code, reply.json()) == (200, {"started": True, "finished": True, "runs": {"failed": 1}})
    problems = web.http.get("/health", headers=AS_PING).json()["problems"]
    assert [(p["kind"], p["message"]) for p in problems] == [("failing", "bad is failing")]  # without its error

    text = web.http.get("/metrics", headers=AS_PING).text
    samples = {(s.name, *s.labels.values()): s.value for f in text_string_to_metric_families(text) for s in f.samples}
    assert samples["tick_healthy",] == 0
    assert samples["tick_runs_last_hour", "failed"] == samples["tick_problems", "failing"] == 1
    assert samples["tick_tasks", "waiting"] == 2 and "yearly" not in text

    web.api("DELETE", "/tasks/bad", expect=204)
    assert web.http.get("/health", headers=AS_PING).status_code == 200


def test_a_command_gets_the_same_variables_from_every_trigger(web):
    web.site.tick("add", "env", "--every", "1h", "--", "env | sort")
    web.http.get("/ping?wait=1", headers=AS_PING)
    web.finished(web.api("POST", "/tasks/env/run", expect=202)["id"])
    web.site.tick("trigger", "env")
    [output] = {run["output"] for run in web.site.runs("env")}
    assert len(web.site.runs("env")) == 3 and "PATH=" in output and ADMIN not in output


def test_stored_commands_run_though_the_app_is_broken(lite, serve):
    prepare(lite, "raise RuntimeError('bad deploy')").tick("add", "job", "--at", "now", "--", "true")
    web = serve(lite).log_in()
    assert web.http.get("/ping?wait=1", headers=AS_PING).json()["runs"] == {"ok": 1}
    assert "bad deploy" in web.http.get("/").text


def test_a_ping_that_can_start_no_process_is_503(web):
    web.site.path.rename(moved := web.site.path.with_name("moved"))
    reply = web.http.get("/ping", headers=AS_PING)
    moved.rename(web.site.path)
    assert reply.status_code == 503 and "no process could be started" in reply.json()["error"]
