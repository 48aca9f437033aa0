"""Offer the campaign tools over MCP, through the official SDK."""

import inspect
import threading
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

from ....engine import JournalError, ThreadBusyError
from ....tools.errors import InputError
from .campaign_tools import CampaignTools

INSTRUCTIONS = (
    "Finds the best settings of an expensive experiment in few trials. `create` a campaign. Then "
    "repeat: `ask` for settings, run them or have the user run them, and `tell` the results. "
    "Tell only what was measured."
)


def build_server(folder: Path) -> MCPServer:
    server = MCPServer("steploop", instructions=INSTRUCTIONS, log_level="WARNING")
    tools, lock = CampaignTools(folder), threading.Lock()
    for tool in (tools.create, tools.ask, tools.tell, tools.status, tools.predict, tools.report):
        hints = ToolAnnotations(read_only_hint=tool in (tools.status, tools.predict))
        server.add_tool(_served(tool, lock), description=inspect.getdoc(tool), annotations=hints)
    return server


def _served(tool: Callable[..., Any], lock: threading.Lock) -> Callable[..., Any]:
    """A tool whose refusals reach the assistant: the SDK hides the text of any other error."""

    @wraps(tool)
    def served(**arguments: Any) -> Any:
        try:
            with lock:  # a client may send calls together, and a campaign takes one at a time
                return tool(**arguments)
        except (InputError, JournalError, ThreadBusyError, OSError) as error:
            raise ToolError(str(error)) from None

    return served
