"""The experiment agent, which searches for the best settings. It stands on campaign/.

Read in this order:

    graph, nodes         the loop
    who_decides          who plans the next trial: a guard, a person, the model or the surrogate
    actions, guards      what can be decided, and what code refuses
    planning/            the built-in planner, and the model with its briefing and its tools
    view, session        what the nodes read
    run, bench           how `optimize`, and `ask` and `tell`, invoke the graph
    wording/, prediction what comes out
"""

from typing import TYPE_CHECKING, Any

from ...tools.lazy import find_export

if TYPE_CHECKING:
    from ..api import load_campaign, result_of
    from .session import Situation

__all__ = ["Situation", "load_campaign", "result_of"]


def __getattr__(name: str) -> Any:
    return find_export(__name__, name, ["session", ".api"])
