"""What a call returns is what a reopened thread holds, whoever changes what in place."""

import copy
import dataclasses
import os
import pickle
import random
import sys
import threading
from typing import Annotated, Any, TypedDict

import pytest

from steploop.engine import (
    END,
    AIMessage,
    Command,
    HumanMessage,
    JsonFileSaver,
    MessagesState,
    SystemMessage,
    ToolMessage,
    add_messages,
    interrupt,
    record_event,
)
from steploop.engine.extras.values import FullCodec
from steploop.engine.kernel.codec import LONG_LIST
from steploop.engine.lazy_fields import attributes_so_far
from steploop.engine.messages import BaseMessage
from support.graphs import THREAD, graph, saved, thread


@dataclasses.dataclass
class Box:
    held: Any


LOOK_ALIKES = [0, 0.0, -0.0, False, 1, 1.0, True, None, "", "text", "$", (1,), "long text " * 9]


def anything(rng, depth=2):
    if not depth or rng.random() < 0.3:
        return rng.choice(LOOK_ALIKES)
    a, b = anything(rng, depth - 1), anything(rng, depth - 1)
    return rng.choice([[a, b], {"a": a, "b": b}, (a, [b]), Box(a), {rng.randrange(3)}, {1: a}])


def message(rng):
    call = {"name": "f", "args": {"x": anything(rng)}, "id": "c"}
    plain = [HumanMessage("Hi"), AIMessage("Hello"), ToolMessage("ok", tool_call_id="c")]
    return rng.choice([*plain, AIMessage(tool_calls=[call], usage_metadata={"total_tokens": 1})])


def changeable(value):
    """Every list, dict, set and object within a value."""
    if isinstance(value, list | dict | set | Box | BaseMessage):
        yield value
    if isinstance(value, Box | BaseMessage):
        value = vars(value)
    if isinstance(value, list | tuple | dict):
        for item in list(value.values() if isinstance(value, dict) else value):
            yield from changeable(item)


def meddle(rng, *values):
    """Change something in place, below the top of one of the values."""
    found = [each for value in values for each in list(changeable(value))[1:]]
    target, new = rng.choice(found or [[]]), anything(rng, 1)
    if isinstance(target, BaseMessage):
        setattr(target, rng.choice(["content", "name"]), rng.choice([new, "[redacted]"]))
    elif isinstance(target, Box):
        target.held = new
    elif isinstance(target, set):
        target ^= {rng.randrange(3)}
    elif isinstance(target, list):
        target[rng.randrange(len(target) + 1) :] = [new] * rng.randrange(2)
    elif rng.random() < 0.3 and target:
        first = next(iter(target))
        target[rng.choice([first, "c"])] = target.pop(first)  # only its place or name changes
    else:
        target[rng.choice("ab")] = new


def meddlers(rng):
    """A graph with a fan-out, a router and a pause, in which all code changes things in place."""
    turn = threading.Lock()

    def append(old, new):
        with turn:
            meddle(random.Random(len(old)), old)  # a reducer must give the same result each time
        return old + new

    class State(TypedDict):
        messages: Annotated[list, add_messages]
        rows: Annotated[list, append]
        value: Any

    def node(state):
        with turn:
            meddle(rng, *state.values())
            update = {"messages": [message(rng)], "rows": [anything(rng)]}
            return {key: update[key] for key in update if rng.random() < 0.6}

    def asks(state):
        update = node(state)
        if len(state["messages"]) % 2:
            interrupt("Go on?")
        return update

    def router(state):
        meddle(rng, *state.values())
        return rng.choice([END, END, ["b", "c"], "b"])

    builder = graph("^>a", State, a=node, b=node, c=asks)
    return builder.add_conditional_edges("a", router)


@pytest.mark.parametrize("seed", range(4))
def test_a_call_returns_what_a_reopened_thread_holds(reopen, seed):
    rng = random.Random(seed)
    builder = meddlers(rng)
    app, result = saved(builder, reopen(), types=[Box]), {}
    for turn in range(25):  # long enough for the cache to drop records, and for keyframes
        input = {"messages": [message(rng)], "rows": [anything(rng)]}
        if turn % 8 == 0:
            input["value"] = {"a": anything(rng, 3), "b": [anything(rng, 3)]}
        if result.get("__interrupt__") and rng.random() < 0.7:
            input = Command(resume=True)
        result = app.invoke(input, THREAD)
        returned = repr({key: item for key, item in result.items() if key != "__interrupt__"})
        meddle(rng, *result.values(), input, app.get_state(THREAD).values)  # as a caller
        assert repr(app.get_state(THREAD).values) == returned
        assert repr(saved(builder, reopen(), types=[Box]).get_state(THREAD).values) == returned


def long_chat(rng):
    """Messages of every kind, enough of them to be decoded only as they are read."""
    chat = [message(rng) for _ in range(2 * LONG_LIST)]
    for number, each in enumerate(chat):
        each.id = str(number)
    return [HumanMessage("First", id="first"), *chat]


def meddle_with_one(rng, chat):
    """Change one message and read no other. Often it is not read either."""
    target, new = rng.choice(chat), anything(rng, 1)
    if rng.random() < 0.5:
        meddle(rng, [target])
    elif rng.random() < 0.2:
        target.additional_kwargs["note"] = new
    else:
        setattr(target, rng.choice(["content", "name", "response_metadata", "flag"]), new)


@pytest.mark.parametrize("seed", range(2))
def test_a_long_chat_is_saved_exactly_however_little_of_it_is_read(reopen, seed):
    rng, twin_rng = random.Random(seed), random.Random(seed)
    twin = long_chat(twin_rng)  # it gets the same changes, and is never saved

    def node(state):
        meddle_with_one(rng, state["messages"])
        meddle_with_one(twin_rng, twin)

    builder = graph("^>a a>b", MessagesState, a=node, b=node)
    app = saved(builder, reopen(), types=[Box])
    app.invoke({"messages": long_chat(rng)}, THREAD)
    for _ in range(30):
        returned = app.invoke({"messages": []}, THREAD)["messages"]
        held = saved(builder, reopen(), types=[Box]).get_state(THREAD).values["messages"]
        assert repr(held) == repr(returned) == repr(twin)
        assert len({repr([getattr(m, "flag", 7) for m in c]) for c in (held, returned, twin)}) == 1
        meddle_with_one(random.Random(0), returned)  # as a caller


@pytest.mark.parametrize(
    "look", [vars, copy.copy, copy.deepcopy, pickle.dumps, BaseMessage.model_dump, dir]
)
def test_a_message_that_has_not_been_read_looks_like_any_other(look):
    codec, chat = FullCodec([Box].copy), long_chat(random.Random(0))
    for unread, original in zip(codec.decode(codec.encode(chat)), chat, strict=True):
        if look is pickle.dumps:
            assert pickle.loads(look(unread)) == original and b"_stored" not in look(unread)
        else:
            assert look(unread) == look(original)


@pytest.mark.parametrize(
    ("name", "value"),
    [("__class__", SystemMessage), ("id", "other"), ("name", "ada"), ("flag", 0), ("content", "")],
)
def test_any_attribute_that_is_set_on_an_unread_message_is_seen(name, value):
    codec, chat = FullCodec(), [HumanMessage("Hi", id=str(number)) for number in range(200)]
    stored = codec.encode(chat)
    unread = codec.decode(stored)
    setattr(chat[150], name, value)
    setattr(unread[150], name, value)
    assert codec.encode(unread, stored) == codec.encode(chat) != stored


def test_an_encoder_in_c_sees_the_fields_of_an_unread_message():
    msgspec = pytest.importorskip("msgspec")
    codec, chat = FullCodec(), [HumanMessage("Hi", id=str(number)) for number in range(LONG_LIST)]
    unread = codec.decode(codec.encode(chat))
    assert msgspec.to_builtins(unread) == [each.model_dump() for each in chat]


def test_a_task_that_reads_a_message_just_as_another_does_sees_only_its_fields():
    codec, chat = FullCodec(), [HumanMessage("Hi", id="1")] * LONG_LIST
    message = codec.decode(codec.encode(chat))[0]
    attributes = attributes_so_far(message)
    attributes |= vars(chat[0])
    del attributes["_stored"]  # the other has got this far
    assert vars(message) == vars(chat[0])


def test_a_subclass_of_a_message_may_have_slots_or_guard_its_attributes():
    @dataclasses.dataclass(slots=True, kw_only=True)
    class Scored(HumanMessage):
        score: int = 0

        def __setattr__(self, name, value):
            assert not name.startswith("_")
            object.__setattr__(self, name, value)

    scored = Scored("Hi", score=3)
    assert copy.copy(scored) == copy.deepcopy(scored) == scored


def test_the_usage_that_nobody_reads_is_not_decoded():
    def decode_box(held):
        decoded.append(held)
        return Box(held)

    decoded, codec = [], FullCodec()
    codec.add(Box, lambda box: box.held, decode_box)
    stored = codec.encode([AIMessage("Hi", usage_metadata={"n": Box(n)}) for n in range(100)])
    chat = codec.decode(stored)
    assert [each.text for each in chat] == ["Hi"] * 100 and codec.encode(chat, stored) is stored
    assert chat[7].usage_metadata == {"n": Box(7)} and decoded == [7]


def test_an_earlier_encoding_never_changes_the_result():
    codec, rng = FullCodec([Box].copy), random.Random(0)
    for _ in range(1000):
        value = [message(rng), anything(rng), [message(rng)]]
        value[0].id = "1"
        old = codec.encode(value)
        before = repr(old)
        meddle(rng, value)
        assert repr(codec.encode(value, old)) == repr(codec.encode(value))
        assert repr(old) == before
    looks_encoded = codec.encode([(1,)])
    assert codec.decode(codec.encode(looks_encoded, looks_encoded)) == looks_encoded


def test_a_message_that_is_redacted_in_place_is_saved_redacted():
    def redact(state):
        state["messages"][0].content = "[redacted]"

    app = saved(graph("^>a", MessagesState, a=redact))
    app.invoke({"messages": "my card is 4111"}, THREAD)
    assert app.get_state(THREAD).values["messages"][0].content == "[redacted]"


def test_a_node_that_pauses_makes_its_change_once():
    def count(state):
        state["value"]["rows"].append("seen")
        interrupt("Go on?")

    app = saved(graph("^>a", a=count))
    assert app.invoke({"value": {"rows": []}}, THREAD)["value"] == {"rows": []}
    assert app.invoke(Command(resume=True), THREAD)["value"] == {"rows": ["seen"]}


def test_an_event_does_not_repeat_messages_that_have_no_id():
    def reply(state):
        record_event("model", prompt=state["log"])
        return {"log": [AIMessage("long text " * 100)]}

    app = saved(graph("^>a", a=reply))
    for _ in range(10):
        app.invoke({"log": [HumanMessage("Again")]}, THREAD)
    assert repr(app.checkpointer.records("t")[-1]).count("long text ") == 100


@pytest.mark.skipif(sys.platform == "win32", reason="it has no such modes")
def test_threads_are_their_owners_alone_unless_the_folder_is_shared(tmp_path):
    before = os.umask(0o002)
    try:
        for name, private in {"mine": True, "ours": False}.items():
            saver = JsonFileSaver(tmp_path / name, private=private)
            saved(graph("^>a"), saver).invoke({}, thread("t"))
    finally:
        os.umask(before)
    paths = ["mine", "mine/t.jsonl", "ours", "ours/t.jsonl"]
    modes = [(tmp_path / path).stat().st_mode & 0o777 for path in paths]
    assert modes == [0o700, 0o600, 0o775, 0o664]


def test_an_attribute_that_a_node_adds_to_a_message_is_saved():
    def flag(state):
        state["messages"][0].flagged = True

    def clear(state):
        del state["messages"][0].flagged

    app = saved(graph("^>a a>b", MessagesState, a=flag, b=clear), interrupt_before=["b"])
    app.invoke({"messages": "Hello"}, THREAD)
    assert app.get_state(THREAD).values["messages"][0].flagged
    app.invoke(None, THREAD)
    assert not hasattr(app.get_state(THREAD).values["messages"][0], "flagged")


def test_a_reducer_that_changes_its_write_does_so_once():
    def newest_first(old, new):
        new.extend(old)
        return new

    class Feed(TypedDict):
        log: Annotated[list, newest_first]

    app = saved(graph("^>a", Feed))
    app.invoke({"log": []}, THREAD)
    assert app.invoke(Command(update={"log": ["b"]}), THREAD) == {"log": ["b", "a"]}
    assert app.get_state(THREAD).values == {"log": ["b", "a"]}
