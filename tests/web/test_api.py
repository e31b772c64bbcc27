from urllib.parse import quote

import pytest

from tests.support.site import wait_for
from tests.web.conftest import AS_ADMIN, AS_PING, prepare


def test_the_life_of_a_task(site, serve):
    web = serve(prepare(site))
    created = web.add("job", cron="0 3 * * *", tz="europe/paris")
    assert (created["timezone"], [created]) == ("Europe/Paris", site.json("ls"))
    web.api("POST", "/tasks", {"name": "job", "action": "gated"}, expect=409)
    edited = web.api("PATCH", "/tasks/job", {"every": "1d", "jitter": "5m", "group": "g", "hosts": ["web-1"]})
    assert (edited["cron"], edited["every_seconds"], edited["jitter"]) == (None, 86400, 300)
    assert web.api("POST", "/tasks/job/disable")["mode"] == "disabled"
    web.api("POST", "/tasks/job/run", expect=409)
    assert web.api("POST", "/tasks/job/pause")["mode"] == "paused"
    assert web.api("POST", "/tasks/job/wake") == {"woken": False}
    run = web.finished(web.api("POST", "/tasks/job/run", expect=202)["id"])
    assert (run["status"], run["output"], run["trigger"]) == ("ok", "hello x\n", "manual")
    assert web.api("POST", "/tasks/job/resume")["mode"] == "auto"
    assert web.api("GET", "/runs", task="job", status="OK", host="web-1", since="2020-01-01")["runs"] == [run]
    assert web.api("GET", "/runs", until="2020-01-01")["runs"] == []
    web.log_in()
    for page in ("/", "/?state=attention&search=J", "/task?name=job", "/history", "/status", f"/runs/{run['id']}"):
        assert web.http.get(page).status_code == 200
    web.api("DELETE", "/tasks/job", expect=204)
    web.api("GET", "/tasks/job", expect=404)


def test_a_running_task_is_409_until_it_is_cancelled(web):
    web.add("long", "gated", cron="@yearly")
    run = web.api("POST", "/tasks/long/run", expect=202)
    assert "already running" in web.api("POST", "/tasks/long/run", expect=409)["error"]
    assert "still running" in web.api("POST", f"/runs/{run['id']}/retry", expect=409)["error"]
    assert web.api("POST", "/tasks/long/cancel") == {"cancelled": "running"}
    assert web.finished(run["id"])["status"] == "cancelled"


def test_one_offs_are_enqueued_moved_withdrawn_and_retried(web):
    for who in ("first", "second"):
        body = {"action": "greet", "params": {"who": who}, "name": "n", "delay": "1h"}
        assert web.api("POST", "/enqueue", body, expect=201) == {"name": "n"}
    assert [task["params"] for task in web.api("GET", "/tasks")["tasks"]] == [{"who": "second"}]
    assert web.api("POST", "/tasks/n/cancel") == {"cancelled": "waiting"}
    [cancelled] = web.api("GET", "/runs")["runs"]
    again = web.finished(web.api("POST", f"/runs/{cancelled['id']}/retry", expect=202)["id"])
    assert (again["trigger"], again["output"]) == ("retry", "hello second\n")

    once = {"action": "gated", "name": "once", "at": "in 1h", "unique_for": "1d"}
    web.api("POST", "/tasks", once | {"cron": None}, expect=201)
    web.api("DELETE", "/tasks/once", expect=204)
    assert "unique_for" in web.api("POST", "/tasks", once, expect=409)["error"]
    assert web.api("POST", "/enqueue", once) == {"name": "once", "added": False}


def test_wake_pause_everything_silence_and_reset(web):
    web.site.tick("sync")
    assert web.api("PATCH", "/tasks/yearly", {"retries": 5})["edited"] == ["retries"]
    assert web.api("POST", "/tasks/yearly/reset")["retries"] == 2
    assert web.api("POST", "/tasks/yearly/wake") == {"woken": True}
    web.api("POST", "/pause")
    until = web.api("POST", "/silence", {"duration": "2h"})["silenced_until"]
    assert web.http.get("/ping?wait=1", headers=AS_PING).json()["runs"] == {}
    status = web.api("GET", "/status")
    assert status["paused_since"] and status["silenced_until"] == until
    web.api("POST", "/resume")
    web.api("POST", "/tick", expect=202)
    wait_for(lambda: web.site.ledger() == ["yearly"])


def test_lists_are_paged_and_filtered(web):
    names = [f"t{number}" for number in range(7)]
    for name in names:
        web.add(name, category="c", plugin="even" if name[1] in "0246" else None)
    assert len(web.api("GET", "/tasks", plugin="even", category="c")["tasks"]) == 4

    def walk(kind, key, address):
        while address:
            page = web.http.get(address, headers=AS_ADMIN).json()
            assert len(page[kind]) <= 3
            yield from (item[key] for item in page[kind])
            address = page["next"]

    assert list(walk("tasks", "name", "/api/tasks?limit=3&category=c")) == names
    web.site.tick("run")
    assert sorted(walk("runs", "task", "/api/runs?limit=3")) == names


def test_any_name_can_be_reached(web):
    web.log_in()
    for name in ("a/b", "/a//b/", "100%", "a%2Fb", "why?#&", "two words", "..", "-", "日本/run", "<i>'\""):
        web.add(name, cron="@yearly")
        if name != "..":
            assert web.api("GET", f"/tasks/{quote(name, safe='')}")["name"] == name
            assert web.api("POST", f"/tasks/{quote(name, safe='')}/pause")["name"] == name
        assert web.api("POST", "/tasks/-/disable", name=name)["name"] == name
        assert web.post("/task/resume", params={"name": name}, follow_redirects=True).status_code == 200
        assert web.site.task(name)["mode"] == "auto"


def test_bad_input_is_refused_with_its_field(web):
    task = {"name": "n", "action": "gated"}
    for method, path, body, field in [
        ("POST", "/tasks", task | {"cron": "0 25 * * *"}, "cron"),
        ("POST", "/tasks", task | {"every": [1]}, "every"),
        ("POST", "/tasks", task | {"timeout": {}}, "timeout"),
        ("POST", "/tasks", task | {"at": 5}, "at"),
        ("POST", "/tasks", task | {"name": "a\0"}, "name"),
        ("POST", "/tasks", task | {"params": {"nope": 1}}, "params"),
        ("POST", "/tasks", task | {"retrys": 1}, "retrys"),
        ("POST", "/tasks", [task], None),
        ("POST", "/tasks", None, None),
        ("POST", "/enqueue", {}, "action"),
        ("POST", "/enqueue", task | {"connection": "x"}, "connection"),
        ("POST", "/enqueue", task | {"delay": []}, "delay"),
        ("POST", "/silence", {"duration": None}, "duration"),
        ("GET", "/tasks?limit=501", None, "limit"),
        ("GET", "/tasks?state=odd", None, "state"),
        ("GET", "/runs?since=whenever", None, "since"),
        ("GET", "/runs?before=-1", None, "before"),
        ("GET", "/runs?acton=x", None, "acton"),
        ("GET", "/runs?search=%00", None, "search"),
        ("GET", "/tasks?status=failed", None, "status"),
        ("GET", "/tasks?action=a&action=b", None, "action"),
        ("POST", "/failed/remove", {"acton": "x"}, "acton"),
        ("POST", "/failed/remove?search=", None, "search"),
        ("POST", "/failed/retry", {"action": None}, "action"),
        ("POST", "/tasks/n/rename", None, "to"),
    ]:
        assert web.api(method, path, body, expect=400).get("field") == field
    web.api("GET", f"/runs/{10**30}", expect=404)
    web.api("GET", "/tasks/%00", expect=404)
    web.api("POST", "/tasks/n/explode", expect=404)
    web.api("PUT", "/tasks", expect=405)
    web.api("POST", "/tasks", {"description": "x" * 5_000_000}, expect=413)
    assert web.api("GET", "/tasks")["tasks"] == []


CODE = [
    {"action": "command", "params": {"command": "true"}},
    {"action": " command ", "params": '{"command": "true"}'},
    {"action": "sql", "params": {"sql": "SELECT 1"}},
    {"action": "http", "params": {"url": "http://example.invalid/"}},
    {"action": "gated", "params": {}, "when": "true"},
]


@pytest.mark.parametrize("allowed", [False, True])
def test_code_is_written_only_with_web_commands(lite, serve, allowed):
    web = serve(prepare(lite, web_commands=allowed))
    web.add("plain", "gated", cron="@yearly")
    for number, code in enumerate(CODE):
        web.api("POST", "/tasks", code | {"name": f"n{number}"}, expect=201 if allowed else 403)
        web.api("POST", "/enqueue", code, expect=201 if allowed else 403)
        web.api("PATCH", "/tasks/plain", code, expect=200 if allowed else 403)
    actions = {action["name"]: action for action in web.api("GET", "/actions")["actions"]}
    assert ("command" in actions, "upkeep" in actions) == (allowed, True)
    assert actions["greet"]["params"][0] == {"name": "who", "type": "text", "required": True}


def test_failed_one_offs_are_searched_requeued_and_removed(web):
    for name in "abc":
        web.add(name, "fragile")
    web.add("fine")
    web.site.tick("run", check=1)
    [group] = web.api("GET", "/failed")["groups"]
    assert (group["action"], group["count"], group["error"]) == ("fragile", 3, "ValueError: <b>broken</b>")
    failures = web.api("GET", "/runs", action="fragile", status="failures", search="BROKEN", since="yesterday")
    assert (len(failures["runs"]), failures["searched_to"]) == (3, None)
    assert web.api("POST", "/failed/remove", {"search": "broken", "dry_run": True})["count"] == 3
    assert web.api("POST", "/failed/remove", {"names": ["c", "fine"]})["count"] == 1
    (web.site.path / "mended").touch()
    assert web.api("POST", "/failed/retry", error=group["error"])["count"] == 2
    web.site.tick("run")
    again, original = web.api("GET", "/runs", task="a")["runs"]
    assert (again["status"], again["retry_of"], original["retried_by"]) == ("ok", original["id"], again["id"])
    assert "force" in web.api("POST", f"/runs/{original['id']}/retry", expect=409)["error"]
    forced = web.finished(web.api("POST", f"/runs/{original['id']}/retry", {"force": True}, expect=202)["id"])
    assert forced["operator"] == again["operator"] is not None
    assert "already ended" in web.api("POST", f"/runs/{forced['id']}/cancel", expect=409)["error"]


def test_a_patch_is_checked_against_what_was_seen_and_a_task_is_renamed(web):
    web.add("job", cron="@yearly")
    seen = web.api("GET", "/tasks/job")["snapshot"]
    web.api("PATCH", "/tasks/job", {"retries": 1, "seen": seen})
    assert web.api("PATCH", "/tasks/job", {"retries": 0, "priority": 2, "seen": seen})["retries"] == 1
    assert web.api("PATCH", "/tasks/job", {"retries": 2, "seen": seen}, expect=409)["field"] == "retries"
    assert web.api("POST", "/tasks/job/rename", {"to": "work"})["name"] == "work"
    assert "Renamed work to job" in web.site.tick("rename", "work", "job").stdout
    assert [task["name"] for task in web.api("GET", "/tasks")["tasks"]] == ["job"]
