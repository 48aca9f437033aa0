"""Agents: graphs built from the runtime and the tools."""
