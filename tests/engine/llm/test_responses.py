"""The Responses API: what is sent, what is read, and when the client turns to it."""

import json
import threading
from dataclasses import replace
from pathlib import Path

import pytest
from pydantic import BaseModel

from steploop.agents import create_react_agent
from steploop.engine import AIMessage, JsonFileSaver, ToolMessage, llm
from support.endpoint import Error, Raw, Reply, call, events

THREAD = {"configurable": {"thread_id": "t"}}
ASKS_FOR_IT = Error(
    400,
    "Function tools with reasoning_effort are not supported in /v1/chat/completions. "
    "To use function tools, use /v1/responses or set reasoning_effort to 'none'.",
    param="reasoning_effort",
)
THINKS_AND_CALLS = Reply(
    "Looking.",
    [call("look", {"place": "up"}, "c1")],
    extra={"reasoning": "hm", "phase": "commentary"},
)


def look(place: str):
    """Look somewhere."""
    return "a bird"


@pytest.fixture
def serve(serve):
    return lambda *script, **settings: serve(*script, **{"use_responses_api": True, **settings})


def kinds(body):
    return [item.get("role", item["type"]) for item in body["input"]]


def message(text, **fields):
    return {"type": "message", "content": [{"type": "output_text", "text": text}], **fields}


def test_text_reasoning_calls_and_usage_are_read(serve, ask):
    usage = {"input_tokens": 100, "output_tokens": 30, "total_tokens": 130}
    usage["input_tokens_details"] = {"cached_tokens": 60}
    usage["output_tokens_details"] = {"reasoning_tokens": 20}
    model, server = serve(Reply(**{**vars(THINKS_AND_CALLS), "usage": usage}))
    reply = ask(model.bind_tools([look]))
    assert (reply.content, reply.additional_kwargs["reasoning_content"]) == ("Looking.", "hm")
    assert reply.tool_calls == [{"name": "look", "args": {"place": "up"}, "id": "c1"}]
    counted = reply.usage_metadata
    assert (counted["total_tokens"], counted["estimated"]) == (130, False)
    assert counted["input_token_details"]["cache_read"] == 60
    assert counted["output_token_details"]["reasoning"] == 20
    assert server.paths == ["/v1/responses"] and server.requests[0]["store"] is False


def test_text_is_streamed_and_the_last_event_ends_the_wait(serve):
    release, ended = threading.Event(), []
    deltas = [
        {"type": "response.output_text.delta", "output_index": index, "delta": text}
        for index, text in [(0, "a "), (0, "b"), (1, "c")]
    ]

    def lingering():
        yield from events(*deltas, {"type": "response.completed"}, done=False).pieces
        ended.append(release.wait(20))

    chunks = list(serve(Raw(pieces=lingering()))[0].stream("Hi"))
    assert [chunk.content for chunk in chunks] == ["a ", "b", "\n\nc", ""] and not ended
    release.set()


def test_items_count_when_the_last_event_does_not_repeat_them(serve, ask):
    calling = {"type": "function_call", "call_id": "c", "name": "look", "arguments": "{}"}
    done = [{"type": "response.output_item.done", "item": item} for item in (message("a"), calling)]
    reply = ask(serve(events(*done, {"type": "response.completed", "response": {"output": []}}))[0])
    assert (reply.content, reply.tool_calls[0]["id"]) == ("a", "c")


def test_settings_take_their_names_in_this_format(serve, caplog):
    model, server = serve(THINKS_AND_CALLS, max_tokens=99, reasoning_effort="low", seed=1)
    for _ in range(2):
        model.bind_tools([look], tool_choice="look").invoke([("system", "Be brief."), "Hi"])
    body = server.requests[0]
    assert (body["max_output_tokens"], body["reasoning"]) == (99, {"effort": "low"})
    assert body["tool_choice"] == {"type": "function", "name": "look"}
    assert (body["tools"][0]["name"], body["tools"][0]["strict"]) == ("look", False)
    assert kinds(body) == ["system", "user"]
    assert "seed" not in body and caplog.text.count("no `seed`") == 1


def test_structured_output_is_asked_for_and_steps_down(serve):
    class Score(BaseModel):
        value: int

    model, server = serve([{"value": 1}, Error(400, "No"), {"value": 2}])
    assert [model.with_structured_output(Score).invoke("Hi").value for _ in range(2)] == [1, 2]
    first, _, last = (body["text"]["format"] for body in server.requests)
    assert (first["type"], first["name"], first["strict"]) == ("json_schema", "Score", True)
    assert last == {"type": "json_object"} and "value" in server.requests[-1]["input"][0]["content"]


def test_reasoning_goes_from_turn_to_turn_and_through_a_checkpoint(serve, tmp_path):
    model, server = serve([THINKS_AND_CALLS, Reply("A bird.", extra={"reasoning": "so"}), "Yes."])
    other, other_server = serve()
    for speaker in (model, llm.ChatModel("m", server.url, use_responses_api=True), other):
        agent = create_react_agent(speaker, [look], checkpointer=JsonFileSaver(tmp_path))
        agent.invoke({"messages": ["What is up?"]}, THREAD)
    turn = ["user", "reasoning", "assistant", "function_call", "function_call_output"]
    assert kinds(server.requests[1])[-5:] == turn
    assert kinds(server.requests[2])[-8:] == [*turn, "reasoning", "assistant", "user"]
    items = server.requests[2]["input"]
    sealed = [item["encrypted_content"] for item in items if "id" in item]
    assert sealed == ["sealed-0", "sealed-1"] and items[-6]["phase"] == "commentary"
    assert "sealed" not in json.dumps(other_server.requests)


def test_reasoning_is_not_sent_in_the_other_format_or_as_a_bare_id(serve):
    model, server = serve([THINKS_AND_CALLS, Error(400, "No", param="include"), THINKS_AND_CALLS])
    sealed, bare = model.invoke("Hi"), model.invoke("Hi")
    model.invoke(["Hi", bare])
    llm.ChatModel("m", server.url).invoke(["Hi", sealed])
    assert "reasoning" not in kinds(server.requests[3])
    assert server.requests[4]["messages"][1].keys() == {"role", "content", "tool_calls"}


@pytest.mark.parametrize(
    "error",
    [
        Error(400, "The encrypted content could not be verified.", "invalid_encrypted_content"),
        Error(404, "Item 'rs_0' not found. Items are not persisted when `store` is set to false."),
    ],
)
def test_stale_reasoning_does_not_end_a_conversation(serve, error):
    model, server = serve([THINKS_AND_CALLS, error, "OK"])
    history = ["Hi", model.invoke("Hi"), ToolMessage("a bird", tool_call_id="c1")]
    assert [model.invoke(history).content for _ in range(2)] == ["OK"] * 2
    assert ["reasoning" in kinds(body) for body in server.requests[1:]] == [True, False, True]
    assert all(body["store"] is False for body in server.requests)


def test_a_server_that_asks_for_it_gets_it_with_reasoning_still_on(serve, ask, caplog):
    def script(body):
        return ASKS_FOR_IT if "messages" in body else THINKS_AND_CALLS

    model, server = serve(script, use_responses_api=None, reasoning_effort="high")
    for _ in range(2):
        assert ask(model.bind_tools([look])).tool_calls
    assert server.paths == ["/v1/chat/completions", "/v1/responses", "/v1/responses"]
    assert server.requests[-1]["reasoning"] == {"effort": "high"}
    assert list(model.adaptations) == ["use the Responses API"] and "Responses API" in caplog.text


@pytest.mark.parametrize("status", [404, 405, 501])
def test_where_it_cannot_be_had_reasoning_is_switched_off(serve, status):
    def script(body):
        if "input" in body:
            return Error(status)
        return "OK" if body["reasoning_effort"] == "none" else ASKS_FOR_IT

    model, server = serve(script, use_responses_api=None, reasoning_effort="high")
    model.bind_tools([look]).invoke("Hi")
    before = len(server.requests)
    model.bind_tools([look]).invoke("Hi")
    assert len(server.requests) == before + 1 and "use the Responses API" not in model.adaptations


FAILED = {"status": "failed", "output": [], "error": {"code": "server_error", "message": "Broke"}}
REFUSAL = {"type": "message", "content": [{"type": "refusal", "refusal": "I will not"}]}


@pytest.mark.parametrize(
    "answer, error",
    [
        (Reply("", finish_reason="length", extra={"reasoning": "hm"}), llm.TruncatedError),
        (Reply("So", finish_reason="content_filter"), llm.RefusalError),
        (Raw({"output": [REFUSAL]}), llm.RefusalError),
        (Raw({"output": [None, 3, {"type": "message", "content": 1}]}), llm.EmptyReplyError),
        (Raw(FAILED), llm.ServerError),
        (events({"type": "response.failed", "response": FAILED}), llm.ServerError),
        (events({"type": "error", "code": "rate_limit", "message": "Slow"}), llm.RateLimitError),
        (events({"type": "response.created"}, done=False), llm.StreamCutError),
        (Error(400, "Too much", "context_length_exceeded"), llm.ContextOverflowError),
        (Error(404), llm.SetupError),
    ],
)
def test_failures_are_the_same_errors_as_in_the_other_format(serve, ask, answer, error):
    with pytest.raises(error):
        ask(serve(answer)[0])


def test_a_call_at_the_output_limit_is_not_run_and_goes_back_as_valid_json(serve):
    model, server = serve([Reply("", [call("look", '{"place": "u')], "length"), "OK"])
    reply = model.invoke("Hi")
    model.invoke(["Hi", reply, AIMessage([{"type": "text", "text": "So"}])])
    assert not reply.tool_calls and "cut off" in reply.invalid_tool_calls[0]["error"]
    _, sent_call, _, last = server.requests[1]["input"]
    assert (sent_call["arguments"], last["content"]) == ("{}", "So")


def test_a_server_may_ask_for_it_with_a_404(serve):
    asks = Error(404, "This model requires the Responses API.")
    model, _ = serve([asks, "OK"], use_responses_api=None)
    assert model.invoke("Hi").content == "OK"
    assert list(model.adaptations) == ["use the Responses API"]


def test_half_an_answer_is_never_taken_for_a_whole_one(serve):
    half = {"type": "message", "content": [{"type": "output_text", "text": "Hal"}]}
    delta = {"type": "response.output_text.delta", "delta": "Hal"}
    for answer in (
        Raw({"status": "in_progress", "output": [half]}),
        events(delta, {"type": "error"}),
    ):
        with pytest.raises(llm.ServerError):
            serve(answer, use_responses_api=True)[0].invoke("Hi")


@pytest.mark.parametrize(
    "refusal, error",
    [
        (Error(403, "Stopped.", "misalignment_policy_violation"), llm.RefusalError),
        (Error(404, "Stopped.", "cyber_policy"), llm.RefusalError),
        (Error(403, "Not for this key."), llm.AuthenticationError),
        (Error(401), llm.AuthenticationError),
    ],
)
def test_a_refusal_is_not_taken_to_the_other_format(serve, refusal, error):
    model, server = serve([ASKS_FOR_IT, refusal, "OK"], use_responses_api=None, max_retries=2)
    with pytest.raises(error):
        model.bind_tools([look]).invoke("Hi")
    assert len(server.requests) == 2 and not model.adaptations


def test_of_the_documented_failures_only_those_that_may_pass_are_sent_again(serve, waits):
    documented = pytest.importorskip("openai.types.responses").ResponseError
    codes = documented.model_fields["code"].annotation.__args__
    failed = {"status": "failed", "output": []}
    model, server = serve(
        lambda body: Raw({**failed, "error": {"code": code, "message": "No."}}), max_retries=1
    )
    repeated = set()
    for code in codes:
        server.requests.clear()
        with pytest.raises(llm.ModelError):
            model.with_structured_output({"type": "object"}).invoke("Hi")
        if len(server.requests) > 1:
            repeated.add(code)
    assert repeated == {"server_error", "rate_limit_exceeded", "vector_store_timeout"}


@pytest.mark.parametrize(
    "words, seconds",
    [
        ("Please try again in 11.054s. Visit the docs.", 11.054),
        ("Please try again in 28ms.", 0.028),
        ("Try again in 1m30.5s", 90.5),
        ("Please retry after 35 seconds.", 35),
        ("retry in 1 minute and 5 seconds", 65),
        ("Limit of 10 per 60s exceeded. Please wait 56 seconds before retrying.", 56),
        ("Your rate limit resets in ~9s.", 9),
        ("Throttled. Expected available in 7 seconds.", 7),
        ("Try again in about 2 minutes", 120),
    ],
)
def test_a_wait_in_words_is_obeyed(serve, waits, words, seconds):
    failed = {"error": {"code": "rate_limit_exceeded", "message": words}}
    script = [events({"type": "response.failed", "response": failed}), "OK"]
    assert sum(serve(script, max_retries=1)[0].stream("Hi")).content == "OK"
    assert waits == [pytest.approx(seconds)]


def thought(number):
    return {"type": "reasoning", "id": f"rs_{number}", "summary": [], "encrypted_content": "sealed"}


def said(text, phase):
    return {"type": "message", "role": "assistant", "content": text, "phase": phase}


COMPACTION = {"type": "compaction", "id": "cmp_1", "encrypted_content": "short"}
SEARCH = {"type": "web_search_call", "id": "ws_1", "status": "completed"}
CALL = {"type": "function_call", "call_id": "c", "name": "look", "arguments": '{"place":"up"}'}
OUTPUT = [
    *(COMPACTION, thought(1), message("Card 4111.\n\nSo.", phase="commentary", id="msg_1")),
    *(SEARCH, thought(2), {**CALL, "id": "fc_1"}, message("Done", phase="final_answer")),
]


def test_items_go_back_in_their_order_with_their_phases(serve, ask):
    model, server = serve(Raw({"output": OUTPUT}))
    ask(model, ["Hi", ask(model)])
    assert server.requests[1]["input"][1:-1] == [
        *(COMPACTION, thought(1), said("Card 4111.\n\nSo.", "commentary")),
        *(SEARCH, thought(2), CALL, said("Done", "final_answer")),
    ]


def test_an_edited_reply_goes_back_as_edited(serve):
    model, server = serve(Raw({"output": OUTPUT}))
    edited = replace(model.invoke("Hi"), content="[hidden]", tool_calls=[])
    model.invoke(["Hi", edited])
    assert "4111" not in repr(edited) + str(server.requests[1])
    assert server.requests[1]["input"][-2:] == [thought(2), said("[hidden]", "final_answer")]


def test_a_reply_stored_with_one_phase_is_still_sent_back_whole(serve):
    model, server = serve()
    stored = (Path(__file__).parents[2] / "fixtures/responses-reply-v1.json").read_text("utf-8")
    model.invoke(["Hi", json.loads(stored.replace("http://127.0.0.1:8080/v1", server.url))])
    assert server.requests[0]["input"][1:4] == [thought(1), said("So", "commentary"), CALL]


def test_a_built_in_tool_selects_it_and_its_results_are_kept(serve):
    cited = message("Sunny")
    cited["content"][0]["annotations"] = [{"type": "url_citation", "url": "http://a.invalid"}]
    image = {"type": "image_generation_call", "id": "ig_1", "result": "AA=="}
    script = [Raw({"output": [SEARCH, cited]}), Raw({"output": [image]}), "OK"]
    model, server = serve(script, use_responses_api=None)
    found = model.bind_tools([{"type": "web_search"}, look], tool_choice="any").invoke("Hi")
    drawn = model.bind_tools([{"type": "image_generation"}]).invoke("Hi")
    model.bind_tools([{"type": "custom", "custom": {"name": "sql"}}, look]).invoke("Hi")
    assert server.paths == ["/v1/responses", "/v1/responses", "/v1/chat/completions"]
    assert found.additional_kwargs["annotations"] == cited["content"][0]["annotations"]
    assert drawn.additional_kwargs["output_items"] == [image]


@pytest.mark.parametrize("responses", [True, False])
def test_a_stop_sequence_that_cannot_be_sent_is_applied_here(serve, responses):
    def script(body):
        return Error(400, "Unsupported: 'stop'") if "stop" in body else "Act now. Result: made up"

    model, _ = serve(script, use_responses_api=responses, stop=["Result: made", "never"])
    assert model.invoke("Hi").content == "Act now. "
    assert "".join(chunk.content for chunk in model.stream("Hi")) == "Act now. "


def test_asking_to_include_more_does_not_lose_the_reasoning(serve):
    model, server = serve(THINKS_AND_CALLS, extra_body={"include": ["file_search_call.results"]})
    assert model.invoke("Hi").additional_kwargs["reasoning_items"]
    assert "file_search_call.results" in server.requests[0]["include"]


@pytest.mark.parametrize("text", [[], [message("I will run it.", phase="commentary")]])
@pytest.mark.parametrize(
    "item", [{"type": "mcp_approval_request", "id": "a"}, {"type": "shell_call", "call_id": "c"}]
)
def test_a_reply_that_waits_for_us_is_no_answer_and_is_not_sent_again(serve, text, item):
    model, server = serve(Raw({"output": [*text, item]}), max_retries=2)
    with pytest.raises(llm.ReplyError, match=item["type"]):
        model.invoke("Hi")
    assert len(server.requests) == 1


def test_a_call_that_the_server_has_run_waits_for_nothing(serve):
    ran = [{"type": kind, "call_id": "c"} for kind in ("shell_call", "shell_call_output")]
    assert serve(Raw({"output": [*ran, message("Done")]}))[0].invoke("Hi").content == "Done"
