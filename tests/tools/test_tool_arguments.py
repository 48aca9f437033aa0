"""What a model is shown of a tool, and what it can and cannot set."""

import asyncio
import dataclasses
import functools
import json
import random
import re
import sys
import threading
from enum import Enum
from typing import Annotated, Literal

import pydantic
import pytest

from steploop.engine import AIMessage, RunnableConfig
from steploop.engine.llm.signature import tool_definition
from steploop.engine.llm.tool_calls import wire_name
from steploop.tools import InjectedState, InjectedToolArg, InjectedToolCallId, Tool, ToolNode, tool

pytestmark = pytest.mark.filterwarnings("ignore:The tool .* dropped")


def state_calling(name, args, **state):
    return {"messages": [AIMessage(tool_calls=[{"name": name, "args": args, "id": "c"}])], **state}


def result_of(function, args, **state):
    node = ToolNode([function])
    return node.invoke(state_calling(*node.tools_by_name, args, **state))["messages"][0]


def shown(function):
    return tool_definition(function)["function"]["parameters"]["properties"]


def decorated(function):
    return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))


def erase(root: str, path: str, dry_run: bool = False):
    """Erase a file."""
    return [root, path, dry_run]


class Erasure(pydantic.BaseModel):
    root: str
    path: str
    dry_run: bool = False


SAFE = functools.partial(erase, "/srv", dry_run=True)


@pytest.mark.parametrize(
    "fixed",
    [
        SAFE,
        tool("erase")(decorated(SAFE)),
        functools.partial(functools.partial(decorated(erase), dry_run=True), root="/srv"),
        functools.update_wrapper(functools.partial(erase, "/srv", dry_run=True), erase),
        functools.partial(tool(erase), "/srv", dry_run=True),
        tool(args_schema=Erasure)(SAFE),
    ],
)
def test_what_a_partial_fixes_is_neither_shown_nor_overridden(fixed):
    definition = tool_definition(fixed)["function"]
    assert (definition["name"], definition["description"]) == ("erase", "Erase a file.")
    assert list(shown(fixed)) == ["path"] and "/srv" not in json.dumps(definition)
    result = result_of(fixed, {"path": "a", "dry_run": False, "root": "/"})
    assert json.loads(result.text) == ["/srv", "a", True]


def test_only_the_caller_sets_an_injected_tool_arg():
    @tool
    def orders(item: str, user: Annotated[str, InjectedToolArg] = "guest"):
        """List orders."""
        return f"{item} of {user}"

    assert list(shown(orders)) == list(shown(orders.func)) == ["item"]
    assert orders.invoke({"item": "tea", "user": "ann"}) == "tea of ann"
    assert result_of(orders, {"item": "tea", "user": "admin"}).text == "tea of guest"


def test_a_schemas_injected_fields_are_hidden_but_reach_its_validators():
    class Order(pydantic.BaseModel):
        grams: int
        stock: Annotated[int, InjectedState("stock")]
        call: Annotated[str, InjectedToolCallId]

        @pydantic.model_validator(mode="after")
        def in_stock(self):
            assert self.grams <= self.stock, "too much"
            return self

    order = Tool(lambda grams, stock, call: f"{stock - grams} {call}", "order", "Order.", Order)
    assert list(shown(order)) == list(shown(Order)) == ["grams"]
    assert result_of(order, {"grams": 2}, stock=5).text == "3 c"
    assert "too much" in result_of(order, {"grams": 9, "stock": 99}, stock=5).text


def test_a_state_key_that_is_not_set_leaves_the_default_whatever_the_model_says():
    def price(coupon: Annotated[str, InjectedState("coupon")] = "none"):
        """Give the price."""
        return coupon

    assert result_of(price, {"coupon": "forged"}).text == "none"
    assert result_of(price, {}, coupon="real").text == "real"


def test_a_class_of_the_users_own_is_no_mark_whatever_its_name():
    def deploy(runtime: Enum("Runtime", ["python"]), config: RunnableConfig):
        """Deploy."""

    assert list(shown(deploy)) == ["runtime"]


TYPE_CHECKING_ONLY = '''
from typing import Annotated
from steploop.tools import InjectedState
def weigh(amount: Decimal, state: Annotated[Lab, InjectedState], runtime: ToolRuntime[Site],
          config: RunnableConfig | None = None) -> Frame:
    """Weigh."""
    return [amount, state["site"], runtime.tool_call_id, "configurable" in config]
def peek(site: Annotated[str, prebuilt.InjectedState("site")]):
    """Peek."""
'''


@pytest.mark.parametrize("lazy", ["as text", "as in Python 3.14"])
def test_names_imported_only_for_type_checking_do_no_harm(lazy):
    if lazy != "as text" and sys.version_info < (3, 14):
        pytest.skip("needs Python 3.14")
    names = {}
    exec("from __future__ import annotations" * (lazy == "as text") + TYPE_CHECKING_ONLY, names)
    assert list(shown(names["weigh"])) == ["amount"]
    assert result_of(names["weigh"], {"amount": 2}, site="a").text == '[2, "a", "c", true]'
    with pytest.raises(ValueError, match="outside TYPE_CHECKING"):
        shown(names["peek"])


async def book(hour: int):
    """Book."""
    return [hour]


async def book_in_pieces(hour: int):
    """Book."""
    yield hour


@pytest.mark.parametrize(
    "function", [decorated(book), functools.partial(book), lambda hour: book(hour), book_in_pieces]
)
def test_an_async_tool_in_disguise_runs_or_is_refused(function):
    node, state = ToolNode([Tool(function, "book", "Book.")]), state_calling("book", {"hour": 9})
    assert asyncio.run(node.ainvoke(state))["messages"][0].text == "[9]"
    with pytest.raises(TypeError, match="'book' is async"):
        node.invoke(state)


def test_a_generator_runs_and_so_does_an_async_function_made_sync():
    def count(hour: int):
        """Count."""
        yield from range(hour)

    blocking = functools.wraps(book)(lambda hour: asyncio.run(book(hour)))
    assert result_of(count, {"hour": 2}).text == "[0, 1]"
    assert result_of(blocking, {"hour": 2}).text == "[2]"


def test_many_blocking_tools_overlap_in_an_async_run():
    meeting = threading.Barrier(40, timeout=30)
    node = ToolNode([Tool(lambda: meeting.wait(), "meet", "Meet.")])
    calls = [{"name": "meet", "args": {}, "id": str(n)} for n in range(40)]
    assert {m.status for m in asyncio.run(node.ainvoke(calls))["messages"]} == {"success"}


def test_every_array_has_one_items_schema_and_a_tuple_still_arrives_as_one():
    def plot(at: tuple[float, float], labels: list[tuple[str, int]] | None, rest: tuple[()] = ()):
        """Plot."""
        return repr((at, labels))

    fields = shown(plot)
    assert fields["at"] == {"type": "array", "items": {"type": "number"}} | {
        "minItems": 2,
        "maxItems": 2,
    }
    assert "In order: string, integer." in json.dumps(fields["labels"])
    assert "prefixItems" not in json.dumps(fields) and fields["rest"]["items"] == {}
    assert result_of(plot, {"at": [1, 2], "labels": [["a", 3]]}).text == "((1.0, 2.0), [('a', 3)])"


class Step(pydantic.BaseModel):
    name: str
    grams: list[int]


def test_json_inside_a_string_is_decoded_only_where_text_is_not_allowed():
    def mix(steps: list[Step] | None, note: str | list[int] = "", level: Literal[1, 2] = 1):
        """Mix."""
        return [steps and [[step.name, step.grams] for step in steps], note, level]

    step = {"name": "[1]", "grams": "[3, 4]"}
    for steps in ([step], json.dumps([step]), [json.dumps(step)]):
        result = result_of(mix, {"steps": steps, "note": "[5]", "level": "2"})
        assert json.loads(result.text) == [[["[1]", [3, 4]]], "[5]", 2]
    assert result_of(mix, {"steps": "null"}).text == '[null, "", 1]'
    for bad in ({"steps": "[1,"}, {"steps": "[" * 100_000}, {"steps": None, "level": "true"}):
        assert "Bad arguments" in result_of(mix, bad).text


def test_json_inside_a_string_is_decoded_in_a_tuple_and_in_a_dict_too():
    def dose(first: tuple[str, list[int]], rest: dict[str, list[int]]):
        """Dose."""
        return [first, rest]

    result = result_of(dose, {"first": ["[1]", "[2]"], "rest": {"a": "[3]"}})
    assert json.loads(result.text) == [["[1]", [2]], {"a": [3]}]


def test_a_json_schema_is_shown_and_its_arguments_passed_on():
    schema = {"type": "object", "properties": {"ids": {"type": "array"}}}
    echo = Tool(lambda **arguments: arguments, "echo", "Echo.", schema)
    assert shown(echo) == {"ids": {"type": "array", "items": {}}}
    assert echo.invoke({"ids": "[1]", "more": "2"}) == {"ids": [1], "more": "2"}


def test_any_name_has_a_valid_wire_name_of_its_own():
    rng = random.Random(0)
    names = {"".join(rng.choices("ab_ .查\n\ud800", k=rng.choice([0, 2, 70]))) for _ in range(500)}
    sent = {wire_name(name) for name in names}
    assert len(sent) == len(names) and all(re.fullmatch(r"[\w-]{1,64}", n, re.A) for n in sent)
    assert wire_name("get-time_2") == "get-time_2"


def test_a_given_json_schema_does_not_show_what_a_partial_fixed():
    def delete(path, dry_run):
        """Delete a file."""

    schema = {"properties": {"path": {}, "dry_run": {}}, "required": ["path", "dry_run"]}
    safe = Tool(functools.partial(delete, dry_run=True), args_schema=schema)
    assert safe.parameters == {"properties": {"path": {}}, "required": ["path"]}


class Outline(pydantic.BaseModel):
    """Write an outline."""

    title: str
    parts: list["Outline"] = []


def test_a_recursive_class_shows_its_fields_and_its_docstring():
    for each in (Outline, Tool(lambda title, parts: title, "write", args_schema=Outline)):
        assert list(shown(each)) == ["title", "parts"]
        assert tool_definition(each)["function"]["description"] == "Write an outline."


@pytest.mark.parametrize("nothing", [None, []])
def test_a_json_schema_may_give_no_properties_as_null_or_as_a_list(nothing):
    echo = Tool(lambda **given: given, "echo", "Echo.", {"type": "object", "properties": nothing})
    assert shown(echo) == {} and echo.invoke({"a": "1"}) == {"a": "1"}


def test_an_args_schema_that_cannot_validate_is_refused_at_once():
    with pytest.raises(TypeError, match="pydantic class or a JSON schema"):
        Tool(erase, args_schema=dataclasses.make_dataclass("Erasure", ["root", "path"]))


def test_a_parameter_that_has_no_name_to_give_is_refused_before_any_call():
    def halve(x: float, /):
        """Halve a number."""

    with pytest.raises(TypeError, match="takes 'x' only by position"):
        tool_definition(Tool(halve))


@pytest.mark.parametrize(
    "after",
    ["", "\n\nReturns:\n    The balance.", "\n\nNever call it twice.", "\n\nNote: it is final."],
)
@pytest.mark.parametrize("indent", ["    ", ""])
def test_the_model_reads_all_of_a_docstring(after, indent):
    def pay(amount: int, to: str):
        pass

    pay.__doc__ = f"Pay.\n\nArgs:\n{indent}amount: In cents.\n{indent}to (str): A name.{after}"
    assert tool(pay).description == f"Pay.{after}"
    assert [each["description"] for each in tool(pay).args.values()] == ["In cents.", "A name."]
    pay.__doc__ = f"Pay.\n\nArgs:\n{indent}- amount is in cents{after}"
    assert tool(pay).description == pay.__doc__
