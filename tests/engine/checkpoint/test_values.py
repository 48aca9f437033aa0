"""Values come back exactly, or are refused when written."""

import copy
import dataclasses
import json
import operator
import random
import sys
from typing import Annotated, TypedDict

import pydantic
import pytest

from steploop.engine import END, InMemorySaver, JournalError, UnstorableValueError
from steploop.engine.extras.values import FullCodec
from steploop.engine.hints import classes_in
from steploop.engine.kernel.codec import diff, patch
from support.fixture_thread import KINDS, Point, Sample
from support.graphs import THREAD, graph, saved


def random_value(rng, depth=3):
    kind = rng.choice(["leaf", list, tuple, dict] if depth else ["leaf"])
    if kind == "leaf":
        return copy.deepcopy(rng.choice([*KINDS, 0, 0.0, False, "", "long text " * 9]))
    items = [random_value(rng, depth - 1) for _ in range(rng.randrange(5))]
    keys = rng.sample(["a", "b", "c", "set", "add", "$", 1], len(items))
    return dict(zip(keys, items, strict=True)) if kind is dict else kind(items)


def mutate(rng, value):
    """Change a list or dict in place, somewhere inside."""
    keys = list(value) if isinstance(value, dict) else range(len(value))
    key, move = rng.choice(keys) if keys else None, rng.randrange(5)
    if keys and move < 2 and type(value[key]) in (list, dict):
        mutate(rng, value[key])
    elif keys and move == 2:
        del value[key]
    elif keys and move == 3:
        value[key] = value[key] + "more" if type(value[key]) is str else random_value(rng, 1)
    elif isinstance(value, dict):
        value[rng.choice("abcdefg")] = random_value(rng, 2)
    else:
        value.insert(rng.choice([len(value), rng.randint(0, len(value))]), random_value(rng, 2))
    return value


def test_random_values_round_trip_and_their_differences_apply():
    codec, rng = FullCodec(classes_in([Sample]).copy), random.Random(0)
    for _ in range(500):
        value = [random_value(rng), random_value(rng)]
        old = json.loads(text := json.dumps(codec.encode(value), allow_nan=False))
        assert repr(codec.decode(old)) == repr(value)
        new = codec.encode(mutate(rng, mutate(rng, value)))
        change = diff(old, new)
        assert json.dumps(patch(old, change, set()) if change else old) == json.dumps(new)
        assert json.dumps(old) == text


@pytest.mark.parametrize("start", [list, dict])
def test_the_history_holds_each_state_although_a_node_changed_it_in_place(start):
    for seed in range(10):
        rng, states = random.Random(seed), []

        def change(state, rng=rng, states=states):
            states.append(repr(mutate(rng, state["value"])))
            return {"value": state["value"], "n": state["n"] + 1}

        builder = graph("^>a", a=change).add_conditional_edges(
            "a", lambda s: "a" if s["n"] % 20 else END
        )
        app = saved(builder, types=[Sample])
        app.invoke({"value": start(), "n": 0}, THREAD)
        app.invoke({"n": 0}, THREAD)
        history = [each for each in app.get_state_history(THREAD) if each.next == ("a",)][::-1]
        assert [repr(each.tasks[0].result["value"]) for each in history] == states
        assert [repr(each.values["value"]) for each in history[1:]] == states[:-1]


def test_an_item_that_a_reducer_changed_in_place_is_saved():
    def tally(rows, name):
        for row in rows:
            row["seen"] += 1
        return [*rows, {"name": name, "seen": 0}]

    schema = TypedDict("Rows", {"rows": Annotated[list, tally]})
    app = saved(graph("^>a a>b", schema, a=lambda s: {"rows": "a"}, b=lambda s: {"rows": "b"}))
    result = app.invoke({"rows": "in"}, THREAD)
    assert app.get_state(THREAD).values == result
    assert [row["seen"] for row in result["rows"]] == [2, 1, 0]


def loop_of_lists():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (object(), "object cannot be saved.*Scratch"),
        ({"deep": [len]}, "builtin_function_or_method"),
        ({object(): 1}, "object"),
        (Point(1, None), r"Point cannot be saved.*compile\(types"),
        (pydantic.SecretStr("key"), "SecretStr"),
        (loop_of_lists(), "contains itself"),
    ],
)
def test_a_value_that_cannot_come_back_is_refused_by_key_and_type(value, message):
    app = saved(graph("^>a", a=lambda s: {"value": value}))
    with pytest.raises(UnstorableValueError, match=f"'value'.*{message}"):
        app.invoke({"value": {}}, THREAD)
    assert app.get_state(THREAD)[:2] == ({"value": {}, "log": []}, ("a",))


def test_objects_come_back_without_running_their_code_again():
    class Page(pydantic.BaseModel):
        title: Annotated[str, pydantic.AfterValidator(lambda text: text + "!")]
        _visits: int = 0

    class Link(pydantic.BaseModel):
        url: pydantic.HttpUrl

    @dataclasses.dataclass
    class Shape:
        size: int

        def __post_init__(self):
            self.size *= 2

    class Square(Shape):
        pass

    page = Page(title="a")
    page._visits = 3
    items = [page, Link(url="http://example.test/"), Square(1)]
    schema = TypedDict("Things", {"items": Annotated[list[Page | Link | Shape], operator.add]})
    app = saved(graph("^>a", schema, a=lambda s: {"items": items}))
    app.invoke({"items": []}, THREAD)
    assert app.get_state(THREAD).values["items"] == items


def test_loading_imports_nothing_that_the_journal_names():
    saver = InMemorySaver()
    named = dataclasses.make_dataclass("antigravity", [])
    saved(graph("^>a"), saver, types=[named]).invoke({"value": named()}, THREAD)
    with pytest.raises(JournalError, match="'antigravity', and the graph has no class"):
        saved(graph("^>a"), saver).get_state(THREAD)
    assert "antigravity" not in sys.modules


@dataclasses.dataclass
class Tally:
    count: int = 0


def unite(old, new):
    for key, members in new.items():
        old.setdefault(key, set()).update(members)
    return old


def count(old, new):
    for key, amount in new.items():
        old.setdefault(key, Tally()).count += amount
    return old


def raise_and_append(state):
    state["value"][0]["n"] += 1
    return {"value": state["value"][:1]}


def raise_and_merge(state):
    state["value"]["a"].count += 1
    return {"value": {"b": state["value"]["a"]}}


@pytest.mark.parametrize(
    ("kind", "reducer", "start", "node"),
    [
        (dict, unite, {"a": [1]}, lambda s: {"value": {"a": [2]}}),
        (dict, unite, {"a": [1]}, lambda s: {"value": {"a": [2], "b": [1]}}),
        (dict, count, {"a": 1}, lambda s: {"value": {"a": 2}}),
        (dict, count, {"a": 1}, lambda s: {"value": {"a": 2, "b": 1}}),
        (list, operator.add, [{"n": 0}], raise_and_append),
        (dict, operator.or_, {"a": Tally()}, raise_and_merge),
    ],
)
def test_an_old_item_that_a_write_changed_is_saved(kind, reducer, start, node):
    schema = TypedDict("Held", {"value": Annotated[kind, reducer]})
    app = saved(graph("^>a a>b", schema, a=node, b=node), types=[Tally])
    result = app.invoke({"value": start}, THREAD)
    assert app.get_state(THREAD).values == result


def test_root_models_and_crossed_aliases_come_back():
    class Numbers(pydantic.RootModel[list[int]]):
        pass

    class Crossed(pydantic.BaseModel):
        a: int = pydantic.Field(alias="b")
        b: int = pydantic.Field(alias="a")

    value = [Numbers([1, 2]), Crossed(a=1, b=2)]
    app = saved(graph("^>a"), types=[Numbers, Crossed])
    app.invoke({"value": value}, THREAD)
    assert app.get_state(THREAD).values["value"] == value
