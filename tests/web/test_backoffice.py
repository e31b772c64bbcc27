"""The backoffice as plain HTTP, which is also how it works without JavaScript."""

import json
import re

import httpx
import pytest

from tests.web.conftest import ADMIN, AS_ADMIN, prepare, token_of
from tick import Tick
from tick.config.options import OPTIONS
from tick.testing import Simulation
from tick.web import create_app


def test_no_route_is_open_and_no_change_goes_without_a_token(web):
    web.add("job", cron="@yearly")
    before = dict(web.site.task("job"))
    routes = [
        (re.sub("<int.*?>", "1", re.sub("<any.*?>", "pause", rule.rule)) + "?name=job", rule.methods)
        for rule in create_app(Tick()).url_map.iter_rules()
        if rule.endpoint.partition(".")[0] not in ("static", "monitor", "api", "login")
    ]
    assert len(routes) > 15
    for path, methods in routes:
        response = web.post(path) if "POST" in methods else web.http.get(path)
        assert response.headers["Location"].startswith("/login"), path
    web.log_in()
    for path, methods in routes:
        assert web.http.get(path).status_code in ((200, 404) if "GET" in methods else (405,)), path
        assert web.http.post(path).status_code == (400 if "POST" in methods else 405), path
    assert web.http.get("/api/tasks").status_code == 401
    assert (dict(web.site.task("job")), web.site.runs()) == (before, [])


def test_guesses_are_throttled_across_login_and_api_but_a_session_goes_on(web):
    web.log_in()
    for _ in range(30):
        web.api("GET", "/status")
    wrong = [web.http.get("/api/status", headers={"Authorization": "Bearer no"}).status_code for _ in range(14)]
    assert (wrong[:10], wrong[-1]) == ([401] * 10, 429)
    assert web.http.get("/api/status", headers=AS_ADMIN).status_code == 429
    assert web.post("/login", {"password": ADMIN}).status_code == 429
    assert web.http.get("/").status_code == 200


def test_a_session_holds_on_every_server_until_the_password_changes(web, serve):
    web.log_in()
    assert web.http.get(serve(web.site).url).status_code == 200
    web.site.configure(admin_password="another")
    assert web.http.get(serve(web.site).url).status_code == 303
    web.post("/logout")
    assert web.http.get("/").status_code == 303


@pytest.mark.databases("sqlite", "postgresql", "myisam")
def test_logging_out_ends_copies_of_that_session_and_no_other(site, serve):
    web = serve(prepare(site))

    def opens(cookie):
        return httpx.get(web.url, cookies={"tick_session": cookie}, trust_env=False).status_code == 200

    other = web.log_in().http.cookies["tick_session"]
    copied = web.log_in().http.cookies["tick_session"]
    site.database.sql("INSERT INTO tick_meta VALUES ('revoked:long over', '1')")
    assert opens(copied)
    web.post("/logout")
    assert (opens(copied), opens(other)) == (False, True)
    assert len(site.database.sql("SELECT name FROM tick_meta WHERE name LIKE 'revoked:%'")) == 1


def test_a_session_ends_twelve_hours_after_its_login_however_busy_it_is():
    with Simulation(app := Tick(), admin_password=ADMIN) as clock:
        browser = create_app(app).test_client()
        browser.post("/login", data={"password": ADMIN, "csrf_token": token_of(browser.get("/login").text)})
        clock.jump("11h59m")
        browser.post("/pause", data={"csrf_token": token_of(browser.get("/").text)})
        assert "Everything is paused" in browser.get("/").text
        clock.jump("1m")
        assert browser.get("/").status_code == 303


def test_login_leads_back_to_our_own_pages_only(web):
    login = web.http.get("/history?task=a%2Fb").headers["Location"]
    assert web.post(login, {"password": ADMIN}).headers["Location"] == "/history?task=a%2Fb"
    for back in ("//example.invalid", "/example.invalid", "\\example.invalid", "https://example.invalid", "a\nb"):
        assert web.http.get("/login", params={"back": back}).headers["Location"] == "/"


def test_what_users_wrote_stays_text(web):
    text = "<script>alert(1)</script>`<img src=x>`"
    web.add(text, params={"who": text}, description=text, category=text, cron="@yearly")
    run = web.finished(web.api("POST", "/tasks/-/run", name=text, expect=202)["id"])
    web.log_in()
    for path in ("/", "/task", "/task/edit", "/task/delete", "/history", f"/runs/{run['id']}"):
        page = web.http.get(path, params={"name": text})
        assert "&lt;script&gt;" in page.text and not re.search("<script>|<img src=x", page.text), path
        assert "default-src 'none'" in page.headers["Content-Security-Policy"]


def test_the_form_has_every_option_and_reads_parameters_by_their_types(web):
    page = web.log_in().post("/new", {"action": "greet", "refresh": "1"}).text
    assert {*re.findall(r' name="([\w.]+)"', page)} >= {*OPTIONS, "param.who", "param.tone"} - {"params"}
    form = {"name": "n", "action": "greet", "kind": "every", "every": "5 min", "cron": "ignored", "retries": "1"}
    form |= {"param.who": "007", "param.times": "3", "param.loud": "true", "param.tone": "cold", "param.extra": "[1]"}
    assert web.post("/new", form).headers["Location"] == "/task?name=n"
    task = web.api("GET", "/tasks/n")
    assert task["params"] == {"who": "007", "times": 3, "loud": True, "tone": "cold", "extra": [1]}
    assert (task["every_seconds"], task["cron"], task["retries"]) == (300, None, 1)

    refused = web.post("/new", form | {"every": "soon", "param.times": "many", "param.who": "", "priority": "999"})
    assert refused.status_code == 400
    assert re.findall(r'class="error" id="(.+?)-note"', refused.text) == [
        "param.who",
        "param.times",
        "every",
        "priority",
    ]
    assert 'class="error" id="name-note"' in web.post("/new", form).text


def test_an_edit_changes_only_what_was_changed(web):
    web.site.tick("sync")
    web.log_in().post("/task/edit?name=yearly", {"timeout": "5m"})
    assert web.api("GET", "/tasks/yearly")["edited"] == ["timeout"]
    web.post("/task/reset?name=yearly")
    assert web.api("GET", "/tasks/yearly")["edited"] == []

    before = web.add("later", params={"who": "", "extra": "12"}, at="2099-01-01 10:00:00.5")
    web.post("/task/edit?name=later", {"retries": "4"})
    assert web.api("GET", "/tasks/later").items() >= (before | {"retries": 4}).items()
    web.post("/task/edit?name=later", {"kind": "after", "after": "yearly"})
    assert web.api("GET", "/tasks/later")["after"] == ["yearly"]


def test_a_stored_command_can_be_rescheduled_but_not_rewritten(web, serve):
    web.site.tick("add", "job", "--cron", "@yearly", "--env", "KEY=hunter2", "--", "echo one")
    assert "hunter2" not in web.log_in().http.get("/task/edit?name=job").text + web.http.get("/task?name=job").text
    assert web.post("/task/edit?name=job", {"cron": "@monthly"}).status_code == 303
    assert "web_commands is on" in web.post("/task/edit?name=job", {"param.command": "echo two"}).text

    web.site.configure(web_commands=True)
    assert serve(web.site).log_in().post("/task/edit?name=job", {"param.command": "true\r\ntrue"}).status_code == 303
    params = json.loads(web.site.task("job")["params"])
    assert (params["command"], params["env"]["KEY"]) == ("true\ntrue", "hunter2")


def test_a_finished_one_off_leads_to_its_history(web):
    web.add("once")
    web.site.tick("run")
    assert web.log_in().http.get("/task?name=once").headers["Location"] == "/history?task=once"
    assert web.http.get("/task?name=never").status_code == 404


def test_the_banner_names_what_stopped_ticking(web):
    assert "no tick has come yet" in web.log_in().http.get("/").text
    web.site.tick("run")
    assert "no tick has come" not in web.http.get("/").text
    web.site.database.sql("UPDATE tick_host SET last_tick_at = '2020-01-01 00:00:00'")
    assert "the last was by cron on web-1" in web.http.get("/").text


def test_rows_that_other_programs_got_wrong_can_be_seen_and_mended(web):
    web.log_in()
    columns = "INSERT INTO tick_task (name, action, params, cron, timezone, options) VALUES"
    web.site.database.sql(
        f"{columns} ('a', 'gated', '[', '61 * * * *', 'Mars/Base', 'x'), ('b', 'far', '[1]', '@daily', NULL, NULL)"
    )
    for _ in ("before a tick", "after it"):
        for path in ("/", "/status", "/task?name=a", "/task/edit?name=a", "/task?name=b", "/task/edit?name=b"):
            assert web.http.get(path).status_code == 200, path
        web.site.tick("run", check=None)
    assert web.post("/task/edit?name=a", {"cron": "@daily", "timezone": "UTC", "params": ""}).status_code == 303
    assert web.api("GET", "/tasks/a")["state"] == "scheduled"


def test_a_task_for_every_host_lists_its_copies(web):
    web.add("rotate", cron="@yearly", hosts="*")
    for host in ("one", "two"):
        web.site.tick("run", env={"TICK_HOST": host})
    copies = [task["name"] for task in web.api("GET", "/tasks")["tasks"] if task["copy_of"] == "rotate"]
    page = web.log_in().http.get("/task?name=rotate").text
    assert len(copies) == 2 and all(name in page for name in copies)


def test_the_timeline_joins_frequent_times_into_one_band(lite, serve):
    web = serve(prepare(lite)).log_in()
    for name, cron in (("often", "* * * * *"), ("daily", "0 3 * * *")):
        web.add(name, cron=cron)
    assert sorted(re.findall(r'<rect [^>]*width="([\d.]+)%"', web.http.get("/").text)) == ["1.04", "100.0"]
