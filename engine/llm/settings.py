"""What a user sets for a call: body fields such as `temperature`, and labels for its chunks."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..context import TAG_NOSTREAM, running_tags, warn_of_callbacks
from .errors import SetupError, check_number
from .schema import tool_definition
from .values import Json

OUTPUT_CAPS = ("max_tokens", "max_completion_tokens")
TUNING_FIELDS = {
    *("temperature", "top_p", "seed", "stop", "frequency_penalty", "presence_penalty"),
    *("logit_bias", "reasoning_effort", "tool_choice", "parallel_tool_calls"),
}
_KNOWN = {*TUNING_FIELDS, *OUTPUT_CAPS, "tools", "response_format", "user", "extra_body"}
CONFIG_KEYS = ("tags", "metadata", "callbacks")  # a model's constructor takes these too
_PRIVATE_TAGS = frozenset({TAG_NOSTREAM, "langsmith:nostream"})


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


@dataclass(frozen=True)
class Labels:
    """The tags and the metadata that go with a call's chunks in a graph's `messages` stream."""

    tags: tuple[str, ...] = ()
    metadata: Json = field(default_factory=dict)

    @property
    def is_private(self) -> bool:
        """Whether the call must be kept out of that stream."""
        return not _PRIVATE_TAGS.isdisjoint(self.tags)

    def for_stream(self) -> Json:
        """What a reader of that stream finds in each chunk's metadata, beside the node's own."""
        return {**self.metadata, "tags": list(self.tags)} if self.tags else self.metadata

    def adding(self, config: Any) -> "Labels":
        """These labels, and those of a config such as {"tags": ["draft"]}."""
        if not config or not isinstance(config, Mapping):
            return self
        warn_of_callbacks(config.get("callbacks"))
        tags = config.get("tags") or ()
        tags = dict.fromkeys([*self.tags, *([tags] if isinstance(tags, str) else tags)])
        return Labels(tuple(tags), {**self.metadata, **(config.get("metadata") or {})})

    def with_inherited_tags(self) -> "Labels":
        """These labels, with the tags of the node and of any LangChain chain that make the call."""
        langchain = sys.modules.get("langchain_core.runnables.config")
        chain = langchain and langchain.var_child_runnable_config.get()
        return self.adding({"tags": [*running_tags(), *((chain or {}).get("tags") or ())]})
