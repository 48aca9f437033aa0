"""The actions that a planner chooses from. The graph, the prompt and the reply's schema are all
made from this one table, so a new action is a new entry and its node.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from . import guards, nodes
from .campaign import Campaign
from .design import design
from .planning import reading
from .planning.evidence import shows_analysis
from .planning.planner import Situation
from .session import Session
from .state import ANALYZE, DESIGN_RUN, FINISH, FORMULATE_HYPOTHESIS, SEARCH, USE_TOOL, Update

# A server that applies the limit keeps a weak model from writing for ever. We do not insist on it.
TEXT = {"type": "string", "maxLength": 300}
OBJECT = {"type": "object"}
ONE_RUN = {"candidate": {"type": "integer"}, "params": OBJECT}


@dataclass(frozen=True)
class Action:
    """One thing that a planner can decide to do."""

    node: Callable[[Campaign, Session], Update]  # carries it out
    line: str  # what the prompt says of it
    fields: Mapping[str, Any] = field(default_factory=dict)  # what it adds to the reply's schema
    read: Callable[[reading.Reply, Situation], reading.Fields] = reading.read_nothing
    useful: Callable[[Situation], bool] = lambda situation: True  # whether to offer it now
    idle: bool = True  # it runs no trial and ends nothing, so only a few may come in a row


def _has_more_to_search(situation: Situation) -> bool:
    spec = situation.campaign.spec
    return bool(spec.memory or (spec.notes and not situation.notes))


def _has_more_to_analyze(situation: Situation) -> bool:
    campaign = situation.campaign
    return bool(campaign.effects) and not shows_analysis(campaign)


ACTIONS = {
    DESIGN_RUN: Action(
        design,
        "candidate number, or your own params",
        {**ONE_RUN, "runs": {"type": "array", "items": {**OBJECT, "properties": ONE_RUN}}},
        reading.read_runs,
        idle=False,
    ),
    SEARCH: Action(
        nodes.search,
        "query for the user's notes and earlier campaigns",
        {"query": TEXT},
        reading.read_query,
        useful=_has_more_to_search,
    ),
    USE_TOOL: Action(
        nodes.use_tool,
        "tool (its name), args",
        {"tool": {"type": "string"}, "args": OBJECT},
        reading.read_tool_call,
        useful=lambda situation: bool(situation.tools),
    ),
    FORMULATE_HYPOTHESIS: Action(
        nodes.hypothesize,
        "hypothesis, any params to tilt candidates to",
        {"hypothesis": TEXT, "params": OBJECT},
        reading.read_hypothesis,
    ),
    ANALYZE: Action(
        nodes.analyze,
        "fit the effects",
        useful=_has_more_to_analyze,
    ),
    FINISH: Action(
        nodes.finish,
        "if little is left to gain",
        read=reading.read_finish,
        useful=lambda situation: guards.may_ask_to_finish(situation.campaign),
        idle=False,
    ),
}


def offered(situation: Situation) -> dict[str, Action]:
    """The actions that are worth taking now, and that the guard on idle actions allows."""
    busy = guards.must_experiment(situation.campaign)
    return {
        name: action
        for name, action in ACTIONS.items()
        if action.useful(situation) and not (busy and action.idle)
    }
