"""Building a graph, and what one super-step does."""

import asyncio
import dataclasses
import enum
import functools
import operator
import threading
import time
from typing import Annotated, Literal, NotRequired, TypedDict

import pydantic
import pytest

from steploop.engine import (
    END,
    START,
    Command,
    EmptyInputError,
    GraphRecursionError,
    InvalidUpdateError,
    IsLastStep,
    Overwrite,
    RemainingSteps,
    RetryPolicy,
    RunnableConfig,
    Runtime,
    Scratch,
    Send,
    StateGraph,
    get_config,
)
from support.graphs import THREAD, State, counter, graph, logs, saved


def test_a_reducer_folds_and_a_plain_key_is_replaced():
    app = graph("^>a a>b", a=lambda s: {"n": 1, "log": ["a"]}, b=lambda s: {"n": s["n"] + 1})
    assert app.compile().invoke({"n": 0, "log": ["in"]}) == {"n": 2, "log": ["in", "a"]}


def test_parallel_writes_fold_by_name_then_by_send_however_they_finish():
    slow = graph(
        "^>z ^>a", a=lambda s: time.sleep(0.05) or {"log": ["a"]}, w=lambda i: {"log": [i]}
    )
    slow.add_conditional_edges(START, lambda s: [Send("w", 2), Send("w", 1)])
    assert slow.compile().invoke({"n": 0})["log"] == ["a", "z", 2, 1]


@pytest.mark.parametrize(("limit", "width"), [(None, 12), (3, 3), (1, 1)])
def test_tasks_overlap_up_to_max_concurrency(limit, width):
    meeting, running, peaks = threading.Barrier(width, timeout=10), set(), []

    def work(number):
        running.add(number)
        meeting.wait()
        peaks.append(len(running))
        meeting.wait()
        running.remove(number)

    builder = graph("", work=work)
    builder.add_conditional_edges(START, lambda s: [Send("work", i) for i in range(12)])
    builder.compile().invoke({"n": 0}, {"max_concurrency": limit})
    assert (len(peaks), max(peaks)) == (12, width)


def test_two_writes_to_a_plain_key_are_refused_and_the_thread_can_be_mended():
    app = saved(graph("^>a ^>b a>c", a=lambda s: {"n": 1}, b=lambda s: {"n": 2}))
    with pytest.raises(InvalidUpdateError, match="'n' was replaced twice"):
        app.invoke({"n": 0}, THREAD)
    assert app.get_state(THREAD).values["n"] == 0
    app.update_state(THREAD, {"n": 3}, as_node="a")
    assert app.invoke(None, THREAD) == {"n": 3, "log": ["c"]}


def test_overwrite_skips_the_reducer():
    app = graph("^>a ^>b ^>c", b=lambda s: {"log": Overwrite(["only"])}).compile()
    assert app.invoke({"log": ["in"]})["log"] == ["only"]


def test_a_join_and_a_deferred_node_run_once_after_uneven_branches():
    joined = graph("^>a ^>b b>b2", j=logs("j")).add_edge(["a", "b2"], "j")
    deferred = graph("^>a ^>b b>b2").add_node("j", logs("j"), defer=True)
    deferred.add_edge("a", "j").add_edge("b2", "j")
    for builder in (joined, deferred):
        assert builder.compile().invoke({"n": 0})["log"] == ["a", "b", "b2", "j"]


def test_a_join_left_waiting_warns():
    builder = graph("^>a", b=logs("b"), merge=logs("merge")).add_edge(["a", "b"], "merge")
    with pytest.warns(UserWarning, match=r"'merge' still waited for \['b'\]"):
        builder.compile().invoke({"n": 0})


def test_the_limit_allows_exactly_that_many_steps_and_the_thread_goes_on():
    assert counter(3).compile().invoke({"n": 0}, {"recursion_limit": 3})["n"] == 3
    app = saved(counter(30))
    with pytest.raises(GraphRecursionError, match="recursion_limit") as caught:
        app.invoke({"n": 0}, THREAD)
    assert caught.value.state["n"] == 25
    assert app.invoke(None, THREAD)["log"] == list(range(30))
    assert counter(30).compile().with_config(recursion_limit=30).invoke({"n": 0})["n"] == 30


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: graph("", a=logs("a")).compile(), "no entry point"),
        (lambda: graph("^>a").add_edge("a", "ghost").compile(), "'ghost'"),
        (lambda: graph("^>a").add_edge(["a", "ghost"], "a").compile(), "'ghost'"),
        (lambda: graph("^>a").add_conditional_edges("a", len, {1: "ghost"}).compile(), "'ghost'"),
        (lambda: graph("^>a").add_node("a", len), "already"),
        (lambda: graph("^>a").add_node(END, len), "reserved"),
        (lambda: graph("^>a").add_edge(END, "a"), "leave END"),
        (lambda: graph("^>a").compile(interrupt_before=["ghost"]), "'ghost'"),
        (lambda: StateGraph(TypedDict("Bad", {"n": Annotated[int, abs]})), "two values"),
        (lambda: saved(graph("^>a")).invoke({"n": 0}), "thread_id"),
        (lambda: graph("^>a").compile().invoke({"n": 0}, {"recursion_limit": 0}), "1 or more"),
        (lambda: graph("^>a").compile().get_state(THREAD), "checkpointer"),
        (lambda: saved(graph("^>a")).invoke({"n": 0}, THREAD, durability="soon"), "'soon'"),
    ],
)
def test_a_mistake_in_the_set_up_is_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.parametrize("target", ["ghost", Send("ghost", {}), None, START])
def test_an_unknown_target_is_named(target):
    routed = graph("^>a").add_conditional_edges("a", lambda s: target)
    with pytest.raises(ValueError, match=r"'a' routed to .* not a node"):
        routed.compile().invoke({"n": 0})


def test_bad_input_and_output_are_refused():
    with pytest.raises(InvalidUpdateError, match="'a' gave a value of type str"):
        graph("^>a", a=lambda s: "text").compile().invoke({"n": 0})
    with pytest.raises(EmptyInputError):
        saved(graph("^>a")).invoke(None, THREAD)
    with pytest.warns(UserWarning, match="'a' wrote 'typo'"):
        assert graph("^>a", a=lambda s: {"typo": 1}).compile().invoke({"n": 0}) == {
            "n": 0,
            "log": [],
        }


def test_a_node_and_a_reducer_get_their_own_containers():
    def extend(old, new):
        old.extend(new)
        return old

    schema = TypedDict("Own", {"data": dict, "items": NotRequired[Annotated[list, extend]]})
    builder = graph("^>a", schema, a=lambda s: s["data"].update(leak=1) or {"items": ["a"]})
    start = {"data": {}}
    result = builder.add_conditional_edges("a", lambda s: END).compile().invoke(start)
    assert (result, start) == ({"data": {}, "items": ["a"]}, {"data": {}})


@dataclasses.dataclass
class PlainTotal:
    total: Annotated[int, operator.add] = 10


class ModelTotal(pydantic.BaseModel):
    total: Annotated[int, operator.add] = 10


@pytest.mark.parametrize("schema", [PlainTotal, ModelTotal])
def test_object_state_starts_from_its_default(schema):
    app = graph("^>a", schema, a=lambda s: {"total": s.total // 10}).compile()
    assert app.invoke({"total": 10}) == {"total": 22}
    assert app.invoke(schema()) == {"total": 11}
    assert app.invoke(schema(total=30)) == {"total": 33}


@pytest.mark.parametrize("schema", [PlainTotal, ModelTotal])
def test_a_subgraph_does_not_add_the_default_to_its_parents_state(schema):
    seen = []
    inner = graph("^>look", schema, look=lambda s: seen.append(s.total)).compile()
    graph("^>a a>b", schema, a=lambda s: {"total": 1}, b=inner).compile().invoke({})
    assert seen == [11]


def test_an_object_as_input_writes_every_field_without_comparing_it():
    class Array:
        def __eq__(self, other):
            raise ValueError("The truth value of an array is ambiguous.")

    @dataclasses.dataclass
    class Reading:
        level: Annotated[int, lambda old, new: new] = 0
        data: Annotated[object, Scratch] = None

    app = saved(graph("^>a", Reading, a=lambda s: None))
    assert [app.invoke(Reading(n, Array()), THREAD)["level"] for n in (5, 0)] == [5, 0]


def test_an_overwrite_may_be_spelled_as_json():
    spelled = {"__overwrite__": [9]}
    app = graph("^>a", a=lambda s: {"log": spelled, "value": spelled}).compile()
    assert app.invoke({"log": [0]}) == {"log": [9], "value": spelled}


def test_a_parameter_with_its_own_type_and_default_is_not_injected():
    def node(state, store: str = "mine", config: RunnableConfig = {}):  # noqa: B006
        return {"log": [store, config["configurable"]["user"]]}

    assert graph("^>a", a=node).compile().invoke({}, {"user": "u"})["log"] == ["mine", "u"]


def test_a_batch_can_return_its_exceptions():
    app = graph("^>a", a=lambda s: {"n": 1 // s["n"]}).compile()
    inputs, options = [{"n": 1}, {"n": 0}], {"return_exceptions": True}
    for results in (app.batch(inputs, **options), asyncio.run(app.abatch(inputs, **options))):
        assert [type(each) for each in results] == [dict, ZeroDivisionError]


def test_settings_made_on_the_graph_count_or_fail():
    app = graph("^>a").compile()
    app.stream_mode = "values"
    assert list(app.stream({})) == [app.invoke({}, subgraphs=True)]
    app.step_timeout = "1"
    with pytest.raises(ValueError, match="step_timeout"):
        app.invoke({})


def test_a_node_named_by_an_enum_keeps_its_subgraph():
    name = enum.Enum("Name", {"INNER": "inner"}, type=str).INNER
    inner = graph("^>a").compile(interrupt_before=["a"])
    app = saved(graph("").add_node(name, inner).add_edge(START, name))
    app.invoke({}, THREAD)
    assert app.get_state(THREAD, subgraphs=True).tasks[0].state.next == ("a",)


def test_an_invalid_pydantic_write_or_input_is_never_saved():
    class Model(pydantic.BaseModel):
        n: int

    app = saved(graph("^>a ^>b", Model, a=lambda s: {"n": "many"}, b=lambda s: None))
    for input in ({"n": 1}, {"n": "lots"}):
        with pytest.raises(pydantic.ValidationError):
            app.invoke(input, THREAD)
        assert app.get_state(THREAD).values == {"n": 1}
        assert "a" in app.get_state(THREAD).next


def test_input_output_and_node_schemas_narrow_the_state():
    class Private(TypedDict):
        secret: str

    def reveal(state: Private):
        return {"value": dict(state)}

    builder = StateGraph(
        State,
        input_schema=TypedDict("In", {"n": int}),
        output_schema=TypedDict("Out", {"value": dict}),
    )
    builder.add_sequence([("hide", lambda s: {"secret": str(s)}), reveal]).set_entry_point("hide")
    result = builder.compile().invoke({"n": 1, "log": ["dropped"]})
    assert result == {"value": {"secret": "{'n': 1, 'log': []}"}}


def test_a_state_may_be_a_bare_list():
    builder = graph("^>a", Annotated[list, operator.add], a=lambda items: [len(items)])
    assert builder.compile().invoke(["x"]) == ["x", 1]


def test_a_scratch_key_reaches_nodes_but_never_the_journal():
    schema = TypedDict("Work", {"n": int, "handle": Annotated[object, Scratch]})
    builder = graph(
        "^>a", schema, a=lambda s: {"handle": s["handle"]}, b=lambda s: {"n": s["handle"]()}
    )
    app = saved(builder.add_conditional_edges("a", lambda s: Send("b", s)))
    assert app.invoke({"handle": lambda: 7}, THREAD)["n"] == 7
    assert app.get_state(THREAD).values == {"n": 7}
    assert b"handle" not in b"".join(app.checkpointer.read("t"))


def test_config_context_and_store_reach_nodes():
    @dataclasses.dataclass
    class Context:
        user: str

    def look(state, config, runtime: Runtime[Context], store):
        about = get_config()["metadata"]
        where = about["langgraph_node"], about["langgraph_step"]
        return {"log": [config["configurable"]["who"], runtime.context, store, where]}

    app = StateGraph(State, Context).add_node(look).set_entry_point("look").compile(store="shelf")
    result = app.invoke({"n": 0}, {"configurable": {"who": "x"}}, context={"user": "y"})
    assert result["log"] == ["x", Context("y"), "shelf", ("look", 1)]


@pytest.mark.parametrize(
    ("error", "failures", "calls"),
    [(ConnectionError, 2, 3), (ConnectionError, 9, 3), (ValueError, 9, 1)],
)
def test_a_retry_policy_repeats_only_what_may_pass(error, failures, calls):
    made = []

    def flaky(state):
        made.append(1)
        if len(made) <= failures:
            raise error
        return {"n": len(made)}

    policy = RetryPolicy(initial_interval=0.001, jitter=False)
    app = saved(StateGraph(State).add_node(flaky, retry_policy=policy).set_entry_point("flaky"))
    if failures < calls:
        assert app.invoke({"n": 0}, THREAD)["n"] == calls
        assert app.checkpointer.records("t")[-1]["tasks"][0]["retries"] == failures
    else:
        with pytest.raises(error):
            app.invoke({"n": 0}, THREAD)
    assert len(made) == calls


def test_the_drawing_has_declared_jumps_and_keeps_names_as_text():
    def jump(state) -> Command[Literal["end", "__end__"]]: ...

    builder = graph("^>a", a=jump, end=logs("end")).add_node('x"]-->y', len)
    drawn = builder.add_conditional_edges("end", len, {"<go>": 'x"]-->y'}).compile().get_graph()
    assert ("a", "end", None, True) in drawn.edges
    text = drawn.draw_mermaid()
    assert "__start__ --> a" in text
    assert "#60;go#62;" in text
    assert '"]-->' not in text
    assert "    end" not in text
    with pytest.warns(UserWarning, match="does not list its paths"):
        assert counter(1).compile().get_graph().edges == [(START, "tick", None, False)]


def test_a_node_can_see_the_limit_coming_and_the_count_is_neither_returned_nor_saved():
    schema = TypedDict("Counted", {"n": int, "left": RemainingSteps, "last": IsLastStep})
    seen = []
    builder = graph("^>a", schema, a=lambda s: seen.append((s["left"], s["last"])))
    app = saved(builder.add_conditional_edges("a", lambda s: END if s["last"] else "a"))
    assert app.invoke({"n": 0}, THREAD | {"recursion_limit": 4}) == {"n": 0}
    assert seen == [(3, False), (2, False), (1, True)]
    assert app.get_state(THREAD).values == {"n": 0}


def test_an_argument_that_partial_has_bound_is_left_alone():
    def node(state, writer, config):
        return {"log": [writer, config["configurable"]["thread_id"]]}

    app = graph("^>a", a=functools.partial(node, writer="a model")).compile()
    assert app.invoke({"n": 0}, THREAD)["log"] == ["a model", "t"]


def test_a_batch_runs_side_by_side_and_keeps_its_order():
    both = threading.Barrier(2, timeout=5)
    app = saved(graph("^>a", a=lambda s: {"value": both.wait() * 0 + s["n"]}))
    inputs, configs = [{"n": 1}, {"n": 2}], [{"thread_id": "one"}, {"thread_id": "two"}]
    for results in (app.batch(inputs, configs), asyncio.run(app.abatch(inputs, configs))):
        assert [result["value"] for result in results] == [1, 2]
    with pytest.raises(ValueError, match="2 inputs need one config, or as many"):
        app.batch(inputs, configs[:1])


def test_older_argument_names_work_and_what_is_not_offered_is_named():
    failures = [ConnectionError()]

    def flaky(state):
        if failures:
            raise failures.pop()
        return {"n": 1, "value": 2}

    builder = StateGraph(State, output=TypedDict("Out", {"n": int}))
    builder.add_node(flaky, retry=RetryPolicy(0, jitter=False)).set_entry_point("flaky")
    app = builder.compile(debug=False)
    assert app.invoke({"n": 0}, version="v1") == {"n": 1}
    with pytest.warns(UserWarning, match="prints nothing"):
        app.invoke({"n": 0}, print_mode="values")
    with pytest.warns(UserWarning, match="'sub' is drawn as one node"):
        graph("^>sub", sub=app).compile().get_graph(xray=True)
    with pytest.raises(ValueError, match="Only version='v1'"):
        app.invoke({"n": 0}, version="v2")
    with pytest.raises(TypeError, match="no option 'durable'"):
        app.stream({"n": 0}, durable=True)


def test_a_subgraphs_writes_fold_into_its_parent_one_by_one():
    class Sums(TypedDict):
        total: Annotated[int, operator.add]
        log: Annotated[list, operator.add]

    steps = {
        "a": lambda s: {"total": 1, "log": Overwrite(["new"])},
        "b": lambda s: {"total": 2, "log": ["b"]},
    }
    app = graph("^>sub", Sums, sub=graph("^>a a>b", Sums, **steps).compile()).compile()
    assert app.invoke({"total": 10, "log": ["old"]}) == {"total": 13, "log": ["new", "b"]}
