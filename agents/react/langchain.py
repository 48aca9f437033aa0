"""LangChain's `create_agent`: the ReAct agent under that function's names and defaults."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from ...engine import CompiledStateGraph
from ...engine.llm import ChatModel, init_chat_model
from ...engine.llm.providers import PROVIDERS
from ...engine.llm.signature import ToolArgumentError
from ...tools import ToolNode
from ...tools.errors import InputError
from ...tools.function_tool import RemoteToolError
from .graph import create_react_agent

# What the model can put right, or should hear of. Our own tools refuse a call with an InputError.
_TOLD_TO_THE_MODEL = (ToolArgumentError, InputError, RemoteToolError)


@dataclass
class ToolStrategy:
    """LangChain's wrapper for a `response_format`. Only its schema is used."""

    schema: Any
    _: KW_ONLY
    tool_message_content: str | None = None
    handle_errors: Any = True


@dataclass
class ProviderStrategy:
    """As ToolStrategy: the client finds out by itself how a server takes a schema."""

    schema: Any
    _: KW_ONLY
    strict: bool | None = None


def create_agent(
    model: Any,
    tools: Sequence[Any] | ToolNode | None = None,
    *,
    system_prompt: Any = None,
    middleware: Sequence[Any] = (),
    response_format: Any = None,
    context_tokens: int | None = None,
    **options: Any,
) -> CompiledStateGraph:
    """An agent with the nodes "model" and "tools". `options` are those of `create_react_agent`.

    As in LangChain, it sends the whole history and only your tools, counts no turns, and lets a
    tool's exception through. Give `context_tokens` to bound its requests.
    """
    from pydantic import ValidationError  # to LangChain, bad arguments wherever a tool raises it

    if middleware:
        raise InputError(
            "Middleware is not supported. Use approve, summarize, max_turns, pre_model_hook, "
            "post_model_hook or a function as the model instead."
        )
    if isinstance(model, str) and model.partition(":")[0] in PROVIDERS:
        model = init_chat_model(model)
    elif isinstance(model, ChatModel):
        model = model.bind_tools([])  # LangChain binds afresh, so no earlier tool_choice stays
    is_langchains = type(response_format).__module__.startswith("langchain")
    if is_langchains or isinstance(response_format, ToolStrategy | ProviderStrategy):
        response_format = response_format.schema
    defaults: dict[str, Any] = {
        "prompt": system_prompt,
        "max_turns": None,
        "handle_tool_errors": (*_TOLD_TO_THE_MODEL, ValidationError),
        "model_node": "model",
        "own_tools": context_tokens is not None,
        "share_own_keys": False,
        "return_direct": "all",
    }
    return create_react_agent(
        model,
        tools or (),
        response_format=response_format,
        context_tokens=context_tokens,
        **(defaults | options),
    )
