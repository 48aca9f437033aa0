"""What is sent, and how it adapts."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from steploop.engine import llm
from steploop.engine.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from support.endpoint import Error, Raw, Reply, call


def look(place: str):
    """Look somewhere."""


def calling(*ids):
    return AIMessage(tool_calls=[{"name": "look", "args": {}, "id": id} for id in ids])


def refusing(field, error):
    return lambda body: error if field in body else "OK"


def forbidden(*path):
    detail = [{"type": "extra_forbidden", "loc": ["body", *path], "msg": "Extra inputs"}]
    return Raw({"object": "error", "message": {"detail": detail}}, 422)


def roles(body):
    return [message["role"] for message in body["messages"]]


def test_the_output_cap_is_renamed_once_and_remembered(serve, ask, caplog):
    error = Error(400, "Unsupported parameter: 'max_tokens'", "unsupported_parameter", "max_tokens")
    model, server = serve(refusing("max_tokens", error), max_tokens=50)
    assert ask(model).usage_metadata["requests"] == 2
    ask(model.bind_tools([look]))
    assert [body.get("max_completion_tokens") for body in server.requests] == [None, 50, 50]
    assert caplog.text.count("other name for the output cap") == 1


def test_the_newer_name_is_swapped_too(serve):
    name = "max_completion_tokens"
    model, server = serve(refusing(name, forbidden(name)), max_completion_tokens=9)
    model.invoke("Hi")
    assert server.requests[1]["max_tokens"] == 9


def test_a_cap_that_is_merely_too_large_is_neither_renamed_nor_dropped(serve):
    model, server = serve(Error(400, "max_tokens is too large", param="max_tokens"), max_tokens=9)
    with pytest.raises(llm.RequestError, match="too large"):
        model.invoke("Hi")
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    "field, error",
    [
        ("temperature", Error(400, "Not with this model", "unsupported_value", "temperature")),
        ("temperature", Error(400, "invalid temperature: only 1 is allowed for this model")),
        ("seed", Error(422, "unknown field `seed`, expected one of `temperature`, `stop`")),
        ("stop", Error(400, "Unsupported parameter: 'stop' is not supported with this model.")),
    ],
)
def test_only_the_refused_sampling_field_is_dropped(serve, field, error, caplog):
    model, server = serve(refusing(field, error), temperature=0, stop=["x"], seed=0)
    model.invoke("Hi")
    assert server.requests[0].keys() - server.requests[1].keys() == {field}
    assert list(model.adaptations) == [f"leave out {field}"]
    assert field in caplog.text


def test_a_change_that_does_not_help_is_forgotten(serve):
    model, server = serve(Error(400, "invalid temperature"), temperature=0)
    with pytest.raises(llm.RequestError):
        model.invoke("Hi")
    assert (len(server.requests), model.adaptations) == (2, {})


@pytest.mark.parametrize(
    "words", ["decimal above maximum value", "must be between 0 and 2", "must be in [0, 2]"]
)
def test_a_value_out_of_range_is_reported_and_later_values_are_still_sent(serve, words):
    model, server = serve([Error(400, f"Invalid temperature: {words}", param="temperature"), "OK"])
    with pytest.raises(llm.RequestError, match="temperature"):
        model.invoke("Hi", temperature=5)
    model.invoke("Hi", temperature=0)
    assert [body["temperature"] for body in server.requests] == [5, 0]


def test_calls_that_are_refused_together_all_adapt(serve):
    model, _ = serve(refusing("seed", Error(400, "Unknown field seed")), seed=1)
    with ThreadPoolExecutor(8) as pool:
        assert {reply.content for reply in pool.map(model.invoke, "abcdefgh")} == {"OK"}


def test_held_to_chat_completions_reasoning_is_switched_off_only_beside_tools(serve, caplog):
    message = "Function tools with reasoning_effort are not supported. Use /v1/responses."
    error = Error(400, message, param="reasoning_effort")
    model, server = serve(
        lambda body: error if "tools" in body and body.get("reasoning_effort") != "none" else "OK",
        reasoning_effort="high",
        use_responses_api=False,
    )
    model.bind_tools([look]).invoke("Hi")
    model.invoke("Hi")
    assert [body["reasoning_effort"] for body in server.requests] == ["high", "none", "high"]
    assert 'reasoning_effort="none"' in caplog.text


def test_the_body_is_minimal(serve):
    model, server = serve(temperature=None, stop=[])
    message = HumanMessage("Hi", id="1", additional_kwargs={"private": 1})
    model.bind_tools([], parallel_tool_calls=False).invoke([message])
    assert server.requests == [{"model": "m", "messages": [{"role": "user", "content": "Hi"}]}]


def test_extra_fields_and_headers_are_sent_until_refused(serve):
    script = [forbidden("store"), Error(400, "'messages.0.name' is unsupported"), "OK"]
    model, server = serve(
        script, extra_body={"store": True, "top_k": 3}, default_headers={"X": "y"}
    )
    model.invoke(HumanMessage("Hi", name="a"))
    first, _, last = server.requests
    assert first["store"] and first["messages"][0]["name"] == "a"
    assert last == {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "top_k": 3}
    assert server.headers[0]["x"] == "y"


@pytest.mark.parametrize("first", [Error(400, "This model does not support tool_choice"), "Chat"])
def test_a_forced_call_falls_back_to_the_prompt(serve, ask, first):
    model, server = serve([first, Reply(None, [call("look")])])
    reply = ask(model.bind_tools([look], tool_choice="look"))
    assert (reply.content, reply.tool_calls[0]["name"]) == ("", "look")
    assert server.requests[0]["tool_choice"]["function"] == {"name": "look"}
    assert "calling a tool: look" in server.requests[1]["messages"][0]["content"]


def test_a_forced_call_that_never_comes_is_an_error(serve):
    model, server = serve("Chat")
    with pytest.raises(llm.MissingToolCallError) as caught:
        model.bind_tools([look], tool_choice="any").invoke("Hi")
    assert (caught.value.reply.content, len(server.requests)) == ("Chat", 2)
    model.bind_tools([look]).invoke("Hi")
    assert "tool_choice" not in server.requests[-1]


def test_a_server_that_only_streams_serves_invoke(serve):
    error = Error(400, "parameter.enable_thinking must be set to false for non-streaming calls")
    model, server = serve(lambda body: "a b c" if body.get("stream") else error)
    assert [model.invoke("Hi").content for _ in range(2)] == ["a b c"] * 2
    assert len(server.requests) == 3


def test_history_is_put_in_order_and_left_unchanged(serve):
    model, server = serve()
    history = [
        *(HumanMessage("a"), SystemMessage("one"), HumanMessage("b"), calling("1", "2")),
        *(HumanMessage("c"), ToolMessage("late", tool_call_id="2"), SystemMessage("two")),
        ToolMessage("orphan", tool_call_id="9"),
    ]
    before = repr(history)
    model.invoke(history)
    sent = server.requests[0]["messages"]
    assert roles(server.requests[0]) == ["system", "user", "assistant", "tool", "tool", "user"]
    assert [sent[i]["content"] for i in (0, 1, 4)] == ["one\n\ntwo", "a\n\nb", "late"]
    assert "cancelled" in sent[3]["content"] and "orphan" in sent[5]["content"]
    assert repr(history) == before


def test_a_bridge_is_added_for_a_server_that_needs_one(serve):
    model, server = serve([Error(400, "Unexpected role 'user' after role 'tool'", "3230"), "OK"])
    model.invoke(["a", calling("1"), ToolMessage("r", tool_call_id="1"), "b"])
    assert roles(server.requests[1]) == ["user", "assistant", "tool", "assistant", "user"]


def test_a_named_speaker_is_merged_only_for_a_server_that_insists(serve):
    model, server = serve([Error(400, "Conversation roles must alternate"), "OK"])
    model.invoke(["a", {"role": "user", "content": "b", "name": "researcher"}])
    contents = [[turn["content"] for turn in body["messages"]] for body in server.requests]
    assert contents == [["a", "b"], ["a\n\nb"]]


def test_a_template_without_a_system_role_gets_a_user_turn(serve):
    model, server = serve([Error(400, "System role not supported"), "OK"])
    model.invoke([("system", "Be brief."), "Hi"])
    assert server.requests[1]["messages"] == [{"role": "user", "content": "Be brief.\n\nHi"}]


@pytest.mark.parametrize(
    "error",
    [
        Error(500, "Unsupported param: tools"),
        Error(500, "tools param requires --jinja flag"),
        Error(400, '"auto" tool choice requires --enable-auto-tool-choice to be set'),
    ],
)
def test_a_missing_launch_flag_is_named_and_not_retried(serve, error):
    model, server = serve(error, max_retries=2)
    with pytest.raises(llm.SetupError, match=r"--jinja.*--tool-call-parser"):
        model.bind_tools([look]).invoke("Hi")
    assert len(server.requests) == 1


def test_ids_are_echoed_until_a_server_refuses_their_form(serve):
    error = Error(400, "Tool call id was x but must be a-z, A-Z, 0-9, with a length of 9.", "3280")
    model, server = serve([error, "OK"])
    model.invoke(
        ["a", calling("functions.look:0"), ToolMessage("r", tool_call_id="functions.look:0")]
    )
    first, second = (body["messages"] for body in server.requests)
    assert first[1]["tool_calls"][0]["id"] == first[2]["tool_call_id"] == "functions.look:0"
    assert second[1]["tool_calls"][0]["id"] == second[2]["tool_call_id"]
    assert re.fullmatch("[A-Za-z0-9]{9}", second[2]["tool_call_id"])


def test_a_broken_call_goes_back_as_valid_json(serve, ask):
    model, server = serve([Reply(None, [call("look", '{"place": "at')]), "OK"])
    reply = ask(model)
    result = ToolMessage("Not run", tool_call_id=reply.invalid_tool_calls[0]["id"])
    ask(model, ["a", reply, result, AIMessage(None), "b"])
    sent = server.requests[1]["messages"]
    assert json.loads(sent[1]["tool_calls"][0]["function"]["arguments"]) == {}
    assert [message["content"] for message in sent[2:4]] == ["Not run", ""]


def test_a_history_that_the_server_cannot_parse_is_not_retried(serve):
    model, server = serve(Error(500, "Failed to parse tool call arguments as JSON"), max_retries=2)
    with pytest.raises(llm.RequestError):
        model.invoke("Hi")
    assert len(server.requests) == 1


def test_images_pass_through_and_other_content_is_sent_as_json(serve):
    model, server = serve()
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}
    model.invoke(["See", HumanMessage([image]), calling("1"), ToolMessage([1], tool_call_id="1")])
    sent = server.requests[0]["messages"]
    assert sent[0]["content"] == [{"type": "text", "text": "See"}, image]
    assert sent[2]["content"] == "[1]"


def test_a_tool_that_found_nothing_says_so_to_the_model(serve):
    model, server = serve()
    model.invoke(["Find", calling("1"), ToolMessage([], tool_call_id="1")])
    assert server.requests[0]["messages"][2]["content"] == "[]"


@pytest.mark.parametrize(
    "settings",
    [{"temprature": 1}, {"timeout": 0}, {"timeout": "5"}, {"max_retries": -1}, {"context_size": 0}],
)
def test_a_wrong_setting_is_named(serve, settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        serve(**settings)


def test_langchains_usual_settings_are_taken(serve):
    model, server = serve(model_kwargs={"top_k": 3}, streaming=True, stream_usage=True)
    model.invoke("Hi")
    assert server.requests[0].keys() == {"model", "messages", "top_k"}


def test_an_output_cap_must_be_a_number(serve):
    with pytest.raises(llm.SetupError, match="max_tokens"):
        serve(max_tokens="5")


def test_calls_that_share_an_id_get_their_results_in_order(serve):
    model, server = serve()
    results = [ToolMessage(content, tool_call_id="1") for content in ("first", {2})]
    model.invoke(["Hi", calling("1", "1"), *results])
    assert [turn["content"] for turn in server.requests[0]["messages"][2:]] == ["first", "{2}"]


@pytest.mark.parametrize(
    "error, change",
    [
        (Error(400, "Use /v1/responses.", param="reasoning_effort"), "Responses API"),
        (Error(404, "This model is only supported in v1/responses"), "Responses API"),
        (Error(400, "No tools together with reasoning_effort"), "reasoning_effort"),
        (Error(400, "Thinking may not be on when tool_choice is set"), "leave out tool_choice"),
        (Error(400, "include_usage is not supported"), "leave out stream_options"),
        (Error(500, "System role not supported"), "system prompt"),
    ],
)
def test_a_refusal_is_understood_whatever_its_words_and_status(serve, error, change):
    model, _ = serve([error, "OK"])
    list(model.bind_tools([look], tool_choice="auto").stream([("system", "Be brief."), "Hi"]))
    assert [change in made for made in model.adaptations] == [True]


IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}


@pytest.mark.parametrize(
    "image",
    [
        IMAGE,
        {"type": "image", "base64": "AA==", "mime_type": "image/png"},
        {"type": "image", "data": "AA==", "mimeType": "image/png"},
        {"type": "image", "source": {"data": "AA==", "media_type": "image/png"}},
    ],
)
def test_a_tools_image_follows_the_results_in_a_users_turn(serve, image):
    model, server = serve()
    first = ToolMessage(["A plot", image, {"rows": 3}], tool_call_id="1")
    model.invoke(["Hi", calling("1", "2"), first, ToolMessage("r", tool_call_id="2"), "Well?"])
    _, _, plot, _, after = server.requests[0]["messages"]
    assert plot["content"].startswith("A plot\n") and plot["content"].endswith('{"rows":3}')
    assert (after["role"], after["content"][1], after["content"][2]["text"]) == (
        "user",
        IMAGE,
        "Well?",
    )


@pytest.mark.parametrize(
    "error",
    [
        Error(500, "image input is not supported - hint: provide the mmproj"),
        Error(404, "No endpoints found that support image input"),
        Error(400, "content must be a string"),
    ],
)
def test_a_server_without_vision_loses_a_tools_image_but_never_a_users(serve, error, caplog):
    model, server = serve(lambda body: error if "AA==" in str(body) else "OK")
    assert model.invoke(["Hi", calling("1"), ToolMessage([IMAGE], tool_call_id="1")]).text == "OK"
    assert "refused" in server.requests[-1]["messages"][-1]["content"] and "images" in caplog.text
    with pytest.raises(llm.RequestError):
        model.invoke(HumanMessage([IMAGE]))
    assert model.adaptations == {}


@pytest.mark.parametrize("responses", [False, True])
def test_a_name_that_servers_refuse_is_changed_only_on_the_wire(serve, responses):
    def script(body):
        name = body["tools"][0].get("function", body["tools"][0])["name"]
        assert re.fullmatch(r"[\w-]{1,64}", name, re.ASCII)
        return Reply("", [call(name)])

    model, server = serve(script, use_responses_api=responses)
    model = model.bind_tools(
        [{"name": "查询 库存", "description": "Stock"}], tool_choice="查询 库存"
    )
    reply = model.invoke(["Hi", model.invoke("Hi")])
    assert reply.tool_calls[0]["name"] == "查询 库存"
    assert re.findall("查询[^']*", str(server.requests[1])) == ["查询 库存: Stock"]


@pytest.mark.parametrize(
    "words, dropped",
    [
        ("Provider returned error", []),
        ("The provider says that this is unsupported", []),
        ("This user is blocked, with safety_identifier s", []),
        ("Unrecognized request argument supplied: provider", ["provider"]),
        ("Unknown field 'user'", ["user"]),
        ("top_k is not supported", ["top_k"]),
    ],
)
def test_a_field_that_may_guard_the_user_goes_only_if_it_is_unknown(serve, words, dropped):
    fields = {"provider": {"zdr": True}, "user": "u", "safety_identifier": "s", "top_k": 2}
    model, server = serve(Error(400, words), extra_body=fields)
    with pytest.raises(llm.RequestError):
        model.invoke("Hi")
    assert [name for name in fields if name not in server.requests[-1]] == dropped


def test_a_result_finds_a_call_whose_id_is_a_number():
    asked = AIMessage(tool_calls=[{"name": "f", "args": {}, "id": 7}])
    model = llm.ScriptedModel(["OK"])
    model.invoke(["Hi", asked, ToolMessage("Done", tool_call_id=7)])
    *_, result = model.requests[0]["messages"]
    assert (result["role"], result["content"]) == ("tool", "Done")


@pytest.mark.parametrize(
    "words",
    [
        "Unknown parameter: 'provider.only_eu'.",
        "Bad body: provider: Unrecognized key 'only_eu'",
        "Unknown guardrail 'pii-msk' in 'guardrails'",
        "Unsupported value: 'store' must be true",
        "'store' does not support false",
    ],
)
def test_a_field_that_may_guard_the_user_stays_if_only_its_value_is_refused(serve, words):
    guards = {"provider": {"zdr": True, "only_eu": True}, "guardrails": ["pii-msk"], "store": False}
    model, server = serve([Error(400, words), "OK"], extra_body=guards)
    with pytest.raises(llm.RequestError):
        model.invoke("Hi")
    assert len(server.requests) == 1


def test_an_unknown_field_goes_although_its_value_is_echoed(serve):
    words = "[{'loc': ('body', 'store'), 'msg': 'Extra inputs are not permitted', 'input': False}]"
    model, _ = serve([Error(400, words), "OK"], extra_body={"store": False})
    assert model.invoke("Hi").content == "OK"


def test_a_system_message_that_answers_a_reply_keeps_its_place(serve):
    model, server = serve()
    sent_back = [("system", "Be brief."), "Why?", ("ai", "So."), ("system", "Cite it.")]
    model.invoke(sent_back)
    model.invoke([*sent_back, ("ai", "See p. 3."), ("system", "It is May."), "Thanks."])
    first, second = ([turn["content"] for turn in body["messages"]] for body in server.requests)
    assert first == ["Be brief.", "Why?", "So.", "Cite it."]
    assert roles(server.requests[0]) == ["system", "user", "assistant", "user"]
    assert second == ["Be brief.\n\nIt is May.", *first[1:], "See p. 3.", "Thanks."]


@pytest.mark.parametrize("responses", [False, True])
def test_a_refused_level_of_reasoning_does_not_take_the_others_with_it(serve, responses):
    def level(body):
        return body.get("reasoning_effort") or body.get("reasoning", {}).get("effort")

    name = "reasoning.effort" if responses else "reasoning_effort"
    refusal = Error(400, "Unsupported value: 'minimal' is not supported.", param=name)
    model, server = serve(
        lambda body: refusal if level(body) == "minimal" else "OK", use_responses_api=responses
    )
    for wanted in ("minimal", "high", "minimal"):
        model.invoke("Hi", reasoning_effort=wanted)
    assert list(map(level, server.requests)) == ["minimal", None, "high", None]
