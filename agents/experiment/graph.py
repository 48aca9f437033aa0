"""The experiment agent's wiring. Every path that is drawn without an end goes back to `guard`.

START → guard ┬ receive, if a person has steered, told results or saved the spec → recover
              ├ summarize, if the model's summary is out of date
              ├ decide ┬ SEARCH               → search
              │        ├ USE_TOOL             → use_tool
              │        ├ FORMULATE_HYPOTHESIS → hypothesize
              │        ├ ANALYZE              → analyze
              │        ├ FINISH               → finish
              │        ├ not yet, if the model is down or news has come
              │        └ DESIGN_RUN           → design ┐
              ├ no room for another trial ───────── submit → collect → recover, on a failure
              └ conclude → END

A run always enters at START. All that is unfinished is in the state, so that also resumes it.
"""

from ...engine import END, START, StateGraph
from ..campaign.news import has_news, receive
from ..campaign.session import graph_of, in_session
from ..campaign.state import DESIGN_RUN, CampaignState
from . import nodes
from .actions import ACTIONS
from .session import Session
from .view import Campaign
from .who_decides import decide
from .wording.summary import summary_is_stale

NOT_YET = "not yet"  # in place of an action


def build_graph() -> StateGraph:
    acting = [action.node for action in ACTIONS.values()]
    deciding = [nodes.guard, receive, nodes.summarize, decide]
    running = [nodes.submit, nodes.collect, nodes.recover, nodes.conclude]
    graph = graph_of(CampaignState, Session, [*deciding, *acting, *running])
    node_of = {name: action.node.__name__ for name, action in ACTIONS.items()}

    graph.add_edge(START, "guard")
    graph.add_conditional_edges(
        "guard", in_session(after_guard), ["receive", "summarize", "decide", "submit", "conclude"]
    )
    graph.add_conditional_edges("decide", in_session(after_decide), {**node_of, NOT_YET: "guard"})
    graph.add_conditional_edges(node_of.pop(DESIGN_RUN), after_design, ["submit", "guard"])
    graph.add_edge("submit", "collect")
    for name in ("collect", "receive"):
        graph.add_conditional_edges(name, after_results, ["recover", "guard"])
    for name in (*node_of.values(), "recover", "summarize"):
        graph.add_edge(name, "guard")
    graph.add_edge("conclude", END)
    return graph


def after_guard(campaign: Campaign, session: Session) -> str:
    if has_news(campaign, session):
        return "receive"
    if not nodes.must_wait(campaign, session):
        return "summarize" if session.advisor and summary_is_stale(campaign) else "decide"
    if campaign.pending or not campaign.state["stop_reason"]:
        return "submit"
    return "conclude"


def after_decide(campaign: Campaign, session: Session) -> str:
    """The chosen action, unless the model is down or news came while it thought."""
    if campaign.state["decision"] is None or has_news(campaign, session):
        return NOT_YET
    return campaign.decision["action"]


def after_design(state: CampaignState) -> str:
    """Submit, unless a person has rejected every run and nothing is pending."""
    return "submit" if any(trial["status"] == "pending" for trial in state["trials"]) else "guard"


def after_results(state: CampaignState) -> str:
    return "recover" if state["failures"] else "guard"
