"""All that the model sees: fixed instructions, then a briefing whose every part has a cap."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...engine import BaseMessage, HumanMessage, SystemMessage
from ...tools.experiments import Spec
from ...tools.search import Candidate, Params
from .campaign import Campaign
from .guards import may_propose, must_experiment
from .hypotheses import assess
from .state import Trial
from .wording import analysis_text, clip, estimate, number, setting, shorten

BEST = 2
FRONT = 4

# Caps in tokens: a base, and an allowance for each parameter and metric.
CAPS = {
    "Summary": (95, 5),
    "Notes": (80, 0),
    "Hypothesis": (40, 2),
    "Analysis": (20, 15),
    "Last step": (240, 0),
    "remarks": (30, 2),
}


@dataclass(frozen=True)
class Situation:
    """What one decision is made from."""

    campaign: Campaign
    candidates: Sequence[Candidate]


Prompter = Callable[[Situation], list[BaseMessage]]


def brief(situation: Situation) -> list[BaseMessage]:
    campaign = situation.campaign
    parts = [*_memory(campaign), *_results(campaign), *_last_step(campaign), question(situation)]
    return [SystemMessage(instructions(campaign.spec)), HumanMessage("\n".join(parts))]


def instructions(spec: Spec) -> str:
    """The same for a whole run, so that a provider's prompt cache can hit."""
    parameters = spec.space.parameters
    search = "SEARCH notes (query), " if spec.notes or spec.memory else ""
    goals = ", ".join(f"{goal} {name}" for name, goal in spec.metrics.items())
    target = "" if spec.budget.target is None else f", target {spec.budget.target:g}"
    lines = [
        "Plan experiments. Reply in JSON with action and a short reason: "
        "DESIGN_RUN (candidate number, or your own params), "
        f"{search}FORMULATE_HYPOTHESIS (hypothesis, params it favours), ANALYZE or FINISH.",
        f"{clip(spec.objective, 1000)} ({goals}{target})",
        *(f"{name}: {parameter.describe()}" for name, parameter in parameters.items()),
        *(f"Require {constraint.text}" for constraint in spec.space.constraints),
        f"Rows: {', '.join(parameters)} → {', '.join(spec.metrics)}",
    ]
    return "\n".join(lines)


def question(situation: Situation) -> str:
    """The end of a briefing: the surrogate's candidates, and what the guards allow now."""
    campaign = situation.campaign
    lines = [f"Candidates for trial {len(campaign.budgeted) + 1} of {campaign.spec.budget.trials}:"]
    for position, candidate in enumerate(situation.candidates, 1):
        predicted = ", ".join(estimate(*each) for each in candidate.predicted.values())
        lines.append(f"{position}) {_settings(campaign, candidate.params)} → {predicted or '?'}")
    if must_experiment(campaign):
        lines.append("You must DESIGN_RUN now.")
    if not may_propose(campaign):
        lines.append("Pick a candidate, not your own params.")
    return "\n".join(lines)


def trial_row(campaign: Campaign, trial: Trial, remarks: bool = True) -> str:
    metrics = campaign.spec.metrics if trial["status"] == "ok" else ()
    spread = campaign.spread if len(metrics) == 1 else 0.0
    digits = 3 if len(metrics) == 1 else 5
    result = ", ".join(number(trial["metrics"][name], spread, digits) for name in metrics)
    row = f"{_settings(campaign, trial['params'])} → {result or trial['status']}"
    seen = [trial.get("error", ""), *(f"{k}: {v}" for k, v in trial["observations"].items())]
    text = _capped(campaign, "remarks", "; ".join(filter(None, seen))) if remarks else ""
    return f"{row} {text}".rstrip()


def _memory(campaign: Campaign) -> list[str]:
    state, space = campaign.state, campaign.spec.space
    just_searched = any(step["action"] == "SEARCH" for step in state["steps"][-1:])
    share = _cap(campaign, "Analysis") // len(campaign.spec.metrics)
    parts = {
        "Summary": state["summary"]["text"],
        "Notes": " | ".join(
            passage
            for passage in state["findings"]
            if not (just_searched and passage in state["steps"][-1]["result"])  # shown below
        ),
        "Analysis": " | ".join(clip(analysis_text(space, a), share - 3) for a in state["analysis"]),
    }
    lines = [f"{title}: {_capped(campaign, title, text)}" for title, text in parts.items() if text]
    if state["hypotheses"]:
        current = assess(campaign, -1)
        verdict = "" if current["verdict"] == "open" else f"{current['verdict']}: "
        text = _capped(campaign, "Hypothesis", current["text"])
        lines.append(f"Hypothesis: {text} ({verdict}{current['evidence']})")
    return lines


def _results(campaign: Campaign) -> list[str]:
    front = sorted(campaign.front, key=campaign.score, reverse=True)
    if len(front) > FRONT:
        front = [front[i * (len(front) - 1) // (FRONT - 1)] for i in range(FRONT)]
    latest = [campaign.trial(number) for number in campaign.state["latest"]]
    tables = {
        "Best:": [trial_row(campaign, t, remarks=False) for t in front or campaign.ranked[:BEST]],
        "Latest:": [trial_row(campaign, trial) for trial in latest],
        "Log:": [clip(t["log"]["digest"], 30) for t in latest[-1:] if "log" in t],
        "Pending:": [_settings(campaign, trial["params"]) for trial in campaign.pending[-3:]],
    }
    return [line for title, rows in tables.items() if rows for line in (title, *rows)]


def _last_step(campaign: Campaign) -> list[str]:
    """What the last step gave, where no other part shows it: a search, or a refusal."""
    steps = campaign.state["steps"][-2:]
    if steps and steps[-1]["by"] == "guard" and steps[-1]["action"] == "ANALYZE":
        steps.pop()  # the model has not yet seen what came of the step before
    if not steps:
        return []
    step = steps[-1]
    text = step["result"] if step["action"] == "SEARCH" else clip(step.get("note", ""), 40)
    return [f"Last step: {_capped(campaign, 'Last step', text)}"] if text else []


def _settings(campaign: Campaign, params: Params) -> str:
    space = campaign.spec.space
    return ", ".join(shorten(setting(space, name, params[name]), 200) for name in space.parameters)


def _cap(campaign: Campaign, part: str) -> int:
    base, allowance = CAPS[part]
    return base + allowance * (len(campaign.spec.space.parameters) + len(campaign.spec.metrics))


def _capped(campaign: Campaign, part: str, text: str) -> str:
    return clip(text, _cap(campaign, part))
