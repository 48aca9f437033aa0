"""The tools of an MCP server, as ours. Connecting needs the extra `mcp`."""

from .tools import mcp_tools

__all__ = ["mcp_tools"]
