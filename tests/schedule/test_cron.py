import calendar
import dataclasses
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tick.errors import Invalid
from tick.schedule.cron import Cron

at = datetime.fromisoformat
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)

# Answers from Debian 12 cron's parser and a model of its clock loop.
VECTORS = [
    line.split("\t") for line in (Path(__file__).parents[1] / "data/cron-vectors.tsv").read_text().splitlines()[1:]
]

CLOCK_CHANGES = [
    ("UTC", "2028-02-29T00:00Z"),
    ("Europe/Berlin", "2027-03-28T01:00Z"),
    ("Europe/Berlin", "2027-10-31T01:00Z"),
    ("America/Santiago", "2027-04-04T03:00Z"),  # back from midnight
    ("America/Santiago", "2027-09-05T04:00Z"),  # midnight does not exist
    ("Australia/Lord_Howe", "2027-04-03T15:00Z"),  # by half an hour
    ("Australia/Lord_Howe", "2027-10-02T15:30Z"),
    ("America/Nuuk", "2025-03-30T01:00Z"),  # the gap ends on the next day
    ("America/St_Johns", "2010-11-07T02:31Z"),  # back into the day before
    ("Antarctica/Troll", "2027-10-31T01:00Z"),  # by two hours
]


def firings(cron, start, count):
    found = [at(start)]
    for _ in range(count):
        found.append(cron.next_after(found[-1]))
    return found[1:]


def test_every_firing_is_the_one_debian_cron_gives():
    wrong = [row for row in VECTORS if Cron(row[0], row[1]).next_after(at(row[2])) != at(row[3])]
    assert len(VECTORS) == 1200
    assert wrong == []


@pytest.mark.parametrize(
    ("expression", "start", "expected"),
    [
        ("30 2 * * *", "2027-03-27T12:00Z", ["03-28 03:00 CEST", "03-29 02:30 CEST"]),
        ("0,30 2,3 * * *", "2027-03-27T12:00Z", ["03-28 03:00 CEST", "03-28 03:30 CEST", "03-29 02:00 CEST"]),
        ("*/30 2 * * *", "2027-03-27T12:00Z", ["03-29 02:00 CEST"]),
        ("30 * * * *", "2027-03-28T00:00Z", ["03-28 01:30 CET", "03-28 03:30 CEST"]),
        ("30 2 * * *", "2027-10-30T12:00Z", ["10-31 02:30 CEST", "11-01 02:30 CET"]),
        ("30 2 * * *", "2027-10-31T01:10Z", ["11-01 02:30 CET"]),
        ("30 0-23 * * *", "2027-10-31T00:00Z", ["10-31 02:30 CEST", "10-31 03:30 CET"]),
        ("30 * * * *", "2027-10-31T00:00Z", ["10-31 02:30 CEST", "10-31 02:30 CET", "10-31 03:30 CET"]),
        ("@hourly", "2027-10-30T23:30Z", ["10-31 02:00 CEST", "10-31 02:00 CET", "10-31 03:00 CET"]),
    ],
)
def test_fixed_times_run_once_through_a_clock_change_and_wildcards_follow_the_clock(expression, start, expected):
    found = firings(Cron(expression, "Europe/Berlin"), start, len(expected))
    assert [f"{each.astimezone(ZoneInfo('Europe/Berlin')):%m-%d %H:%M %Z}" for each in found] == expected


@pytest.mark.parametrize(
    ("expression", "plain"),
    [
        ("0 9 * JAN Mon-FRI", "0 9 * 1 1-5"),
        ("0 9 * January,sept tuesday,thurs", "0 9 * 1,9 2,4"),
        (" 0\t9,  17 * *   *\r\n", "0 9,17 * * *"),
        ("5/15 * * * *", "5,20,35,50 * * * *"),
        ("0 22-2 * * *", "0 0,1,2,22,23 * * *"),
        ("0 22-4/3 * * *", "0 1,4,22 * * *"),
        ("0 0 * * sat-sun", "0 0 * * 0,6"),
        ("0 0 * * fri-mon", "0 0 * * 0,1,5,6"),
        ("0 0 1 nov-feb *", "0 0 1 1,2,11,12 *"),
        ("0 9-9 * * *", "0 9 * * *"),
        ("0 0 ? * 1", "0 0 * * 1"),
        ("0 0 1 * ?", "0 0 1 * *"),
        ("0 0 30 2 1", "0 0 * 2 1"),
        ("00 03 * * 7", "0 3 * * 0"),
        ("@DAILY", "0 0 * * *"),
        ("@midnight", "0 0 * * *"),
        ("@weekly", "0 0 * * 0"),
        ("@monthly", "0 0 1 * *"),
        ("@yearly", "0 0 1 1 *"),
        ("@annually", "0 0 1 1 *"),
    ],
)
def test_spellings_with_one_clear_meaning_are_accepted(expression, plain):
    assert firings(Cron(expression), "2027-01-01T00:00Z", 30) == firings(Cron(plain), "2027-01-01T00:00Z", 30)


@pytest.mark.parametrize(
    ("expression", "days"),
    [
        ("0 0 L * *", ["2028-01-31", "2028-02-29", "2028-03-31", "2028-04-30"]),
        ("0 0 * * 5#3", ["2028-01-21", "2028-02-18"]),
        ("0 0 LW * *", ["2028-01-31", "2028-02-29", "2028-03-31", "2028-04-28"]),
        ("0 0 15w * ?", ["2028-01-14", "2028-02-15", "2028-03-15", "2028-04-14"]),
        ("0 0 1W 1,4,10 *", ["2028-01-03", "2028-04-03", "2028-10-02"]),
        ("0 0 31W * *", ["2028-01-31", "2028-03-31", "2028-05-31"]),
        ("0 0 2,15W * 7L", ["2028-01-02", "2028-01-14", "2028-01-30"]),
        ("0 0 * * 5L", ["2028-01-28", "2028-02-25", "2028-03-31"]),
        ("0 0 ? 2 mon#1,friL", ["2028-02-07", "2028-02-25"]),
        ("0 0 8,31,L 4,5 *", ["2028-04-08", "2028-04-30", "2028-05-08", "2028-05-31"]),
        ("0 0 13 * fri", ["2028-01-07", "2028-01-13", "2028-01-14"]),
        ("0 0 */2 * fri", ["2028-01-07", "2028-01-21", "2028-02-11"]),
        ("0 0 29 2 */7", ["2032-02-29", "2060-02-29", "2088-02-29", "2128-02-29"]),
    ],
)
def test_days_are_chosen_by_debians_rule(expression, days):
    assert [str(each.date()) for each in firings(Cron(expression), "2028-01-01T00:00Z", len(days))] == days


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("0 25 * * *", 'hour 25 in "0 25 * * *" is out of range (0-23)'),
        ("60 * * * *", "minute 60"),
        ("0 0 0 * *", "day of month 0"),
        ("0 0 * 13 *", "month 13"),
        ("0 0 * * 8", "day of week 8"),
        ("0 0 * * funday", "use 0-7 or sun-sat"),
        ("0 0 * * 5#6", "out of range (1-5)"),
        ("0 0 32W * *", "day of month 32"),
        ("0 0 1-5W * *", '"5w"'),
        ("0 0 15W * */2", "chooses the day of the week itself"),
        ("0 0 30W 2 *", "never fires"),
        ("0 0 * * 8L", "day of week 8"),
        ("*/0 * * * *", "step 0"),
        ("1,,2 * * * *", "cannot be read"),
        ("? * * * *", "cannot be read"),
        ("", "needs 5 fields"),
        ("0 3 * *", "but has 4"),
        ("0 0 3 * * *", '"every"'),
        ("0 0 3 ? * MON-FRI 2027", "has 7 fields"),
        ("R * * * *", "random"),
        ("H/5 * * * *", "hashed"),
        ("@reboot", "no daemon"),
        ("@fortnightly", "@weekly"),
        ("0 0 30 2 *", "never fires"),
        ("0 0 31 4,6 *", "never fires"),
        ("0 0 */31 * 5#2", "never fires"),
        ("0 3 * * * ls", "command attached"),
        ("0 3 * * * /usr/bin/backup --all", 'give only "0 3 * * *"'),
        ("@daily backup", 'give only "@daily"'),
        ("0 3 * * *\x1b[2J", "invisible"),
        ("1," * 130 + "1 * * * *", "limit of 255"),
        (None, "not a cron expression"),
    ],
)
def test_refusals_give_the_cause(expression, message):
    with pytest.raises(Invalid) as error:
        Cron(expression)
    assert message in str(error.value)


def test_an_attached_command_is_not_repeated_in_the_error():
    with pytest.raises(Invalid) as error:
        Cron("0 3 * * * mysqldump -phunter2 shop")
    assert "hunter2" not in str(error.value)


def test_a_wildcard_that_always_falls_in_the_gap_is_refused():
    with pytest.raises(Invalid, match="clocks in Europe/Berlin skip"):
        Cron("*/30 2 25-31 3 */7", "Europe/Berlin")


@pytest.mark.parametrize("moment", [datetime(2027, 1, 1), datetime.max.replace(tzinfo=UTC), "2027-01-01"])
def test_a_start_that_is_naive_or_out_of_range_is_refused(moment):
    with pytest.raises(Invalid):
        Cron("@daily").next_after(moment)


def test_a_cron_is_a_tidy_immutable_value():
    cron = Cron(" 0  3 * * * ", "europe/paris")
    assert (cron.expression, cron.timezone) == ("0 3 * * *", "Europe/Paris")
    assert len({cron, Cron("0 3 * * *", "Europe/Paris"), pickle.loads(pickle.dumps(cron))}) == 1
    assert cron.next_after(at("2027-01-01T09:00+09:00")).isoformat() == "2027-01-01T02:00:00+00:00"
    with pytest.raises(dataclasses.FrozenInstanceError):
        cron.expression = "@daily"


def test_threads_can_share_a_cron():
    cron = Cron("7 7 * * 1-5", "Asia/Tokyo")
    starts = [at("2031-01-06T00:00Z") + timedelta(weeks=week) for week in range(200)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(cron.next_after, starts)) == [start + timedelta(hours=22, minutes=7) for start in starts]


@pytest.mark.parametrize(
    ("expression", "first", "until", "count", "last"),
    [
        ("@daily", "2027-01-01T10:00:30Z", "2027-01-01T10:00:30Z", 1, "2027-01-01T10:00:30Z"),
        ("*/5 * * * *", "2027-01-01T10:02:30Z", "2027-01-01T10:09:59Z", 2, "2027-01-01T10:05Z"),
        ("*/5 * * * *", "2027-01-01T10:00Z", "2027-01-01T10:10Z", 3, "2027-01-01T10:10Z"),
        ("* * * * *", "2027-01-01T00:00Z", "2028-01-01T00:00Z", 365 * 1440 + 1, "2028-01-01T00:00Z"),
        ("30 2 * * *", "2027-01-01T01:30Z", "2028-01-01T00:00Z", 365, "2027-12-31T01:30Z"),
    ],
)
def test_span_counts_the_slots_and_gives_the_last(expression, first, until, count, last):
    assert Cron(expression, "Europe/Berlin").span(at(first), at(until)) == (count, at(last))


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("*/5 * * * *", "Every 5 minutes"),
        ("*/45 * * * *", "At 0 and 45 minutes past the hour"),
        ("0 3 * * *", "At 03:00, every day"),
        ("0,20 3 * * *", "At 0 and 20 minutes past the hour, between 03:00 and 03:59"),
        ("0 9 * * mon-fri", "At 09:00, on Monday through Friday"),
        ("0 0 1 * 1", "At 00:00, on day 1 of the month, and also on Monday"),
        ("0 0 */31 * 1", "At 00:00, on day 1 of the month, but only on Monday"),
        ("0 0 1-31 * 1", "At 00:00, every day"),
        ("0 9 LW * *", "At 09:00, on the last weekday of the month"),
        ("0 9 15W * *", "At 09:00, on the weekday nearest day 15 of the month"),
        ("0 9 1,LW * *", "At 09:00, on day 1 of the month and on the last weekday of the month"),
        ("0 9 * * 5L", "At 09:00, on the last Friday of the month"),
        ("0 9 * * 1,7L", "At 09:00, on Monday and the last Sunday of the month"),
        ("@yearly", "At 00:00, on day 1 of the month, only in January"),
    ],
)
def test_descriptions_say_what_will_happen(expression, words):
    assert Cron(expression).describe() == words


def test_importing_and_daily_schedules_load_no_library():
    code = (
        "import sys, tick.config.settings; from tick.schedule.cron import Cron; Cron('0 3 * * *');"
        "print({'croniter', 'cron_descriptor', 'difflib', 'tzlocal', 'dotenv', 'tomllib'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def listed(values):
    return ",".join(map(str, sorted(values, key=str)))


@settings(seeded, max_examples=300)
@given(
    st.sampled_from(["*", "*/7", "0", "30", "0,15,59", "0-59"]),
    st.sampled_from(["*", "*/2", "0", "1", "2", "23", "0-3,23", "0-23"]),
    st.sampled_from(["*", "*", "0", "6"]),
    st.sampled_from(CLOCK_CHANGES),
    st.integers(-90_000, 7200) | st.integers(-7200, 7200),
    st.integers(0, 150_000),
)
def test_span_agrees_with_stepping_through_each_firing(minute, hour, weekday, change, offset, length):
    cron = Cron(f"{minute} {hour} * * {weekday}", change[0])
    first = at(change[1]) + timedelta(seconds=offset)
    until = first + timedelta(seconds=length)
    slots = [first]
    while (following := cron.next_after(slots[-1])) <= until:
        slots.append(following)
    assert cron.span(first, until) == (len(slots), slots[-1])


@seeded
@given(
    st.sets(st.sampled_from([1, 2, 13, 28, 29, 30, 31, "L"]), min_size=1, max_size=3),
    st.sets(st.integers(1, 12), min_size=1),
    st.sets(st.sampled_from([0, 1, 5, 6, "0#1", "1#5", "5#3"]), min_size=1, max_size=3),
    st.booleans(),
)
def test_days_agree_with_reading_the_calendar(days, months, weekdays, both):
    def matches(day):
        weekday, last = day.isoweekday() % 7, calendar.monthrange(day.year, day.month)[1]
        by_date = day.day in days or ("L" in days and day.day == last) or (both and day.day == 1)
        by_weekday = weekday in weekdays or f"{weekday}#{(day.day + 6) // 7}" in weekdays
        return day.month in months and (by_date and by_weekday if both else by_date or by_weekday)

    start = at("2027-12-31T00:00Z")
    expected = list(filter(matches, (start + timedelta(days=count) for count in range(1, 800))))[:12]
    assume(expected)
    cron = Cron(f"0 0 {'*/31,' * both}{listed(days)} {listed(months)} {listed(weekdays)}")
    assert firings(cron, start.isoformat(), len(expected)) == expected


@seeded
@given(st.sampled_from(VECTORS), st.sampled_from(CLOCK_CHANGES), st.integers(-9000, 9000), st.integers(0, 9000))
def test_the_next_firing_is_later_and_never_moves_back(row, change, offset, step):
    cron = Cron(row[0], change[0])
    start = at(change[1]) + timedelta(seconds=offset)
    following = cron.next_after(start)
    assert start < following <= cron.next_after(start + timedelta(seconds=step))
    assert cron.next_after(following - timedelta(seconds=1)) == following
    assert cron.describe()[0].isupper()


PIECES = st.sampled_from([*"*?,-/#LW@²", "*", "0", "1", "5", "7", "31", "99", "mon", "feb", "*/2"])


@settings(seeded, max_examples=400)
@given(
    st.text() | st.lists(st.just("*") | st.lists(PIECES, max_size=3).map("".join), min_size=5, max_size=6).map(" ".join)
)
def test_any_text_is_a_working_schedule_or_is_refused(text):
    try:
        cron = Cron(text)
    except Invalid as error:
        assert str(error).isprintable()
    else:
        assert Cron(cron.expression) == cron
        assert cron.next_after(at("2027-01-01T00:00Z")) > at("2027-01-01T00:00Z")
        assert cron.describe()
