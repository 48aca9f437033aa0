"""The body fields that a user sets, such as `temperature` and `tools`, checked and merged."""

from collections.abc import Mapping
from typing import Any

from .errors import SetupError, check_number
from .schema import tool_definition
from .values import Json

OUTPUT_CAPS = ("max_tokens", "max_completion_tokens")
_KNOWN = {
    *("temperature", "top_p", "seed", "stop", "frequency_penalty", "presence_penalty"),
    *("logit_bias", "reasoning_effort", "response_format", "user", *OUTPUT_CAPS),
    *("tools", "tool_choice", "parallel_tool_calls", "extra_body"),
}


def merge_params(base: Json, params: Mapping[str, Any]) -> Json:
    """`base` with the body fields in `params` laid over it. None unsets a field."""
    if unknown := sorted(params.keys() - _KNOWN):
        advice = "Other body fields go in extra_body, and headers in default_headers."
        raise SetupError(f"Unknown setting {unknown[0]!r}", advice)
    for cap in OUTPUT_CAPS:
        if params.get(cap) is not None:
            check_number(cap, params[cap], least=1)
    new = {**params, **(params.get("extra_body") or {}), "extra_body": None}
    if params.get("tools"):
        new["tools"] = [tool_definition(tool) for tool in params["tools"]]
    if choice := params.get("tool_choice"):
        new["tool_choice"] = _tool_choice(choice, new.get("tools") or base.get("tools") or [])
    if any(new.get(cap) for cap in OUTPUT_CAPS):
        base = {key: value for key, value in base.items() if key not in OUTPUT_CAPS}
    return {key: value for key, value in {**base, **new}.items() if value not in (None, [])}


def tool_names(tools: list[Json]) -> list[str]:
    return [tool["function"]["name"] for tool in tools if "function" in tool]


def _tool_choice(choice: Any, tools: list[Json]) -> Any:
    if choice in (True, "any"):
        return "required"
    if choice in ("auto", "none", "required") or isinstance(choice, dict):
        return choice
    if choice not in tool_names(tools):
        raise SetupError(f"tool_choice is {choice!r}", f"Name one of {tool_names(tools)}.")
    return {"type": "function", "function": {"name": choice}}
