"""The backoffice in Chromium."""

import json
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.site import wait_for
from tests.web.conftest import ADMIN, APP, prepare

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("there is no chromium on PATH; install it with `apt-get install chromium`")
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=[*offline, "--no-proxy-server"])


@pytest.fixture
def visit(browser):
    """Opens a server in a new window and logs in. Errors of scripts and of the security policy fail the test."""
    complaints = []

    def open_page(web, path="", **window):
        page = browser.new_context(**window).new_page()
        page.on("pageerror", lambda error: complaints.append(error))
        page.on("console", lambda message: "Content Security" in message.text and complaints.append(message.text))
        page.goto(web.url + path)
        page.get_by_label("Admin password").fill(ADMIN)
        page.keyboard.press("Enter")
        expect(page.locator("h1")).to_have_text("Schedule")
        return page

    yield open_page
    for window in browser.contexts:
        window.close()
    assert not complaints


@pytest.fixture
def page(web, visit):
    return visit(web)


def press(page, name):
    page.locator(".button").get_by_text(name, exact=True).click()


def test_create_run_watch_edit_pause_and_delete(web, page):
    press(page, "New task")
    page.get_by_label("Name", exact=True).fill("night/ly")
    page.get_by_label("Action", exact=True).select_option("greet")
    page.get_by_label("who").fill("world")
    page.get_by_label("Cron expression").fill("0 25 * * *")
    expect(page.locator("#preview")).to_contain_text("out of range")
    press(page, "Add the task")
    expect(page.locator("#cron-note")).to_contain_text("out of range")
    expect(page.get_by_label("Cron expression")).to_be_focused()
    expect(page.get_by_label("who")).to_have_value("world")

    page.get_by_label("Cron expression").fill("30 2 * * *")
    expect(page.locator("#preview li")).to_contain_text(["02:30"] * 5)
    page.get_by_label("Action", exact=True).select_option("gated")
    expect(page.get_by_label("who")).to_have_count(0)
    page.get_by_label("Cron expression").press("Enter")

    press(page, "Run now")
    expect(page.locator("#output")).to_contain_text("at the gate")
    expect(page.locator("h1")).to_contain_text("running")
    (web.site.path / "gate").touch()
    expect(page.locator("#output")).to_contain_text("through the gate")
    expect(page.locator("h1")).to_contain_text("ok")

    page.get_by_role("link", name="night/ly").click()
    press(page, "Edit")
    page.get_by_label("Interval", exact=True).check()
    page.get_by_label("Every").fill("2h")
    page.get_by_role("button", name="Save").click()
    expect(page.locator("dl")).to_contain_text("Every 2h")
    press(page, "Pause")
    expect(page.locator(".why")).to_contain_text("It is paused")
    press(page, "Delete")
    assert web.site.task("night/ly")["mode"] == "paused"
    press(page, "Delete the task")
    expect(page.get_by_text("Nothing is scheduled yet")).to_be_visible()


def test_find_a_failure_and_retry_it_on_a_phone(web, page):
    page.set_viewport_size({"width": 320, "height": 740})
    web.add("shaky-" + "x" * 150, "fragile", every="1h")
    press(page, "Run due tasks now")
    expect(page.locator("#failed-runs .badge", has_text="failed")).to_be_visible()
    press(page, "Back to the schedule")
    page.get_by_role("link", name="Needs attention").click()
    expect(page.locator("#tasks .name")).to_contain_text(["shaky"])
    page.locator("#tasks .name").click()
    page.get_by_role("link", name="Run 1", exact=True).click()
    expect(page.locator("#error")).to_contain_text("ValueError: <b>broken</b>")
    (web.site.path / "mended").touch()
    press(page, "Retry")
    expect(page.locator("h1")).to_have_text("Run 2 ok")

    web.fail_one_offs(["y" * 150], "Error: " + "z" * 200)
    cut_off = """(size) => {
        document.documentElement.style.fontSize = size;
        const parts = [...document.querySelectorAll("header *, main :is(a, button, input, select, .badge, td)")];
        const beyond = parts.filter((part) => part.getBoundingClientRect().right > 320.5 && part.checkVisibility());
        return [document.documentElement.scrollWidth, beyond.map((part) => part.outerHTML.slice(0, 80))];
    }"""
    for path in ("", "failed", "history", "status", "new", "runs/1", "task?name=shaky-" + "x" * 150):
        page.goto(web.url + path)
        for size in ("100%", "200%"):
            assert page.evaluate(cut_off, size) == [320, []], (path, size)


def test_maintenance_switches_and_saving_an_untouched_form_after_someone_else_edited(web, page):
    web.site.tick("sync")
    page.goto(f"{web.url}task/edit?name=yearly")
    web.api("POST", "/tasks/yearly/pause")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("status")).to_contain_text("saved")
    assert web.api("GET", "/tasks/yearly")["edited"] == ["mode"]

    page.goto(web.url)
    press(page, "Pause everything")
    page.get_by_role("link", name="Status").click()
    press(page, "Silence alerts")
    expect(page.locator("#banners .banner:not(.advice) strong")).to_have_text(
        ["Everything is paused", "Alerts are silenced"]
    )
    press(page, "End the silence")
    press(page, "Resume everything")
    expect(page.locator("#banners .banner:not(.advice) strong")).to_have_count(0)


def tab_to(page, name):
    """Reaches a link, a button or a field with the Tab key alone."""
    target = page.get_by_role("link", name=name).or_(page.get_by_role("button", name=name)).or_(page.get_by_label(name))
    expect(target.first).to_be_visible()
    for _ in range(80):
        page.keyboard.press("Tab")
        if target.first.evaluate("(element) => element === document.activeElement"):
            return
    pytest.fail(f"the Tab key does not reach {name}")


def enter_on(page, name):
    tab_to(page, name)
    with page.expect_navigation():
        page.keyboard.press("Enter")


@pytest.mark.databases("postgresql")
def test_a_live_page_follows_a_run_under_the_keyboard_and_says_when_it_cannot(site, serve, visit):
    chatty = """
    @app.task(cron="@yearly")
    def chatty():
        print("\\n".join(f"line {n}" for n in range(300)), "".join(f"\\r{n}%" for n in range(51)), sep="\\n")
        current().progress(3, 10, "counting")
        gated()
        print("\\x1b[32mthe end\\x1b[0m")
    """
    web = serve(prepare(site, APP + chatty))
    page, run = visit(web), web.api("POST", "/tasks/chatty/run", expect=202)["id"]
    wait_for(lambda: "at the gate" in web.api("GET", f"/runs/{run}")["output"])
    page.goto(f"{web.url}runs/{run}")
    at_the_end = "(box) => box.scrollTop > 0 && box.scrollTop + box.clientHeight >= box.scrollHeight - 2"
    assert page.locator("#output").evaluate(at_the_end)
    expect(page.locator("#progress")).to_contain_text("3 of 10")

    tab_to(page, "chatty")
    (site.path / "gate").touch()
    expect(page.locator("h1")).to_contain_text("ok")
    expect(page.get_by_role("link", name="chatty")).to_be_focused()
    assert page.locator("#output").inner_text().endswith("line 299\n50%\nat the gate\nthrough the gate\nthe end\n")
    assert page.locator("#output").evaluate(at_the_end)
    tab_to(page, "Download")
    with page.expect_download() as download:
        page.keyboard.press("Enter")
    assert download.value.path().read_text().startswith("line 0\n")

    enter_on(page, "Schedule")
    tab_to(page, "Pause everything")
    web.api("POST", "/pause")
    expect(page.get_by_role("button", name="Run due tasks now")).to_have_count(0)
    expect(page.locator("#summary")).to_be_focused()  # and not a button that has taken the other's place
    expect(page.locator("#banners")).to_contain_text("a task that skips missed slots loses")
    web.process.kill()
    expect(page.get_by_text("the server does not answer")).to_be_visible()


@pytest.mark.databases("mariadb")
def test_an_outage_is_put_right_by_keyboard_and_a_double_click_runs_once(site, serve, visit):
    web = serve(prepare(site))
    page = visit(web, timezone_id="Asia/Tokyo")
    expect(page.get_by_role("link", name="Times in Asia/Tokyo")).to_be_visible()
    for name in ("mail-1", "mail-2", "mail-3"):
        web.add(name, "fragile")
    enter_on(page, "Run due tasks now")
    expect(page.locator("#failed-runs .name")).to_have_count(3)
    expect(page.locator(".why")).to_have_text("3 runs: 3 failed.")

    (site.path / "mended").touch()
    enter_on(page, "Failed 3")
    tab_to(page, "Select fragile")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    tab_to(page, "Select mail-2")
    page.keyboard.press("Space")
    page.keyboard.press("Enter")  # which must not press Retry all
    enter_on(page, "Remove selected")
    expect(page.locator("h1")).to_have_text("Remove 1 failed one-off?")
    enter_on(page, "Remove")
    enter_on(page, "Retry all")
    enter_on(page, "Run due tasks now")
    expect(page.locator(".why")).to_have_text("2 runs: 2 ok.")

    web.add("quick", cron="@yearly")
    page.goto(f"{web.url}task?name=quick")
    box = page.get_by_role("button", name="Run now").bounding_box()
    page.mouse.dblclick(box["x"] + 5, box["y"] + 5, delay=40)
    expect(page.locator("h1")).to_have_text(re.compile(r"Run \d+ ok"))
    assert len(site.runs("quick")) == 1 and not page.locator(".notice").count()


def test_a_schedule_is_picked_and_the_text_outlives_another_action_and_the_login(lite, serve, visit):
    web = serve(prepare(lite, web_commands=True))
    page = visit(web, "?state=attention")
    expect(page.locator(".chips [aria-current]")).to_have_text("Needs attention")
    press(page, "New task")
    page.get_by_label("Name", exact=True).fill("call")
    page.get_by_label("Action", exact=True).select_option("http")
    page.get_by_label("url").fill("http://127.0.0.1:9/")
    page.get_by_role("button", name="Add a row").click()
    page.keyboard.type("X-Key")
    page.keyboard.press("Tab")
    page.keyboard.type("one")
    page.get_by_label("Action", exact=True).select_option("greet")
    page.get_by_label("who").fill("nobody")
    page.get_by_label("Action", exact=True).select_option("http")
    expect(page.get_by_label("url")).to_have_value("http://127.0.0.1:9/")

    page.get_by_label("Cron expression").fill("1 1 1 1 1")
    page.get_by_label("Repeat").select_option("weekly")
    tab_to(page, "Thu")
    page.keyboard.press("Space")
    page.get_by_label("Time of day").fill("18:45")
    page.get_by_label("Time zone").fill("Europe/Paris")
    expect(page.locator("#preview")).to_contain_text("At 18:45, on Monday and Thursday in Europe/Paris")

    page.context.clear_cookies()
    page.get_by_label("Time of day").fill("18:30")
    expect(page.get_by_text("Your login has ended,")).to_be_visible()
    expect(page.get_by_label("url")).to_have_value("http://127.0.0.1:9/")
    page.get_by_label("Time of day").press("Enter")
    page.get_by_label("Admin password").fill(ADMIN)
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_contain_text("call is added")
    task = lite.task("call")
    assert (task["cron"], task["timezone"]) == ("30 18 * * 1,4", "Europe/Paris")
    assert json.loads(task["params"]) == {"url": "http://127.0.0.1:9/", "headers": {"X-Key": "one"}}

    press(page, "Edit")  # A form that is saved untouched changes nothing, whatever the browser makes of its fields.
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("status")).to_contain_text("call is saved")
    assert {**lite.task("call"), "version": 0} == {**task, "version": 0}


def test_a_task_is_added_without_javascript(web, visit):
    page = visit(web, java_script_enabled=False)
    web.add("parent", cron="@yearly")
    press(page, "New task")
    page.get_by_label("Name", exact=True).fill("child")
    page.get_by_label("Action", exact=True).select_option("greet")
    press(page, "Show this action's fields")
    page.get_by_label("who").fill("world")
    page.get_by_label("After tasks").check()
    page.get_by_label("parent", exact=True).check()
    page.get_by_label("who").press("Enter")
    expect(page.locator("dl")).to_contain_text("After parent")


def test_pages_that_were_left_open_do_no_harm(web, page):
    press(page, "New task")
    page.get_by_label("Name", exact=True).fill("later")
    page.get_by_label("Action", exact=True).select_option("gated")
    page.get_by_label("Once").check()
    page.get_by_label("Date and time").fill("2020-06-01T09:00")
    press(page, "Add the task")
    expect(page.locator("#at-note")).to_contain_text("in the past")
    page.get_by_label("Date and time").fill("2099-06-01T09:00")
    press(page, "Add the task")

    press(page, "Edit")
    other = page.context.new_page()
    other.goto(f"{web.url}task/edit?name=later")
    other.get_by_label("Time zone").fill("America/New_York")
    expect(other.locator("#preview")).to_contain_text("09:00 EDT")
    for tab, text in ((other, "theirs"), (page, "mine")):
        tab.get_by_label("Description").fill(text)
        with tab.expect_navigation():
            tab.keyboard.press("Enter")
    expect(page.locator("#description-note")).to_contain_text("It is now: theirs")
    page.get_by_role("button", name="Save").click()
    expect(page.locator(".head")).to_contain_text("mine")
    assert web.api("GET", "/tasks/later")["next_run_at"] == "2099-06-01T13:00:00+00:00"
    enter_on(page, "Cancel")
    expect(page.locator("h1")).to_have_text("Cancel later?")
    enter_on(page, "Keep it")

    web.add("job", "gated", cron="@yearly")
    first = web.api("POST", "/tasks/job/run", expect=202)["id"]
    page.route("**/runs/*", lambda route: route.continue_() if route.request.is_navigation_request() else route.abort())
    page.goto(f"{web.url}runs/{first}")
    web.api("POST", "/tasks/job/cancel")
    web.finished(first)
    second = web.api("POST", "/tasks/job/run", expect=202)["id"]
    page.context.clear_cookies()
    press(page, "Cancel")
    page.get_by_label("Admin password").fill(ADMIN)
    press(page, "Log in")
    expect(page.locator(".notice")).to_contain_text("already ended")
    (web.site.path / "gate").touch()
    assert web.finished(second)["status"] == "ok" and web.site.task("later")
