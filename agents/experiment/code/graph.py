"""The wiring of a code experiment. Every node but the last goes back to `guard`.

START → guard ┬ review    an edit waits for a person's approval
              ├ measure   run, check or confirm the pending versions, and judge them
              ├ tune      there is room, and a TUNE is under way
              ├ propose   there is room: ask the model for an idea
              └ conclude → END

A run always enters at START. All that is unfinished is in the state, so that also resumes it.
"""

from ....engine import END, START, StateGraph
from ..session import in_session
from . import nodes
from .campaign import CodeCampaign
from .session import CodeSession
from .state import CodeState

NODES = (nodes.review, nodes.measure, nodes.tune, nodes.propose, nodes.conclude)


def build_code_graph() -> StateGraph:
    # The guard ends a campaign, so the runtime's limit on steps must not.
    graph = StateGraph(CodeState, context_schema=CodeSession, recursion_limit=10**9)
    for node in (nodes.guard, *NODES):
        graph.add_node(node.__name__, in_session(node, CodeCampaign))
    graph.add_edge(START, "guard")
    graph.add_conditional_edges(
        "guard", in_session(after_guard, CodeCampaign), [n.__name__ for n in NODES]
    )
    for node in NODES:
        graph.add_edge(node.__name__, END if node is nodes.conclude else "guard")
    return graph


def after_guard(campaign: CodeCampaign, session: CodeSession) -> str:
    if not all(trial["approved"] for trial in campaign.unfinished):
        return "review"
    if any(trial["trial"] not in session.lab.pool for trial in campaign.unfinished):
        return "measure"  # so that no worker stands idle while the model thinks
    if nodes.has_room(campaign, session):
        return "tune" if campaign.state["tuning"] else "propose"
    return "conclude" if campaign.state["stop_reason"] and not campaign.pending else "measure"
