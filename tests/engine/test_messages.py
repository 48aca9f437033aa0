import copy
import dataclasses
import pickle
from typing import Annotated

import pydantic
import pytest

from steploop.engine import (
    REMOVE_ALL_MESSAGES,
    AIMessage,
    AnyMessage,
    HumanMessage,
    MessagesState,
    RemoveMessage,
    StateGraph,
    ToolMessage,
    add_messages,
)
from support.graphs import THREAD, graph, saved

CALL = {"name": "add", "args": {"a": 1}, "id": "c"}


def pickled(value):
    return pickle.loads(pickle.dumps(value))


def said(messages):
    return [(message.type, message.content) for message in messages]


def test_every_way_of_writing_a_message():
    call = {"id": "c", "function": {"name": "add", "arguments": '{"a": 1}'}}
    forms = ["q", ("system", "s"), {"role": "assistant", "content": None, "tool_calls": [call]}]
    messages = add_messages([], forms)
    assert said(messages) == [("human", "q"), ("system", "s"), ("ai", "")]
    assert messages[2].tool_calls == [{"name": "add", "args": {"a": 1}, "id": "c"}]
    assert len({message.id for message in messages}) == 3


def test_replacing_and_removing():
    start = add_messages(["a"], ["b"])
    assert said(add_messages(start, AIMessage("new", id=start[0].id))) == [
        ("ai", "new"),
        ("human", "b"),
    ]
    assert add_messages(start, RemoveMessage(id=start[0].id)) == start[1:]
    assert said(add_messages(start, [RemoveMessage(id=REMOVE_ALL_MESSAGES), "c"])) == [
        ("human", "c")
    ]


@pytest.mark.parametrize(
    ("bad", "message"),
    [(RemoveMessage(id="ghost"), "'ghost'"), (("wizard", "hi"), "'wizard'"), (5, "int")],
)
def test_what_is_no_message_is_named(bad, message):
    with pytest.raises(ValueError, match=message):
        add_messages([], [bad])


def test_a_message_keeps_its_class_and_fields_through_a_pydantic_model():
    class Chat(pydantic.BaseModel):
        messages: Annotated[list[AnyMessage], add_messages]

    chat = Chat(messages=[{"role": "user", "content": "q"}, AIMessage(tool_calls=[CALL])])
    assert said(chat.messages) == [("human", "q"), ("ai", "")]
    assert Chat.model_validate_json(chat.model_dump_json()) == chat
    assert Chat.model_json_schema()["properties"]["messages"]["items"] == {"type": "object"}
    with pytest.raises(pydantic.ValidationError, match="Expected a BaseMessage, not a int"):
        Chat(messages=[1])


def test_a_dumped_message_says_its_type_and_reads_back():
    message = AIMessage("a", id="1", tool_calls=[CALL])
    assert dataclasses.asdict(message)["type"] == "ai"
    assert add_messages([], [message.model_dump()]) == [message]
    assert message.model_copy(update={"content": "b"}) == AIMessage("b", id="1", tool_calls=[CALL])


def test_langchains_messages_are_read():
    theirs = pytest.importorskip("langchain_core.messages")
    reply = {"messages": theirs.AIMessage("a", tool_calls=[CALL])}
    app = saved(graph("^>a", MessagesState, a=lambda s: reply))
    app.invoke({"messages": [theirs.HumanMessage("q")]}, THREAD)
    messages = app.get_state(THREAD).values["messages"]
    assert said(messages) == [("human", "q"), ("ai", "a")]
    assert messages[1].tool_calls[0]["args"] == {"a": 1}


def test_a_message_has_one_id_in_the_stream_the_state_and_a_replay():
    reply = {"messages": [("ai", "a"), {"role": "user", "content": "b"}]}
    app = saved(graph("^>a", MessagesState, a=lambda s: reply))
    (update,) = app.stream({"messages": "q"}, THREAD)
    question, first, second = app.get_state(THREAD).values["messages"]
    assert update["a"]["messages"] == [first, {"role": "user", "content": "b", "id": second.id}]
    start = list(app.get_state_history(THREAD))[-1]
    assert app.invoke(None, start.config)["messages"][0] == HumanMessage("q", id=question.id)


def test_ids_become_text():
    chat = add_messages([HumanMessage("a", id=1)], [HumanMessage("b", id="1")])
    assert said(chat) == [("human", "b")]
    assert add_messages(chat, RemoveMessage(1)) == []
    assert ToolMessage("", tool_call_id=7).tool_call_id == "7"


@pytest.mark.parametrize("copier", [lambda m: m, copy.copy, copy.deepcopy, pickled])
def test_a_restored_message_cannot_be_told_from_a_new_one(copier):
    def conversation():
        return [
            HumanMessage("Hi", id="1"),
            AIMessage("Hello", id="2"),
            AIMessage(id="3", tool_calls=[CALL], response_metadata={"model": "m"}),
            ToolMessage("2", id="4", tool_call_id="c"),
        ]

    app = StateGraph(MessagesState).add_node("a", lambda state: None).set_entry_point("a")
    app = saved(app)
    app.invoke({"messages": conversation()}, THREAD)

    def restored():
        return list(map(copier, app.get_state(THREAD).values["messages"]))

    for look in (vars, repr, dataclasses.asdict, lambda message: hasattr(message, "tool_calls")):
        assert list(map(look, restored())) == list(map(look, conversation()))
    first, second, *_ = messages = restored()
    second.additional_kwargs["mine"] = second.tool_calls
    second.tool_calls.append(CALL)
    assert messages[1].additional_kwargs == {"mine": [CALL]}
    assert first.additional_kwargs == {} and restored() == conversation()


def test_a_state_given_as_a_message_is_told_what_to_pass():
    with pytest.raises(ValueError, match="Pass its 'messages'"):
        add_messages([], {"messages": ["Hi"]})
