"""What an agent can do."""

from typing import TYPE_CHECKING, Any

from .lazy import find_export

if TYPE_CHECKING:
    from ..engine.injection import (
        InjectedState,
        InjectedStore,
        InjectedToolArg,
        InjectedToolCallId,
        ToolRuntime,
    )
    from .errors import InputError
    from .files import file_tools
    from .function_tool import Tool, ToolException, tool
    from .mcp import mcp_tools
    from .memory import Memory
    from .memory.tools import memory_tools
    from .tool_node import ToolNode, tools_condition
    from .web import WebLimits, web_tools

__all__ = [
    "InjectedState",
    "InjectedStore",
    "InjectedToolArg",
    "InjectedToolCallId",
    "InputError",
    "Memory",
    "Tool",
    "ToolException",
    "ToolNode",
    "ToolRuntime",
    "WebLimits",
    "file_tools",
    "mcp_tools",
    "memory_tools",
    "tool",
    "tools_condition",
    "web_tools",
]


def __getattr__(name: str) -> Any:
    modules = [
        "errors",
        ".engine.injection",
        "function_tool",
        "tool_node",
        "files",
        "memory",
        "memory.tools",
        "mcp",
        "web",
    ]
    return find_export(__name__, name, modules)


def __dir__() -> list[str]:
    return __all__
