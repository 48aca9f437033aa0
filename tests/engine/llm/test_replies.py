"""Tool calls, reasoning, streams and usage."""

import json
import re
import threading
from pathlib import Path

import pytest

from steploop.engine import END, START, JsonFileSaver, MessagesState, StateGraph, llm
from steploop.engine.messages import AIMessage, ToolMessage
from support.endpoint import Error, Raw, Reply, call, delta, events

TOOLS = [{"name": "f", "parameters": {"type": "object"}}]
USAGE = {"prompt_tokens": 100, "completion_tokens": 20}


def part(arguments=None, name=None, **fields):
    return {**fields, "function": {"name": name, "arguments": arguments}}


def merged(serve, *parts):
    chunks = [delta(tool_calls=p if isinstance(p, list) else [p], role=None) for p in parts]
    reply = serve(events(*chunks, delta("stop")))[0].invoke("Hi")
    assert not reply.invalid_tool_calls
    assert len({call["id"] for call in reply.tool_calls}) == len(reply.tool_calls)
    return [(call["name"], call["args"]) for call in reply.tool_calls]


A, B = '{"a":1}', '{"b":2}'
BOTH = [("f", {"a": 1}), ("g", {"b": 2})]


def test_interleaved_calls_with_indexes_from_one(serve):
    openings = [part("", "f", index=1, id="x"), part("", "g", index=2, id="y")]
    pieces = [
        part(A[:3], index=1),
        part(B[:3], index=2),
        part(A[3:], index=1),
        part(B[3:], index=2),
    ]
    assert merged(serve, openings, *pieces) == BOTH


@pytest.mark.parametrize(
    "parts",
    [
        [part(A, "f"), part(B, "g")],
        [part(A[:3], "f", id="x"), part(A[3:]), part(B[:3], "g", id="y"), part(B[3:])],
        [part(A, "f", index=0, id="x"), part(B, "g", index=0, id="y")],
        [part(A, "f", index=0), part(B, "g", index=0)],
        [part(A, "f", index=0, id="x"), part(B, "g", index=1, id="x")],
        [part(A[:3], "f", index=0, id="x"), part(A[3:], index=1, id="x"), part(B, "g", id="y")],
        [
            *(part("", "f", index=0, id="x"), part(A, index=1)),
            *(part("", "g", index=1, id="y"), part(B, index=2)),
        ],
    ],
)
def test_absent_shared_and_shifting_indexes(serve, parts):
    assert merged(serve, *parts) == BOTH


@pytest.mark.parametrize(
    "parts",
    [
        [part(A[:3], "f", index=0, id="x"), part(A[3:], None, index=0, id=None)],
        [part(A[:3], "f", index=0, id="x"), part(A[3:], "", index=0, id="")],
        [part(A[:3], "f", index=0, id="x"), part(A[3:], "f", index=0, id="x")],
        [part(A[:3], index=0), part(A[3:], "f", index=0, id="x")],
        [part(A, "f", index=0, id="x"), part(A, "f", index=0, id="x")],
        [part(A, "f", index=0, id="x"), part("", "f", index=0, id="x")],
        [part(A, "f", index=0, id="x"), part("", "f", index=0)],
    ],
)
def test_null_empty_repeated_and_late_names(serve, parts):
    assert merged(serve, *parts) == BOTH[:1]


def test_a_second_call_to_the_same_tool_is_not_a_repeat(serve):
    parts = [part(text, name, index=0) for text, name in [(A, "f"), ("", "f"), (A, None)]]
    assert merged(serve, *parts) == [("f", {"a": 1})] * 2


def test_ids_are_invented_only_when_empty_or_repeated_in_one_reply(serve, ask):
    calls = [call("f", {"n": n}, id) for n, id in enumerate(["", "f:0", "f:0"])]
    model, server = serve([Reply("", calls), Reply("", [call("f", {}, "f:0")]), "OK"])
    first, second = ask(model), ask(model)
    ids = [call["id"] for call in first.tool_calls]
    assert [call["args"]["n"] for call in first.tool_calls] == [0, 1, 2]
    assert ids[1] == second.tool_calls[0]["id"] == "f:0"
    assert re.fullmatch("[A-Za-z0-9]{18}", ids[0] + ids[2])
    old, new = (ToolMessage(text, tool_call_id="f:0") for text in ("old", "new"))
    ask(model, ["Hi", first, old, second, new])
    sent = server.requests[2]["messages"]
    assert [m["content"] for m in sent if m.get("tool_call_id") == "f:0"] == ["old", "new"]


@pytest.mark.parametrize(
    "arguments, args", [({"a": 1}, {"a": 1}), ("", {}), (None, {}), ("null", {})]
)
def test_arguments_may_be_an_object_or_nothing(serve, arguments, args):
    assert merged(serve, part(arguments, "f")) == [("f", args)]


@pytest.mark.parametrize(
    "text", ["[1]", '"a"', "{'a': 1}", '{"a": NaN}', '{"a": 1e999}', "[" * 9999]
)
def test_other_arguments_are_never_run(serve, text):
    reply = serve(Reply("", [call("f", text)]))[0].invoke("Hi")
    assert reply.tool_calls == []
    assert reply.invalid_tool_calls[0]["args"] == text
    assert "JSON" in reply.invalid_tool_calls[0]["error"]


WRITTEN = 'Looking.\n<tool_call>{"name": "f", "arguments": {"a": 1}}</tool_call>'


@pytest.mark.parametrize(
    "text",
    [WRITTEN, '[TOOL_REQUEST]{"name": "f"}[END_TOOL_REQUEST]', "<|tool_calls_section_begin|>"],
)
def test_a_call_left_in_the_text_is_reported_and_not_run(serve, text):
    reply = serve(text)[0].bind_tools(TOOLS).invoke("Hi")
    assert (reply.content, reply.tool_calls) == (text, [])
    assert "written as text" in reply.invalid_tool_calls[0]["error"]


def test_running_such_calls_is_opt_in_and_for_declared_tools(serve, ask):
    script = [WRITTEN, WRITTEN.replace('"f"', '"other"'), f"Like so:\n```\n{WRITTEN}\n```"]
    model = serve(script, text_tool_calls=True)[0].bind_tools(TOOLS)
    declared, undeclared, quoted = ask(model), ask(model), ask(model)
    assert (declared.content, declared.tool_calls[0]["args"]) == ("Looking.", {"a": 1})
    assert undeclared.invalid_tool_calls and not undeclared.tool_calls
    assert not quoted.invalid_tool_calls and not quoted.tool_calls


def test_a_bad_sample_is_sent_again(serve, waits):
    model, _ = serve([Error(400, "Failed to call", "tool_use_failed"), "OK"], max_retries=1)
    assert model.invoke("Hi").content == "OK"


def test_signatures_survive_a_checkpoint_and_go_only_to_their_server(serve, tmp_path):
    signature = {"google": {"thought_signature": "c2ln"}}
    details = [{"type": "reasoning.encrypted", "data": "AAAA"}]
    signed = events(
        delta(tool_calls=[part(A, "f", id="x")], reasoning_details=details, reasoning="hm"),
        delta("stop", tool_calls=[{"extra_content": signature}]),
    )
    (model, server), (other, other_server) = serve([signed, "OK"]), serve()

    def turn(model):
        graph = StateGraph(MessagesState)
        graph.add_node("chat", lambda state: {"messages": [model.invoke(state["messages"])]})
        graph.add_edge(START, "chat").add_edge("chat", END)
        compiled = graph.compile(checkpointer=JsonFileSaver(tmp_path))
        compiled.invoke({"messages": ["Hi"]}, {"configurable": {"thread_id": "t"}})

    for speaker in (model, llm.ChatModel("m", server.url), other):
        turn(speaker)
    returned = server.requests[1]["messages"][1]
    assert returned["tool_calls"][0]["extra_content"] == signature
    assert (returned["reasoning_details"], returned["reasoning"]) == (details, "hm")
    assert not re.search("c2ln|reasoning", json.dumps(other_server.requests))


@pytest.mark.parametrize("key, text", [("reasoning_content", ""), ("reasoning", "hm")])
def test_reasoning_goes_back_under_its_own_key_even_when_empty(serve, ask, key, text):
    model, server = serve(Reply("", [call("f")], extra={key: text}))
    ask(model, ["Hi", ask(model)])
    returned = server.requests[1]["messages"][1]
    assert {k: v for k, v in returned.items() if "reasoning" in k} == {key: text}


def test_a_reply_stored_by_the_first_version_is_still_sent_back_whole(serve):
    model, server = serve()
    stored = (Path(__file__).parents[2] / "fixtures/model-reply-v1.json").read_text("utf-8")
    model.invoke(["Hi", json.loads(stored.replace("http://127.0.0.1:8080/v1", server.url))])
    returned = server.requests[0]["messages"][1]
    assert (returned["reasoning"], returned["reasoning_details"]) == ("hm", [{"data": "AAAA"}])
    assert returned["tool_calls"][0]["extra_content"] == {"signature": "c2ln"}


def test_reasoning_is_filled_in_or_left_out_on_demand(serve):
    model, server = serve([Error(400, "reasoning_content is missing in tool call message"), "OK"])
    model.invoke(["Hi", AIMessage(tool_calls=[{"name": "f", "args": {}, "id": "1"}])])
    assert server.requests[1]["messages"][1]["reasoning_content"] == " "
    thought = Reply("a", extra={"reasoning_content": "hm"})
    model, server = serve([thought, Error(422, "Extra input: reasoning_content"), "OK"])
    model.invoke(["Hi", model.invoke("Hi"), "More"])
    assert server.requests[2]["messages"][1] == {"role": "assistant", "content": "a"}


@pytest.mark.parametrize(
    "fields",
    [
        {"content": "Yes", "reasoning": "hm", "reasoning_content": "hm"},
        {"content": "Yes", "reasoning": "hm", "reasoning_content": None},
        {"content": [{"thinking": [{"type": "text", "text": "hm"}]}, {"text": "Yes"}]},
    ],
)
def test_reasoning_is_read_once_from_any_field(serve, ask, fields):
    reply = ask(serve(events(delta("stop", **fields)))[0])
    assert (reply.content, reply.additional_kwargs) == ("Yes", {"reasoning_content": "hm"})


@pytest.mark.parametrize(
    "text, reasoning, content",
    [
        ("\n<think>hm</think>\n\nYes", "hm", "Yes"),
        ("hm</think>Yes", "hm", "Yes"),
        ("<thought>a</thought> <thought>b</thought><think>c</think>Yes", "a\nb\nc", "Yes"),
        ("<thought>a</thought>So.\n<thought>b</thought>\nYes", "a\nb", "So.\nYes"),
        ("<think>a</think>So.<think>b</think> Yes", "a\nb", "So. Yes"),
        ("<think>a</think>Use <think>x</think>", "a", "Use <think>x</think>"),
        ("<think>a</think>```\n<think>x</think>\n```", "a", "```\n<think>x</think>\n```"),
        ('<think>a</think>["b<think>x</think>"]', "a", '["b<think>x</think>"]'),
        ("Use <think>x</think> tags", None, "Use <think>x</think> tags"),
        ('{"tag": "</think>"}', None, '{"tag": "</think>"}'),
        ("End with `</think>`.", None, "End with `</think>`."),
    ],
)
def test_think_tags_split_at_every_character(serve, ask, text, reasoning, content):
    reply = ask(serve(events(*(delta(content=c) for c in text)))[0])
    assert (reply.additional_kwargs.get("reasoning_content"), reply.content) == (reasoning, content)


def test_a_second_block_is_never_shown_as_text(serve):
    model, _ = serve(events(*(delta(content=c) for c in "<think>a</think><think>b</think>Yes")))
    assert "".join(chunk.content for chunk in model.stream("Hi")) == "Yes"


def test_a_missing_opening_tag_is_remembered_for_the_next_stream(serve):
    model, _ = serve("let me see </think> Yes it is")
    model.invoke("Hi")
    assert [chunk.content for chunk in model.stream("Hi") if chunk.content] == ["Yes ", "it ", "is"]


@pytest.mark.parametrize("reason", ["stop", None, "something_new"])
def test_calls_count_whatever_the_finish_reason(serve, ask, reason):
    assert ask(serve(Reply(None, [call("f")], reason))[0]).tool_calls[0]["name"] == "f"


@pytest.mark.parametrize(
    "reason, error, requests",
    [
        ("sensitive", llm.RefusalError, 1),
        ("model_context_window_exceeded", llm.TruncatedError, 1),
        ("network_error", llm.ServerError, 2),
        ("insufficient_system_resource", llm.ServerError, 2),
    ],
)
def test_failures_in_the_finish_reason(serve, waits, reason, error, requests):
    model, server = serve(Reply("", finish_reason=reason), max_retries=1)
    with pytest.raises(error):
        model.invoke("Hi")
    assert len(server.requests) == requests


def test_truncated_and_empty_replies_are_different_errors(serve, ask):
    script = [Reply("<think>so", finish_reason="length"), "", Reply("Half", finish_reason="length")]
    model, _ = serve(script)
    with pytest.raises(llm.TruncatedError, match="max_tokens"):
        ask(model)
    with pytest.raises(llm.EmptyReplyError):
        ask(model)
    assert ask(model).response_metadata["finish_reason"] == "length"


@pytest.mark.parametrize("last", ["", '{"a": 1', A])
def test_a_call_at_the_output_limit_is_never_run(serve, last):
    reply = serve(Reply("", [call("f", A), call("g", last)], "length"))[0].invoke("Hi")
    assert [call["name"] for call in reply.tool_calls] == ["f"]
    assert "cut off" in reply.invalid_tool_calls[0]["error"]


def test_bytes_one_at_a_time_with_a_bom_and_a_wrong_charset(serve, ask):
    text = "催\u2028化\u2029剂\x85"
    data = b"\xef\xbb\xbf" + b"".join(events(delta(content=text)).pieces).replace(b"\n", b"\r\n")
    raw = Raw(pieces=[bytes([b]) for b in data], content_type="text/event-stream; charset=latin-1")
    assert ask(serve(raw)[0]).content == text


def test_an_endless_reply_is_refused(serve, ask):
    endless = Raw(pieces=iter(lambda: b"data: " + b"x" * 9999, None))
    with pytest.raises(llm.ReplyTooLargeError, match="100,000 bytes"):
        ask(serve(endless, max_reply_bytes=100_000)[0])


def test_a_ping_event_is_skipped(serve):
    stream = events(b"event: ping\ndata: 12:00\n\n", delta(content="a"))
    assert serve(stream)[0].invoke("Hi").content == "a"


def test_comments_padding_and_data_over_several_lines(serve, ask):
    stream = events(
        b": busy\n\n", b"data:\n\n", b'data:{"choices":\ndata:[{"delta":{"content":"a"}}]}\n\n'
    )
    padded = Raw(pieces=[b"\n\n", b"\n", b'{"choices": [{"message": {"content": "b"}}]}'])
    model, _ = serve([stream, padded])
    assert ask(model).content + ask(model).content == "ab"


@pytest.mark.parametrize("cut", [False, True])
def test_a_stream_is_complete_with_a_finish_reason_or_done(serve, ask, cut):
    done, finished = (
        events(delta(content="a"), cut=cut),
        events(delta("stop", content="b"), done=False, cut=cut),
    )
    model, _ = serve([done, finished, events(delta(content="c"), done=False, cut=cut)])
    assert ask(model).content + ask(model).content == "ab"
    with pytest.raises(llm.StreamCutError) as caught:
        ask(model)
    assert caught.value.reply.content == "c"


def test_a_socket_left_open_after_done_is_not_waited_for(serve, ask):
    release, ended = threading.Event(), []

    def lingering():
        yield from events(delta(content="a")).pieces
        ended.append(release.wait(20))

    assert ask(serve(Raw(pieces=lingering()))[0]).content == "a"
    assert not ended
    release.set()


def test_a_cut_stream_is_retried_only_if_nothing_was_shown(serve, waits):
    cut = events(delta(content="half"), done=False, cut=True)
    model, server = serve([cut, "whole", cut, "whole"], max_retries=2)
    usage = model.invoke("Hi").usage_metadata
    assert (usage["requests"], usage["estimated"]) == (2, True)
    with pytest.raises(llm.StreamCutError):
        list(model.stream("Hi"))
    assert len(server.requests) == 3


def test_empty_choices_and_late_nulls(serve, ask):
    filtered = {"choices": [{"finish_reason": None, "content_filter_results": {}}], "usage": None}
    stream = events({"choices": []}, {**delta("stop", content="a"), "usage": USAGE}, filtered)
    reply = ask(serve(stream)[0])
    assert reply.response_metadata["finish_reason"] == "stop"
    assert reply.usage_metadata["total_tokens"] == 120


def test_streamed_usage_is_asked_for_and_estimated_if_that_is_refused(serve):
    reply = Reply("a b", usage=USAGE)
    model, server = serve([reply, Error(422, "Extra inputs: stream_options"), reply])
    reported, estimated = (sum(model.stream("Hi")).usage_metadata for _ in range(2))
    assert (reported["input_tokens"], reported["estimated"]) == (100, False)
    assert estimated["estimated"] and estimated["input_tokens"] and estimated["output_tokens"]
    model.invoke("Hi")
    assert ["stream_options" in body for body in server.requests] == [True, True, False, False]


def test_output_that_is_not_reported_is_never_counted_as_zero(serve):
    usage = serve(Reply("a b", usage={"prompt_tokens": 9}))[0].invoke("Hi").usage_metadata
    assert (usage["input_tokens"], usage["estimated"]) == (9, True) and usage["output_tokens"] > 0


def test_the_last_usage_wins_wherever_it_is(serve):
    early = {**delta(content="a"), "usage": {**USAGE, "completion_tokens": 1}}
    stream = events(early, early, {"choices": [{"finish_reason": "stop", "usage": USAGE}]})
    assert serve(stream)[0].invoke("Hi").usage_metadata["total_tokens"] == 120


@pytest.mark.parametrize(
    "cached",
    [
        {"prompt_tokens_details": {"cached_tokens": 60}, "prompt_cache_hit_tokens": 60},
        {"prompt_tokens_details": None, "prompt_cache_hit_tokens": 60},
        {"cached_tokens": 60},
    ],
)
def test_cached_and_reasoning_tokens(serve, cached):
    raw = {
        **USAGE,
        **cached,
        "total_tokens": 150,
        "completion_tokens_details": {"reasoning_tokens": 30},
    }
    reply = serve(Reply("a", usage=raw))[0].invoke("Hi")
    assert reply.response_metadata["token_usage"] == raw
    assert reply.usage_metadata == {
        "input_tokens": 100,
        "output_tokens": 50,
        "total_tokens": 150,
        "input_token_details": {"cache_read": 60, "cache_creation": 0},
        "output_token_details": {"reasoning": 30},
        "estimated": False,
        "requests": 1,
    }


def test_failed_attempts_count_in_the_usage(serve, waits):
    model, _ = serve([Error(503), Reply("", usage=USAGE)], max_retries=2)
    with pytest.raises(llm.EmptyReplyError) as caught:
        model.invoke("Hi")
    assert (caught.value.usage["total_tokens"], caught.value.usage["requests"]) == (240, 3)
    assert model.usage == caught.value.usage


@pytest.mark.parametrize(
    "opening, closing",
    [("<thought>", "</thought>"), ("<thinking>", "</thinking>"), ("[THINK]", "[/THINK]")],
)
def test_other_tags_mark_thoughts_unless_the_prompt_asked_for_them(serve, ask, opening, closing):
    text = f"{opening}hm{closing}\nYes"
    model, _ = serve(events(*(delta(content=character) for character in text)))
    assert "".join(chunk.content for chunk in model.stream("Hi")) == "Yes"
    assert ask(model).additional_kwargs == {"reasoning_content": "hm"}
    assert ask(model, f"Reason in {opening} tags.").content == text


TYPED = {
    "name": "f",
    "parameters": {"properties": {"a": {"type": "integer"}, "b": {"type": "string"}}},
}
TAGGED = "<function=f>\n<parameter=a>\n1\n</parameter>\n<parameter=b>\n2\n</parameter>\n</function>"
AS_JSON = '{"name": "f", "arguments": {"a": 1, "b": "2"}}'


@pytest.mark.parametrize(
    "text, rest",
    [
        (f"So.\n{TAGGED}\n</tool_call>", "So."),
        (f"<tool_call>\n{TAGGED}\n</tool_call>", ""),
        (f"Using `f`. <tool_call>{AS_JSON}</tool_call>", "Using `f`."),
        ('<function=f>{"a": 1, "b": "2"}</function>', ""),
        ("<|python_tag|>" + AS_JSON.replace("arguments", "parameters"), ""),
        (AS_JSON, ""),
        (f"[{AS_JSON}]", ""),
        (f"<tools>\n{AS_JSON}\n</tools>", ""),
        (f'{{"tool_calls": [{{"type": "function", "function": {AS_JSON}}}]}}', ""),
        (f"```json\n{AS_JSON}\n```", ""),
    ],
)
def test_each_form_of_a_written_call_is_reported_or_run(serve, ask, text, rest):
    reported = ask(serve(text)[0].bind_tools([TYPED]))
    assert (reported.tool_calls, reported.invalid_tool_calls[0]["name"]) == ([], "f")
    run = ask(serve(text, text_tool_calls=True)[0].bind_tools([TYPED]))
    assert (run.content, [call["args"] for call in run.tool_calls]) == (rest, [{"a": 1, "b": "2"}])


@pytest.mark.parametrize(
    "text",
    [
        f"{AS_JSON}\n</tool_call>",
        f"So. {AS_JSON}</tool_call>",
        "<function=f>\n<parameter=a>\n1",
        '<invoke name="f">',
        "[f(a=1)]",
        '<|channel|>commentary to=functions.f <|message|>{"a": 1}',
        'So. [TOOL_CALLS]f[ARGS]{"a": 1}',
        "So.<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>f",
    ],
)
def test_a_call_that_cannot_be_read_is_no_answer_and_is_never_run(serve, text):
    reply = serve(text, text_tool_calls=True)[0].bind_tools([TYPED]).invoke("Hi")
    assert reply.invalid_tool_calls and not reply.tool_calls


@pytest.mark.parametrize(
    "text",
    [
        "Qwen puts a call in <tool_call> tags.",
        "Write `<function=f>` to call it.",
        '{"name": "Ada", "arguments": {}}',
        '{"name": "f", "parameters": {"type": "object", "properties": {}}}',
        f"You could send {AS_JSON} yourself.",
    ],
)
def test_talk_about_calls_is_an_answer(serve, text):
    reply = serve(text, text_tool_calls=True)[0].bind_tools([TYPED]).invoke("Hi")
    assert (reply.content, reply.tool_calls, reply.invalid_tool_calls) == (text, [], [])


def test_bare_calls_may_come_one_to_a_line(serve):
    model, _ = serve(f"{AS_JSON}\n{AS_JSON.replace('1', '3')}", text_tool_calls=True)
    assert [call["args"]["a"] for call in model.bind_tools([TYPED]).invoke("Hi").tool_calls] == [
        1,
        3,
    ]
