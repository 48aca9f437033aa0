"""What an agent can do."""

from typing import TYPE_CHECKING

from ..engine.lazy import lazy_exports

if TYPE_CHECKING:
    from ..engine.injection import (
        InjectedState as InjectedState,
        InjectedStore as InjectedStore,
        InjectedToolArg as InjectedToolArg,
        InjectedToolCallId as InjectedToolCallId,
        ToolRuntime as ToolRuntime,
    )
    from .errors import InputError as InputError
    from .files import file_tools as file_tools
    from .function_tool import Tool as Tool, ToolException as ToolException, tool as tool
    from .mcp import mcp_tools as mcp_tools
    from .memory import Memory as Memory
    from .memory.tools import memory_tools as memory_tools
    from .tool_node import ToolNode as ToolNode, tools_condition as tools_condition
    from .web import WebLimits as WebLimits, web_tools as web_tools
else:
    __all__, __getattr__, __dir__ = lazy_exports(
        __name__,
        {
            "..engine.injection": (
                "InjectedState InjectedStore InjectedToolArg InjectedToolCallId ToolRuntime"
            ),
            ".errors": "InputError",
            ".files": "file_tools",
            ".function_tool": "Tool ToolException tool",
            ".mcp": "mcp_tools",
            ".memory": "Memory",
            ".memory.tools": "memory_tools",
            ".tool_node": "ToolNode tools_condition",
            ".web": "WebLimits web_tools",
        },
    )
