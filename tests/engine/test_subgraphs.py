"""Which graph a node called, what a subgraph hands back, and edits to calls that are over."""

import asyncio
import operator
import pickle
import sys
from contextlib import nullcontext
from functools import partial
from typing import Annotated, TypedDict

import pytest

from steploop.engine import (
    START,
    AIMessage,
    Command,
    CompiledStateGraph,
    MessagesState,
    ReplayError,
    RetryPolicy,
    Send,
    interrupt,
)
from steploop.tools import ToolNode, tool
from support.graphs import THREAD, graph, questions, saved


def shop(name):
    """Graphs that differ in nothing but their code."""
    builder = graph("^>ask", ask=lambda s: {"value": [name, s["n"], interrupt(name)]})
    return builder.compile()


TEA, CAKE = shop("tea"), shop("cake")
SHOPS = {"tea": shop("tea"), "cake": shop("cake")}


def by_variable(state):
    return {"value": (TEA if state["value"] == "tea" else CAKE).invoke({"n": 1})["value"]}


def by_key(state):
    return {"value": SHOPS[state["value"]].invoke({"n": 1})["value"]}


class Mall:
    def __init__(self):
        self.tea, self.cake = shop("tea"), shop("cake")

    def __call__(self, state):
        return self.by_attribute(state)

    def by_attribute(self, state):
        return {"value": getattr(self, state["value"]).invoke({"n": 1})["value"]}


def by_argument(state, shops):
    return {"value": shops[state["value"]].invoke({"n": 1})["value"]}


HERE = sys.modules[__name__]
WAYS = {
    "variable": by_variable,
    "key": by_key,
    "method": Mall().by_attribute,
    "object": Mall(),
    "helper": lambda state: by_key(state),
    "partial": partial(by_argument, shops={"closed": None, **SHOPS}),
    "default": lambda state, shops=SHOPS: by_argument(state, shops),
    "module": lambda state: by_argument(state, HERE.SHOPS),
}


@pytest.mark.parametrize("node", WAYS.values(), ids=WAYS)
def test_of_two_graphs_the_one_that_paused_is_edited_and_only_it_is_resumed(node):
    app = saved(graph("^>buy", buy=node))
    app.invoke({"value": "cake"}, THREAD)
    app.update_state(app.get_state(THREAD, subgraphs=True).tasks[0].state.config, {"n": 2})
    assert app.invoke(Command(resume="yes"), THREAD)["value"] == ["cake", 2, "yes"]

    app.invoke({"value": "cake"}, THREAD)
    with pytest.raises(ReplayError, match="in the place of its saved call"):
        app.invoke(Command(resume="to cake", update={"value": "tea"}), THREAD)
    assert questions(app.invoke(None, THREAD)) == ["tea"]
    assert app.invoke(Command(resume="to tea"), THREAD)["value"] == ["tea", 1, "to tea"]


def test_graphs_that_the_node_builds_are_told_apart_by_name():
    def node(state):
        inner = graph("^>x", x=lambda s: {"log": [state["value"]]})
        return {"value": inner.compile(True, name=state["value"]).invoke({})["log"]}

    app = saved(graph("^>a", a=node))
    logs = [app.invoke({"value": name}, THREAD)["value"] for name in "aba"]
    assert logs == [["a"], ["b"], ["a", "a"]]


def test_two_tools_each_keep_the_memory_of_their_own_graph():
    def expert(name):
        inner = graph("^>x", x=lambda s: {"log": [name]}).compile(checkpointer=True)
        return tool(name, description=name)(lambda: "".join(inner.invoke({})["log"]))

    app = saved(graph("^>tools", MessagesState, tools=ToolNode([expert("a"), expert("b")])))
    calls = [AIMessage("", tool_calls=[{"name": name, "args": {}, "id": "1"}]) for name in "aba"]
    results = [app.invoke({"messages": [call]}, THREAD)["messages"][-1].content for call in calls]
    assert results == ["a", "b", "aa"]


def test_the_search_for_a_graph_wakes_no_proxy_and_saves_no_key():
    class Proxy:
        def __getattribute__(self, name):
            raise AssertionError(name)

    proxy, tenants = [Proxy()], {"sk-secret": shop("tea")}
    app = saved(graph("^>a", a=lambda s: proxy and tenants["sk-secret"].invoke({"n": 1})))
    assert questions(app.invoke({}, THREAD)) == ["tea"]
    assert app.get_state(THREAD, subgraphs=True).tasks[0].state.next == ("ask",)
    assert "sk-secret" not in str(app.checkpointer.records("t"))


def test_a_graph_that_cannot_be_found_is_not_taken_for_one_that_can():
    def node(state):
        hidden = graph("^>other", other=lambda s: interrupt("?")).compile()
        return (TEA if state["n"] else hidden).invoke({})

    app = saved(graph("^>a", a=node))
    app.invoke({"n": 0}, THREAD)
    assert app.get_state(THREAD, subgraphs=True).tasks[0].state is None


def test_an_edit_in_a_subgraph_that_has_returned_runs_all_that_came_after_it_again():
    double = graph("^>x x>y", x=lambda s: None, y=lambda s: {"n": 2 * s["n"]}).compile()

    def twice(state):
        n = double.invoke(double.invoke({"n": 1}))["n"]
        return {"log": [n]}

    app = saved(graph("^>a ^>b", a=twice, b=lambda s: {"value": interrupt("?")}))
    app.invoke({}, THREAD)
    first_call = app.get_state(THREAD).tasks[0].state
    [before_y] = [each for each in app.get_state_history(first_call) if each.next == ("y",)]
    assert app.invoke(None, app.update_state(before_y.config, {"n": 10}))["log"] == [40]


@pytest.mark.parametrize(
    ("reducer", "start", "shown", "end"),
    [(operator.add, 10, 3, 13), (lambda old, new: old * 10 + new, 7, 712, 712)],
)
def test_a_subgraphs_update_is_one_dict(reducer, start, shown, end):
    schema = TypedDict("Count", {"n": Annotated[int, reducer]})
    inner = graph("^>a a>b", schema, a=lambda s: {"n": 1}, b=lambda s: {"n": 2}).compile()
    app = graph("^>sub", schema, sub=inner).compile()
    assert list(app.stream({"n": start})) == [{"sub": {"n": shown}}]
    assert app.invoke({"n": start}) == {"n": end}


@pytest.mark.parametrize("subgraphs", [True, False])
@pytest.mark.parametrize("edges", ["^>say say>ask", "^>say ^>ask"])
def test_a_message_from_before_a_pause_is_streamed_once(edges, subgraphs):
    nodes = {"say": lambda s: {"messages": [AIMessage("draft")]}, "ask": lambda s: interrupt("?")}
    inner = graph(edges, MessagesState, **nodes).compile()
    middle = graph("^>call", MessagesState, call=lambda state: inner.invoke(state)).compile()
    app = saved(graph("^>sub", MessagesState, sub=middle))
    texts = [
        (chunk[1] if subgraphs else chunk)[0].content
        for input in ({"messages": "hi"}, Command(resume=None))
        for chunk in app.stream(input, THREAD, stream_mode="messages", subgraphs=subgraphs)
    ]
    assert texts == ["draft"]


def test_a_retry_does_not_remember_the_attempt_that_failed():
    inner, failures = graph("^>x").compile(checkpointer=True), [ConnectionError()]

    def flaky(state):
        log = inner.invoke({})["log"]
        if failures:
            raise failures.pop()
        return {"value": log}

    builder = graph("").add_node(flaky, retry=RetryPolicy(0, jitter=False))
    app = saved(builder.add_edge(START, "flaky"))
    assert [app.invoke({}, THREAD)["value"] for _ in range(2)] == [["x"], ["x", "x"]]


def test_the_router_after_a_subgraph_may_call_another_graph_that_asks():
    builder = graph("^>sub", sub=graph("^>x").compile(), yes=lambda s: {"n": 1})
    app = saved(builder.add_conditional_edges("sub", lambda s: TEA.invoke({"n": 0})["value"][2]))
    assert questions(app.invoke({}, THREAD)) == ["tea"]
    assert app.invoke(Command(resume="yes"), THREAD) == {"log": ["x"], "n": 1}


def test_a_subgraph_has_its_own_limit_or_else_its_parents():
    inner = graph("^>x", x=lambda s, config: {"log": [config["recursion_limit"]]}).compile()
    app = graph("^>a a>b", a=inner, b=inner.with_config(recursion_limit=3)).compile()
    assert app.invoke({})["log"] == [25, 3]
    assert app.invoke({}, {"recursion_limit": 9})["log"] == [9, 3]


@pytest.mark.parametrize("path", ["sub", "outer|sub"])
def test_an_edit_between_calls_changes_what_a_subgraph_remembers(path):
    inner = graph("^>x").compile(checkpointer=True)
    builder = graph("^>sub", sub=lambda s: {"value": inner.invoke({})["log"]})
    app = saved(graph("^>outer", outer=builder.compile()) if "|" in path else builder)
    app.invoke({}, THREAD)
    first_turn = list(app.get_state_history(THREAD))[1].config
    memory = {"configurable": {**THREAD["configurable"], "checkpoint_ns": path}}
    for edit in ("one", "two"):
        app.update_state(memory, {"log": [edit]})
    assert app.invoke({}, THREAD)["value"] == ["x", "one", "two", "x"]
    assert app.invoke(None, first_turn)["value"] == ["x"]

    after_replay = app.get_state(THREAD).config
    app.invoke({}, THREAD)
    app.update_state(after_replay, {"n": 1})  # which undoes the newest call
    app.update_state(memory, {"log": ["three"]})
    assert app.invoke({}, THREAD)["value"] == ["x", "three", "x"]


@pytest.mark.parametrize("name, resumes", [(None, False), ("review", True)])
def test_a_graph_built_in_a_node_is_known_by_its_name_or_else_by_its_shape(name, resumes):
    shapes = ["^>ask", "^>ask ask>more"]

    def node(state):
        inner = graph(shapes.pop(0), ask=lambda state: {"log": [interrupt("?")]})
        return inner.compile(name=name).invoke(state)

    app = saved(graph("^>a", a=node))
    app.invoke({"n": 0}, THREAD)
    with nullcontext() if resumes else pytest.raises(ReplayError):
        assert "yes" in app.invoke(Command(resume="yes"), THREAD)["log"]


def test_the_call_that_paused_is_the_one_that_a_snapshot_shows():
    done = graph("^>x").compile()
    app = saved(graph("^>a", a=lambda s: done.invoke({"n": 1}) and TEA.invoke({"n": 2})))
    app.invoke({}, THREAD)
    app.update_state(app.get_state(THREAD).tasks[0].state, {"n": 3})
    assert app.invoke(Command(resume="yes"), THREAD)["value"] == ["tea", 3, "yes"]


def test_a_subgraphs_breakpoint_returns_what_a_sibling_wrote():
    app = saved(graph("^>sub ^>b", sub=graph("^>x").compile(interrupt_before=["x"])))
    assert app.invoke({"n": 0}, THREAD) == app.get_state(THREAD).values == {"n": 0, "log": ["b"]}


def test_a_subgraph_that_remembers_streams_under_its_bare_name():
    middle = graph("^>inner", inner=graph("^>x").compile()).compile(checkpointer=True)
    chunks = saved(graph("^>sub", sub=middle)).stream({}, THREAD, subgraphs=True)
    (outer, inner), own, root = (path for path, _ in chunks)
    assert (outer, own, root) == ("sub", ("sub",), ()) and inner.startswith("inner:")


def test_a_compiled_graph_takes_type_arguments():
    assert isinstance(TEA, CompiledStateGraph[MessagesState, None])


def test_the_updates_of_a_state_that_is_one_value_show_every_write():
    writes = [Command(update=[1]), Command(update=[2])]
    app = graph("^>a", Annotated[list, operator.add], a=lambda state: writes).compile()
    assert list(app.stream([])) == [{"a": [[1], [2]]}]


def notebook(name):
    return graph("^>note", note=lambda state: None).compile(True, name=name)


def taking_notes(notebook_of):
    """A node whose coroutines reach their graphs in the order that the input gives."""

    async def note(name):
        return name, (await notebook_of(name).ainvoke({"log": [name]}))["log"]

    async def node(state):
        return {"value": dict(await asyncio.gather(*map(note, state["value"])))}

    return saved(graph("^>a", a=node))


@pytest.mark.parametrize("prunes", [False, True])
def test_concurrent_graphs_keep_their_memories_in_any_order(prunes):
    app = taking_notes(notebook)
    for turn, order in enumerate(["abc", "cab", "bca", "abc"], start=1):
        result = asyncio.run(app.ainvoke({"value": order}, THREAD))
        assert result["value"] == {name: [name] * turn for name in "abc"}
        app.checkpointer.prune(["t"] * prunes)


def test_concurrent_calls_of_one_graph_that_remembers_are_refused():
    app = taking_notes(dict.fromkeys("ab", notebook("shared")).get)
    with pytest.raises(RuntimeError, match="memories could be swapped"):
        asyncio.run(app.ainvoke({"value": "ab"}, THREAD))


def greet(state):
    return {"messages": [("ai", "Hi")]}


def test_a_graph_can_be_pickled_before_and_after_it_has_run():
    app = saved(graph("^>a", MessagesState, a=graph("^>b", MessagesState, b=greet).compile()))
    for turn in (1, 2, 3):
        app = pickle.loads(pickle.dumps(app))
        assert len(app.invoke({"messages": "Hello"}, THREAD)["messages"]) == 2 * turn


def test_sends_may_share_a_graph_that_remembers_only_one_at_a_time():
    async def note(state):
        await asyncio.sleep(0.01)

    builder = graph("", a=graph("^>note", note=note).compile(True))
    app = saved(builder.add_conditional_edges(START, lambda _: [Send("a", {"n": 1})] * 2))
    with pytest.raises(RuntimeError, match="twice at once"):
        asyncio.run(app.ainvoke({"n": 0}, THREAD))
    assert asyncio.run(app.ainvoke({"n": 0}, THREAD | {"max_concurrency": 1}))["n"] == 0
