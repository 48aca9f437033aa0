"""What an agent can do."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .errors import InputError
    from .files import file_tools
    from .function_tool import (
        InjectedState,
        InjectedStore,
        InjectedToolCallId,
        Tool,
        ToolException,
        ToolRuntime,
        tool,
    )
    from .memory import Memory
    from .memory.tools import memory_tools
    from .tool_node import ToolNode, tools_condition
    from .web import WebLimits, web_tools

# Each name is imported on first use, so that an experiment's child process starts quickly.
_MODULES = {
    "InjectedState": "function_tool",
    "InjectedStore": "function_tool",
    "InjectedToolCallId": "function_tool",
    "InputError": "errors",
    "Memory": "memory",
    "Tool": "function_tool",
    "ToolException": "function_tool",
    "ToolNode": "tool_node",
    "ToolRuntime": "function_tool",
    "WebLimits": "web",
    "file_tools": "files",
    "memory_tools": "memory.tools",
    "tool": "function_tool",
    "tools_condition": "tool_node",
    "web_tools": "web",
}

__all__ = [
    "InjectedState",
    "InjectedStore",
    "InjectedToolCallId",
    "InputError",
    "Memory",
    "Tool",
    "ToolException",
    "ToolNode",
    "ToolRuntime",
    "WebLimits",
    "file_tools",
    "memory_tools",
    "tool",
    "tools_condition",
    "web_tools",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES[name]}", __name__), name)
