"""The experiment agent, which searches for the best settings. It stands on campaign/.

A *trial* is one run of the experiment. The *surrogate* (tools/search) is fitted to the results so
far, and proposes *candidates* for the next. "The model" is always the language model. A *planner*
chooses the next action: either the built-in one, or the *advisor*, which asks the model.

One turn: `guard` checks the stop rules, and `decide` finds who plans. The advisor briefs the model
and checks its reply. `design` records the trial as pending, `submit` hands it to a *lab*
(campaign/labs), and `collect` waits for its result and records it. The lab runs it with a *runner*
(tools/experiments/runners.py). docs/build-the-agent.md follows a turn file by file.

A node takes a `Campaign`, which is a read-only view of the state (campaign/state.py), and a
`Session`, which holds what is never saved. `in_session` (campaign/session.py) passes them in.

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
