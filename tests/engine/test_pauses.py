"""Interrupts, breakpoints, edits, time travel and subgraphs."""

import operator
import time
from typing import Annotated, TypedDict

import pytest

from steploop.engine import (
    END,
    START,
    AIMessage,
    Command,
    InMemorySaver,
    InvalidUpdateError,
    JournalError,
    MessagesState,
    RemoveMessage,
    RetryPolicy,
    Send,
    interrupt,
)
from support.graphs import THREAD, graph, logs, questions, saved, thread


def asks(question):
    return lambda state: {"log": [interrupt(question)]}


@pytest.mark.parametrize("answer", [None, {}, False, {"a": 1}, (1, 2)])
def test_questions_are_answered_in_order_by_any_value(answer):
    app = saved(graph("^>a", a=lambda s: {"log": [interrupt("one"), interrupt("two")]}))
    assert questions(app.invoke({"n": 0}, THREAD)) == ["one"]
    assert questions(app.invoke(Command(resume=answer), THREAD)) == ["two"]
    assert [each.value for each in app.get_state(THREAD).interrupts] == ["two"]
    assert app.invoke(Command(resume="y"), THREAD)["log"] == [answer, "y"]


def test_except_exception_lets_a_pause_by():
    def careless(state):
        try:
            interrupt("?")
        except Exception:
            return {"log": ["swallowed"]}

    assert questions(saved(graph("^>a", a=careless)).invoke({"n": 0}, THREAD)) == ["?"]


def test_parallel_questions_are_answered_by_id_and_keep_it():
    app = saved(graph("^>a ^>b", a=asks("a"), b=asks("b")))
    first, second = app.invoke({"n": 0}, THREAD)["__interrupt__"]
    with pytest.raises(RuntimeError, match="2 questions"):
        app.invoke(Command(resume="which?"), THREAD)
    assert app.invoke(Command(resume={second.id: "B"}), THREAD)["__interrupt__"] == [first]
    with pytest.warns(UserWarning, match="No question waits"):
        assert questions(app.invoke(Command(resume={second.id: "again"}), THREAD)) == ["a"]
    assert app.invoke(Command(resume={first.id: "A"}), THREAD)["log"] == ["A", "B"]


def test_an_answer_and_its_update_survive_a_failure():
    outcomes = iter([0, 1])
    app = saved(graph("^>a", a=lambda s: {"log": [interrupt("?"), s["n"] / next(outcomes)]}))
    app.invoke({"n": 1}, THREAD)
    with pytest.raises(ZeroDivisionError):
        app.invoke(Command(resume="yes", update={"n": 5}), THREAD)
    assert "ZeroDivisionError" in app.get_state(THREAD).tasks[0].error
    assert app.invoke(None, THREAD) == app.get_state(THREAD).values == {"n": 5, "log": ["yes", 5]}


def test_a_finished_sibling_is_not_run_again():
    calls = []

    def flaky(state):
        time.sleep(0.05)
        calls.append("b")
        return {"log": [1 // (calls.count("b") - 1)]}

    app = saved(graph("^>a ^>b", a=lambda s: calls.append("a") or {"log": ["a"]}, b=flaky))
    with pytest.raises(ZeroDivisionError):
        app.invoke({"n": 0}, THREAD)
    assert app.get_state(THREAD).next == ("b",)
    assert (app.invoke(None, THREAD)["log"], calls) == (["a", 1], ["a", "b", "b"])


def test_breakpoints_and_edits():
    app = saved(graph("^>a a>b b>c"), interrupt_before=["b"])
    assert app.invoke({"n": 0}, THREAD)["log"] == ["a"]
    app.update_state(THREAD, {"n": 1})
    assert app.get_state(THREAD).next == ("b",)
    app.update_state(THREAD, {"log": ["edit"]}, as_node="b")
    assert app.invoke(None, THREAD) == {"n": 1, "log": ["a", "edit", "c"]}
    with pytest.raises(InvalidUpdateError, match="'ghost'"):
        app.update_state(THREAD, {}, as_node="ghost")


def test_an_edit_keeps_a_pending_jump_and_warns_before_sends_run_again():
    app = saved(graph("^>a", a=lambda s: Command(goto="b"), b=logs("b")), interrupt_before=["b"])
    app.invoke({"n": 0}, THREAD)
    app.update_state(THREAD, {"n": 1})
    app.update_state(THREAD, {"n": 2})
    assert app.invoke(None, THREAD) == {"n": 2, "log": ["b"]}

    app = saved(graph("^>a", w=logs("w")).add_conditional_edges("a", lambda s: Send("w", {})))
    app.invoke({"n": 0}, THREAD)
    with pytest.warns(UserWarning, match="Sends may run again"):
        app.update_state(THREAD, {"n": 1})


def test_history_replay_and_forks_leave_the_past_alone():
    app = saved(graph("^>a a>b", b=lambda s: {"value": s["n"]}))
    app.invoke({"n": 1}, THREAD | {"metadata": {"by": "me"}})
    end, before_b, *_ = history = list(app.get_state_history(THREAD))
    assert [s.metadata["step"] for s in history] == [2, 1, 0, -1]
    assert before_b.tasks[0].result == {"value": 1}
    assert app.invoke(None, before_b.config)["value"] == 1
    assert app.invoke(None, app.update_state(before_b.config, {"n": 2}))["value"] == 2
    assert app.get_state(end.config) == end
    assert list(app.get_state_history(THREAD, filter={"by": "me"})) == history
    assert list(app.get_state_history(THREAD, before=end.config, limit=1)) == [before_b]
    with pytest.raises(ValueError, match="no checkpoint '99'"):
        app.invoke(None, {"configurable": {"thread_id": "t", "checkpoint_id": "99"}})


def test_a_renamed_node_is_named_and_the_thread_can_move_on():
    saver = InMemorySaver()
    saved(graph("^>a a>approve"), saver, interrupt_before=["approve"]).invoke({"n": 0}, THREAD)
    app = saved(graph("^>a a>review"), saver)
    with pytest.raises(JournalError, match="'approve'"):
        app.invoke(None, THREAD)
    app.update_state(THREAD, None, as_node="a")
    assert app.invoke(None, THREAD)["log"] == ["a", "review"]


def nested(calls, **options):
    inner = graph("^>x x>y", x=lambda s: calls.append("x") or {"log": ["x"]}, y=asks("name?"))
    return saved(graph("^>mid mid>z", mid=graph("^>sub", sub=inner.compile(**options)).compile()))


def test_a_subgraph_resumes_inside_and_returns_only_its_own_writes():
    calls = []
    app = nested(calls)
    assert questions(app.invoke({"log": ["in"]}, THREAD)) == ["name?"]
    inner = app.get_state(THREAD, subgraphs=True).tasks[0].state.tasks[0].state
    assert (inner.values["log"], inner.next) == (["in", "x"], ("y",))
    app.update_state(inner.config, {"log": ["edit"]})
    assert app.invoke(Command(resume="y"), THREAD)["log"] == ["in", "x", "edit", "y", "z"]
    assert calls == ["x"]


def test_a_second_answer_forks_even_inside_a_subgraph():
    calls = []
    app = nested(calls)
    app.invoke({"n": 0}, THREAD)
    paused = app.get_state(THREAD).config
    for answer in ("yes", "no", "maybe"):
        assert app.invoke(Command(resume=answer), paused)["log"] == ["x", answer, "z"]
    assert calls == ["x"]


def test_a_subgraph_replays_from_its_own_checkpoint():
    calls = []
    app = nested(calls)
    app.invoke({"n": 0}, THREAD)
    inner = app.get_state(THREAD, subgraphs=True).tasks[0].state.tasks[0].state
    app.invoke(Command(resume="old"), THREAD)
    assert questions(app.invoke(None, inner.config)) == ["name?"]
    assert app.invoke(Command(resume="new"), THREAD)["log"] == ["x", "new", "z"]
    assert calls == ["x"]


def test_a_subgraph_may_keep_nothing_or_keep_its_state_between_calls():
    calls = []
    app = nested(calls, checkpointer=False)
    app.invoke({"n": 0}, THREAD)
    assert (app.invoke(Command(resume="y"), THREAD)["log"], calls) == (["x", "y", "z"], ["x", "x"])

    schema = TypedDict("Memory", {"seen": Annotated[list, operator.add], "n": int})
    inner = graph("^>x", schema, x=lambda s: {"seen": [1], "n": len(s["seen"])})
    app = saved(graph("^>sub", sub=inner.compile(checkpointer=True)))
    assert [app.invoke({"n": 9}, THREAD)["n"] for _ in range(3)] == [0, 1, 2]


def test_each_call_of_a_graph_inside_a_node_has_its_own_questions():
    inner = graph("^>x", x=lambda s: {"value": interrupt(s["n"])}).compile()
    app = saved(
        graph("^>a", a=lambda s: {"log": [inner.invoke({"n": n})["value"] for n in (1, 2)]})
    )
    assert questions(app.invoke({"n": 0}, THREAD)) == [1]
    assert app.get_state(THREAD, subgraphs=True).tasks[0].state.values["n"] == 1
    assert questions(app.invoke(Command(resume="p"), THREAD)) == [2]
    assert app.invoke(Command(resume="q"), THREAD)["log"] == ["p", "q"]


def test_a_graph_given_its_own_thread_is_no_subgraph():
    inner = saved(graph("^>x"))
    app = saved(graph("^>a", a=lambda s: {"value": inner.invoke({"n": 0}, thread("own"))["log"]}))
    assert [app.invoke({"n": 0}, THREAD)["value"] for _ in range(2)] == [["x"], ["x", "x"]]


def test_a_subgraph_hands_over_to_its_parent():
    leave = Command(graph=Command.PARENT, goto="other", update={"n": 1})
    inner = graph("^>x", x=lambda s: leave).compile()
    result = graph("^>sub", sub=inner, other=logs("other")).compile().invoke({"n": 0})
    assert result == {"n": 1, "log": ["other"]}
    with pytest.raises(InvalidUpdateError, match="outside a subgraph"):
        inner.invoke({"n": 0})


def test_a_subgraph_can_remove_the_parents_messages_and_its_own():
    def tidy(state):
        return {
            "messages": [*(RemoveMessage(id=m.id) for m in state["messages"]), AIMessage("new")]
        }

    inner = graph("^>x x>y", MessagesState, x=lambda s: {"messages": ("ai", "draft")}, y=tidy)
    result = graph("^>sub", MessagesState, sub=inner.compile()).compile().invoke({"messages": "hi"})
    assert [message.content for message in result["messages"]] == ["new"]


def test_a_snapshot_names_its_thread_as_text():
    app = saved(graph("^>a"))
    app.invoke({"log": []}, thread(7))
    assert app.get_state(thread(7)).config["configurable"]["thread_id"] == "7"


def test_a_replay_starts_from_what_its_snapshot_shows_and_asks_again():
    app = saved(graph("^>ask", ask=lambda s: {"log": [interrupt("?")]}))
    app.invoke({}, THREAD)
    app.invoke(Command(resume="yes", update={"log": ["note"]}), THREAD)
    past = list(app.get_state_history(THREAD))[1]
    replayed = app.invoke(None, past.config)
    assert (replayed["log"], questions(replayed)) == (past.values["log"], ["?"])
    assert app.invoke(Command(resume="no"), THREAD)["log"] == ["note", "no"]


def test_a_subgraph_that_has_not_started_has_an_empty_state():
    app = saved(graph("^>sub", sub=graph("^>a").compile()), interrupt_before=["sub"])
    app.invoke({}, THREAD)
    assert app.get_state(THREAD, subgraphs=True).tasks[0].state.values == {}
    assert app.get_state(app.get_state(THREAD).tasks[0].state).values == {}


def test_a_retry_runs_the_nodes_subgraph_afresh_and_can_still_pause():
    draws = iter(range(9))
    inner = graph("^>draw", draw=lambda s: {"n": next(draws)}).compile()

    def picky(state):
        if (n := inner.invoke({})["n"]) < 2:
            raise ConnectionError
        return {"log": [n, interrupt("Keep it?")]}

    retry = RetryPolicy(0, jitter=False)
    app = saved(graph("").add_node(picky, retry_policy=retry).add_edge(START, "picky"))
    assert questions(app.invoke({}, THREAD)) == ["Keep it?"]
    assert app.invoke(Command(resume="yes"), THREAD)["log"] == [2, "yes"]


def test_a_subgraph_that_cannot_be_found_leaves_the_thread_readable():
    hidden = {"get": graph("^>ask", ask=lambda s: interrupt("?")).compile}
    app = saved(graph("^>a", a=lambda s: hidden["get"]().invoke({})))
    app.invoke({}, THREAD)
    assert [task.state for task in app.get_state(THREAD, subgraphs=True).tasks] == [None]


def test_a_subgraph_may_keep_its_state_between_calls():
    inner = graph("^>x").compile(checkpointer=True)
    app = saved(graph("^>a", a=lambda s: {"n": len(inner.invoke({"log": ["in"]})["log"])}))
    assert [app.invoke({}, THREAD)["n"] for _ in range(3)] == [2, 4, 6]


def test_an_update_as_end_clears_what_was_due():
    app = saved(graph("^>a a>b"), interrupt_before=["b"])
    app.invoke({}, THREAD)
    app.update_state(THREAD, None, as_node=END)
    assert (app.get_state(THREAD).next, app.invoke(None, THREAD)) == ((), {"log": ["a"]})


def test_a_command_may_be_a_threads_first_input():
    app = saved(graph("^>a", b=logs("b")))
    assert app.invoke(Command(update={"log": ["in"]}, goto="b"), THREAD)["log"] == ["in", "a", "b"]


def test_a_question_comes_with_the_state_though_the_call_has_written_nothing():
    app = saved(graph("^>a", a=lambda state: {"log": [interrupt("?")]}))
    assert app.invoke({}, THREAD)["log"] == []
    app.invoke(Command(resume="yes"), THREAD)
    assert app.invoke({}, THREAD)["log"] == ["yes"]
