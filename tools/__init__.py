"""What an agent can do."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .errors import InputError
    from .function_tool import InjectedState, InjectedToolCallId, Tool, tool
    from .tool_node import ToolNode, tools_condition

# Each name is imported on first use, so that an experiment's child process starts quickly.
_MODULES = {
    "InjectedState": "function_tool",
    "InjectedToolCallId": "function_tool",
    "InputError": "errors",
    "Tool": "function_tool",
    "ToolNode": "tool_node",
    "tool": "function_tool",
    "tools_condition": "tool_node",
}

__all__ = [
    "InjectedState",
    "InjectedToolCallId",
    "InputError",
    "Tool",
    "ToolNode",
    "tool",
    "tools_condition",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES[name]}", __name__), name)
