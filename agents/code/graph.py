"""The wiring of a code experiment. Every node but the last goes back to `guard`.

START → guard ┬ receive   a person has steered, or saved the spec
              ├ review    an edit waits for a person's approval
              ├ measure   build, check, run or confirm the pending versions, and judge them
              ├ tune      there is room, and a TUNE is under way
              ├ propose   there is room: ask the model for an idea
              └ conclude → END

A run always enters at START. All that is unfinished is in the state, so that also resumes it.
"""

from ...engine import END, START, StateGraph
from ..campaign.news import has_news, receive
from ..campaign.session import graph_of, in_session
from . import nodes
from .nodes import CodeSession
from .state import CodeState
from .view import CodeCampaign


def build_code_graph() -> StateGraph:
    steps = [receive, nodes.review, nodes.measure, nodes.tune, nodes.propose, nodes.conclude]
    graph = graph_of(CodeState, CodeSession, [nodes.guard, *steps])
    graph.add_edge(START, "guard")
    graph.add_conditional_edges("guard", in_session(after_guard), [n.__name__ for n in steps])
    for node in steps:
        graph.add_edge(node.__name__, END if node is nodes.conclude else "guard")
    return graph


def after_guard(campaign: CodeCampaign, session: CodeSession) -> str:
    if has_news(campaign, session):
        return "receive"
    if not all(trial["approved"] for trial in campaign.unfinished):
        return "review"
    if session.lab.due(campaign):
        return "measure"  # so that no worker stands idle while the model thinks
    if nodes.has_room(campaign, session):
        return "tune" if campaign.state["tuning"] else "propose"
    is_over = campaign.state["stop_reason"] or not session.model  # a `try` has no model
    return "conclude" if is_over and not campaign.pending else "measure"
