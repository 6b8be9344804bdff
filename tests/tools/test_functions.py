"""Schemas and calls, through the library's toolbox. Files go through the same code in their worker."""

import asyncio
import datetime
import enum
import functools
import json
import random
import re
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, NotRequired, TypedDict, Union

import jsonschema
import pydantic
import pytest

from aitools.core.errors import UsageError
from aitools.core.events import ToolStarted
from aitools.core.messages import ToolCall
from aitools.process.host import PlainError
from aitools.tools import definitions
from aitools.tools.python_worker import Function
from aitools.tools.toolboxes import function_toolbox
from tests.tools.helpers import outcomes


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


@dataclass
class Node:
    colour: Colour
    children: "list[Node]" = field(default_factory=list)


class Address(pydantic.BaseModel):
    zip: int = pydantic.Field(gt=0)


class Person(pydantic.BaseModel):
    homes: list[Address]


class Options(TypedDict):
    day: datetime.date
    note: NotRequired[str]


class Point(NamedTuple):
    x: float
    y: float = 0


def taking(hint, received):
    def tool(value):
        received.append(value)

    tool.__annotations__ = {"value": hint}
    return function_toolbox([tool], None, None)


@pytest.mark.parametrize(
    ("hint", "given", "expected", "wrong"),
    [
        (int, 5.0, 5, 5.5),
        (float, 5, 5.0, "5"),
        (float | int, 5, 5, None),
        (bool, False, False, 0),
        (str | None, None, None, 1),
        (Literal["a", "b"], "b", "b", "c"),
        (Literal[1, 2], 1, 1, True),
        (Colour, "red", Colour.RED, "RED"),
        ("list[Colour] | None", ["blue"], [Colour.BLUE], ["green"]),
        (set[int], [1, 1], {1}, {}),
        (tuple[int, str], [1, "a"], (1, "a"), ["a", 1]),
        (tuple[int, ...], [1, 2], (1, 2), [1, "a"]),
        (dict[int, Colour], {"1": "red"}, {1: Colour.RED}, {"x": "red"}),
        (Path, "a/b", Path("a/b"), 1),
        (Decimal, "1.10", Decimal("1.10"), "lots"),
        (datetime.datetime, "2020-01-02T03:04Z", datetime.datetime(2020, 1, 2, 3, 4, tzinfo=datetime.UTC), "soon"),
        (Node, {"colour": "red", "children": [{"colour": "blue"}]}, Node(Colour.RED, [Node(Colour.BLUE)]), {}),
        (Node, {"colour": "red"}, Node(Colour.RED), {"colour": "red", "children": [{"colour": 1}]}),
        (list[Person], [{"homes": [{"zip": 1}]}], [Person(homes=[Address(zip=1)])], [{"homes": [{"zip": 0}]}]),
        (Options, {"day": "2020-01-02"}, {"day": datetime.date(2020, 1, 2)}, {"note": "x"}),
        (Point, {"x": 1}, Point(1.0), [1, 2]),
        (Annotated[int, pydantic.Field(le=3)], 3, 3, 4),
        (Annotated[int, "A count."], 3, 3, "3"),
    ],
)
def test_arguments_arrive_as_the_hinted_type_or_are_refused(hint, given, expected, wrong):
    received = []
    toolbox = taking(hint, received)
    jsonschema.Draft202012Validator.check_schema(toolbox.specs[0].parameters)
    good, bad = outcomes(toolbox, *[("tool", json.dumps({"value": value})) for value in (given, wrong)])
    assert not good.is_error, good.value
    assert [(type(value), value) for value in received] == [(type(expected), expected)]
    assert bad.is_error
    assert bad.value.startswith("invalid arguments: value")


@pytest.mark.parametrize("hint", [Any, "OnlyForTypeCheckers"])
def test_an_open_or_unknown_hint_takes_anything(hint):
    received = []
    outcomes(taking(hint, received), ("tool", '{"value": {"a": [1]}}'))
    assert received == [{"a": [1]}]


@pytest.mark.parametrize(
    "doc",
    [
        "Find it.\n\nArgs:\n    city (str): Where to\n        look.\n    days (int): How long.",
        "Find it.\n\nParameters\n----------\ncity : str\n    Where to\n    look.\ndays : int\n    How long.",
        "Find it.\n\n:param str city: Where to\n    look.\n:param days: How long.\n:type days: int",
    ],
)
def test_each_docstring_style_describes_the_parameters(doc):
    def find(city, days=3):
        pass

    find.__doc__ = doc
    (spec,) = function_toolbox([find], None, None).specs
    assert spec.description == "Find it."
    assert spec.parameters["required"] == ["city"]
    assert spec.parameters["properties"] == {
        "city": {"type": "string", "description": "Where to look."},
        "days": {"type": "integer", "description": "How long.", "default": 3},
    }


def test_every_kind_of_callable_and_parameter_is_bound_by_name():
    def kinds(a, b=2, /, c: int = None, *rest, d: int = pydantic.Field(4, gt=0), **others: int):  # noqa: RUF013
        return [a, b, c, d, others]

    async def waits(x: int):
        await asyncio.sleep(0)
        return x

    async def streams():
        yield 1

    class Greeter:
        def greet(self, name: str):
            return f"hi {name}"

    def scale(factor: int, x: int):
        return factor * x

    toolbox = function_toolbox(
        [kinds, waits, streams, Greeter().greet, functools.partial(scale, 2), lambda: 0], None, None
    )
    calls = {
        "kinds": '{"e": 5, "c": null, "a": 1}',
        "waits": '{"x": 1}',
        "streams": "",
        "greet": '{"name": "Ann"}',
        "scale": '{"x": 4}',
        "_lambda_": "null",
    }
    values = [outcome.value for outcome in outcomes(toolbox, *calls.items())]
    assert values == [[1, 2, None, 4, {"e": 5}], "1", [1], "hi Ann", "8", "0"]


def test_resolve_is_asked_at_each_call():
    table = {}
    schema = {"type": "function", "function": {"name": "geo.find", "parameters": {"properties": {"state": {}}}}}
    toolbox = function_toolbox([schema], table.get, None)
    assert "not available" in outcomes(toolbox, ("geo_find", "{}"))[0].value
    table["geo.find"] = lambda state: f"in {state}"
    assert outcomes(toolbox, ("geo_find", '{"state": "Ohio"}'))[0].value == "in Ohio"
    table["geo.find"] = lambda state: sys.exit(1)
    assert "sys.exit(1)" in outcomes(toolbox, ("geo_find", '{"state": "Ohio"}'))[0].value


@pytest.mark.parametrize(("tools", "cause"), [([{"name": "a"}], "resolve"), ([len, len], "two tools"), ([5], "cannot")])
def test_tools_that_cannot_work_are_refused_at_once(tools, cause):
    with pytest.raises(UsageError, match=cause):
        function_toolbox(tools, None, None)


def test_a_model_that_wraps_a_scalar_gives_that_scalar():
    def counts():
        return [pydantic.RootModel[int](3), pydantic.RootModel[bool](True), pydantic.RootModel[None](None)]

    [outcome] = outcomes(function_toolbox([counts], None, None), ("counts", "{}"))
    assert json.dumps(outcome.value) == "[3, true, null]"


def test_a_failed_call_leaves_the_state_as_it_was():
    def note(item: int, state):
        state.setdefault("items", []).append(item)
        return 1 / item and state

    found = outcomes(function_toolbox([note], None, None), *[("note", f'{{"item": {n}}}') for n in (1, 0, 2)])
    assert found[2].value == {"items": [1, 2]}


def test_a_call_starts_only_after_its_start_was_taken():
    started = threading.Event()
    events = function_toolbox([started.set], None, None).run([ToolCall("1", "set", "{}")])
    assert isinstance(next(events), ToolStarted)
    events.close()
    assert not started.wait(0.05)


def test_hundreds_of_calls_in_one_reply_each_get_an_outcome():
    def same(x: int):
        return x

    found = outcomes(function_toolbox([same], None, None), *[("same", f'{{"x": {n}}}') for n in range(300)])
    assert [outcome.value for outcome in found] == [str(n) for n in range(300)]


def test_mapped_names_are_acceptable_and_distinct():
    chance = random.Random(1)
    for _ in range(300):
        given = {"".join(chance.choices("a_.1 é天", k=chance.choice([1, 2, 3, 70]))) for _ in range(12)}
        mapped = definitions.portable_names(given)
        assert len(set(mapped.values())) == len(given)
        for name, result in mapped.items():
            acceptable = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}").fullmatch
            assert acceptable(result)
            assert result == name or not acceptable(name)


def test_a_functions_own_check_passes_nothing_that_its_schema_refuses():
    chance = random.Random(2)
    scalars = [0, 1, 1.0, 1.5, True, False, None, "", "a"]

    def value(depth):
        kind = chance.randrange(4 if depth else 2)
        if kind == 2:
            return [value(depth - 1) for _ in range(chance.randrange(3))]
        return (
            {key: value(depth - 1) for key in chance.sample("ab", chance.randrange(3))}
            if kind == 3
            else chance.choice(scalars)
        )

    def hint(depth):
        simple = [str, int, float, bool, None, Literal[0, 1], Literal[True, "a"], list, dict]
        if not depth or chance.random() < 0.3:
            return chance.choice(simple)
        one, other = hint(depth - 1), hint(depth - 1)
        return chance.choice([list[one], dict[str, one], tuple[one, other], set[int], Union[one, other]])  # noqa: UP007

    accepted = 0
    for _ in range(300):

        def target(x):
            pass

        target.__annotations__["x"] = hint(2)
        function = Function(target)
        validator = jsonschema.Draft202012Validator(function.schema)
        for given in ({"x": value(2)} for _ in range(20)):
            with suppress(PlainError):
                function.call(given, None)
                assert validator.is_valid(given)
                accepted += 1
    assert accepted > 500


def test_a_function_is_strict_only_if_its_hints_say_all_that_its_schema_may():
    def hinted(x: int): ...
    def bare(x): ...
    def lax(x: Annotated[int, pydantic.Field(gt=0)]): ...

    assert [Function(target).strict for target in (hinted, bare, lax)] == [True, False, False]
