"""Stream modes, async calls, and leaving a run early."""

import asyncio
import contextvars
import threading

import pytest

from steploop.engine import (
    START,
    AIMessage,
    Command,
    MessagesState,
    Send,
    get_stream_writer,
    interrupt,
)
from steploop.engine.llm import ScriptedModel
from support.graphs import THREAD, counter, graph, logs, questions, saved


def collect(chunks):
    async def main():
        return [chunk async for chunk in chunks]

    return asyncio.run(main()) if hasattr(chunks, "__aiter__") else list(chunks)


@pytest.fixture(params=["stream", "astream"])
def stream(request):
    return lambda app, *args, **options: collect(getattr(app, request.param)(*args, **options))


def test_modes_alone_and_together(stream):
    app = graph("^>a a>b", b=lambda s, writer: writer("half")).compile()
    assert stream(app, {"n": 0}) == [{"a": {"log": ["a"]}}, {"b": None}]
    assert stream(app, {"n": 0}, stream_mode="values") == [
        {"n": 0, "log": []},
        {"n": 0, "log": ["a"]},
    ]
    both = stream(app, {"n": 0}, stream_mode=["custom", "updates"])
    assert both == [
        ("updates", {"a": {"log": ["a"]}}),
        ("custom", "half"),
        ("updates", {"b": None}),
    ]
    with pytest.warns(UserWarning, match="is a list"):
        assert stream(app, {"n": 0}, stream_mode=("custom", "updates")) == [c for _, c in both]
    with pytest.raises(ValueError, match="'events'"):
        stream(app, {"n": 0}, stream_mode=["values", "events"])


def test_a_subgraph_is_heard_only_when_asked_for(stream):
    app = graph(
        "^>sub", sub=graph("^>x", x=lambda s: get_stream_writer()("hi")).compile()
    ).compile()
    assert stream(app, {"n": 0}, stream_mode="custom") == []
    [(path, chunk)] = stream(app, {"n": 0}, stream_mode="custom", subgraphs=True)
    assert (path[0].partition(":")[0], chunk) == ("sub", "hi")


def test_model_tokens_stream_once_and_other_messages_whole(stream):
    model = ScriptedModel(["one two three"])
    builder = graph(
        "^>ask ask>note",
        MessagesState,
        ask=lambda s: {"messages": [model.invoke(s["messages"])]},
        note=lambda s: {"messages": [*s["messages"], AIMessage("noted")]},
    )
    chunks = stream(builder.compile(), {"messages": "hi"}, stream_mode="messages")
    said = [(about["langgraph_node"], message.content) for message, about in chunks]
    assert "".join(text for node, text in said if node == "ask") == "one two three"
    assert len(said) > 2
    assert [text for node, text in said if node == "note"] == ["noted"]


def test_a_chunk_arrives_while_its_node_still_runs():
    heard = threading.Event()
    app = graph("^>a", a=lambda s, writer: writer("now") or {"value": heard.wait(10)}).compile()
    chunks = [heard.set() or c for c in app.stream({"n": 0}, stream_mode=["custom", "updates"])]
    assert chunks == [("custom", "now"), ("updates", {"a": {"value": True}})]


def test_a_pause_is_streamed(stream):
    app = saved(graph("^>a", a=lambda s: {"value": interrupt("?")}))
    assert questions(stream(app, {"n": 0}, THREAD)[-1]) == ["?"]
    assert stream(app, Command(resume=1), THREAD) == [{"a": {"value": 1}}]


def test_leaving_a_stream_frees_the_thread_and_loses_nothing():
    app = saved(counter(5))
    for _ in app.stream({"n": 0}, THREAD):
        break
    assert app.get_state(THREAD).values["n"] == 1
    assert app.invoke(None, THREAD)["log"] == [0, 1, 2, 3, 4]


def test_leaving_an_async_stream_frees_the_thread_at_once():
    async def main():
        app = saved(counter(5))
        async for _ in app.astream({"n": 0}, THREAD):
            break
        return app.invoke(None, THREAD)  # with no turn of the event loop in between

    assert asyncio.run(main())["log"] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("edges", ["^>slow", "^>slow ^>quick"])
def test_cancelling_stops_the_nodes_and_the_thread_resumes(edges):
    async def main():
        inside, cleaned = asyncio.Event(), []

        async def slow(state):
            if not inside.is_set():
                inside.set()
                try:
                    await asyncio.sleep(60)
                finally:
                    cleaned.append(True)
            return {"log": ["slow"]}

        app = saved(graph(edges, slow=slow))
        running = asyncio.create_task(app.ainvoke({"n": 0}, THREAD))
        await inside.wait()
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running
        assert cleaned == [True]
        return await app.ainvoke(None, THREAD)

    assert asyncio.run(main())["log"] == sorted(name[2:] for name in edges.split())


def test_blocking_nodes_overlap_under_asyncio():
    meeting = threading.Barrier(40, timeout=10)
    builder = graph("", work=lambda s: {"log": [meeting.wait()]})
    builder.add_conditional_edges(START, lambda s: [Send("work", {})] * 40)
    assert sorted(asyncio.run(builder.compile().ainvoke({"n": 0}))["log"]) == list(range(40))


def test_every_call_has_an_async_twin():
    async def route(state):
        return "b"

    async def main():
        builder = graph("^>a", b=logs("b")).add_conditional_edges("a", route)
        app = saved(builder, interrupt_before=["b"])
        await app.ainvoke({"n": 0}, THREAD)
        await app.aupdate_state(THREAD, {"n": 1})
        assert (await app.aget_state(THREAD)).next == ("b",)
        assert len([state async for state in app.aget_state_history(THREAD, limit=3)]) == 3
        assert await app.checkpointer.alist_threads() == ["t"]
        return await app.ainvoke(None, THREAD)

    assert asyncio.run(main()) == {"n": 1, "log": ["a", "b"]}


def test_a_sync_call_names_an_async_node_and_an_async_call_survives_stop_iteration():
    async def fetch(state): ...

    with pytest.raises(TypeError, match="'fetch' is async"):
        graph("^>a", a=fetch).compile().invoke({"n": 0})
    with pytest.raises(RuntimeError, match="StopIteration"):
        asyncio.run(graph("^>a", a=lambda s: next(iter(()))).compile().ainvoke({"n": 0}))


def test_context_variables_reach_parallel_nodes():
    user = contextvars.ContextVar("user")
    user.set("ada")
    app = graph("^>a ^>b", a=lambda s: {"log": [user.get()]}).compile()
    assert app.invoke({"n": 0})["log"] == asyncio.run(app.ainvoke({"n": 0}))["log"] == ["ada", "b"]


def test_a_breakpoint_in_a_subgraph_is_streamed_once(stream):
    app = saved(graph("^>sub", sub=graph("^>x").compile(interrupt_before=["x"])))
    assert stream(app, {"n": 0}, THREAD, subgraphs=True) == [((), {"__interrupt__": ()})]
