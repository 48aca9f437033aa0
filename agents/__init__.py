"""Agents: graphs built from the runtime and the tools."""

from typing import TYPE_CHECKING, Any

from ..tools.lazy import find_export

if TYPE_CHECKING:
    from .api import ask, optimize, predict, steer, tell
    from .react import (
        AgentState,
        ProviderStrategy,
        ToolStrategy,
        create_agent,
        create_react_agent,
        react_graph,
    )
    from .ready.coder import create_code_agent
    from .ready.repo import create_repo_agent
    from .ready.research import create_research_agent

__all__ = [
    "AgentState",
    "ProviderStrategy",
    "ToolStrategy",
    "ask",
    "create_agent",
    "create_code_agent",
    "create_react_agent",
    "create_repo_agent",
    "create_research_agent",
    "optimize",
    "predict",
    "react_graph",
    "steer",
    "tell",
]


def __getattr__(name: str) -> Any:
    modules = ["api", "react", "ready.repo", "ready.research", "ready.coder"]
    return find_export(__name__, name, modules)


def __dir__() -> list[str]:
    return __all__
