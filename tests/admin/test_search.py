"""Finding tasks and runs."""

import itertools
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from tests.admin.seeds import fail, record
from tick.admin import queries
from tick.admin.periods import parse_since, parse_until
from tick.model import Hold, RunFilter, TaskFilter
from tick.store import run_search, task_search, tasks
from tick.tasks import state

PANGRAM = "Съешь же ещё этих мягких французских булок, да выпей чаю"
REQUEST = {"url": "https://bob:hunter2@api.test/Orders?token=s3cretvalue", "headers": {"X-Key": "topsecret"}}
THINGS = {
    "Mail:Zoë": {"action": "Send_Mail", "params": {"to": "ÉMILE@example.org", "order": 7}},
    "copy": {"params": {"path": "C:\\temp", "rate": "100%"}, "error": f"OSError: {PANGRAM}"},
    "hook": {"action": "http", "params": REQUEST},
    "deliver:19b7e503a4c0011223344": {"error": "timed out"},
    "order-503": {"error": "ΟΔΟΣ"},
}
FINDS = {
    "ZOË": ["Mail:Zoë"],
    " send_mail ": ["Mail:Zoë"],
    "émile": ["Mail:Zoë"],
    '"order": 7': ["Mail:Zoë"],
    "c:\\TEMP": ["copy"],
    "%": ["copy"],
    "d_r": [],
    PANGRAM.upper(): ["copy"],
    "οδος": ["order-503"],
    "api.test/orders": ["hook"],
    "x-key": ["hook"],
    **dict.fromkeys(("hunter2", "token=s", "s3cretv", "topsecret", "zoe"), []),  # noqa: RUF024
    "503": ["order-503"],
    "19b7e503a4c": ["deliver:19b7e503a4c0011223344"],
}


@pytest.mark.databases("sqlite", "postgresql", "mariadb", "myisam", "mysql", "mysql57")
def test_text_is_found_in_any_case_and_never_in_a_secret(app):
    record(app, *({"task": name} | fields for name, fields in THINGS.items()))
    for name, fields in THINGS.items():
        fail(app, [name], **fields)
    admin = app.admin
    assert {text: [run.task for run in admin.runs(RunFilter(search=text))] for text in FINDS} == FINDS
    assert {text: [task.name for task in admin.tasks(TaskFilter(search=text))] for text in FINDS} == FINDS
    assert admin.retry_failed(TaskFilter(search="hunter2")) == admin.count(TaskFilter(search="hunter2")) == 0
    admin.add({"name": "n", "action": "a", "category": "Büro", "cron": "@daily"})
    assert admin.count(TaskFilter(search="BÜRO")) == 1


@pytest.mark.parametrize("seconds", [0, 60])
def test_history_is_paged_both_ways_even_when_a_search_stops_short(app, monkeypatch, seconds):
    monkeypatch.setattr(run_search, "_FIRST_STRETCH", 7)
    monkeypatch.setattr(queries, "_SEARCH_SECONDS", seconds)
    admin, statuses = app.admin, itertools.cycle(["ok", "failed", "timeout", "skipped", "lost"])
    many = [{"task": f"t{n}", "status": next(statuses), "action": "ab"[n % 3 == 0]} for n in range(60)]
    tie = {"started_at": admin.now()}
    record(app, *many[:40], *(fields | tie for fields in many[40:]))
    for wanted, numbers in [
        ({}, range(60)),
        ({"action": "b", "status": "ok"}, range(0, 60, 15)),
        ({"status": "failures"}, [n for n in range(60) if n % 5 in (1, 2, 4)]),
        ({"status": "failures", "search": "T2", "host": "H"}, [2, 21, 22, 24, 26, 27, 29]),
    ]:
        pages = [admin.run_page(RunFilter(**wanted), limit=4)]
        while pages[-1].older:
            pages.append(admin.run_page(RunFilter(**wanted, before=pages[-1].older), limit=4))
        found = [run for page in pages for run in page.runs]
        assert [run.task for run in found] == [f"t{n}" for n in reversed(numbers)]
        assert admin.runs(RunFilter(**wanted), limit=100) == found
        assert pages[0].newer is None and pages[-1].searched_to is None
        assert any(page.searched_to for page in pages) == (not seconds and len(wanted) > 1)
        back, newer = found[-1:], found[-1].id
        while newer:
            page = admin.run_page(RunFilter(**wanted, after=newer), limit=4)
            back, newer = page.runs + back, page.newer
        assert back == found


def test_python_and_sql_agree_on_the_state_of_every_row(app):
    admin, db = app.admin, app.open().db
    choices = {"hold": [None, *map(str, Hold)], "mode": ["auto", "paused", "disabled"], "token": [None, "t"]}
    rows = [dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values())]
    rows += [row | {"attempts": 1} for row in rows]
    tasks.insert(db, [row | {"name": str(number), "action": "a"} for number, row in enumerate(rows)])
    stored = sorted(map(state.of, tasks.by_ids(db, range(1, len(rows) + 1))))
    counted = task_search.census(db, state.SQL, admin.now())
    assert stored == sorted(name for name, _, count in counted for _ in range(count))
    assert set(stored) == set(state.STATES)


@pytest.mark.parametrize(
    ("text", "since", "until"),
    [
        ("yesterday", "03-27 00:00:00", "03-27 23:59:59"),
        (" Today", "03-28 00:00:00", "03-28 23:59:59"),  # a day of 23 hours
        ("yesterday 3:00", "03-27 03:00:00", "03-27 03:00:59"),
        ("2027-03-01T03:00:20+01:00", "03-01 03:00:20", "03-01 03:00:20"),
        ("20270301", "03-01 00:00:00", "03-01 23:59:59"),
        ("9am", "03-28 09:00:00", "03-28 09:00:59"),
        ("22:30", "03-27 22:30:00", "03-27 22:30:59"),
        ("2h", "03-28 12:00:00", "03-28 12:00:00"),
        ("90 minutes ago", "03-28 12:30:00", "03-28 12:30:00"),
        ("now", "03-28 14:00:00", "03-28 14:00:00"),
    ],
)
def test_a_period_includes_all_of_what_its_ends_name(text, since, until):
    ends = (parse(text, "Europe/Paris", datetime(2027, 3, 28, 12, tzinfo=UTC)) for parse in (parse_since, parse_until))
    assert [f"{end.astimezone(ZoneInfo('Europe/Paris')):%m-%d %H:%M:%S}" for end in ends] == [since, until]
