"""A tool-using agent with guards, approval and a context of bounded size."""

from .approval import review
from .graph import create_react_agent, react_graph
from .langchain import ProviderStrategy, ToolStrategy, create_agent
from .state import AgentState

__all__ = [
    "AgentState",
    "ProviderStrategy",
    "ToolStrategy",
    "create_agent",
    "create_react_agent",
    "react_graph",
    "review",
]
