"""Agents: graphs built from the runtime and the tools."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .coder import create_code_agent
    from .experiment import ask, optimize, tell
    from .react import AgentState, create_react_agent, react_graph
    from .repo import create_repo_agent
    from .research import create_research_agent

# Each name is imported on first use, so that `steploop --help` loads none of them.
_MODULES = {
    "AgentState": "react",
    "ask": "experiment",
    "create_code_agent": "coder",
    "create_react_agent": "react",
    "create_repo_agent": "repo",
    "create_research_agent": "research",
    "optimize": "experiment",
    "react_graph": "react",
    "tell": "experiment",
}

__all__ = [
    "AgentState",
    "ask",
    "create_code_agent",
    "create_react_agent",
    "create_repo_agent",
    "create_research_agent",
    "optimize",
    "react_graph",
    "tell",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
