"""The backoffice in Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.web.conftest import ADMIN

expect.set_options(timeout=30_000)


@pytest.fixture
def page(web):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("there is no chromium on PATH; install it with `apt-get install chromium`")
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=[*offline, "--no-proxy-server"]).new_page()
        complaints = []
        page.on("pageerror", lambda error: complaints.append(error))
        page.on("console", lambda message: "Content Security" in message.text and complaints.append(message.text))
        page.goto(web.url)
        page.get_by_label("Admin password").fill(ADMIN)
        page.keyboard.press("Enter")
        expect(page.locator("h1")).to_have_text("Schedule")
        yield page
        assert not complaints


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
    page.set_viewport_size({"width": 360, "height": 740})
    web.add("shaky-" + "x" * 150, "fragile", every="1h")
    press(page, "Run due tasks now")
    expect(page.locator("#tasks .badge", has_text="failed")).to_be_visible()
    page.get_by_role("link", name="Needs attention").click()
    expect(page.locator("#tasks .name")).to_contain_text(["shaky"])
    page.locator("#tasks .name").click()
    page.get_by_role("link", name="Run 1", exact=True).click()
    expect(page.locator("#error")).to_contain_text("ValueError: <b>broken</b>")
    (web.site.path / "mended").touch()
    press(page, "Retry")
    expect(page.locator("h1")).to_have_text("Run 2 ok")

    for path in ("", "history", "status", "new", "runs/1", "task?name=shaky-" + "x" * 150):
        page.goto(web.url + path)
        assert page.evaluate("() => document.documentElement.scrollWidth") <= 360, path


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
    expect(page.locator("#banners strong")).to_have_text(["Everything is paused", "Alerts are silenced"])
    press(page, "End the silence")
    press(page, "Resume everything")
    expect(page.locator("#banners strong")).to_have_count(0)
