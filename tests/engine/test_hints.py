"""Annotations that are text, lazy, or use names which exist only for type checkers."""

import functools
import operator
import sys
from types import ModuleType
from typing import Annotated, Literal, get_args

import pytest
from pydantic import TypeAdapter

from steploop.engine import END, START, InMemorySaver, StateGraph
from steploop.engine.hints import Unresolved, hints_of
from steploop.engine.plain import check_whole, is_whole, without_surrogates
from support.graphs import THREAD

SOURCE = """
import dataclasses, functools, operator
from typing import TYPE_CHECKING, Annotated, Literal, TypedDict
if TYPE_CHECKING:
    import numpy as np
    from elsewhere import Frame, RunnableConfig, merge

@dataclasses.dataclass
class Point:
    x: int
    frame: Frame | None = None

class State(TypedDict, total=False):
    log: Annotated[list[Frame], operator.add]
    point: Point

class HiddenReducer(TypedDict):
    log: Annotated[list, merge]

class HiddenAlias(TypedDict):
    log: Frame

def node(state: State, config: RunnableConfig = {}) -> Frame:
    return {"log": [config["configurable"]["thread_id"]], "point": Point(1)}

def router(state: Frame[int], bar: Annotated[np.ndarray, "mark"]) -> Literal["__end__"]:
    return "__end__"

class Callable:
    def __call__(self, point: Point): ...
"""
LAZY = pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are lazy from 3.14")


@pytest.fixture(params=["from __future__ import annotations", pytest.param("", marks=LAZY)])
def user(request, monkeypatch):
    module = ModuleType("user")
    monkeypatch.setitem(sys.modules, "user", module)
    exec(request.param + SOURCE, vars(module))
    return module


def test_a_missing_name_spoils_only_its_own_place(user):
    hints = hints_of(user.router)
    assert isinstance(hints["state"], Unresolved) and hints["state"].__name__ == "Frame"
    assert get_args(hints["bar"])[1] == "mark"
    assert hints["return"] == Literal["__end__"]
    assert get_args(hints_of(user.State)["log"])[1] is operator.add
    assert TypeAdapter(hints_of(user.Point)["frame"]).validate_python(5) == 5


def test_hints_are_found_under_any_wrapper(user):
    decorated = functools.wraps(user.node)(lambda *args: None)
    for wrapped in (decorated, functools.partial(decorated, config={}), functools.cache(user.node)):
        assert hints_of(wrapped)["state"] is user.State
    assert hints_of(user.Callable()) == hints_of(user.Callable().__call__) == {"point": user.Point}
    assert hints_of(max) == {}


def test_prose_is_no_error():
    def described(size: "how big it is", unit: Annotated[str, "mm"]): ...  # noqa: F722

    assert isinstance(hints_of(described)["size"], Unresolved)
    assert hints_of(described)["unit"] == Annotated[str, "mm"]


def test_a_graph_runs_and_is_drawn_whatever_its_annotations_lack(user):
    builder = StateGraph(user.State).add_node(user.node).add_edge(START, "node")
    builder.add_conditional_edges("node", functools.partial(user.router, bar=1))
    app = builder.compile(InMemorySaver())
    app.invoke({"log": ["in"]}, THREAD)
    assert app.get_state(THREAD).values == {"log": ["in", "t"], "point": user.Point(1)}
    assert ("node", END, None, True) in app.get_graph().edges


@pytest.mark.parametrize(("schema", "name"), [("HiddenReducer", "merge"), ("HiddenAlias", "Frame")])
def test_a_state_key_that_may_hide_a_reducer_is_refused(user, schema, name):
    with pytest.raises(ValueError, match=f"'log'.*'{name}'"):
        StateGraph(getattr(user, schema))


def test_whole_numbers_and_storable_text():
    assert [is_whole(each, 1) for each in (1, 0, True, 2.0, "2")] == [True] + [False] * 4
    with pytest.raises(ValueError, match="workers must be a whole number of 1 or more, not 0"):
        check_whole("workers", 0)
    assert without_surrogates("é\ud83d\ude00\ud83d") == "é😀\ufffd"
