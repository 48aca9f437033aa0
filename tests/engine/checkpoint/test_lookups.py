"""Reading checkpoints from a saver, without the graph."""

import asyncio
from dataclasses import dataclass

import pytest

from steploop import engine
from support.graphs import thread


def chat(api, saver):
    builder = api.StateGraph(api.MessagesState)
    builder.add_node("reply", lambda state: {"messages": [("ai", "Hi")]})
    app = builder.set_entry_point("reply").compile(checkpointer=saver)
    for name in ("ada", "bob", "ada"):
        app.invoke({"messages": [("user", f"I am {name}")]}, thread(name))
    return app


def seen(found):
    def row(each):
        messages = each.checkpoint["channel_values"].get("messages", [])
        name, step = each.config["configurable"]["thread_id"], each.metadata["step"]
        return name, step, [message.content for message in messages], bool(each.parent_config)

    return list(map(row, found))


def look(saver):
    newest = saver.get_tuple(thread("ada"))
    assert saver.get(thread("ada")) == newest.checkpoint
    return [
        seen([newest, saver.get_tuple(newest.parent_config)]),
        saver.get(thread("nobody")),
        sorted(seen(saver.list(None))),
        seen(saver.list(thread("ada"), before=newest.config, limit=2)),
        seen(saver.list(thread("ada"), filter={"source": "input"})),
        len(seen(saver.list(None, limit=7))),
    ]


def test_a_saver_lists_what_the_graph_does(reopen):
    history = list(chat(engine, reopen()).get_state_history(thread("ada")))
    found = list(reopen().list(thread("ada")))
    assert [(each.config, each.checkpoint["channel_values"], each.metadata) for each in found] == [
        (each.config, each.values, each.metadata) for each in history
    ]
    assert [row[0] for row in seen(reopen().list(None))] == ["ada"] * 6 + ["bob"] * 3

    async def ask(saver):
        everything = [each async for each in saver.alist(thread("ada"))]
        return everything, await saver.aget_tuple(thread("ada")), await saver.aget(thread("ada"))

    assert asyncio.run(ask(reopen())) == (found, found[0], found[0].checkpoint)


def test_lookups_give_what_langgraphs_do():
    api = pytest.importorskip("langgraph.graph")
    from langgraph.checkpoint.memory import InMemorySaver

    theirs, ours = chat(api, InMemorySaver()), chat(engine, engine.InMemorySaver())
    assert look(ours.checkpointer) == look(theirs.checkpointer)


def test_an_object_of_the_graphs_own_class_comes_as_plain_data():
    @dataclass
    class Order:
        amount: int

    @dataclass
    class State:
        order: Order

    builder = engine.StateGraph(State).add_node("a", lambda state: None).set_entry_point("a")
    builder.compile(saver := engine.InMemorySaver()).invoke({"order": Order(3)}, thread("t"))
    assert saver.get(thread("t"))["channel_values"] == {"order": {"amount": 3}}
