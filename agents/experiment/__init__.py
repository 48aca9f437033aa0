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

from typing import TYPE_CHECKING

from ...engine.lazy import lazy_exports

if TYPE_CHECKING:
    from ..api import load_campaign as load_campaign, result_of as result_of
    from .session import Situation as Situation
else:
    __all__, __getattr__, __dir__ = lazy_exports(
        __name__,
        {
            "..api": "load_campaign result_of",
            ".session": "Situation",
        },
    )
