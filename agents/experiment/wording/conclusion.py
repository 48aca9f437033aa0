"""The words that end a campaign, and the figures that they rest on."""

from math import sqrt
from statistics import mean, stdev
from typing import Any

from ..campaign import Campaign
from ..guards import STOP_REASONS
from ..hypotheses import assess
from ..state import Trial
from .phrases import assignments, effects_sentence, estimate, number, outcome, plural, shorten
from .summary import side_findings


def write_conclusion(campaign: Campaign) -> str:
    state = campaign.state
    count = plural(len(campaign.finished), "trial")
    failed = f" ({len(campaign.failed)} failed)" if campaign.failed else ""
    lines = verdict(campaign)
    if campaign.estimates:
        lines += [effects_sentence(campaign.spec, each) for each in campaign.analysis]
    if campaign.best and (seen := side_findings(campaign)):
        lines.append(f"Also seen: {shorten('; '.join(seen), 400)}.")
    if state["hypotheses"]:
        last = assess(campaign, -1)
        lines.append(f"The hypothesis “{last['text']}” is {last['verdict']}: {last['evidence']}.")
    for step in state["steps"][-3 - campaign.spec.budget.confirm :]:
        if step["action"] == "FINISH" and step["by"] == "model" and step["reason"]:
            lines.append(f"The model's last word: {step['reason']}")
    lines.append(f"Stopped after {count}{failed}: {STOP_REASONS[state['stop_reason'] or '']}.")
    return "\n".join(lines)


def verdict(campaign: Campaign) -> list[str]:
    """The best result so far and how far to trust it, or why there is none."""
    best, winner = campaign.best, campaign.winner
    if best is None:
        causes = [f"Trial {trial['trial']} {outcome(trial)}" for trial in campaign.failed[-5:]]
        return ["No trial has given a result.", *causes]
    lines = [f"Best: {describe(best)}."]
    if campaign.spread and (estimates := campaign.estimates):
        at_best, top = estimates["best"], estimates["estimated_best"]
        value = estimate(at_best["mean"], at_best["sd"])
        line = f"The surrogate puts its true {campaign.metric} at {value}"
        if abs(top["mean"] - at_best["mean"]) > at_best["sd"] / 2:  # a rival worth naming
            value = estimate(top["mean"], top["sd"])
            line += f", and expects {value} at {assignments(top['params'])}"
        noise = number(estimates["noise"], digits=2)
        lines.append(f"{line}. It takes the noise of one measurement to be about {noise}.")
    if winner and not campaign.spec.space.contains(best["params"]):
        lines.append(f"Best that the spec now allows: {describe(winner)}.")
    if confirmed := confirmation(campaign):
        value = estimate(confirmed["mean"], confirmed["standard_error"] or 0)
        value = value if confirmed["replicates"] > 1 else f"{confirmed['mean']:.8g}"
        runs = plural(confirmed["replicates"], "replicate")
        lines.append(f"{runs} of trial {confirmed['trial']} gave {campaign.metric} {value}.")
    if campaign.front:
        lines.append(f"The Pareto front holds {plural(len(campaign.front), 'trial')}.")
    return lines


def confirmation(campaign: Campaign) -> dict[str, Any] | None:
    """The winner's replicates. Its own result is left out, since luck helped to pick it."""
    values = [t["metrics"][campaign.metric] for t in campaign.replicates if t["status"] == "ok"]
    if not values:
        return None
    return {
        "trial": campaign.replicates[0]["replicate_of"],
        "replicates": len(values),
        "mean": mean(values),
        "standard_error": stdev(v / sqrt(len(values)) for v in values) if values[1:] else None,
    }


def describe(trial: Trial) -> str:
    return f"{outcome(trial)} at {assignments(trial['params'])} (trial {trial['trial']})"
