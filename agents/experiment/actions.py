"""The actions that a planner chooses from, and how each is read from a model's reply.

The graph, the prompt and the reply's schema are all made from the table at the end, so a new action
is a new entry and its node. A reader returns the keys that its action adds to the decision. It
raises InputError if the reply is unusable, and the model is then told why and asked again.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ...tools.errors import InputError
from ...tools.search import Params
from ..campaign.phrases import assignments, shorten
from ..campaign.state import (
    ANALYZE,
    DESIGN_RUN,
    FINISH,
    FORMULATE_HYPOTHESIS,
    SEARCH,
    USE_TOOL,
    PlannedRun,
    Update,
)
from . import guards, nodes
from .planning.evidence import shows_analysis
from .session import Session, Situation
from .view import Campaign

MAX_TEXT = 500  # characters of a reason, query, hypothesis or note that are kept
MAX_ARGUMENTS = 4000  # characters of a tool's arguments, as JSON

Reply = Mapping[str, Any]
Fields = dict[str, Any]

# A server that applies the limit keeps a weak model from writing for ever. We do not insist on it.
TEXT = {"type": "string", "maxLength": 300}
OBJECT = {"type": "object"}
ONE_RUN = {"candidate": {"type": "integer"}, "params": OBJECT}


class Refused(Exception):
    """A sound reply that a guard does not allow. Asking again would only spend tokens."""


def read_runs(reply: Reply, situation: Situation) -> Fields:
    """The usable runs of a reply. If some are not usable, the rest of the batch is asked for."""
    entries = reply.get("runs") or [reply]
    if not isinstance(entries, list) or not all(isinstance(each, dict) for each in entries):
        raise InputError("runs must be a list of objects, each with params or a candidate")
    runs: list[PlannedRun] = []
    problems: list[InputError | Refused] = []
    for entry in entries[: situation.wanted]:
        try:
            runs.append(_read_run(entry, situation, runs))
        except (InputError, Refused) as problem:
            problems.append(problem)
    if not runs:
        raise problems[0]
    fields: Fields = {"runs": runs}
    first_choices = [candidate.params for candidate in situation.candidates[: situation.wanted]]
    if problems:
        fields["note"] = f"{len(problems)} of the runs left out: {shorten(str(problems[0]), 300)}"
    elif all(run["params"] in first_choices for run in runs):
        fields["agreed"] = True
    return fields


def read_query(reply: Reply, situation: Situation) -> Fields:
    if not (query := text_of(reply, "query")):
        raise InputError(f"{SEARCH} needs a query")
    return {"query": query}


def read_hypothesis(reply: Reply, situation: Situation) -> Fields:
    """A hypothesis and its settings, which may be only some, and may lie beyond the bounds."""
    if not (hypothesis := text_of(reply, "hypothesis") or text_of(reply, "reason")):
        raise InputError("give a hypothesis")
    parameters, named = situation.campaign.spec.space.parameters, _params_of(reply, situation)
    if unknown := named.keys() - parameters.keys():
        raise InputError(f"{min(unknown)!r} is not a parameter")
    favoured = {name: parameters[name].read(value) for name, value in named.items()}
    return {"hypothesis": hypothesis, "params": favoured}


def read_tool_call(reply: Reply, situation: Situation) -> Fields:
    name, args = text_of(reply, "tool"), reply.get("args") or {}
    if not name and len(situation.tools) == 1:  # small models often leave the name out
        (name,) = situation.tools
    if name not in situation.tools:
        raise InputError(
            f"there is no tool {name!r}; tools: {', '.join(situation.tools) or 'none'}"
        )
    try:
        args = json.loads(args) if isinstance(args, str) else args
        size = len(json.dumps(args, allow_nan=False, ensure_ascii=False).encode())
    except (ValueError, RecursionError) as error:
        raise InputError(f"args is not valid JSON: {error}") from None
    if not isinstance(args, dict) or size > MAX_ARGUMENTS:
        raise InputError(f"args must be a JSON object of at most {MAX_ARGUMENTS} characters")
    return {"tool": name, "args": args}


def read_finish(reply: Reply, situation: Situation) -> Fields:
    if objection := guards.finish_objection(situation.campaign):
        raise Refused(f"{FINISH} was refused, as {objection}")
    return {}


def text_of(reply: Reply, key: str) -> str:
    """A field that holds text, on one line and cut to size. It is empty if it is not there."""
    text = reply.get(key)
    return "" if text is None else shorten(str(text), MAX_TEXT)


def _read_run(entry: Reply, situation: Situation, planned: list[PlannedRun]) -> PlannedRun:
    """One run: the model's own settings if it gives any, and otherwise a candidate."""
    if proposal := _params_of(entry, situation):
        if sum(run["source"] == "model" for run in planned) >= situation.own_allowed:
            raise Refused("it was the surrogate's turn")
        run = PlannedRun(params=guards.check_proposal(situation.campaign, proposal), source="model")
    else:
        numbered = {str(n): each for n, each in enumerate(situation.candidates, 1)}
        chosen = numbered.get(text_of(entry, "candidate").removesuffix(".0"))
        if chosen is None:
            raise InputError(f"{DESIGN_RUN} needs params, or a candidate from 1 to {len(numbered)}")
        run = PlannedRun(params=chosen.params, source=chosen.source)
    if any(run["params"] == other["params"] for other in planned):
        raise InputError("two of the runs have the same settings")
    campaign, batch = situation.campaign, [*situation.batch, *(each["params"] for each in planned)]
    if not campaign.fits(run["params"], batch):
        raise InputError(f"all of this batch must have {assignments(campaign.shared_by(batch))}")
    return run


def _params_of(entry: Reply, situation: Situation) -> Params:
    """The settings that a reply names. A null names none, unless None is one of the levels."""
    params = entry.get("params") or {}
    if not isinstance(params, dict):
        raise InputError("params must be an object, with a value under each parameter's name")
    space = situation.campaign.spec.space
    given = {name: value for name, value in params.items() if value is not None}
    nulls = [name for name in params.keys() - given.keys() if name in space.parameters]
    return given and given | {name: None for name in nulls if space.allows(name, None)}


@dataclass(frozen=True)
class Action:
    """One thing that a planner can decide to do."""

    node: Callable[[Campaign, Session], Update]  # carries it out
    line: str  # what the prompt says of it
    fields: Mapping[str, Any] = field(default_factory=dict)  # what it adds to the reply's schema
    read: Callable[[Reply, Situation], Fields] = lambda reply, situation: {}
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
        nodes.design,
        "candidate number, or your own params",
        {**ONE_RUN, "runs": {"type": "array", "items": {**OBJECT, "properties": ONE_RUN}}},
        read_runs,
        idle=False,
    ),
    SEARCH: Action(
        nodes.search,
        "query for the user's notes and earlier campaigns",
        {"query": TEXT},
        read_query,
        useful=_has_more_to_search,
    ),
    USE_TOOL: Action(
        nodes.use_tool,
        "tool (its name), args",
        {"tool": {"type": "string"}, "args": OBJECT},
        read_tool_call,
        useful=lambda situation: bool(situation.tools),
    ),
    FORMULATE_HYPOTHESIS: Action(
        nodes.hypothesize,
        "hypothesis, any params to tilt candidates to",
        {"hypothesis": TEXT, "params": OBJECT},
        read_hypothesis,
    ),
    ANALYZE: Action(
        nodes.analyze,
        "fit the effects",
        useful=_has_more_to_analyze,
    ),
    FINISH: Action(
        nodes.finish,
        "if little is left to gain",
        read=read_finish,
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
