"""A task's options, from any source."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tick.config import options
from tick.errors import Invalid
from tick.model import Task
from tick.workers.capture import Capture

PLAUSIBLE = st.sampled_from(["5 min", " SKIP ", "@daily", "europe/paris", "a, b", "*", '{"a": 1}', "3", "yes", "[1]"])
TEXT = st.text(st.characters(), max_size=12) | st.binary(max_size=4)
ANYTHING = st.recursive(
    PLAUSIBLE | TEXT | st.none() | st.booleans() | st.integers() | st.floats(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=4,
)


@pytest.mark.parametrize("name", [name for name in options.OPTIONS if name != "at"])
@given(value=ANYTHING)
def test_any_value_is_refused_or_survives_its_row(name, value):
    try:
        values = options.clean({name: value})
    except Invalid as error:
        assert error.field == name
        return
    columns = options.to_columns(values)
    assert all("\0" not in text and text.encode() is not None for text in columns.values() if isinstance(text, str))
    row = Task._make([None] * len(Task._fields))._replace(**columns)
    assert options.values_of(row).get(name, options.OPTIONS[name].default) == values[name]


def test_values_are_taken_as_people_type_them():
    typed = {
        "every": " 1.5H",
        "tz": "europe/paris",
        "missed": "Skip ",
        "retries": " 3",
        "hosts": "B, a",
        "timeout": "none",
    }
    assert options.clean(typed) == {
        "every": 5400,
        "timezone": "Europe/Paris",
        "missed": "skip",
        "retries": 3,
        "hosts": ("a", "b"),
        "timeout": None,
    }


@given(st.lists(st.binary(max_size=700) | st.text(max_size=300).map(str.encode), max_size=8))
def test_captured_output_is_bounded_storable_and_whole_when_it_fits(chunks):
    capture = Capture(1024)
    for chunk in chunks:
        capture.add(chunk)
    text, whole = capture.text() or "", b"".join(chunks).decode(errors="replace").replace("\0", "\ufffd")
    assert len(text.encode()) <= 1024 and "\0" not in text
    if len(whole.encode()) <= 1024:
        assert text == whole
    else:
        assert text.startswith(whole[:50]) and text.endswith(whole[-50:])
