"""Who gets into the backoffice: passwords, sessions, viewers, and a site's own login."""

import re
from contextlib import closing

import httpx
import pytest
from werkzeug.utils import redirect

from tests.web.conftest import ADMIN, AS_ADMIN, PING, VIEWER, hidden_fields, prepare, token_of
from tick import Tick
from tick.testing import Simulation
from tick.web import Access, create_app


def routes_of(*, api):
    return [
        (re.sub("<int.*?>", "1", re.sub(r"<any\((\w+).*?>", r"\1", rule.rule)) + "?name=job", rule.methods)
        for rule in create_app(Tick()).url_map.iter_rules()
        if (blueprint := rule.endpoint.partition(".")[0]) not in ("static", "monitor", "login")
        and (blueprint == "api") == api
    ]


def test_no_route_is_open_and_no_change_goes_without_a_token(web):
    web.add("job", cron="@yearly")
    before = dict(web.site.task("job"))
    routes = routes_of(api=False)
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


def test_a_viewer_sees_every_page_but_no_button_and_changes_nothing(lite, serve):
    web = serve(prepare(lite, viewer_password=VIEWER))
    web.add("job", cron="@yearly")
    web.fail_one_offs(["broken"], "ValueError")
    web.finished(web.api("POST", "/tasks/job/run", expect=202)["id"])
    web.api("POST", "/pause")
    before, as_viewer = dict(lite.task("job")), {"Authorization": f"Bearer {VIEWER}"}
    web.log_in(VIEWER)
    for path in ("/", "/task?name=job", "/task?name=broken", "/failed", "/history", "/runs/1", "/status"):
        page = web.page(path)
        assert re.findall('method="post" action="([^"]*)"', page) == ["/logout"], path
        assert not re.search('formaction|type="checkbox"|href="/(new|task/)', page), path
    for path, methods in routes_of(api=False):
        assert "POST" not in methods or web.post(path).status_code == 403, path
    for path, methods in routes_of(api=True):
        for method in methods - {"GET", "HEAD", "OPTIONS"}:
            assert web.http.request(method, path, headers=as_viewer).status_code == 403, path
    assert web.http.get("/api/tasks/job", headers=as_viewer).json()["name"] == "job"
    assert web.http.get("/new").status_code == 403
    assert (dict(lite.task("job")), len(lite.runs())) == (before, 1)


@pytest.fixture
def hosted(lite):
    """A backoffice with no password of its own, whose `authorize` returns whatever `hosted.answer` is."""
    with closing(Tick(lite.database.url, ping_password=PING)) as app:
        app.init()
        client = create_app(app, authorize=lambda request: client.answer).test_client()
        yield client


def test_authorize_says_who_may_look_and_who_may_change(hosted):
    def statuses(answer):
        hosted.answer = "someone"
        token = token_of(hosted.get("/status").text)
        hosted.answer = answer
        replies = (
            *(hosted.get("/"), hosted.post("/resume", data={"csrf_token": token})),
            *(hosted.get("/api/status"), hosted.post("/api/resume", json={})),
        )
        return [reply.status_code for reply in replies]

    for answer in (True, "ana", Access("ana", may_change=True), ("ana", True), ("ana", "admin")):
        assert statuses(answer) == [200, 303, 200, 200], answer
    for answer in (Access("ana"), ("ana", False), "viewer"):
        assert statuses(answer) == [200, 403, 200, 403], answer
    for answer in (None, False, ""):
        assert statuses(answer) == [403] * 4, answer
    for unclear in (object(), 1, ("ana", "maybe"), Access("ana", "no")):
        assert statuses(unclear) == [500] * 4, unclear


def test_under_authorize_forms_need_their_token_and_the_ping_its_password(hosted):
    hosted.answer = "ana"
    page = hosted.get("/login", follow_redirects=True).text
    assert "Log out" not in page
    assert hosted.post("/pause").status_code == 400
    assert hosted.post("/api/pause", data={"from": "another site's form"}).status_code == 403
    assert hosted.get("/health").status_code == 401

    hosted.answer = redirect("/accounts/login")
    assert hosted.get("/history").location == "/accounts/login"
    assert "healthy" in hosted.get("/health", query_string={"password": PING}).json
    kept = hosted.post("/silence", data=hidden_fields(page) | {"duration": "3h"})
    assert kept.status_code == 403 and 'name="duration" value="3h"' in kept.text
    hosted.answer = "ana"
    assert hosted.get("/api/status").json["paused_since"] is None
    assert hosted.post("/silence", data=hidden_fields(kept.text) | {"duration": "3h"}).status_code == 303


def test_a_form_outlives_its_login_only_if_it_was_ours(web):
    form = hidden_fields(web.log_in().page("/status")) | {"duration": "3h"}

    def send(site):
        return web.http.post("/silence", data=form, headers={"Sec-Fetch-Site": site}, follow_redirects=True)

    web.http.cookies.clear()
    assert '"3h"' not in (foreign := send("cross-site").text) and "go_on=" not in foreign
    assert 'action="/login?go_on=silence"' in (ours := send("same-origin").text) and 'value="3h"' in ours
    web.log_in()
    assert '"3h"' not in send("cross-site").text
    assert (stale := send("same-origin")).status_code == 400 and 'value="3h"' in stale.text
    assert web.api("GET", "/status")["silenced_until"] is None
