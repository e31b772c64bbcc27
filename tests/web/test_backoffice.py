"""What the pages show, as plain HTTP, which is also how they work without JavaScript."""

import html
import re
from datetime import UTC, datetime, timedelta

import pytest

from tests.web.conftest import ADMIN, ON_THREE_DATABASES, PING, prepare, text_of, token_of
from tick import Tick
from tick.testing import Simulation
from tick.web import create_app, terminal, timeline


@ON_THREE_DATABASES
def test_what_users_wrote_stays_text(served):
    web = served
    text = "<script>alert(1)</script>`<img src=x>`"
    web.add(text, params={"who": text}, description=text, category=text, cron="@yearly")
    run = web.finished(web.api("POST", "/tasks/-/run", name=text, expect=202)["id"])
    web.fail_one_offs([text + "!"], text)
    for path in (
        "/",
        "/task",
        "/task/edit",
        "/task/delete",
        "/task/cancel",
        "/new",
        "/failed",
        "/history",
        f"/runs/{run['id']}",
    ):
        page = web.http.get(path, params={"name": text})
        assert "&lt;script&gt;" in page.text and not re.search("<script>|<img src=x", page.text), path
        assert "default-src 'none'" in page.headers["Content-Security-Policy"]


def test_a_finished_one_off_leads_to_its_history(web):
    web.add("once")
    web.site.tick("run")
    assert web.log_in().http.get("/task?name=once").headers["Location"] == "/history?task=once"
    assert web.http.get("/task?name=never").status_code == 404


def test_the_banner_names_what_stopped_ticking(web):
    for path in ("/", "/status"):
        page = text_of(web.log_in().page(path))
        assert "no tick has come yet" in page and web.site.tick("install").stdout.strip() in page
        assert f"{web.url}ping?password=" in page and PING not in page and "tick install" not in page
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


def logged_in(app):
    browser = create_app(app).test_client()
    browser.post("/login", data={"password": ADMIN, "csrf_token": token_of(browser.get("/login").text)})
    return browser


def test_the_timeline_covers_every_task_in_the_viewers_zone(monkeypatch):
    with Simulation(app := Tick(), "2027-03-01 12:00", admin_password=ADMIN):
        for number in range(20):
            app.admin.add({"name": f"often-{number}", "action": "upkeep", "every": "5m"})
        app.admin.add({"name": "nightly", "action": "upkeep", "cron": "0 3 * * *", "timezone": "Europe/Paris"})
        app.admin.add({"name": "ending", "action": "upkeep", "cron": "0 */2 * * *", "ends": "2027-03-01 17:00"})
        app.admin.add({"name": "once", "action": "upkeep", "at": "2027-03-01 18:20"})
        browser = logged_in(app)

        def shown(path="/"):
            return text_of(browser.get(path).text)

        assert (
            "Hourly or more often 20" in shown() and "12:00 often-19" in shown() and "nightly 02:00 to 02:15" in shown()
        )
        assert "ending 14:00 to 14:15 16:00 to 16:15 nightly" in shown() and "once 18:15 to 18:30" in shown()
        assert "in Europe/Paris · 0 3 * * * in 14h Tue 2 Mar, 02:00 UTC" in shown()

        browser.set_cookie("tick_browser_zone", "Asia%2FTokyo")
        assert "Times in Asia/Tokyo" in shown() and "nightly 11:00 to 11:15" in shown()
        assert browser.get("/zone?zone=europe/paris&back=history").location == "/history"
        assert "Times in Europe/Paris" in shown() and "Tue 2 Mar, 03:00 CET" in shown()
        assert browser.get("/zone?zone=Mars/Base").status_code == 400

        app.admin.wake("nightly")
        assert "nightly 13:00 to 13:15 03:00 to 03:15" in shown() and "then Tue 2 Mar, 03:00 CET" in shown()
        assert "Tue 2 Mar, 03:00 CET" in shown("/task?name=nightly")

        monkeypatch.setattr(timeline, "_MOST_RECURRING", 10)
        assert "Recurring, next run 22 21 in the hour to 14:00 1 in the hour to 16:00" in shown()


@ON_THREE_DATABASES
def test_history_is_searched_filtered_and_paged_both_ways(served):
    three = datetime(2020, 3, 1, 3, 0, 20, tzinfo=UTC)
    offset = "+00" if served.site.database.kind == "postgresql" else ""
    for number in range(120):
        status = {7: "failed", 8: "timeout", 9: "lost"}.get(number, "ok")
        served.site.database.sql(
            "INSERT INTO tick_run (task, action, params, status, started_by, host, scheduled_for, started_at, error)"
            " VALUES (:task, 'greet', :params, :status, 'cron', 'web-1', :time, :time, :error)",
            task=f"mail-{number}",
            params=f'{{"who":"Person{number}@example.org"}}',
            status=status,
            time=f"{three - timedelta(minutes=number):%Y-%m-%d %H:%M:%S.%f}{offset}",
            error="\x1b[31mSMTPError\x1b[0m: Mailbox Full\nTraceback" if number == 7 else None,
        )

    def listed(page):
        return list(map(int, re.findall(r">mail-(\d+) ", page)))

    def follow(page, relation):
        return served.page(html.unescape(re.search(f'rel="{relation}" href="([^"]+)"', page)[1]))

    last = follow(follow(served.page("/history"), "next"), "next")
    assert (listed(last), listed(follow(last, "prev"))) == ([*range(100, 120)], [*range(50, 100)])
    assert listed(served.page("/history", status="failures")) == [7, 8, 9]
    assert listed(served.page("/history", since="2020-03-01T02:58", until="2020-03-01T03:00")) == [0, 1, 2]
    assert listed(served.page("/history", period="24h")) == listed(served.page("/history", action="other")) == []
    for search in ("MAILBOX full", "person7@"):
        page = served.page("/history", search=search)
        assert listed(page) == [7] and "Looked back to the start of history" in page
        assert 'who="Person7@example.org" SMTPError: Mailbox Full failed' in text_of(page)
    assert served.http.get("/history?since=never").status_code == 400
    for path in ("/", "/history", "/failed", "/status", "/new"):
        served.page(path, endpoint="x", _external="1", _scheme="x")


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("\x1b[1;31mred\x1b[0m \x1b[38:5:2mgreen\x1b(B\x1b[m", "red green"),
        ("start\n" + "".join(f"\r{n}%\x1b[K" for n in range(51)) + "\r\ndone\r\n", "start\n50%\ndone\n"),
        ("\x1b]8;;https://example.invalid\x1b\\link\x1b]8;;\x07 |\b/\b-\tend", "link -\tend"),
    ],
)
def test_output_for_a_terminal_reads_as_it_would_there(written, shown):
    assert terminal.plain(written) == shown
