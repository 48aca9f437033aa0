"""debug=True, and the stream modes tasks, checkpoints and debug."""

import asyncio
import io
import sys

import pytest

from steploop.engine import START, Command, Overwrite, RetryPolicy, Send, interrupt
from support.graphs import THREAD, graph, logs, saved


def narration(capsys):
    return [line.strip() for line in capsys.readouterr().out.splitlines()]


def test_a_call_overrides_what_compile_says_and_an_edit_is_silent(capsys):
    for compiled, called, speaks in [(True, None, 1), (False, True, 1), (True, False, 0)]:
        app = saved(graph("^>a"), debug=compiled)
        assert asyncio.run(app.ainvoke({}, THREAD, debug=called)) == {"log": ["a"]}
        assert narration(capsys).count("a wrote log = ['a'].") == speaks
        app.update_state(THREAD, {"n": 1})
        assert narration(capsys) == []


def test_it_says_why_each_node_is_due(capsys):
    def fan_out(state):
        return [Send("w", 7), "b"]

    jump = Command(goto="c", update={"log": Overwrite([])})
    builder = graph("^>a", b=lambda s: jump, c=logs("c"), w=lambda n: None, both=logs("both"))
    builder.add_conditional_edges("a", fan_out).add_edge(["a", "c"], "both")
    builder.add_node("late", logs("late"), defer=True).add_edge("c", "late")
    builder.compile(debug=True).invoke({})
    assert set(narration(capsys)) >= {
        "a is due because an edge leads to it from START.",
        "Its router fan_out chose [Send('w', 7), 'b'].",
        "both still waits for c.",
        "b is due because the router after a chose it.",
        "w (Send 0) is due because it was sent 7.",
        "w (Send 0) wrote nothing.",
        "log skips its reducer for an Overwrite, so it is now [].",
        "c is due because a Command from b goes to it.",
        "Deferred until nothing else is due: late.",
        "both is due because all of a, c have run.",
        "late is due because an edge leads to it from c and its wait as a deferred node is over.",
    }


def test_it_follows_a_pause_into_a_subgraph_and_out_again(capsys):
    inner = graph("^>ask", ask=lambda s: {"value": interrupt("sure?")}).compile()
    app = saved(graph("^>a ^>sub sub>z", sub=inner), debug=True, interrupt_before=["z"])
    app.invoke({}, THREAD)
    assert {"[sub:4]   ask asks 'sure?'.", "sub asks 'sure?'."} <= set(narration(capsys))
    app.invoke(Command(resume="yes"), THREAD)
    said = narration(capsys)
    assert said[:2] == ["Resuming at checkpoint 4.", "It has the answer 'yes'."]
    assert "a wrote log = ['a'] in an earlier run." in said
    assert said[-1] == "The run pauses at a breakpoint. Next is z."


def test_it_tells_of_retries_and_failures(capsys):
    errors = [ConnectionError()]

    def flaky(state):
        if errors:
            raise errors.pop()

    builder = graph("", b=lambda s: 1 / 0).add_node(flaky, retry=RetryPolicy(0, jitter=False))
    with pytest.raises(ZeroDivisionError):
        builder.add_edge(START, "flaky").add_edge("flaky", "b").compile(debug=True).invoke({})
    said = narration(capsys)
    assert "flaky wrote nothing on attempt 2." in said
    assert said[-1] == "b failed with ZeroDivisionError: division by zero"


def test_no_value_makes_it_long_or_makes_it_fail(monkeypatch):
    class Unprintable:
        def __repr__(self):
            raise RuntimeError

    monkeypatch.setattr(sys, "stdout", out := io.TextIOWrapper(io.BytesIO(), encoding="ascii"))
    values = {"value": Unprintable(), "log": ["产率\ud800\x1b[2J" * 999] * 9999, "n": 10**5000}
    graph("^>a", a=lambda s: values).compile(debug=True).invoke({})
    assert 0 < len(out.buffer.getvalue()) < 3000
    assert b"\x1b" not in out.buffer.getvalue()


def test_streamed_tasks_and_checkpoints_are_those_of_the_history():
    builder = graph("^>a", w=lambda n: {"log": [n]})
    app = saved(builder.add_conditional_edges("a", lambda s: [Send("w", 1), Send("w", 2)]))
    chunks = list(app.stream({"n": 0}, THREAD, stream_mode=["tasks", "checkpoints"]))
    history = list(app.get_state_history(THREAD))[::-1]

    checkpoints = [chunk for mode, chunk in chunks if mode == "checkpoints"]
    for field in ("config", "parent_config", "values", "metadata"):
        assert [each[field] for each in checkpoints] == [getattr(each, field) for each in history]
    results = {chunk["id"]: chunk["result"] for _, chunk in chunks if "result" in chunk}
    assert results == {task.id: task.result for each in history[1:] for task in each.tasks}
    assert [chunk["input"] for _, chunk in chunks if "input" in chunk][1:] == [1, 2]


def test_it_tells_an_error_handler_from_its_node(capsys):
    builder = graph("", z=logs("z")).add_edge(START, "bad").add_edge("bad", "z")
    builder.add_node("bad", lambda s: 1 / 0, error_handler=lambda s: Command(goto="z"))
    builder.compile(debug=True).invoke({})
    said = narration(capsys)
    assert said[4:6] == [
        "bad failed with ZeroDivisionError: division by zero",
        "Its error handler wrote nothing.",
    ]
    assert "z is due because a Command from bad goes to it." in said


def test_it_tells_of_a_command_as_input_of_a_fork_and_of_a_thread_that_goes_on(capsys):
    app = saved(graph("^>a a>b"), debug=True)
    app.invoke(Command(update={"n": 3}, goto="b"), THREAD)
    said = narration(capsys)
    assert said[0] == "The input is a Command that writes {'n': 3}."
    assert "b is due because the input's Command goes to it." in said
    assert "The input wrote nothing." not in said
    assert said.count("Saved its result, without waiting for the rest of the step.") == 2

    last, before = list(app.get_state_history(THREAD))[:2]
    app.invoke(None, THREAD)
    assert narration(capsys) == ["Resuming at checkpoint 8.", "Nothing is due, so the run ends."]
    app.invoke(None, before.config)
    assert narration(capsys)[0] == "Resuming at checkpoint 9, a fork of 7."
    app.invoke({}, last.config)
    assert narration(capsys)[0] == "Starting from the state at checkpoint 8."


def test_a_task_ends_in_every_stream_before_its_step_does():
    chunks = graph("^>a").compile().stream({"n": 0}, stream_mode=["values", "updates", "tasks"])
    assert [mode for mode, _ in chunks] == ["values", "tasks", "updates", "tasks", "values"]


def test_a_resumed_checkpoint_shows_what_became_of_its_tasks():
    app = saved(graph("^>a ^>b", b=lambda s: 1 / 0))
    config = {**THREAD, "max_concurrency": 1, "tags": ["nightly"]}
    with pytest.raises(ZeroDivisionError):
        app.invoke({}, config)
    chunks = app.stream(None, config, stream_mode=["checkpoints", "tasks"])
    (_, checkpoint), (_, start) = next(chunks), next(chunks)
    chunks.close()
    a, b = checkpoint["tasks"]
    assert (a["result"], b["error"]) == ({"log": ["a"]}, "ZeroDivisionError: division by zero")
    assert start["metadata"] == {"tags": ["nightly"]}
