"""Campaigns for someone else's assistant: what it may do, and the MCP server that offers it."""
