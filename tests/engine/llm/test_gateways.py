"""Replies that a gateway has split, repeated or left half parsed."""

import json
import random
from itertools import pairwise

import pytest

from steploop.engine import llm
from support.endpoint import Raw, Reply, call, delta, events

TEXT = '{"place": "up"}'
LOOK = {"name": "look", "args": {"place": "up"}, "id": "1"}


def look(place: str):
    """Look somewhere."""


def piece(arguments, name=None, id=None):
    return delta(tool_calls=[{**call(name, arguments, id), "index": 0}])


def as_choice(index, chunk):
    return {"choices": [{**chunk["choices"][0], "index": index}]}


SPLIT = [{"content": "So"}, {"tool_calls": [call("look", TEXT, "1")]}]
SPLIT_REPLIES = [
    Raw({"choices": [{"message": message, "finish_reason": "stop"} for message in SPLIT]}),
    events(
        delta(content="So"),
        as_choice(1, piece(TEXT[:4], "look", "1")),
        as_choice(1, piece(TEXT[4:])),
    ),
]


@pytest.mark.parametrize("answer", SPLIT_REPLIES)
def test_a_call_in_a_later_choice_counts_unless_alternatives_were_asked_for(serve, ask, answer):
    model, _ = serve(answer)
    reply, first_of_two = ask(model), ask(model.bind(extra_body={"n": 2}))
    assert (reply.content, reply.tool_calls) == ("So", [LOOK])
    assert (first_of_two.content, first_of_two.tool_calls) == ("So", [])


@pytest.mark.parametrize("streamed", [["a ", "b"], ["a "], ["x"], []])
@pytest.mark.parametrize("last_delta", [None, {"role": "assistant", "content": ""}])
def test_a_whole_message_at_the_end_of_a_stream_counts_once(serve, ask, streamed, last_delta):
    thoughts = {"reasoning": "hm", "reasoning_details": [{"data": "A"}]}
    whole = {"content": "a b", "tool_calls": [call("look", TEXT, "1")], **thoughts}
    chunks = [delta(**thoughts), *(delta(content=text) for text in streamed)]
    last = {"choices": [{"delta": last_delta, "message": whole, "finish_reason": "stop"}]}
    reply = ask(serve(events(*chunks, piece(TEXT, "look", "1"), last))[0])
    assert (reply.content, reply.tool_calls) == ("a b", [LOOK])
    assert reply.additional_kwargs == {
        "reasoning_details": [{"data": "A"}],
        "reasoning_content": "hm",
    }


@pytest.mark.parametrize(
    "later",
    [
        [piece(TEXT), piece(TEXT)],
        [piece("{}"), piece(TEXT), piece("\n{}")],
        [piece(json.dumps(TEXT))],
        [piece("{}"), piece(TEXT, "look", "1")],
        [piece(TEXT), piece('{"place":"up"}', "look", "1")],
        [piece(TEXT), piece(TEXT, "look")],
    ],
)
def test_arguments_that_come_twice_make_one_call(serve, later):
    reply = serve(events(piece("", "look", "1"), *later))[0].invoke("Hi")
    assert (reply.tool_calls, reply.invalid_tool_calls) == ([LOOK], [])


@pytest.mark.parametrize("text", [TEXT + '{"place": "down"}', TEXT + '{"pl', TEXT + " or", '""x'])
def test_arguments_that_disagree_are_not_run(serve, text):
    reply = serve(Reply("", [call("look", text)]))[0].invoke("Hi")
    assert not reply.tool_calls and reply.invalid_tool_calls[0]["args"] == text


@pytest.mark.parametrize(
    "sent, read",
    [("look<|channel|>json", "look"), ("functions.look", "look"), ("x<|end|>", "x<|end|>")],
)
def test_markup_around_a_declared_name_is_removed(serve, sent, read):
    model, _ = serve(Reply("", [call(sent, TEXT)]))
    assert model.bind_tools([look]).invoke("Hi").tool_calls[0]["name"] == read


THOUGHT = "<|channel|>analysis<|message|>hm<|end|>"
FINAL = "<|start|>assistant<|channel|>final<|message|>Green"


@pytest.mark.parametrize("text", [THOUGHT + FINAL, f"<|start|>assistant{THOUGHT}{FINAL}<|return|>"])
def test_only_the_final_channel_is_shown_however_the_text_is_split(serve, text):
    rng = random.Random(1)

    def script(body):
        cuts = [0, *sorted(rng.sample(range(len(text)), 6)), None]
        return events(*(delta(content=text[a:b]) for a, b in pairwise(cuts)))

    model, _ = serve(script)
    for _ in range(20):
        chunks = list(model.stream("Hi"))
        assert "".join(chunk.content for chunk in chunks) == "Green"
        assert sum(chunks).additional_kwargs["reasoning_content"] == "hm"


@pytest.mark.parametrize("text", [f"It ends with `{FINAL}`.", json.dumps({"sample": FINAL})])
def test_a_quoted_channel_is_part_of_the_answer(serve, ask, text):
    assert ask(serve(text)[0]).content == text


def test_a_call_left_in_a_channel_is_no_answer(serve):
    text = f"{THOUGHT}<|start|>assistant<|channel|>commentary to=functions.look<|message|>{TEXT}"
    reply = serve(text)[0].bind_tools([look]).invoke("Hi")
    assert "written as text" in reply.invalid_tool_calls[0]["error"]


def test_a_later_choice_does_not_undo_a_filter(serve):
    choices = [{"message": {"content": "So"}, "finish_reason": r} for r in ("safety", "stop")]
    with pytest.raises(llm.RefusalError):
        serve(Raw({"choices": choices}))[0].invoke("Hi")


def in_choice(number, **fields):
    return {"choices": [{"index": number, "delta": fields}]}


def test_the_calls_of_later_choices_are_merged_apart(serve, ask):
    starts = [
        in_choice(n, tool_calls=[{"index": 0, **call("f", '{"a":', f"c{n}")}]) for n in (1, 2)
    ]
    ends = [
        in_choice(n, tool_calls=[{"index": 0, "function": {"arguments": f"{n}}}"}}]) for n in (1, 2)
    ]
    repeat = in_choice(3, tool_calls=[call("f", {"a": 1}, "c1")])
    reply = ask(serve(events(*starts, *ends, repeat))[0])
    assert [each["args"] for each in reply.tool_calls] == [{"a": 1}, {"a": 2}]


def test_text_in_a_later_choice_counts_if_the_first_has_none(serve, ask):
    first = in_choice(0, tool_calls=[call("look", TEXT, "1")])
    reply = ask(serve(events(first, in_choice(1, content="So")))[0])
    assert (reply.content, reply.tool_calls) == ("So", [LOOK])


def test_a_whole_message_that_is_also_the_last_delta_counts_once(serve, ask):
    whole = {"content": "a b"}
    last = {"choices": [{"delta": whole, "message": whole, "finish_reason": "stop"}]}
    assert ask(serve(events(delta(content="a "), delta(content="b"), last))[0]).content == "a b"


def test_arguments_sent_twice_may_differ_in_their_order(serve, ask):
    twice = call("f", '{"a": 1, "b": 2}{"b": 2, "a": 1}')
    assert ask(serve(events(delta(tool_calls=[twice])))[0]).tool_calls[0]["args"] == {
        "a": 1,
        "b": 2,
    }


def test_a_refusal_in_a_later_choice_counts(serve, ask):
    with pytest.raises(llm.RefusalError):
        ask(serve(events(in_choice(0, content="So"), in_choice(1, refusal="No.")))[0])


@pytest.mark.parametrize("text", ["", "The dose is"])
@pytest.mark.parametrize(
    "reason", ["content_filter: OTHER", "RECITATION", "IMAGE_SAFETY", "guardrail_intervened"]
)
def test_a_filter_under_a_providers_own_name_is_a_refusal(serve, text, reason):
    model, server = serve(Reply(text, finish_reason=reason), max_retries=2)
    with pytest.raises(llm.RefusalError):
        model.invoke("Hi")
    assert len(server.requests) == 1


def test_a_call_that_the_server_could_not_parse_leaves_no_answer(serve):
    lost = Reply("Let me look.", finish_reason="function_call_filter: MALFORMED_FUNCTION_CALL")
    with pytest.raises(llm.ServerError):
        serve(lost)[0].invoke("Hi")


def test_blank_space_in_the_first_choice_does_not_hide_the_second(serve, ask):
    choices = [{"message": {"content": text}} for text in ("\n", "42")]
    assert ask(serve(Raw({"choices": choices}))[0]).content == "42"


@pytest.mark.parametrize("ids, count", [("11", 1), ("12", 2), (["", ""], 2)])
def test_an_equal_call_under_the_same_id_counts_once_streamed_or_whole(serve, ask, ids, count):
    model, _ = serve(Reply("", [call("look", TEXT, id) for id in ids]))
    assert [each["args"] for each in ask(model).tool_calls] == [LOOK["args"]] * count
