"""The tools of an MCP server, as ours. Connecting needs the extra `mcp`."""

from .tools import McpTools, mcp_tools

__all__ = ["McpTools", "mcp_tools"]
