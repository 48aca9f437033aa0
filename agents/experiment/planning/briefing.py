"""All that the model sees: fixed instructions, then a briefing whose every part has a cap."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ....engine import BaseMessage, HumanMessage, SystemMessage
from ....engine.llm import estimate_tokens
from ....tools.experiments import Spec
from ....tools.search import Candidate, Params
from ..campaign import Campaign
from ..guards import may_propose, must_experiment
from ..hypotheses import assess
from ..state import Step, Trial
from ..wording.phrases import clip, estimate, number, setting, shorten, trends

CANDIDATES = 3
BEST = 2
FRONT = 4
MAX_OBJECTIVE = 1000

# Caps in tokens, by an estimate that errs high: a base, and more for each parameter and metric.
CAPS = {
    "summary": (85, 5),
    "notes": (25, 5),
    "passage": (100, 0),
    "hypothesis": (30, 3),
    "analysis": (10, 15),
    "result": (280, 0),
    "remarks": (35, 2),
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
    search = "SEARCH (query), " if spec.notes or spec.memory else ""
    goals = "|".join(f"{name} ({goal})" for name, goal in spec.metrics.items())
    target = "" if spec.budget.target is None else f" (target {spec.budget.target:g})"
    lines = [
        "Plan experiments. Reply in JSON: reason, and action: "
        f"DESIGN_RUN (candidate or params), {search}"
        "FORMULATE_HYPOTHESIS (hypothesis, params), ANALYZE, FINISH.",
        clip(spec.objective, MAX_OBJECTIVE) + target,
        *(f"{name} {parameter.describe()}" for name, parameter in parameters.items()),
        *(f"Require {constraint.text}" for constraint in spec.space.constraints),
        f"Rows: {'|'.join(parameters)}→{goals}",
    ]
    return "\n".join(lines)


def question(situation: Situation) -> str:
    """The end of a briefing: the surrogate's candidates, and what the guards allow now."""
    campaign = situation.campaign
    lines = [f"Candidates for trial {len(campaign.budgeted) + 1}/{campaign.spec.budget.trials}:"]
    for position, candidate in enumerate(situation.candidates, 1):
        predicted = "|".join(estimate(*each) for each in candidate.predicted.values())
        lines.append(f"{position}) {_settings(campaign, candidate.params)}→{predicted or '?'}")
    if must_experiment(campaign):
        lines.append("You must DESIGN_RUN now.")
    if not may_propose(campaign):
        lines.append("Pick a candidate, not params.")
    return "\n".join(lines)


def trial_row(campaign: Campaign, trial: Trial, remarks: bool = True) -> str:
    metrics = campaign.spec.metrics if trial["status"] == "ok" else ()
    spread, digits = (campaign.spread, 3) if len(metrics) == 1 else (0.0, 5)
    result = "|".join(number(trial["metrics"][name], spread, digits) for name in metrics)
    row = f"{_settings(campaign, trial['params'])}→{result or trial['status']}"
    return f"{row} {_remarks(campaign, trial)}".rstrip() if remarks else row


def _remarks(campaign: Campaign, trial: Trial) -> str:
    """A failure's cause and the observations, unnamed where the summary has already named them."""
    summary = campaign.state["summary"]["text"]
    lone = len(trial["observations"]) == 1
    seen = [
        str(value) if lone and f"; {name}: " in summary else f"{name}: {value}"
        for name, value in trial["observations"].items()
    ]
    return _capped(campaign, "remarks", "; ".join(filter(None, [trial.get("error"), *seen])))


def _memory(campaign: Campaign) -> list[str]:
    state = campaign.state
    parts = {
        "Summary": _capped(campaign, "summary", state["summary"]["text"]),
        "Notes": _findings(campaign),
        "Analysis": _analysis(campaign),
        "Hypothesis": _hypothesis(campaign),
    }
    return [f"{title}: {text}" for title, text in parts.items() if text]


def _findings(campaign: Campaign) -> str:
    """As many whole passages as fit. Straight after a search, "Last step" has them all."""
    last = "".join(step["result"] for step in _unseen_step(campaign))
    passages = [passage for passage in campaign.state["findings"] if passage not in last]
    while passages[1:] and estimate_tokens(" ".join(passages)) > _cap(campaign, "notes"):
        passages.pop()
    return _capped(campaign, "passage", " ".join(passages))


def _analysis(campaign: Campaign) -> str:
    analyses = campaign.state["analysis"]
    texts = [trends(campaign.spec, analysis) for analysis in analyses]
    if len(analyses) > 1:
        texts = [f"{each['metric']}: {text}" for each, text in zip(analyses, texts, strict=True)]
    return " ".join(_capped(campaign, "analysis", text) for text in texts)


def _hypothesis(campaign: Campaign) -> str:
    if not campaign.state["hypotheses"]:
        return ""
    current = assess(campaign, -1)
    standing = current["evidence"] if current["verdict"] == "open" else current["verdict"]
    return f"{_capped(campaign, 'hypothesis', current['text'])} ({standing})"


def _results(campaign: Campaign) -> list[str]:
    front = sorted(campaign.front, key=campaign.score, reverse=True)
    if len(front) > FRONT:
        front = [front[i * (len(front) - 1) // (FRONT - 1)] for i in range(FRONT)]
    latest = [campaign.trial(number) for number in campaign.state["latest"]]
    tables = {
        "Best:": [trial_row(campaign, t, remarks=False) for t in front or campaign.ranked[:BEST]],
        "Latest:": [trial_row(campaign, trial) for trial in latest],
        "Log:": [
            _capped(campaign, "remarks", t["log"]["digest"]) for t in latest[-1:] if "log" in t
        ],
        "Pending:": [_settings(campaign, trial["params"]) for trial in campaign.pending[-3:]],
    }
    return [line for title, rows in tables.items() if rows for line in (title, *rows)]


def _last_step(campaign: Campaign) -> list[str]:
    """What the last step gave, where no other part shows it."""
    for step in _unseen_step(campaign):
        if step["action"] in ("SEARCH", "ANALYZE"):
            return [f"Last step: {_capped(campaign, 'result', step['result'])}"]
        if "note" in step:
            return [f"Last step: {_capped(campaign, 'remarks', step['note'])}"]
    return []


def _unseen_step(campaign: Campaign) -> list[Step]:
    """The last step, passing over an analysis that a guard slipped in after it."""
    steps = campaign.state["steps"][-2:]
    return [step for step in steps if (step["by"], step["action"]) != ("guard", "ANALYZE")][-1:]


def _settings(campaign: Campaign, params: Params) -> str:
    space = campaign.spec.space
    return "|".join(shorten(setting(space, name, params[name]), 200) for name in space.parameters)


def _cap(campaign: Campaign, part: str) -> int:
    base, allowance = CAPS[part]
    return base + allowance * (len(campaign.spec.space.parameters) + len(campaign.spec.metrics))


def _capped(campaign: Campaign, part: str, text: str) -> str:
    return clip(text, _cap(campaign, part))
