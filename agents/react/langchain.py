"""LangChain's `create_agent`: the ReAct agent under that function's names and defaults."""

from collections.abc import Sequence
from typing import Any

from ...engine import CompiledStateGraph
from ...engine.llm.providers import PROVIDERS, init_chat_model
from ...tools import ToolNode
from ...tools.errors import InputError
from .graph import create_react_agent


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

    As in LangChain, it sends the whole history and only your tools. Give `context_tokens` to
    bound its requests.
    """
    if middleware:
        raise InputError(
            "Middleware is not supported. Use approve, summarize, max_turns, pre_model_hook, "
            "post_model_hook or a function as the model instead."
        )
    if isinstance(model, str) and model.partition(":")[0] in PROVIDERS:
        model = init_chat_model(model)
    if type(response_format).__module__.startswith("langchain"):  # a strategy around the schema
        response_format = response_format.schema
    defaults = {
        "prompt": system_prompt,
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
