"""What a campaign remembers. All of it is plain JSON, so a journal reads without this code."""

import json
import operator
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, NotRequired, TypedDict

from ...tools.experiments.outcome import Shape
from ...tools.search import Params

FORMAT = 3

# The actions' names, as they are stored and as a model gives them.
DESIGN_RUN = "DESIGN_RUN"
SEARCH = "SEARCH"
USE_TOOL = "USE_TOOL"
FORMULATE_HYPOTHESIS = "FORMULATE_HYPOTHESIS"
ANALYZE = "ANALYZE"
FINISH = "FINISH"

Update = dict[str, Any]  # what a node returns: the keys of the state that it changes
Decider = Literal["model", "builtin", "guard", "person"]
Source = Literal["model", "surrogate", "initial", "imported", "person"]


class Log(TypedDict):
    digest: str
    file: str | None  # relative to the campaign's folder, if it has one


class Trial(TypedDict):
    trial: int  # counts from 1, and is never reused
    status: Literal["pending", "ok", "stopped", "failed", "withdrawn"]
    params: Params
    metrics: dict[str, float]
    observations: dict[str, Any]
    source: Source  # who proposed the settings
    chosen_by: Decider  # who decided to run them
    reason: str
    note: NotRequired[str]  # what code or a person changed about the decision
    seed: NotRequired[int]
    seconds: NotRequired[float]
    log: NotRequired[Log]
    cause: NotRequired[str]  # of a failure, in one word
    error: NotRequired[str]
    lines: NotRequired[dict[str, str]]  # the printed line that gave each metric
    units: NotRequired[dict[str, str]]  # of the values that were reported with one
    shapes: NotRequired[dict[str, Shape | None]]  # of those lines: later trials are read alike
    warning: NotRequired[str]  # from an earlier release: a doubt about how the output was read
    curve: NotRequired[list[list[float]]]  # with early stopping: [which report, its value]
    curve_shape: NotRequired[str]  # of the printed lines that gave the curve
    from_was: NotRequired[list[str]]  # parameters that joined later, so their `was` stands in
    replicate_of: NotRequired[int]
    accident: NotRequired[str]  # why a person has to run it again
    ask_again: NotRequired[bool]  # after an accident, until `ask` has handed it out again
    told_before: NotRequired[list[dict[str, Any]]]  # of an import: its row before each correction
    told_in: NotRequired[list[str]]  # of an import: a digest of the path of each file that has it
    other_columns: NotRequired[str]  # of an import: a digest of the cells that are not kept


class Call(TypedDict):
    """The tokens of one call to the model."""

    prompt_tokens: int
    completion_tokens: int
    estimated: bool
    cached_tokens: NotRequired[int]  # those of the prompt's that the provider had in its cache


class Usage(Call):
    """The sum of all calls."""

    calls: int


class PlannedRun(TypedDict):
    """One trial that a decision asks for."""

    params: Params
    source: Source
    reason: NotRequired[str]  # if it has one of its own
    replicate_of: NotRequired[int]
    steering: NotRequired[int]  # the index of the steering that asked for it


class Decision(TypedDict):
    """An action that has been chosen, with what it needs."""

    action: str
    reason: str
    by: Decider
    runs: NotRequired[list[PlannedRun]]
    query: NotRequired[str]
    hypothesis: NotRequired[str]
    params: NotRequired[Params]  # the settings that a hypothesis favours
    tool: NotRequired[str]
    args: NotRequired[dict[str, Any]]
    stop_reason: NotRequired[str]  # of a FINISH that is not the model's
    note: NotRequired[str]  # why the model's reply was re-asked or replaced
    memo: NotRequired[str]  # the model's note to itself
    agreed: NotRequired[bool]  # the model only took the surrogate's first choices
    calls: NotRequired[list[Call]]


class CompletedDecision(Decision):
    """A decision that has been carried out. Each run is a step, with its keys for `runs`."""

    result: str
    trial: NotRequired[int]  # absent if a person rejected the run
    steering: NotRequired[int]


class Asked(TypedDict):
    """Where the campaign stood when the model was last asked."""

    trials: int
    pending: list[int]


class Hypothesis(TypedDict):
    """A claim about where the best results lie."""

    text: str
    by: Decider
    after_trial: int
    params: Params  # where it expects the best results; empty if it does not say


class Steering(TypedDict):
    """What a person said to the campaign with `steer`."""

    text: str
    params: Params | None  # settings to try next
    after_trial: int


class Summary(TypedDict):
    """All finished trials, folded into one line."""

    text: str
    covers: int  # how many trials had finished when it was written


def by_number(trials: list[Trial], changed: list[Trial]) -> list[Trial]:
    """Add new trials and replace known ones, so that the journal holds only what changed."""
    merged = list(trials)
    for trial in changed:
        merged[trial["trial"] - 1 : trial["trial"]] = [trial]
    return merged


class CampaignState(TypedDict):
    # Set when a run begins.
    format: int
    spec: dict[str, Any]
    spec_budget: dict[str, int]  # what the spec itself said, before flags overrode it
    folder: NotRequired[str]  # the campaign's own, by which a copy finds its own spec
    seed: int
    model: str | None  # the one that planned last; None for the built-in planner

    # The full record, which only grows. The model never sees it whole.
    trials: Annotated[list[Trial], by_number]
    steps: Annotated[list[CompletedDecision], operator.add]
    hypotheses: Annotated[list[Hypothesis], operator.add]
    steering: Annotated[list[Steering], operator.add]
    messages_read: Annotated[list[str], operator.add]  # the ids of those from the inbox

    # Working memory, which has a fixed size. The briefing is made from it.
    latest: list[int]  # the trials that finished last
    findings: list[str]  # passages that searches found, newest first
    analysis: list[dict[str, Any]]  # one for each metric
    summary: Summary
    memo: str  # the model's note to itself

    # Control.
    decision: Decision | None  # made, but not yet carried out
    asked: Asked | None  # None if there is news from a person, so that the model is asked at once
    failures: list[int]  # trials that have just failed, for the recover node
    handed_out: int  # the last trial that `ask` has given to a person
    failures_excused: int  # the first failures, after which the experiment may have been fixed
    usage: Usage
    seconds: float
    stop_reason: str | None
    conclusion: str


def new_state() -> CampaignState:
    return CampaignState(
        format=FORMAT,
        spec={},
        spec_budget={},
        seed=0,
        model=None,
        trials=[],
        steps=[],
        hypotheses=[],
        steering=[],
        messages_read=[],
        latest=[],
        findings=[],
        analysis=[],
        summary=Summary(text="", covers=0),
        memo="",
        decision=None,
        asked=None,
        failures=[],
        handed_out=0,
        failures_excused=0,
        usage=Usage(calls=0, prompt_tokens=0, completion_tokens=0, estimated=False),
        seconds=0.0,
        stop_reason=None,
        conclusion="",
    )


def upgrade(state: Mapping[str, Any]) -> Update:
    """The update that brings a stored state to today's format. It is empty if there is no need."""
    update: Update = {}
    if state["format"] < 2:
        update |= {"steering": [], "memo": "", "asked": None}
        update["decision"] = state["decision"] and _with_runs(state["decision"])
        update["analysis"] = []  # format 1 stated its uncertainties too narrowly
    if state["format"] < 3:  # three keys had other names
        update |= {"format": FORMAT, "messages_read": state.get("letters", [])}
        renamed = {"duel", "confirmation", "first_told", "told_before"}
        trials = (each for each in state["trials"] if renamed & each.keys())
        update["trials"] = [_in_format_3(trial, state["spec"]["metrics"]) for trial in trials]
    return update


def _in_format_3(trial: Mapping[str, Any], metrics: Iterable[str]) -> dict[str, Any]:
    """In format 2 `first_told` held a status, and then floats and texts in their names' order."""
    new = {"confirmation" if key == "duel" else key: value for key, value in trial.items()}
    if "first_told" in new:
        status, *values = json.loads(new.pop("first_told"))
        params, metrics = trial["params"], list(metrics) if status in ("ok", "stopped") else []
        names = sorted([*params, *metrics])
        if len(names) > len(values):  # parameters joined after the correction
            names = [name for name in names if name not in trial.get("from_was", [])]
        told = dict(zip(names, values, strict=False))
        told |= {name: bool(told[name]) for name in told if isinstance(params.get(name), bool)}
        measured = {name: told.pop(name) for name in metrics if name in told}
        new["told_before"] = [{"status": status, "params": told, "metrics": measured}]
    return new


def _with_runs(decision: Mapping[str, Any]) -> Mapping[str, Any]:
    """In format 1 a decision held the keys of its one run. Now it holds a list of runs."""
    if decision["action"] != DESIGN_RUN or "runs" in decision:
        return decision
    rest = dict(decision)
    run = {key: rest.pop(key) for key in ("params", "source", "replicate_of") if key in rest}
    return {**rest, "runs": [run]}
