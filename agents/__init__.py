"""Agents: graphs built from the runtime and the tools."""

from typing import TYPE_CHECKING

from ..engine.lazy import lazy_exports

if TYPE_CHECKING:
    from .api import (
        ask as ask,
        optimize as optimize,
        predict as predict,
        steer as steer,
        tell as tell,
    )
    from .react import (
        AgentState as AgentState,
        ProviderStrategy as ProviderStrategy,
        ToolStrategy as ToolStrategy,
        create_agent as create_agent,
        create_react_agent as create_react_agent,
        react_graph as react_graph,
    )
    from .ready.coder import create_code_agent as create_code_agent
    from .ready.repo import create_repo_agent as create_repo_agent
    from .ready.research import create_research_agent as create_research_agent
else:
    __all__, __getattr__, __dir__ = lazy_exports(
        __name__,
        {
            ".api": "ask optimize predict steer tell",
            ".react": (
                "AgentState ProviderStrategy ToolStrategy create_agent create_react_agent "
                "react_graph"
            ),
            ".ready.coder": "create_code_agent",
            ".ready.repo": "create_repo_agent",
            ".ready.research": "create_research_agent",
        },
    )
