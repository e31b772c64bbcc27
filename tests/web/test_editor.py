"""The form for new and edited tasks, as plain HTTP."""

import json
import re
from datetime import datetime

import pytest

from tests.web.conftest import APP, ON_THREE_DATABASES, hidden_fields, prepare, text_of
from tick.config.options import OPTIONS
from tick.schedule.cron import Cron
from tick.web import calendar_fields


def faults(response):
    return re.findall(r'class="error" id="(.+?)-note"', response.text)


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


@pytest.mark.parametrize(
    ("fields", "cron"),
    [
        ({"repeat": "minutes", "step": "1"}, "* * * * *"),
        ({"repeat": "minutes", "step": "10"}, "*/10 * * * *"),
        ({"repeat": "hourly", "minute": "7"}, "7 * * * *"),
        ({"repeat": "daily", "time": "03:05"}, "5 3 * * *"),
        ({"repeat": "weekly", "time": "23:00", "weekdays": "1,5,0"}, "0 23 * * 1,5,0"),
        ({"repeat": "monthly", "time": "00:30", "days": "1,15,L"}, "30 0 1,15,L * *"),
    ],
)
def test_the_calendar_and_cron_say_the_same(fields, cron):
    assert Cron(calendar_fields.to_cron(fields)).expression == cron
    assert calendar_fields.from_cron(cron).items() >= fields.items()


def test_what_the_calendar_cannot_say_stays_cron():
    assert calendar_fields.from_cron("0 9 * * 0-2")["weekdays"] == "1,2,0"  # as the form sends them back
    for cron in ("*/7 * * * *", "5/10 * * * *", "0 9 1 * 1", "0 9 * 1 *", "0 9 * * 5#2", "0 9 LW * *", "@yearly"):
        assert calendar_fields.from_cron(cron)["repeat"] == "cron", cron


def test_each_kind_of_schedule_can_be_chosen_without_a_script(web):
    web.log_in().add("a,b", cron="@daily")
    form = {"name": "n", "action": "gated", "kind": "cron", "repeat": "weekly", "time": "09:30", "cron": ""}
    assert faults(web.post("/new", form | {"weekdays": ""})) == ["weekdays"]
    assert faults(web.post("/new", form | {"kind": "at", "at": "2020-01-01T09:00"})) == ["at"]
    twice = web.post("/new", form | {"kind": "at", "at": "2099-10-25T02:30", "timezone": "Europe/Paris"})
    assert re.search('<input id="at"[^>]* type="text"', twice.text) and "comes twice" in twice.text
    web.post("/new", form | {"weekdays": ["", "2", "4"], "starts": "2090-01-01T00:00"})

    def saved(**changes):
        response = web.post("/task/edit?name=n", hidden_fields(web.page("/task/edit?name=n")) | changes)
        assert response.status_code == 303, text_of(response.text)
        return web.api("GET", "/tasks/n")

    assert saved().items() >= {"cron": "30 9 * * 2,4", "next_run_at": "2090-01-03T09:30:00+00:00"}.items()
    assert saved(time="10:00")["cron"] == "0 10 * * 2,4"
    assert saved(kind="after", after=["a,b", ""])["after"] == ["a,b"]
    assert saved(kind="manual", manual="yes")["state"] == "manual"
    assert saved(kind="cron", repeat="monthly", days=["", "L"])["cron"] == "0 3 L * *"


def test_fields_follow_annotations_and_keep_their_text_while_another_action_is_chosen(lite, serve):
    typed = """
    import datetime, decimal
    @app.task()
    def bill(amount: decimal.Decimal, day: datetime.date, at: datetime.datetime): ...
    """
    web = serve(prepare(lite, APP + typed)).log_in()
    form = {"name": "n", "action": "bill", "param.amount": "9.90", "param.day": "2027-03-01"}
    form |= {"param.at": "2027-03-01T09:00+01:00"}
    page = web.post("/new", form | {"refresh": ""}).text
    assert re.findall(r'<input id="param[^>]* type="([\w-]+)"', page) == ["number", "date", "text"]
    assert 'name="param.amount" value="9.90"' in web.post("/new", form | {"action": "greet", "refresh": ""}).text
    web.post("/new", form)
    assert web.api("GET", "/tasks/n")["params"]["amount"] == "9.90"


@ON_THREE_DATABASES
def test_two_tabs_keep_both_changes_and_the_second_is_told_of_a_clash(site, serve):
    web = serve(prepare(site, web_commands=True)).log_in()
    url = "http://127.0.0.1:9/a?token=hunter2"
    web.add("call", "http", cron="@yearly", params={"url": url, "headers": {"X-Key": "secret-1"}})
    shown = {"param.url": url.replace("hunter2", "***"), "row.headers.name": "X-Key", "row.headers.value": "***"}

    def tab():
        return hidden_fields(web.page("/task/edit?name=call")) | shown

    def save(form, changes):
        return web.http.post("/task/edit?name=call", data=form | changes)

    def stored():
        return json.loads(site.task("call")["params"]), site.task("call")["description"]

    one, two, three, four = tab(), tab(), tab(), tab()
    save(one, {"row.headers.value": "secret-2"})
    save(two, {"description": "theirs", "param.url": "http://127.0.0.1:9/b?token=***"})
    both = {"url": url.replace("/a", "/b"), "headers": {"X-Key": "secret-2"}}
    assert stored() == (both, "theirs")

    mine = {"description": "mine", "row.headers.value": "secret-3"}
    told = save(three, mine)
    assert faults(told) == ["param.headers", "description"] and "It is now: theirs" in told.text
    assert stored() == (both, "theirs") and "secret-2" not in told.text
    assert save(shown | hidden_fields(told.text), mine).status_code == 303
    assert stored() == (both | {"headers": {"X-Key": "secret-3"}}, "mine")

    assert faults(save(four, {"row.headers.name": ["A", "A"], "row.headers.value": ["1", "2"]})) == ["param.headers"]
    renamed = save(tab(), {"param.url": "http://127.0.0.1:9/b?token=***", "row.headers.name": "X-Other"})
    assert faults(renamed) == ["param.headers"] and "type the value again" in renamed.text


def test_the_preview_is_what_gets_saved(web):
    web.log_in().add("once", at="2099-06-01 09:00", timezone="Europe/Paris")
    web.add("often", every="1h")
    web.site.tick("run")
    for name, changes in (("once", {"timezone": "America/New_York"}), ("often", {"every": "6h"})):
        form = hidden_fields(web.page("/task/edit", name=name)) | changes
        preview = web.post(f"/task/edit?name={name}", form | {"refresh": ""}).text
        web.post(f"/task/edit?name={name}", form)
        saved = datetime.fromisoformat(web.api("GET", f"/tasks/{name}")["next_run_at"])
        assert re.search(r", (\d\d:\d\d)(:\d\d)? UTC", preview.partition('class="times"')[2])[1] == f"{saved:%H:%M}"
    assert web.api("GET", "/tasks/once")["next_run_at"] == "2099-06-01T13:00:00+00:00"
