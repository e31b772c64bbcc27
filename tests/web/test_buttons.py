"""What the buttons do, also with two hosts serving one database."""

import html
import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.handlers import Message

from tests.support.servers import free_port
from tests.support.site import wait_for
from tests.web.conftest import ON_THREE_DATABASES, hidden_fields, prepare, text_of


@pytest.fixture
def hosts(site, serve):
    """Two servers, and one browser whose cookies go to both."""
    one = serve(prepare(site)).log_in(operator="Ana Lima")
    site.configure(host="web-2")
    two = serve(site)
    two.http.cookies = one.http.cookies.jar
    return one, two


def said(web, response):
    return text_of(web.page(response.headers["Location"]))


@pytest.mark.databases("sqlite", "postgresql", "mariadb", "myisam")
def test_a_form_that_is_sent_again_takes_effect_once_and_leads_to_the_same_page(hosts):
    one, two = hosts

    def press_on_both(path, **fields):
        form = hidden_fields(one.page("/status")) | fields
        with ThreadPoolExecutor() as pool:
            replies = list(pool.map(lambda web: web.http.post(path, data=form), (one, two, one, two)))
        replies.append(two.http.post(path, data=form))
        assert len({reply.headers["Location"] for reply in replies}) == 1
        return said(two, replies[-1])

    added = press_on_both("/new", name="job", action="greet", cron="@yearly", **{"param.who": "x"})
    assert added.count("job is added") == 1
    assert "Started by Ana Lima" in press_on_both("/task/run?name=job")
    one.finished(1)
    assert "Retry of Run 1" in press_on_both("/runs/1/retry?force=yes")
    wait_for(lambda: [run["status"] for run in one.site.runs()] == ["ok", "ok"])
    assert len(one.site.ledger()) == 2


@ON_THREE_DATABASES
def test_cancel_stops_the_run_that_was_shown_on_whichever_host_and_no_other(hosts):
    one, two = hosts
    one.add("job", "gated", cron="@yearly")
    one.post("/task/run?name=job")
    wait_for(lambda: one.site.ledger() == ["started"])
    of_the_task = html.unescape(re.search('action="(/task/cancel[^"]*)"', two.page("/task?name=job"))[1])
    assert "is being stopped" in said(two, two.post("/runs/1/cancel"))
    assert one.finished(1).items() >= {"status": "cancelled", "host": "web-1"}.items()

    two.post("/task/run?name=job")
    for stale in ("/runs/1/cancel", of_the_task):
        assert "already ended" in said(one, one.post(stale))
    (one.site.path / "gate").touch()
    assert one.finished(2).items() >= {"status": "ok", "host": "web-2"}.items()


def test_what_cannot_be_undone_is_asked_first_and_a_refusal_offers_the_way_out(web):
    def answer(question):
        url = html.unescape(re.search('class="card alone" method="post" action="([^"]*)"', question.text)[1])
        return said(web, web.http.post(url, data=hidden_fields(question.text)))

    web.log_in().add("later", at="2099-01-01")
    question = web.post("/task/cancel?name=later")
    assert web.site.task("later") and "later is withdrawn" in answer(question) and not web.site.task("later")

    web.add("far", cron="@yearly", hosts="elsewhere")
    assert "The next tick runs far" in answer(web.post("/task/run?name=far"))

    done = web.finished(web.api("POST", "/tasks/yearly/run", expect=202)["id"])["id"]
    assert f"Retry of Run {done}" in answer(web.post(f"/runs/{done}/retry"))
    web.api("PATCH", "/tasks/yearly", {"mode": "disabled", "retries": 9})
    assert "stays disabled" in said(web, web.post("/task/reset?name=yearly"))
    assert web.api("GET", "/tasks/yearly").items() >= {"mode": "disabled", "retries": 2}.items()

    web.post("/pause")
    for path in ("/tick", "/task/run?name=far"):
        refusal = said(web, web.post(path))
        assert "Resume everything" in refusal and "tick resume" not in refusal


@ON_THREE_DATABASES
def test_failures_are_grouped_and_retried_or_removed_together(served):
    web, refused = served, "SMTPError: refusé\r\nby the server"
    group = json.dumps(["fragile", refused])
    web.fail_one_offs(["a1", "a2", "a3"], refused)
    web.fail_one_offs(["b1", "b2"], "Timeout")
    web.fail_one_offs(["c1"], "Timeout", action="gated")
    web.add("nightly", "fragile", cron="@yearly")
    web.site.database.sql("UPDATE tick_task SET streak = 2, last_error = 'Disk full' WHERE name = 'nightly'")

    def failed():
        return {task["name"] for task in web.api("GET", "/tasks", state="failed")["tasks"]}

    page = web.page("/failed")
    assert "Failed 7" in text_of(page) and 'href="/failed">Failed tasks: 7' in web.page("/status")
    assert re.findall(r">(\d+)</a></td>", page) == ["3", "2", "1", "1"]
    assert "3 failed one-offs found" in text_of(web.page("/failed", search="TIMEOUT"))
    assert re.findall('name="name" value="(.*?)"', web.page("/failed", group=group)) == ["a1", "a2", "a3"]

    assert "Nothing is selected" in said(web, web.post("/failed/retry"))
    assert "runs 1 one-off again" in said(web, web.post("/failed/retry", {"name": "a2"}))
    assert "runs 2 one-offs again" in said(web, web.post("/failed/retry", {"group": group}))
    assert "runs 1 task again" in said(web, web.post("/failed/retry?state=failing&all=yes"))
    assert failed() == {"b1", "b2", "c1"} and "then " in text_of(web.page("/", search="disk FULL"))

    # This one fails after the page was shown.
    web.site.database.sql("UPDATE tick_task SET next_run_at = '2099-01-01 00:00:00' WHERE name = 'b2'")
    form = hidden_fields(page)
    assert "Remove 2 failed one-offs?" in web.http.post("/failed/remove?all=yes", data=form).text
    assert failed() == {"b1", "b2", "c1"}
    web.http.post("/failed/remove?all=yes&confirmed=yes", data=form)
    assert failed() == {"b2"}


@ON_THREE_DATABASES
def test_run_due_tasks_tells_what_ran_and_its_alert_is_mailed_once_the_silence_ends(site, serve):
    mails = []

    class Inbox(Message):
        def handle_message(self, message):
            mails.append(message)

    def run_due_tasks():
        url = web.post("/tick").headers["Location"]
        return wait_for(lambda: "Due tasks finished" in text_of(page := web.page(url)) and page)

    smtp = Controller(Inbox(), hostname="127.0.0.1", port=free_port())
    smtp.start()
    try:
        alerts = f"mailto://127.0.0.1:{smtp.port}?from=tick@example.org&to=ops@example.org&format=text"
        web = serve(prepare(site, alerts=alerts)).log_in()
        web.add("shaky", "fragile", every="30d")
        web.add("fine")
        assert "2 needs a unit" in web.post("/silence", {"duration": "2"}).text
        web.post("/silence", {"duration": "2h"})

        page = run_due_tasks()
        failure = site.runs("shaky")[0]["id"]
        assert "2 runs:" in page and f'href="/runs/{failure}"' in page.partition("Other runs")[0]
        assert "ValueError: <b>broken</b>" in text_of(page) and not mails

        web.post("/silence?duration=0")
        assert "Nothing was due" in (page := run_due_tasks()) and "shaky" not in page
        assert len(mails) == 1 and b"shaky" in mails[0].get_payload(decode=True)
    finally:
        smtp.stop()
