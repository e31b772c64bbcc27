import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tick.errors import Invalid
from tick.schedule.durations import format_duration, parse_duration, rough_duration
from tick.schedule.times import parse_time, parse_zone

at = datetime.fromisoformat
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=200)
NOW = at("2027-01-10T12:00:30Z")
PARIS = "Europe/Paris"


def made_of(*pieces):
    return st.text() | st.lists(st.sampled_from(pieces), max_size=9).map("".join)


@pytest.mark.parametrize(
    ("seconds", "spellings"),
    [
        (300, ["5 min", "5m", " 5 MINUTES\r\n", "300", 300, 300.0, timedelta(minutes=5)]),
        (5400, ["1h30m", "1 hour 30 minutes", "1.5h", "1 hr, 30 mins", "1 hour and 30 minutes"]),
        (0.5, ["500ms", ".5s", "0.5"]),
        (0.3, ["0.1s 200ms"]),
        (0, ["0", "0s", 0]),
        (14 * 86400, ["2w", "14d", "1W7D"]),
    ],
)
def test_durations_are_read_as_typed(seconds, spellings):
    assert [parse_duration(each) for each in spellings] == [seconds] * len(spellings)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("-5m", "negative"),
        (-1, "negative"),
        (timedelta(seconds=-1), "negative"),
        (float("nan"), "not a duration"),
        (True, "not a duration"),
        (None, "not a duration"),
        ("nan", "cannot be read"),
        ("", "cannot be read"),
        ("1 month", "vary in length"),
        ("2y", "vary in length"),
        ("1:30", "ambiguous"),
        ("1M", "ambiguous.*months"),
        ("1,5h", "ambiguous"),
        ("1h30", "needs a unit"),
        ("5m 5m", "twice"),
        ("5 parsecs", "unknown unit 'parsecs'"),
        ("36526d", "100 years"),
        (float("inf"), "100 years"),
        (10**400, "100 years"),
        ("1s" * 51, "longer than 100"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_durations_are_refused_with_the_cause(value, cause):
    with pytest.raises(Invalid, match=cause):
        parse_duration(value)


@pytest.mark.parametrize(
    ("seconds", "exact", "rough"),
    [
        (0, "0s", "0s"),
        (0.012, "12ms", "12ms"),
        (0.9999, "0.9999s", "1s"),
        (3.21, "3.21s", "3.2s"),
        (59.7, "59.7s", "1m"),
        (90, "1m30s", "1m30s"),
        (310, "5m10s", "5m"),
        (7810, "2h10m10s", "2h10m"),
        (86399, "23h59m59s", "1d"),
        (4 * 86400 + 3600, "4d1h", "4d"),
        (-90, "-1m30s", "-1m30s"),
    ],
)
def test_durations_are_written_exactly_or_roughly(seconds, exact, rough):
    assert (format_duration(seconds), rough_duration(seconds)) == (exact, rough)


@seeded
@given(st.floats(0, 36525 * 86400))
def test_a_written_duration_reads_back(number):
    seconds = parse_duration(number)
    assert parse_duration(format_duration(seconds)) == seconds
    assert parse_duration(rough_duration(seconds)) == pytest.approx(seconds, rel=0.13, abs=0.001)


@seeded
@given(made_of(*"019.,:- smhdwye²", "ms", "and", "999999999"))
def test_any_text_is_a_duration_or_is_refused(text):
    try:
        assert 0 <= parse_duration(text) <= 36525 * 86400
    except Invalid as error:
        assert str(error).isprintable()


@pytest.mark.parametrize(
    ("typed", "name"),
    [("europe/paris", PARIS), (" Europe / Paris\n", PARIS), ("utc", "UTC"), ("america/new york", "America/New_York")],
)
def test_zones_get_their_proper_spelling(typed, name):
    assert parse_zone(typed) == name


@pytest.mark.parametrize(
    ("typed", "way_out"),
    [
        ("Europe/Pariss", "did you mean Europe/Paris"),
        ("tokyo", "did you mean Asia/Tokyo"),
        ("GMT+2", "use a name"),  # Etc/GMT+2 is near in spelling, and four hours from what is meant
        ("", "use a name"),
        ("localtime", "use a name"),
        ("../zoneinfo/UTC", "use a name"),
        ("/usr/share/zoneinfo/UTC", "use a name"),
        (None, "use a name"),
    ],
)
def test_unknown_zones_are_refused_with_a_way_out(typed, way_out):
    with pytest.raises(Invalid, match=way_out):
        parse_zone(typed)


@seeded
@given(made_of("Europe", "paris", "UTC", "etc", "/", "..", " ", "\0"))
def test_any_text_is_a_loadable_zone_or_is_refused(text):
    try:
        name = parse_zone(text)
    except Invalid as error:
        assert str(error).isprintable()
    else:
        assert ZoneInfo(name).key == parse_zone(name)


@pytest.mark.parametrize(("variable", "name"), [("Asia/Tokyo", "Asia/Tokyo"), (":Europe/Paris", PARIS)])
def test_the_local_zone_is_the_hosts(variable, name):
    assert local_zone_under(variable) == name


def test_a_host_zone_without_a_name_counts_as_utc():
    assert local_zone_under("XYZ-3") in ("UTC", "Etc/UTC")


def local_zone_under(variable):
    code = "from tick.schedule.times import local_zone; print(local_zone())"
    return subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"TZ": variable}, text=True).strip()


@pytest.mark.parametrize(
    ("moment", "spellings"),
    [
        ("2027-03-01T08:00Z", ["2027-03-01 9:00", "2027-03-01T09:00:00", " 2027/03/01  09:00\r\n", "2027-3-1 9 AM"]),
        ("2027-03-01T08:00Z", ["1 March 2027 9am", "Mar 1st, 2027 at 9:00 a.m.", "01-MAR-2027 09:00"]),
        ("2027-03-01T08:00Z", ["2027-03-01T08:00Z", "2027-03-01 08:00 UTC", "2027-03-01 03:00:00 -0500"]),
        ("2027-03-01T08:00Z", ["2027-03-01 10:00:00+02", datetime(2027, 3, 1, 9), at("2027-03-01T17:00+09:00")]),
        ("2027-03-01T08:00:05.25Z", ["2027-03-01T09:00:05.250+01:00"]),
        ("2027-03-24T23:00Z", ["2027-03-25", "25/03/2027", "3/25/2027", "25.03.2027", "20270325", "2027-03-25 12am"]),
        ("2027-01-10T17:00Z", ["18:00", "6pm", "17:00Z"]),
        ("2027-01-11T11:00Z", ["12:00", "12pm"]),
        ("2027-01-10T12:10:30Z", ["in 10m", "+10m", "In 10 minutes"]),
        ("2027-01-10T12:00:30Z", ["now", " NOW "]),
        ("2027-01-10T11:00:30Z", ["1h ago", "An hour ago", "60 minutes ago", "-1h"]),
        ("2027-01-08T23:00Z", ["yesterday", "Last Saturday"]),
        ("2027-01-10T08:00Z", ["today 9:00", "Today at 9am"]),
        ("2027-01-11T11:00Z", ["tomorrow at noon", "noon", "mon 12:00", "next Monday, 12pm"]),
        ("2027-10-31T01:30Z", ["2027-10-31T02:30:00+01:00"]),
    ],
)
def test_times_are_read_as_typed(moment, spellings):
    assert [parse_time(each, PARIS, NOW).isoformat() for each in spellings] == [at(moment).isoformat()] * len(spellings)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("01/02/2027", "ambiguous.*2027-01-02 or 2027-02-01"),
        ("27-03-01", "ambiguous"),
        ("2027-03-28 02:30", "does not exist in Europe/Paris"),
        (datetime(2027, 3, 28, 2, 30), "does not exist in Europe/Paris"),
        ("2027-10-31 02:30", r"twice.*02:30:00\+02:00 or .*02:30:00\+01:00"),
        (datetime(2027, 10, 31, 2, 30), "twice"),
        ("2027-02-30", "day that does not exist"),
        ("2027-03-01 25:00", "out of range"),
        ("13pm", "out of range"),
        ("1969-12-31", "1970-9000"),
        ("9999-12-31 23:59-12:00", "1970-9000"),
        ("2027-03-01 9:00 EST", "cannot be read"),
        ("9", "cannot be read"),
        ("", "cannot be read"),
        ("in a while", "cannot be read"),
        (1800000000, "not a time"),
    ],
)
def test_bad_times_are_refused_with_the_cause(value, cause):
    with pytest.raises(Invalid, match=cause):
        parse_time(value, PARIS, NOW)


def test_a_search_looks_back_and_a_day_can_stand_for_its_end():
    read = [parse_time(text, PARIS, NOW, past=True) for text in ("9:00", "18:00", "sunday", "friday", "yesterday")]
    assert read == [at(f"2027-01-{each}Z") for each in ("10T08:00", "09T17:00", "09T23:00", "07T23:00", "08T23:00")]
    assert parse_time("today", PARIS, NOW, end_of_day=True) == at("2027-01-10T22:59:59.999999Z")
    assert parse_time("2027-09-05", "America/Santiago", NOW) == at("2027-09-05T04:00Z")  # that day has no midnight


def test_a_time_alone_is_on_tomorrows_clock_when_that_changes_overnight():
    assert parse_time("9:00", PARIS, at("2027-03-27T12:00Z")) == at("2027-03-28T07:00Z")


@seeded
@given(
    st.datetimes(datetime(1973, 1, 2), datetime(8999, 1, 1), timezones=st.just(UTC)),
    st.sampled_from([PARIS, "UTC", "Asia/Kathmandu", "America/St_Johns"]),
)
def test_a_printed_time_reads_back(moment, zone):
    assert parse_time(moment.astimezone(ZoneInfo(zone)).isoformat(), "Asia/Tokyo", NOW) == moment


@seeded
@given(made_of("2027-03-01", "0001", "9999", "12", "9:00", "30", "march", "pm", "in ", *"-/:+.TZ ²"))
def test_any_text_is_a_time_or_is_refused(text):
    try:
        assert parse_time(text, PARIS, NOW).tzinfo is UTC
    except Invalid as error:
        assert str(error).isprintable()
