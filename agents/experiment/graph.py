"""The experiment agent's wiring. Every path that is drawn without an end goes back to `guard`.

START → guard ┬ decide ┬ SEARCH               → search
              │        ├ FORMULATE_HYPOTHESIS → hypothesize
              │        ├ ANALYZE              → analyze
              │        ├ FINISH               → finish
              │        └ DESIGN_RUN           → design ┐
              ├ no room for another trial ───────── submit → collect → recover, on a failure
              ├ summarize, when due
              └ conclude → END

A run always enters at START. All that is unfinished is in the state, so that also resumes it.
"""

from collections.abc import Callable
from typing import Any

from ...engine import END, START, Runtime, StateGraph
from . import nodes
from .campaign import Campaign
from .session import Session
from .state import CampaignState
from .wording.summary import summary_due

ACTIONS = {
    "SEARCH": "search",
    "FORMULATE_HYPOTHESIS": "hypothesize",
    "ANALYZE": "analyze",
    "DESIGN_RUN": "design",
    "FINISH": "finish",
}
NODES = (
    *(nodes.guard, nodes.decide),
    *(nodes.search, nodes.hypothesize, nodes.analyze, nodes.design, nodes.finish),
    *(nodes.submit, nodes.collect, nodes.recover),
    *(nodes.summarize, nodes.conclude),
)


def build_graph() -> StateGraph:
    # The guards end a campaign, so the runtime's limit on steps must not.
    graph = StateGraph(CampaignState, context_schema=Session, recursion_limit=10**9)
    for node in NODES:
        graph.add_node(node.__name__, _in_session(node))

    graph.add_edge(START, "guard")
    graph.add_conditional_edges(
        "guard", _in_session(after_guard), ["summarize", "decide", "submit", "conclude"]
    )
    graph.add_conditional_edges("decide", chosen_action, ACTIONS)
    graph.add_conditional_edges("design", after_design, ["submit", "guard"])
    graph.add_edge("submit", "collect")
    graph.add_conditional_edges("collect", after_collect, ["recover", "guard"])
    for name in ("search", "hypothesize", "analyze", "finish", "recover", "summarize"):
        graph.add_edge(name, "guard")
    graph.add_edge("conclude", END)
    return graph


def after_guard(campaign: Campaign, session: Session) -> str:
    if summary_due(campaign):
        return "summarize"
    if not nodes.must_wait(campaign, session):
        return "decide"
    if campaign.pending or session.expects_results or not campaign.state["stop_reason"]:
        return "submit"
    return "conclude"


def chosen_action(state: CampaignState) -> str:
    assert state["decision"]
    return state["decision"]["action"]


def after_design(state: CampaignState) -> str:
    return "submit" if "trial" in state["steps"][-1] else "guard"  # or a person rejected it


def after_collect(state: CampaignState) -> str:
    return "recover" if state["failures"] else "guard"


def _in_session(function: Callable[[Campaign, Session], Any]) -> Callable[..., Any]:
    """Call a node or a router with the campaign and the session, not the bare state."""

    def adapted(state: CampaignState, runtime: Runtime[Session]) -> Any:
        return function(Campaign(runtime.context.spec, state), runtime.context)

    adapted.__name__ = function.__name__
    return adapted
