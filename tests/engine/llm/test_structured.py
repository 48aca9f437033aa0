"""Structured output and schemas."""

import asyncio
import json
import typing
from types import SimpleNamespace
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from steploop.engine import llm
from steploop.engine.llm.schema import json_schema
from steploop.engine.llm.signature import ToolSignature
from support.endpoint import Error, Reply, call


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog"]


class Home(BaseModel):
    title: str = "home"
    pet: Cat | Dog = Field(discriminator="kind")
    spare: Dog = Field(description="Another")
    note: str | None = None


class Score(BaseModel):
    value: int = Field(le=10)


class Tree(BaseModel):
    children: list["Tree"]


def nodes(schema):
    if isinstance(schema, dict):
        yield schema
    for child in schema.values() if isinstance(schema, dict) else schema:
        if isinstance(child, dict | list):
            yield from nodes(child)


def sent_format(server):
    return server.requests[-1]["response_format"]["json_schema"]


def test_a_strict_schema_is_sent_and_the_original_is_checked(serve):
    answer = {"title": None, "pet": {"kind": "cat", "lives": None}, "spare": {"kind": "dog"}}
    model, server = serve({**answer, "note": None})
    home = model.with_structured_output(Home).invoke("Hi")
    assert (home.title, home.pet.lives, home.note) == ("home", 9, None)
    assert sent_format(server)["strict"] and "title" in sent_format(server)["schema"]["properties"]
    for node in nodes(sent_format(server)["schema"]):
        assert not node.keys() & {"default", "oneOf", "allOf", "discriminator"}
        assert "$ref" not in node or len(node) == 1
        if "properties" in node:
            assert (node["required"], node["additionalProperties"]) == (
                [*node["properties"]],
                False,
            )
    assert "lives" not in str(server.requests[0]["messages"])  # the schema is not sent twice


@pytest.mark.parametrize(
    "schema, answer, parsed, strict",
    [
        (list[int], {"value": [1]}, [1], True),
        ({"type": "array", "items": {"type": "integer"}}, "[1]", [1], True),
        (Cat | Dog, {"value": {"kind": "dog"}}, Dog(kind="dog"), True),
        (Tree, {"children": [{"children": []}]}, Tree(children=[Tree(children=[])]), True),
        (dict[str, int], {"a": 1}, {"a": 1}, False),
    ],
)
def test_any_root_becomes_an_object(serve, schema, answer, parsed, strict):
    model, server = serve(answer)
    assert model.with_structured_output(schema).invoke("Hi") == parsed
    assert (sent_format(server)["schema"]["type"], sent_format(server)["strict"]) == (
        "object",
        strict,
    )


@pytest.mark.parametrize(
    "refused, steps",
    [
        ({"json_schema"}, ["json_schema", "json_object", "json_object"]),
        ({"json_schema", "json_object"}, ["json_schema", "json_object", None, None]),
    ],
)
def test_the_format_steps_down_and_stays_down(serve, refused, steps):
    def kind(body):
        return body.get("response_format", {}).get("type")

    error = Error(400, "This response_format type is unavailable now")
    model, server = serve(lambda body: error if kind(body) in refused else {"value": 1})
    for _ in range(2):
        assert model.with_structured_output(Score).invoke("Hi").value == 1
    assert [kind(body) for body in server.requests] == steps
    assert all(
        word in server.requests[-1]["messages"][0]["content"] for word in ("JSON", "maximum")
    )


def test_one_refused_schema_does_not_spoil_it_for_others(serve):
    model, server = serve(
        [Error(400, "Invalid schema for response_format"), {"value": 1}, {"kind": "dog"}]
    )
    model.with_structured_output(Score).invoke("Hi")
    model.with_structured_output(Dog).invoke("Hi")
    assert sent_format(server)["name"] == "Dog"


@pytest.mark.parametrize(
    "error, then",
    [
        (Error(500, 'response_format type must be "text" or "json_object"'), "json_object"),
        (Error(500, "Failed to parse grammar"), "json_object"),
        (Error(400, "Failed to generate JSON", "json_validate_failed"), "json_schema"),
    ],
)
def test_a_refused_format_is_told_from_a_bad_sample(serve, waits, error, then):
    model, server = serve([error, {"value": 1}], max_retries=1)
    assert model.with_structured_output(Score).invoke("Hi").value == 1
    assert server.requests[1]["response_format"]["type"] == then


def test_a_server_that_ignores_the_schema_is_found_out(serve):
    def script(body):
        return (
            'Sure:\n```json\n{"value": 3}\n```' if "maximum" in str(body["messages"]) else "Three"
        )

    model, server = serve(script)
    scorer = model.with_structured_output(Score)
    assert [scorer.invoke("Hi").value, asyncio.run(scorer.ainvoke("Hi")).value] == [3, 3]
    assert len(server.requests) == 3


def test_reasks_are_bounded_show_the_error_and_are_all_counted(serve):
    model, server = serve(
        Reply('{"value": 11}', usage={"prompt_tokens": 7, "completion_tokens": 3})
    )
    with pytest.raises(llm.StructuredOutputError, match="less than or equal to 10") as caught:
        model.with_structured_output(Score, reasks=3).invoke("Hi")
    assert (caught.value.usage["total_tokens"], len(server.requests)) == (40, 4)
    assert "less than or equal to 10" in server.requests[1]["messages"][-1]["content"]
    result = model.with_structured_output(Score, include_raw=True, reasks=0).invoke("Hi")
    assert (result["parsed"], result["raw"].content) == (None, '{"value": 11}')
    assert isinstance(result["parsing_error"], llm.StructuredOutputError)


def test_bound_tools_are_not_sent_with_a_format(serve):
    model, server = serve({"value": 1})
    model.bind_tools([Dog], tool_choice="Dog").with_structured_output(Score).invoke("Hi")
    assert server.requests[0].keys() == {"model", "messages", "response_format"}


@pytest.mark.parametrize(
    "answer",
    [
        Reply(None, extra={"refusal": "I will not"}),
        Reply('{"val', finish_reason="content_filter"),
        Error(400, "The prompt was filtered", "content_filter"),
    ],
)
def test_a_refusal_is_never_retried_or_repaired(serve, answer):
    model, server = serve(answer, max_retries=2)
    with pytest.raises(llm.RefusalError):
        model.with_structured_output(Score).invoke("Hi")
    with pytest.raises(llm.RefusalError):
        list(model.stream("Hi"))
    assert len(server.requests) == 2


def test_a_truncated_answer_is_not_repaired(serve):
    model, server = serve(Reply('{"value": 1} or rather {"val', finish_reason="length"))
    with pytest.raises(llm.TruncatedError):
        model.with_structured_output(Score).invoke("Hi")
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    "text",
    [
        'See [1]: {"value": 2}, as asked.',
        'Given {x}, I say {"value": 2}. Or {y}.',
        '<think>{"value": 1}</think>{"value": 2}',
    ],
)
def test_json_is_found_among_prose(text):
    assert llm.ScriptedModel([text]).with_structured_output(Score, reasks=0).invoke("Hi").value == 2


def test_part_of_a_broken_object_is_not_an_answer():
    model = llm.ScriptedModel(['{"draft": "}", "first": {"value": 2}, oops}'])
    with pytest.raises(llm.StructuredOutputError, match="not JSON"):
        model.with_structured_output(Score, reasks=0).invoke("Hi")


def test_the_other_methods(serve):
    model, server = serve([Reply("", [call("Score", {"value": 2})]), {"value": 2}])
    for method in ("function_calling", "json_mode", "prompt"):
        assert list(model.with_structured_output(Score, method=method).stream("Hi")) == [
            Score(value=2)
        ]
    called, json_mode, prompted = server.requests
    assert called["tool_choice"]["function"]["name"] == "Score"
    assert json_mode["response_format"] == {"type": "json_object"}
    assert "response_format" not in prompted and "maximum" in prompted["messages"][0]["content"]


@pytest.mark.parametrize(
    "schema, good, bad",
    [
        ({"type": "integer"}, 2.0, True),
        ({"type": ["string", "null"]}, None, 1),
        ({"enum": [1, "a"]}, "a", True),
        ({"const": "a"}, "a", "b"),
        ({"minimum": 1, "exclusiveMaximum": 2}, 1, 2),
        ({"multipleOf": 0.1}, 0.3, 0.35),
        ({"multipleOf": 2}, 10**400, 10**400 + 1),
        ({"pattern": "^a", "maxLength": 2}, "ab", "abc"),
        ({"items": {"type": "string"}, "prefixItems": [{"const": 1}]}, [1, "a"], [1, 1]),
        ({"uniqueItems": True}, [1, 2], [1, 1]),
        ({"contains": {"const": 2}}, [1, 2], [1]),
        ({"required": ["a"]}, {"a": None}, {}),
        ({"propertyNames": {"maxLength": 1}}, {"a": 1}, {"ab": 1}),
        ({"patternProperties": {"^a": {}}, "additionalProperties": False}, {"ab": 1}, {"b": 1}),
        ({"anyOf": [{"type": "string"}, {"minimum": 3}]}, 3, 2),
        ({"oneOf": [{"minimum": 1}, {"minimum": 2}]}, 1, 2),
        ({"allOf": [{"minimum": 1}], "not": {"const": 2}}, 1, 2),
        ({"if": {"minimum": 5}, "then": {"const": 6}}, 4, 5),
        ({"$ref": "#/$defs/small"}, 1, 2),
        ({"format": "date"}, "2024-02-29", "2023-02-29"),
        ({"format": "date"}, "2024-02-29", "0"),
        ({"format": "date-time"}, "2024-02-29T10:00:00Z", "next week"),
        ({"format": "email"}, "a@example.org", "unknown"),
        ({"format": "uri"}, "https://example.org/a", "see above"),
        ({"format": "ipv4"}, "10.0.0.1", "10.0.0.256"),
        ({"format": "a house style", "type": "string"}, "any", 1),
        ({"minimum": 0, "exclusiveMinimum": True}, 0.5, 0),
        ({"items": [{"const": 1}], "additionalItems": False}, [1], [2]),
        ({"uniqueItems": True}, [{"a": 1}], [{"a": 1, "b": 2}, {"b": 2, "a": 1}]),
        ({"contains": {"const": 2}, "maxContains": 1}, [1, 2], [2, 2]),
        ({"dependencies": {"a": ["b"]}}, {"a": 1, "b": 1}, {"a": 1}),
        ({"properties": {"a": {}}, "patternProperties": {"a": {"const": 1}}}, {"a": 1}, {"a": 2}),
        (
            {"allOf": [{"properties": {"a": {}}}], "unevaluatedProperties": False},
            {"a": 1},
            {"b": 1},
        ),
        ({"anyOf": [{"prefixItems": [{"const": 1}]}, {}], "unevaluatedItems": False}, [1], [2]),
    ],
    ids=lambda value: ",".join(value) if isinstance(value, dict) else "",
)
def test_a_dict_schema_is_checked_locally(schema, good, bad):
    whole = {"properties": {"x": schema}, "required": ["x"], "$defs": {"small": {"maximum": 1}}}
    before = json.dumps(whole)
    model = llm.ScriptedModel([{"x": bad}, {"x": good}])
    assert model.with_structured_output(whole).invoke("Hi") == {"x": good}
    assert "answer.x" in model.prompts[1][-1].content
    assert json.dumps(whole) == before


def test_deeply_nested_unions_are_checked_without_trying_every_path():
    options = [
        {"properties": {"inner": {"$ref": "#/$defs/step"}, "kind": {"const": kind}}}
        for kind in "abcd"
    ]
    schema = {
        "properties": {"inner": {"$ref": "#/$defs/step"}},
        "$defs": {"step": {"anyOf": options}},
    }
    schema["$defs"]["step"]["type"] = "object"
    answer, expected = {"inner": None, "kind": "d"}, {"kind": "d"}
    for _ in range(30):
        answer, expected = ({"inner": inner, "kind": "d"} for inner in (answer, expected))
    assert llm.ScriptedModel([answer]).with_structured_output(schema).invoke("Hi") == expected


def test_a_broken_reference_is_refused_before_any_request():
    with pytest.raises(llm.SetupError, match="nowhere"):
        llm.ScriptedModel([]).with_structured_output({"properties": {"x": {"$ref": "#/nowhere"}}})


def test_a_signature_becomes_a_schema():
    def find(title: str, json: Annotated[int, "How many"] = 1, config: "RunnableConfig" = None):  # noqa: F821
        """Find a book.

        Args:
            title (str): Its title,
                in full.
        """

    signature = ToolSignature("find", find)
    assert signature.schema["properties"] == {
        "title": {"type": "string", "description": "Its title, in full."},
        "json": {"type": "integer", "description": "How many", "default": 1},
    }
    assert signature.keywords({"title": "a", "json": "2"}, {}) == {"title": "a", "json": 2}


def test_every_kind_of_tool_can_be_bound():
    def add(a: int):
        """Add one."""

    shaped = SimpleNamespace(name="shaped", description="An object", parameters={"type": "object"})
    model = llm.ScriptedModel(["OK"])
    whole = {"type": "function", "function": {"name": "whole"}}
    model.bind_tools([add, Dog, shaped, {"name": "bare"}, whole]).invoke("Hi")
    functions = [tool["function"] for tool in model.requests[0]["tools"]]
    assert [function["name"] for function in functions] == ["add", "Dog", "shaped", "bare", "whole"]
    assert (functions[0]["description"], functions[0]["parameters"]["required"]) == (
        "Add one.",
        ["a"],
    )
    with pytest.raises(ValueError, match="int as a tool"):
        model.bind_tools([3])


@pytest.mark.parametrize("kind, key", [("function", "parameters"), ("json_schema", "schema")])
def test_a_schema_may_be_given_as_it_goes_on_the_wire(serve, kind, key):
    model, server = serve([{"value": 11}, {"value": 2}])
    wrapped = {"type": kind, kind: {"name": "score", key: json_schema(Score)}}
    assert model.with_structured_output(wrapped).invoke("Hi") == {"value": 2}
    assert sent_format(server)["name"] == "score"


def test_a_bare_value_is_found_in_a_code_block():
    model = llm.ScriptedModel(["It is:\n```json\n3\n```"])
    assert model.with_structured_output(int, reasks=0).invoke("Hi") == 3


def test_strict_tools_ask_for_every_argument_and_never_for_a_null():
    model = llm.ScriptedModel(["OK"])
    model.bind_tools([Cat, {"name": "free", "parameters": {"type": "object"}}], strict=True).invoke(
        "Hi"
    )
    cat, free = (tool["function"] for tool in model.requests[0]["tools"])
    assert cat["strict"] and cat["parameters"]["required"] == ["kind", "lives"]
    assert cat["parameters"]["properties"]["lives"] == {"type": "integer"} and "strict" not in free


def kind_of_format(body):
    return body.get("response_format", {}).get("type")


@pytest.mark.parametrize("status", [400, 422])
@pytest.mark.parametrize("refused", [{"json_schema"}, {"json_schema", "json_object"}])
def test_a_refusal_in_unknown_words_steps_down_too(serve, status, refused):
    error = Error(status, "Request contains an invalid argument.")
    model, server = serve(lambda body: error if kind_of_format(body) in refused else {"value": 1})
    for _ in range(2):
        assert model.with_structured_output(Score).invoke("Hi").value == 1
    assert len(server.requests) == len(refused) + 2


@pytest.mark.parametrize(
    "error",
    [
        Error(400, "Invalid schema for function 'Score'"),
        Error(422, "Request contains an invalid argument."),
        Error(500, "Failed to parse grammar"),
    ],
)
def test_a_schema_that_is_refused_as_a_tool_steps_down_to_the_prompt(serve, error):
    def script(body):
        if "Dog" in str(body.get("tools")):
            return Reply(tool_calls=[call("Dog", {"kind": "dog"})])
        return error if "tools" in body else {"value": 1}

    model, server = serve(script)
    for _ in range(2):
        assert (
            model.with_structured_output(Score, method="function_calling").invoke("Hi").value == 1
        )
    refused, prompted, again = server.requests
    assert "maximum" not in str(refused["messages"]) and "maximum" in str(prompted["messages"])
    assert "tool_choice" not in prompted and again == prompted
    assert model.with_structured_output(Dog, method="function_calling").invoke("Hi").kind == "dog"


def test_a_step_down_that_does_not_help_is_forgotten(serve):
    model, server = serve([Error(400, "Bad day")] * 3 + [{"value": 1}])
    with pytest.raises(llm.RequestError, match="Bad day"):
        model.with_structured_output(Score).invoke("Hi")
    model.with_structured_output(Score).invoke("Hi")
    assert (model.adaptations, kind_of_format(server.requests[-1])) == ({}, "json_schema")


def test_a_setting_that_shares_a_name_with_a_refused_field_is_kept(serve):
    error = Error(400, "properties.temperature: minimum is not supported")
    model, server = serve(
        lambda body: error if kind_of_format(body) == "json_schema" else {"value": 1}, temperature=0
    )
    for _ in range(2):
        model.with_structured_output(Score).invoke("Hi")
    assert list(model.adaptations) == ["leave out the schema Score"]
    assert server.requests[-1]["temperature"] == 0


@pytest.mark.parametrize("key", ["reasoning_content", "reasoning"])
def test_json_that_arrives_as_reasoning_is_the_answer(serve, key):
    model, _ = serve(Reply(None, extra={key: '\n{"value": 2}'}))
    assert model.with_structured_output(Score).invoke("Hi").value == 2
    assert sum(model.stream("Hi", response_format={"type": "json_object"})).text == '{"value": 2}'
    with pytest.raises(llm.EmptyReplyError):
        model.invoke("Hi")


def test_a_draft_among_thoughts_is_not_the_answer(serve):
    model, _ = serve(Reply("", extra={"reasoning": 'Maybe {"value": 2}, or not'}))
    with pytest.raises(llm.EmptyReplyError):
        model.with_structured_output(Score).invoke("Hi")


def test_descriptions_reach_the_model_once():
    class Step(BaseModel):
        """One thing to do."""

        minutes: int | None = Field(description="Rounded up")

    class Plan(BaseModel):
        steps: list[Step] = Field(description="In order")

    model = llm.ScriptedModel(lambda messages: {"steps": []})
    for method, question in [("json_schema", "Hi"), ("json_schema", "In order"), ("prompt", "Hi")]:
        model.with_structured_output(Plan, method=method).invoke(question)
        prompt = str(model.requests[-1]["messages"])
        assert [prompt.count(text) for text in ("One thing", "Rounded up", "In order")] == [1] * 3
    assert "Step.minutes: Rounded up" in model.requests[0]["messages"][0]["content"]


@pytest.mark.parametrize(
    "thoughts", ['```json\n{"value": 2}\n```', 'Not {"value": 1}: {"value": 2}']
)
@pytest.mark.parametrize("method", ["json_schema", "prompt"])
def test_json_that_ends_the_thoughts_is_the_answer(serve, thoughts, method):
    model, _ = serve(Reply("", extra={"reasoning": thoughts}))
    assert model.with_structured_output(Score, method=method).invoke("Hi").value == 2


@pytest.mark.parametrize(
    "status, words",
    [
        (400, "Bad keyword at properties.temperature. Request req_a{}"),
        (400, "The schema is too complex. Reduce the length of its enums."),
        (200, "No."),
    ],
)
def test_only_the_step_down_is_remembered_however_the_refusal_is_worded(serve, status, words):
    def script(body):
        if body["response_format"]["type"] == "json_schema":
            return Error(status, words.format(len(server.requests)), "invalid_request_error")
        return {"value": 2}

    model, server = serve(script, temperature=0)
    assert model.with_structured_output(Score).invoke("Hi").value == 2
    assert list(model.adaptations) == ["leave out the schema Score"]


def test_a_step_down_is_not_remembered_when_something_else_cured_the_refusal(serve):
    def script(body):
        stale = any(item["type"] == "reasoning" for item in body["input"])
        return Error(400, "No.") if stale else Reply('{"value": 2}', extra={"reasoning": "hm"})

    model, _ = serve(script, use_responses_api=True)
    assert model.with_structured_output(Score).invoke(["Hi", model.invoke("Hi"), "So?"]).value == 2
    assert model.adaptations == {}


@pytest.mark.parametrize("status, refusals", [(404, 1), (501, 1), (500, 3)])
def test_a_schema_may_be_refused_as_a_missing_page_or_a_crash(serve, waits, status, refusals):
    def script(body):
        return Error(status, "No.") if kind_of_format(body) == "json_schema" else {"value": 2}

    model, server = serve(script, max_retries=2)
    for _ in range(2):
        assert model.with_structured_output(Score).invoke("Hi").value == 2
    assert list(model.adaptations) == ["leave out the schema Score"]
    assert len(server.requests) == refusals + 2


def test_a_crash_that_passes_does_not_cost_the_schema(serve, waits):
    model, server = serve([Error(500, "No."), Error(500, "No."), {"value": 2}], max_retries=2)
    model.with_structured_output(Score).invoke("Hi")
    assert (model.adaptations, kind_of_format(server.requests[-1])) == ({}, "json_schema")


class Branch(typing.TypedDict, total=False):
    """Part of a tree."""

    size: typing.Required[int]
    branches: list["Branch"] | None


def test_a_plain_typed_dict_is_a_schema_at_any_depth():
    def prune(trees: list[Branch]):
        """Cut them back."""

    tree = {"size": 1, "branches": [{"size": 2}]}
    model = llm.ScriptedModel([{"size": 1, "branches": [{}]}, tree])
    assert model.with_structured_output(Branch).invoke("Hi") == tree
    assert "branches.0.size" in model.prompts[1][-1].text
    parameters = model.bind_tools([prune]).bound_tools[0]["function"]["parameters"]
    assert parameters["$defs"]["Branch"]["required"] == ["size"]


@pytest.mark.parametrize(
    "rule", [{"dependentRequired": {"a": ["b"]}}, {"dependentSchemas": {"a": {"required": ["b"]}}}]
)
def test_a_property_may_demand_another(rule):
    model = llm.ScriptedModel([{"a": 1}, {"a": 1, "b": 2}, {}])
    answers = model.with_structured_output({"type": "object", **rule})
    assert [answers.invoke("Hi"), answers.invoke("Hi")] == [{"a": 1, "b": 2}, {}]


class Named(BaseModel):
    name: Annotated[str, Field(pattern=r"^\p{L}+$")] | None = None


class Meeting(BaseModel):
    host: Named | None


@pytest.mark.parametrize("schema", [Meeting, json_schema(Meeting)])
def test_a_pattern_may_use_what_pythons_regular_expressions_lack(schema):
    model = llm.ScriptedModel([{"host": {"name": "R2"}}, {"host": {"name": "Zoë"}}])
    assert "Zoë" in str(model.with_structured_output(schema).invoke("Hi"))


def test_a_schema_that_refers_to_itself_still_does_inside_its_wrapper(serve):
    nested = {"type": "array", "items": {"anyOf": [{"$ref": "#/$defs/leaf"}, {"$ref": "#"}]}}
    model, server = serve({"value": [1, [2]]})
    answer = model.with_structured_output({**nested, "$defs": {"leaf": {"type": "integer"}}})
    assert answer.invoke("Hi") == [1, [2]]
    sent = server.requests[0]["response_format"]["json_schema"]["schema"]
    choices = sent["properties"]["value"]["items"]["anyOf"]
    assert choices == [{"$ref": "#/$defs/leaf"}, {"$ref": "#/properties/value"}]
