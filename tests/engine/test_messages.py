import pytest

from steploop.engine import REMOVE_ALL_MESSAGES, AIMessage, RemoveMessage, add_messages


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
