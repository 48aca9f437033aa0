"""The words that end a search, and the figures that they rest on."""

from math import sqrt
from statistics import mean, stdev
from typing import Any

from ...campaign.budget import STOP_REASONS
from ...campaign.hypotheses import assess
from ...campaign.phrases import describe, estimate, number, outcome, plural, shorten, with_unit
from ...campaign.result import gain, sources
from ...campaign.state import FINISH, Trial
from ...layout import columns
from ..view import Campaign
from . import certainty
from .effects import effects_sentence
from .summary import agreement_in_words, side_findings

MAX_CAUSES = 5  # of failure, where no trial has given a result
MAX_SIDE_FINDINGS = 400  # characters
MAX_FRONT_LINES = 20


def write_conclusion(campaign: Campaign) -> str:
    lines = verdict(campaign)
    if campaign.effects:
        measured = (each for each in campaign.analysis if each["metric"] in campaign.spec.reported)
        lines += [effects_sentence(campaign.spec, each) for each in measured]
    elif campaign.estimates and not campaign.goal.formula:
        lines.append(effects_sentence(campaign.spec, campaign.analysis[0]))
    if campaign.ok and (seen := side_findings(campaign)):
        lines.append(f"Also seen: {shorten('; '.join(seen), MAX_SIDE_FINDINGS)}.")
    lines += [_last_hypothesis(campaign), _last_word(campaign), _ending(campaign)]
    return "\n".join(filter(None, lines))


def verdict(campaign: Campaign) -> list[str]:
    """The best result so far and how far to trust it, or why there is none."""
    if best := recommended(campaign):
        lines = _choices(campaign) if campaign.choices else _best(campaign, best)
        lines += [_ruled_out(campaign), _cost_of_limits(campaign, best)]
        lines += [_gain_over_baseline(campaign), replicates_sentence(campaign)]
    elif campaign.ok:
        nearest = f"Nearest: {describe(campaign.ranked[0])}."
        lines = [f"No trial meets the limits: {_limits(campaign)}.", nearest]
    else:
        lacking = campaign.metric if campaign.having() else "a result"
        lines = [f"No trial has given {lacking}.", *_causes(campaign)]
    sources = [agreement_in_words(campaign, index) for index in range(len(campaign.related))]
    lines += [_gaps(campaign), f"Related: {'; '.join(sources)}." if sources else ""]
    return list(filter(None, lines))


def _best(campaign: Campaign, best: Trial) -> list[str]:
    return [
        f"Best{' that the spec now allows' * (best is not campaign.best)}: {describe(best)}.",
        f"Check how that was read: {best['warning']}" if "warning" in best else "",
        _distance_from_target(campaign, best),
        f"{certainty.true_value(campaign, best)} {certainty.noise(campaign, best)}".rstrip(),
        certainty.recommendation(campaign, best),
        " ".join(certainty.limits_in_doubt(campaign, best)),
        _front_size(campaign),
    ]


def _choices(campaign: Campaign) -> list[str]:
    """Where the objectives conflict: the front's ends, and a trial between them."""
    lines = [f"No trial is best in everything. {_front_size(campaign)}"]
    for label, trial in campaign.choices.items():
        lines.append(f"{label}: {describe(trial)}.")
        lines.append(" ".join(certainty.limits_in_doubt(campaign, trial)))
    return [*lines, certainty.true_values(campaign, trial)]


def _front_size(campaign: Campaign) -> str:
    size = len(campaign.front)
    return f"The Pareto front holds {plural(size, 'trial')}." if size else ""


def _gaps(campaign: Campaign) -> str:
    """How many results lack each metric."""
    total, names = len(campaign.having()), campaign.spec.reported
    gaps = [
        f"{name} is missing from {n}" for name in names if (n := total - len(campaign.having(name)))
    ]
    return f"Of {plural(total, 'result')}, {' and '.join(gaps)}." if gaps else ""


def recommended(campaign: Campaign) -> Trial | None:
    """The trial to put first: the best, unless the spec rules it out and allows another."""
    best = campaign.best
    if best and not campaign.spec.space.contains(best["params"]):
        return campaign.winner or best
    return best


def details(campaign: Campaign) -> list[str]:
    """For a terminal: the Pareto front, how each proposer fared, and what to do next."""
    front, lines = sorted(campaign.front, key=campaign.score, reverse=True), []
    if front[1:] and any(trial not in campaign.choices.values() for trial in front):
        lines += ["", "Pareto front:", *(f"  {describe(t)}" for t in front[:MAX_FRONT_LINES])]
    if len(front) > MAX_FRONT_LINES:
        lines.append(f"  and {len(front) - MAX_FRONT_LINES} more, which --json lists")
    lines += _proposers(campaign)
    state, experiment = campaign.state, campaign.spec.experiment
    if state["usage"]["calls"]:
        notes = [step.get("note", "").partition(":")[0] for step in state["steps"]]
        reasked, replaced = notes.count("re-asked"), notes.count("replaced")
        lines.append(f"Replies re-asked: {reasked}; replaced: {replaced}.")
    unconfirmed = state["conclusion"] and campaign.best and not campaign.replicates
    advised = "--confirm" in state["conclusion"]
    if unconfirmed and not advised and not (experiment and experiment.kind == "table"):
        again = "ask with -n 3" if campaign.spec.manual else "run again with"
        trial = f"trial for {campaign.metric}" if campaign.choices else "trial"
        lines.append(f"If results are noisy, {again} --confirm 3 to repeat the best {trial}.")
    return lines


def _proposers(campaign: Campaign) -> list[str]:
    rows = [["proposed by", "trials", "failed", "best", "median"]]
    for source, record in sources(campaign).items():
        values = (record["best"], record["median"])
        shown = ["" if value is None else number(value, campaign.spread) for value in values]
        rows.append([source, str(record["trials"]), str(record["failed"]), *shown])
    return ["", *columns(rows), ""] if len(rows) > 1 else []


def best_estimate(campaign: Campaign) -> dict[str, Any] | None:
    analysis = campaign.estimates
    if not (analysis and campaign.best):
        return None
    return {
        "metric": campaign.metric,
        "mean": analysis["best"]["mean"],
        "sd": analysis["best"]["sd"],
        "noise": analysis["noise"],
        "noise_range": analysis["noise_range"],
        "most_promising": analysis["estimated_best"],
    }


def confirmation(campaign: Campaign) -> dict[str, Any] | None:
    """The winner's replicates. Its own result is left out, since luck helped to pick it."""
    values = [t["metrics"][campaign.metric] for t in campaign.replicates if campaign.has_score(t)]
    if not values:
        return None
    return {
        "trial": campaign.replicates[0]["replicate_of"],
        "replicates": len(values),
        "mean": mean(values),
        "standard_error": stdev(v / sqrt(len(values)) for v in values) if values[1:] else None,
    }


def _limits(campaign: Campaign) -> str:
    """Such as "latency at most 20 ms"."""
    details = campaign.spec.metrics.items()
    return ", ".join(f"{name} {each.limits_in_words()}" for name, each in details if each.has_limit)


def _causes(campaign: Campaign) -> list[str]:
    """Why the latest trials failed, with each error once."""
    by_error: dict[str, list[str]] = {}
    for trial in campaign.failed[-MAX_CAUSES:]:
        by_error.setdefault(outcome(trial), []).append(str(trial["trial"]))
    return [
        f"{'Trials' if numbers[1:] else 'Trial'} {', '.join(numbers)} {error}"
        for error, numbers in by_error.items()
    ]


def _distance_from_target(campaign: Campaign, best: Trial) -> str:
    goal = campaign.goal
    if goal.target is None:
        return ""
    distance = with_unit(number(-campaign.score(best), digits=3), goal.unit)
    return f"Its {campaign.metric} is {distance} from the target of {goal.target:.12g}."


def _ruled_out(campaign: Campaign) -> str:
    best = campaign.best
    if best is None or campaign.spec.space.contains(best["params"]):
        return ""
    return f"Trial {best['trial']} gave {outcome(best)}, at settings that the spec does not allow."


def _cost_of_limits(campaign: Campaign, best: Trial) -> str:
    """How many results meet the limits, and what a trial that broke them reached."""
    if not _limits(campaign):
        return ""
    within = sum(map(campaign.meets_limits, campaign.ok))
    results = plural(len(campaign.ok), "result")
    text = f"Within the limits ({_limits(campaign)}): {within} of {results}."
    originals = (trial for trial in campaign.ok if "replicate_of" not in trial)
    beyond = (trial for trial in originals if campaign.spec.broken_limits(trial["metrics"]))
    top = max(beyond, key=campaign.score, default=best)
    if campaign.score(top) > campaign.score(best):
        text += f" Beyond them, trial {top['trial']} reached {outcome(top)}."
    return text


def _gain_over_baseline(campaign: Campaign) -> str:
    baseline, figures = campaign.baseline, gain(campaign)
    if baseline is None or (figures is None and campaign.has_score(baseline)):
        return ""
    name = f"the baseline (trial {baseline['trial']}, {outcome(baseline)})"
    if figures is None:
        return f"There is no gain to give, as {name} has no result."
    if figures["gain"] == 0:
        return f"No trial beat {name}."
    amount = number(abs(figures["gain"]), digits=3)
    unit = "points" if campaign.goal.unit == "%" else campaign.goal.unit
    words = "better" if figures["gain"] > 0 else "worse"
    if campaign.goal.target is not None:
        words = "nearer the target" if figures["gain"] > 0 else "further from the target"
    elif figures["value"] > 0 and unit != "points":
        unit += f" ({abs(figures['gain']) / figures['value']:.1%})"
    text = (
        f"Trial {figures['winner']} measured {with_unit(amount, unit.strip())} {words} than {name}"
    )
    if campaign.spec.broken_limits(baseline["metrics"]):
        text += ", which is beyond the limits"
    elif not campaign.spec.space.contains(baseline["params"]):
        text += ", which the spec does not allow"
    doubt = certainty.could_be_noise(campaign, figures["gain"])
    return f"{text}. Noise has not been ruled out as the cause." if doubt else f"{text}."


def replicates_sentence(campaign: Campaign) -> str:
    if not (confirmed := confirmation(campaign)):
        return ""
    value = f"{confirmed['mean']:.8g}"
    if confirmed["replicates"] > 1:
        value = f"{estimate(confirmed['mean'], confirmed['standard_error'])} (mean±standard error)"
    runs = plural(confirmed["replicates"], "replicate")
    text = f"{runs} of trial {confirmed['trial']} gave {campaign.metric} {value}."
    beyond = sum(campaign.why_not_best(t) == "beyond a limit" for t in campaign.replicates)
    return f"{text} {beyond} of them broke the limits." if beyond else text


def _last_hypothesis(campaign: Campaign) -> str:
    """The verdict on a model's or a person's, unless it favours settings that are now ruled out."""
    stated = [i for i, each in enumerate(campaign.state["hypotheses"]) if each["by"] != "builtin"]
    if not stated:
        return ""
    last = assess(campaign, stated[-1])
    if not all(campaign.spec.space.allows(*favoured) for favoured in last["params"].items()):
        return ""
    return f"The hypothesis “{last['text']}” is {last['verdict']}: {last['evidence']}."


def _last_word(campaign: Campaign) -> str:
    """The model's reason for finishing, if nothing but replicates came after it."""
    for step in reversed(campaign.state["steps"]):
        if "replicate_of" not in step:
            finished = step["action"] == FINISH and step["by"] == "model" and step["reason"]
            return f"The model's last word: {step['reason']}" if finished else ""
    return ""


def _ending(campaign: Campaign) -> str:
    counts = {"failed": len(campaign.failed), "stopped early": len(campaign.stopped)}
    tally = ", ".join(f"{count} {word}" for word, count in counts.items() if count)
    trials = plural(len(campaign.finished), "trial") + (f" ({tally})" if tally else "")
    return f"Stopped after {trials}: {STOP_REASONS[campaign.state['stop_reason'] or '']}."
