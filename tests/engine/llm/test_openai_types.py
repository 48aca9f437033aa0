"""Requests in both wire formats fit the types that the `openai` package declares for them.

pydantic would let unknown keys pass and leave lists unread, so the types are walked here.
"""

from collections.abc import Iterable, Mapping
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Literal, Required, Union, get_args, get_origin, get_type_hints

import pytest
from pydantic import BaseModel, Field

from steploop.engine import HumanMessage, SystemMessage, ToolMessage, llm
from support.endpoint import Endpoint, Reply, call

pytest.importorskip("openai")
from openai.types import EmbeddingCreateParams
from openai.types.chat.completion_create_params import CompletionCreateParams
from openai.types.responses.response_create_params import ResponseCreateParams

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}
FILE = {"type": "file", "base64": "AA==", "mime_type": "application/pdf", "filename": "a.pdf"}


@cache
def fields_of(typed_dict):
    return get_type_hints(typed_dict, include_extras=True)


def fits(value, hint):
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Required, Annotated):
        return fits(value, arguments[0])
    if origin in (Union, UnionType):
        return any(fits(value, option) for option in arguments)
    if origin is Literal:
        return any(type(value) is type(option) and value == option for option in arguments)
    if hasattr(hint, "__required_keys__"):
        fields = fields_of(hint)
        required = {key for key in fields if get_origin(fields[key]) is Required}
        has_its_keys = isinstance(value, dict) and required <= value.keys() <= fields.keys()
        return has_its_keys and all(fits(value[key], fields[key]) for key in value)
    if origin and issubclass(origin, Mapping):
        return isinstance(value, dict) and all(fits(item, arguments[1]) for item in value.values())
    if origin:
        assert hasattr(origin, "__iter__") or issubclass(origin, Iterable), hint
        return isinstance(value, list) and all(fits(item, arguments[0]) for item in value)
    return isinstance(value, {float: int | float, None: NoneType}.get(hint, hint))


class Plan(BaseModel):
    steps: list[str] = Field(description="What to do")


def look(place: str, far: bool = False):
    """Look somewhere."""


def every_kind_of_request(model):
    tools = [look, {"name": "查询"}]
    reply = model.bind_tools(tools).invoke("Hi")
    history = [
        SystemMessage("Be brief."),
        HumanMessage(["See", IMAGE, FILE], name="ada"),
        reply,
        ToolMessage([{"type": "text", "text": "A plot"}, IMAGE], tool_call_id="1"),
        ToolMessage([{"type": "text", "text": "Words"}], tool_call_id="2"),
        ToolMessage([IMAGE], tool_call_id="trimmed away"),
        ("assistant", "So."),
        ("user", "Go on."),
    ]
    settings = {"temperature": 0, "top_p": 0.5, "seed": 1, "stop": ["x"], "user": "u"}
    model.invoke(history, max_tokens=20, reasoning_effort="low", **settings)
    list(model.bind(max_completion_tokens=20).stream(history))
    for choice in ("auto", "none", "any", "look"):
        model.bind_tools(tools, tool_choice=choice, parallel_tool_calls=False).invoke(history)
    model.bind_tools([look], strict=True).invoke("Hi")
    for method in ("json_schema", "json_mode", "function_calling", "prompt"):
        model.with_structured_output(Plan, method=method).invoke("Plan.")


def script(body):
    if "Plan." in str(body):
        return Reply("", [call("Plan", {"steps": []})]) if "tools" in body else {"steps": []}
    calls = [call("look", {"place": "up"}, "1"), call("look", "{broken", "2")]
    thoughts = {"reasoning": "hm", "phase": "commentary"} if "input" in body else {}
    return Reply("Looking.", calls, extra=thoughts)


@pytest.mark.parametrize(
    "responses, declared", [(False, CompletionCreateParams), (True, ResponseCreateParams)]
)
def test_every_kind_of_request_fits(serve, responses, declared):
    model, server = serve(script, use_responses_api=responses)
    every_kind_of_request(model)
    assert len(server.requests) == 12
    assert [body for body in server.requests if not fits(body, declared)] == []


def test_a_request_for_embeddings_fits():
    with Endpoint() as server:
        llm.Embeddings("e", server.url, dimensions=64).embed_query("Hi")
    assert fits(server.embedding_requests[0], EmbeddingCreateParams)


@pytest.mark.parametrize(
    "turn",
    [
        {"role": "tool", "tool_call_id": "1", "content": [IMAGE]},
        {"role": "tool", "content": "no id"},
        {"role": "user", "content": "Hi", "private": 1},
    ],
)
def test_the_check_can_fail(turn):
    assert not fits({"model": "m", "messages": [turn]}, CompletionCreateParams)
