"""LangChain's tools as ours, for programs that move over a piece at a time.

Nothing here imports LangChain. We validate and inject the arguments, as for any tool, and
LangChain's own `invoke` then runs the tool.
"""

from functools import partial
from typing import Any

from ..engine import Command, RunnableConfig, Send
from ..engine.llm.signature import is_langchain_tool, langchain_schema
from ..engine.messages import to_message
from .function_tool import Tool


def as_tool(source: Any) -> Tool:
    """A Tool from a function, one of LangChain's tools, or a Tool."""
    if isinstance(source, Tool):
        return source
    return _from_langchain(source) if is_langchain_tool(source) else Tool(source)


def _from_langchain(original: Any) -> Tool:
    def call(langchain_config: RunnableConfig, **arguments: Any) -> Any:
        return _as_ours(_raw_copy(original, arguments).invoke(arguments, langchain_config))

    async def acall(langchain_config: RunnableConfig, **arguments: Any) -> Any:
        return _as_ours(await _raw_copy(original, arguments).ainvoke(arguments, langchain_config))

    only_async = getattr(original, "func", True) is None
    tool = Tool(
        acall if only_async else call,
        original.name,
        original.description or original.name,
        langchain_schema(original),
        original.response_format,
        original.return_direct,
        coroutine=acall,
    )
    tool.handle_tool_error = original.handle_tool_error
    tool.handle_validation_error = original.handle_validation_error
    return tool


def _raw_copy(original: Any, arguments: dict[str, Any]) -> Any:
    """A copy of the tool that validates nothing again, and gives results and errors as they are."""
    changes = {"args_schema": {}, "response_format": "content", "handle_tool_error": False}
    if "config" in arguments:  # LangChain would put its own config in that argument's place
        for name in ("func", "coroutine"):
            if function := getattr(original, name, None):
                changes[name] = partial(function, config=arguments["config"])
    return original.model_copy(update=changes)


def _as_ours(value: Any) -> Any:
    """LangGraph's Command and Send, and LangChain's messages, as ours. Anything else as it is."""
    kind = type(value)
    if kind in (list, tuple):
        return kind(map(_as_ours, value))
    if kind is dict:
        return {key: _as_ours(item) for key, item in value.items()}
    if kind.__module__.startswith("langchain_core.messages"):
        return to_message(value)
    if kind.__module__.startswith("langgraph") and kind.__name__ == "Send":
        return Send(value.node, value.arg)
    if kind.__module__.startswith("langgraph") and kind.__name__ == "Command":
        return Command(graph=value.graph, update=_as_ours(value.update), goto=_as_ours(value.goto))
    return value
