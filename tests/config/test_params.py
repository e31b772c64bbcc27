"""Parameters arrive as annotated, and what would not is refused with its name."""

import enum
import functools
import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, NewType, TypedDict
from uuid import UUID

import msgspec
import pydantic
import pytest

from tick.config.params import dump_result
from tick.errors import Invalid, Unfit
from tick.registry import Action

ID = UUID(int=7)
NOTHING = object()


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


@dataclass
class Line:
    sku: UUID
    price: Decimal = Decimal(0)
    extra: dict = field(default_factory=dict)


@dataclass
class TaxedLine(Line):
    tax: int = 0


@dataclass
class Tree:
    children: "list[Tree]"


class Point(NamedTuple):
    x: int
    day: date


class Row(TypedDict):
    id: UUID


class Order(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(strict=True)
    id: UUID
    lines: set[int] = pydantic.Field(default_factory=set, alias="Lines")


class Login(pydantic.BaseModel):
    password: pydantic.SecretStr


class Session:
    pass


class Safe(str):
    pass


def taking(annotation, default=NOTHING):
    def job(x):
        pass

    job.__annotations__ = {} if annotation is NOTHING else {"x": annotation}
    job.__defaults__ = None if default is NOTHING else (default,)
    return Action("job", job)


def through(action, **params):
    return action.arguments(action.parameters.dump(params))


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (UUID, ID),
        (Decimal, Decimal("9.90")),
        (datetime, datetime(2027, 3, 1, 9, tzinfo=UTC)),
        (datetime, datetime(2027, 3, 1, 9, 0, 0, 5)),
        (date, date(2027, 3, 1)),
        (time, time(9, 30)),
        (timedelta, timedelta(days=1, microseconds=5)),
        (Colour, Colour.RED),
        (Path, Path("/a b")),
        (bytes, b"\xff"),
        (set[UUID], {ID}),
        (frozenset[int], frozenset({1, 2})),
        (tuple[int, date], (1, date(2027, 3, 1))),
        (tuple, (1, "a")),
        (dict[int, list[Decimal]], {1: [Decimal("0.10")]}),
        (dict[UUID, Colour], {ID: Colour.BLUE}),
        (Line, Line(ID, Decimal("1.50"), {"a": [1]})),
        (Tree, Tree([Tree([])])),
        (Point, Point(1, date(2027, 3, 1))),
        (Row, {"id": ID}),
        (Order, Order(id=ID, Lines={1})),
        (list[Order] | None, [Order(id=ID)]),
        (Path | None, None),
        (NewType("HookId", UUID), ID),
        (Annotated[UUID, {"unhashable": []}], ID),
        ("UUID", ID),
        (date | datetime, datetime(2027, 3, 1, 9)),
        (date | datetime, date(2027, 3, 1)),
        (Line | TaxedLine, TaxedLine(ID, tax=2)),
        (Line | TaxedLine, Line(ID)),
        (Path | str, "text"),
        (Literal["a", 1], 1),
        (int, 2**80),
        (str, "\ud800 \0 é"),
        (NOTHING, {"a": [1, 2.5, None, "\udc80"]}),
        (Iterable[int], [1]),
        (Session, "whatever JSON holds"),
        ("OnlyForTheTypeChecker", 1),
        (5, "not a type at all"),
    ],
    ids=lambda value: "none" if value is NOTHING else ascii(value)[:30],
)
def test_a_value_arrives_as_it_was_given(annotation, value):
    action = taking(annotation)
    arrived = action.arguments(json.dumps(json.loads(action.parameters.dump({"x": value}))))["x"]
    assert arrived == value and type(arrived) is type(value) and str(arrived) == str(value)


@pytest.mark.parametrize(
    ("annotation", "value", "arrives"),
    [
        (UUID, str(ID), ID),
        (float, 1, 1.0),
        (Line, {"sku": str(ID)}, Line(ID)),
        (Order, {"id": str(ID)}, Order(id=ID)),
        (Sequence[int], (1,), [1]),
        (Mapping[str, int], {"a": 1}, {"a": 1}),
        (str, Safe("a"), "a"),
    ],
)
def test_a_value_is_converted_where_its_annotation_asks_for_that(annotation, value, arrives):
    arrived = through(taking(annotation), x=value)["x"]
    assert arrived == arrives and type(arrived) is type(arrives)


@pytest.mark.parametrize(
    ("annotation", "value", "cause"),
    [
        (UUID, "nope", "Invalid UUID"),
        (int, "7", "Expected int, got str"),
        (int, None, "got null"),
        (str, 5, "Expected str"),
        (str, b"x", "base64"),
        (Colour, "green", "green"),
        (list[Line], [{"sku": 1}], r"\[0\].sku"),
        (Line, {"sku": str(ID), "prize": 1}, "prize would be dropped"),
        (Line, TaxedLine(ID), "tax would be dropped"),
        (Line, Line(ID, extra={1: 2}), "key 1"),
        (Row, {"id": ID, "more": 1}, "more would be dropped"),
        (Order, {"id": "hunter2"}, r"Order.id: (?!.*hunter2)"),
        (Login, Login(password="hunter2"), "changes on its way"),
        (Annotated[int, msgspec.Meta(gt=0)], 0, ">= 1"),
        (float | None, float("nan"), "no nan"),
        (dict[str, Any], {"a": {1: 2}}, "key 1"),
        (dict[str, Any] | None, {"a": ID}, "UUID would not arrive"),
        (list, [(1, 2)], "tuple would not arrive"),
        (set, {ID}, "UUID would not arrive"),
        (NOTHING, {1: "a"}, "key 1"),
        (NOTHING, {None: "a"}, "must be JSON|key None"),
        (NOTHING, (1, 2), "tuple"),
        (NOTHING, [Decimal(1)], "Decimal"),
        (NOTHING, Colour.RED, "Colour"),
        (NOTHING, Order(id=ID), "Order"),
        (NOTHING, object(), "must be JSON"),
        ("OnlyForTheTypeChecker", ID, "imported at run time"),
        (Session, Session(), "Session"),
    ],
)
def test_a_value_that_would_not_arrive_is_refused_with_its_name(annotation, value, cause):
    with pytest.raises(Unfit, match=f"^params: x: .*({cause})") as refusal:
        taking(annotation).check({"x": value})
    assert (refusal.value.field, refusal.value.parameter) == ("params", "x")


@pytest.mark.parametrize(
    ("annotation", "stored"),
    [
        (int, None),
        (int, "7"),
        (int, 1.5),
        (str, 5),
        (bool, 1),
        (list[str], [1]),
        (dict[str, str], {"a": 1}),
        (UUID, None),
    ],
)
def test_a_stored_row_that_narrowly_misses_its_annotation_runs_as_it_did(annotation, stored):
    arrived = taking(annotation).arguments(json.dumps({"x": stored}))["x"]
    assert arrived == stored and type(arrived) is type(stored)
    taking(annotation).check({"x": stored}, stored=True)


def test_what_a_worker_makes_of_a_row():
    assert through(taking(int, default=None), x=None) == {"x": None}
    assert str(taking(float).arguments('{"x": NaN}')["x"]) == "nan"
    assert str(taking(Decimal).arguments('{"x": 9.90}')["x"]) == "9.90"
    assert taking(int, default=1).arguments("null") == {}
    for text, cause in (('{"x": "seven"}', "Expected int"), ('{"x": 1, "y": 1}', "'y'"), ("{}", "missing .* 'x'")):
        with pytest.raises(Unfit, match=cause):
            taking(int).arguments(text)
    for text in ('{"x": ', "[1]", "[" * 100_000):
        with pytest.raises(Invalid, match="JSON") as refusal:
            taking(int).arguments(text)
        assert not isinstance(refusal.value, Unfit)


def test_further_keywords_follow_their_annotation():
    def job(day: date, **ids: UUID): ...

    assert through(Action("job", job), day=date(2027, 3, 1), a=ID) == {"day": date(2027, 3, 1), "a": ID}


def test_an_annotation_that_only_a_type_checker_imports_spoils_no_other():
    postponed = "" if sys.version_info >= (3, 14) else "from __future__ import annotations\n"
    namespace = {"UUID": UUID, "functools": functools}
    exec(f"{postponed}def job(id: UUID, user: User | None, more: list[a.B] = ()) -> Reply: ...", namespace)
    for function in (namespace["job"], passing_on(namespace["job"])):
        assert through(Action("job", function), id=ID, user=1, more=[2]) == {"id": ID, "user": 1, "more": [2]}


def passing_on(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def test_a_decorator_may_supply_an_argument():
    def job(session: Session, id: UUID, again: bool = False): ...

    @functools.wraps(job)
    def spelled_out(id): ...

    class Service:
        @passing_on
        def job(self, session: Session, id: UUID): ...

    for function in (passing_on(job), passing_on(passing_on(job)), spelled_out, Service().job):
        action = Action("job", function)
        assert through(action, **action.parameters.bind([ID], {})) == {"id": ID}
        assert next(iter(action.parameters)).name == "id"
        with pytest.raises(Unfit, match="'idd'"):
            action.check({"idd": 1})


def test_positions_that_could_mean_two_things_are_refused():
    parameters = Action("job", passing_on(lambda session, id: None)).parameters
    assert parameters.dump(parameters.bind([], {"id": 1})) == '{"id":1}'
    with pytest.raises(Unfit, match="by name"):
        parameters.bind([1], {})
    with pytest.raises(Unfit, match="given twice"):
        parameters.bind([1], {"session": 1})
    with pytest.raises(Unfit, match="every parameter by name"):
        Action("job", lambda a, /, *rest: None).parameters.bind([1], {})


def test_an_async_function_is_known_behind_whatever_wraps_it():
    async def job(n): ...

    class Job:
        async def __call__(self): ...

    assert all(Action("job", f).is_async for f in (job, passing_on(job), functools.partial(passing_on(job), 1), Job()))
    assert not Action("job", passing_on(print)).is_async and not Action("job").is_async


@pytest.mark.parametrize(
    ("annotation", "kind", "typed", "value"),
    [
        (str, "text", " 007 ", " 007 "),
        (int | None, "integer", " 7 ", 7),
        (float, "number", "1.5", 1.5),
        (bool, "flag", "Yes", True),
        (Decimal, "decimal", "9.90", "9.90"),
        (UUID, "uuid", f" {ID.hex.upper()}\r\n", str(ID)),
        (date, "date", "2027-03-01", "2027-03-01"),
        (datetime, "datetime", "2027-03-01T09:00", "2027-03-01T09:00:00"),
        (time, "time", "09:00", "09:00:00"),
        (timedelta, "duration", "90s", "PT90S"),
        (Colour, "choice", "RED", "red"),
        (Literal[1, 2], "choice", "2", 2),
        (Path, "text", "/a", "/a"),
        (set[int], "json", "[1]", [1]),
        (Row, "json", json.dumps({"id": ID.hex}), {"id": str(ID)}),
        (NOTHING, "any", '{"a": 1}', {"a": 1}),
        (NOTHING, "any", "NaN", "NaN"),
        (NOTHING, "any", '"7"', "7"),
    ],
)
def test_a_forms_text_is_read_by_the_annotation(annotation, kind, typed, value):
    (parameter,) = taking(annotation).parameters
    assert (parameter.kind, parameter.required, parameter.read(typed)) == (kind, True, value)
    assert parameter.read(parameter.show(value)) == value


def test_a_form_shows_choices_and_defaults_and_refuses_other_text():
    (colour,) = taking(Colour, Colour.BLUE).parameters
    assert (colour.choices, colour.placeholder, colour.required) == (["red", "blue"], "blue", False)
    with pytest.raises(Invalid, match="takes: red, blue") as refusal:
        colour.read("green")
    assert refusal.value.field == "param.x"


def test_a_return_value_is_json_whatever_it_holds():
    returned = {"total": Decimal("9.90"), ID: Line(ID), "seen": {1}, "order": Order(id=ID), "file": Path("a")}
    assert json.loads(dump_result(returned)) == {
        "total": "9.90",
        str(ID): {"sku": str(ID), "price": "0", "extra": {}},
        "seen": [1],
        "order": {"id": str(ID), "Lines": []},
        "file": "a",
    }
