"""A tool-using agent with guards, approval and a context of bounded size.

Read graph.py, then its two nodes, turn.py and tool_step.py. context.py cuts a request to size.
"""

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
]
