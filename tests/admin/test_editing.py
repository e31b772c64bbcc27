"""Edits by two people at once, masked secrets, and previews."""

import json
from datetime import timedelta

import pytest

from tick.admin.snapshots import EditConflict
from tick.errors import Invalid
from tick.testing import Simulation

pytestmark = pytest.mark.databases("sqlite")

REQUEST = {"url": "http://h.test/a?token=one", "headers": {"X-Key": "two"}, "method": "GET"}


def seen_by_a_form(admin, name):
    return json.loads(json.dumps(admin.snapshot(admin.task(name))))


def test_two_edits_are_both_kept_unless_they_change_one_field(app):
    admin = app.admin
    admin.add({"name": "t", "action": "http", "params": REQUEST, "cron": "@daily"})
    seen = seen_by_a_form(admin, "t")
    assert "one" not in json.dumps(seen["params"]) and "two" not in json.dumps(seen)
    form = {key: value for key, value in seen.items() if key != "digests"}

    def save(**changes):
        return admin.edit("t", form | changes, seen=seen)

    save(params=seen["params"] | {"headers": {"X-Key": "new"}}, every="1h", cron=None, retries=2)
    save(description="mine", retries="2")
    task = save(params=seen["params"] | {"url": "http://h.test/b?token=***"})
    assert json.loads(task.params) == REQUEST | {"url": "http://h.test/b?token=one", "headers": {"X-Key": "new"}}
    assert (task.every_seconds, task.description) == (3600, "mine")
    for changes, fields in [
        ({"description": "yours", "retries": 3, "priority": 1}, ["retries", "description"]),
        ({"cron": "@weekly"}, ["cron"]),
        ({"params": seen["params"] | {"headers": {"X-Key": "other"}}}, ["params.headers.X-Key"]),
        ({"params": {"url": "http://h.test/c"}}, ["params.url", "params.headers"]),
    ]:
        with pytest.raises(EditConflict) as conflict:
            save(**changes)
        assert conflict.value.fields == fields
    assert admin.task("t") == task


def test_a_mask_is_never_stored(app):
    admin = app.admin
    shown = admin.view(admin.add({"name": "t", "action": "http", "params": REQUEST, "cron": "@daily"}))["params"]
    for write in (
        lambda: admin.edit("t", {"params": shown | {"headers": {"X-Renamed": "***"}}}),
        lambda: admin.edit("t", {"params": shown | {"url": "http://elsewhere.test/a?token=***"}}),
        lambda: admin.add({"name": "copy", "action": "http", "params": shown}),
        lambda: admin.enqueue({"action": "http", "params": shown}),
    ):
        with pytest.raises(Invalid, match="type the value again"):
            write()
    assert [json.loads(task.params) for task in admin.tasks()] == [REQUEST]


def test_a_reset_leaves_a_disabled_task_disabled(app):
    app.task(name="t", cron="@daily", retries=1)(lambda: None)
    app.admin.sync()
    app.admin.edit("t", {"mode": "disabled", "retries": 5})
    view = app.admin.view(app.admin.reset("t"))
    assert (view["mode"], view["retries"]) == ("disabled", 1)


def test_a_preview_is_what_gets_saved(app):
    app.task(name="a")(lambda: None)
    with Simulation(app, "2027-03-01 10:17:23") as simulation:
        admin = app.admin

        def check(name, given, save):
            preview = admin.preview(given, name=name)
            saved = save()
            assert preview == (admin.view(saved)["schedule"], admin.upcoming(saved, 5))
            return preview[1]

        for name, given in {"often": {"every": "1h", "jitter": "10m"}, "once": {"at": "2027-06-01 09:00"}}.items():
            given = given | {"name": name, "action": "a"}
            assert check(None, given, lambda given=given: admin.add(given))
        simulation.advance("100m")
        for name, given in [
            ("often", {"every": "6h"}),
            ("often", {"description": "no bearing"}),
            ("often", {"cron": "0 3 * * *", "tz": "Asia/Tokyo"}),
            ("once", {"timezone": "America/Chicago"}),
            ("once", {"timezone": "Asia/Tokyo", "at": "2027-06-01 09:00"}),
        ]:
            assert check(name, given, lambda name=name, given=given: admin.edit(name, given))


def test_a_time_in_the_past_is_refused_on_request(app):
    admin, given = app.admin, {"name": "t", "action": "a", "at": "2020-01-01 09:00"}
    for attempt in (admin.add, admin.preview):
        with pytest.raises(Invalid, match="in the past") as error:
            attempt(given, refuse_past=True)
        assert error.value.field == "at"
    admin.add(given)
    admin.edit("t", given | {"priority": 1}, seen=seen_by_a_form(admin, "t"), refuse_past=True)
    with pytest.raises(Invalid, match="in the past"):
        admin.edit("t", {"at": "2021-01-01"}, refuse_past=True)
    admin.edit("t", {"at": admin.now() - timedelta(minutes=1)}, refuse_past=True)


def test_a_woken_task_still_shows_its_own_next_time(app):
    admin = app.admin
    planned = admin.upcoming(admin.add({"name": "t", "action": "a", "cron": "@yearly", "jitter": "1h"}), 2)
    admin.wake("t")
    woken, *later = admin.upcoming(admin.task("t"), 3)
    assert woken <= admin.now() and later == planned
