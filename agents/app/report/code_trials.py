"""A code experiment in the report: the kept line, the score over time, and each trial's diff."""

from collections.abc import Iterator
from dataclasses import replace

from ....engine.extras.reader import Step
from ...campaign.phrases import measurements, number, plural
from ...code.conclusion import holdout_warning
from ...code.patch import own_patch
from ...code.state import CodeTrial
from ...code.view import CodeCampaign
from .charts import TRIAL_AXIS, metric_axis, staircase
from .markup import Child, Markup, badge, card, cell, table, tag
from .overview import headline
from .plot import Point, Series, plot

VERDICT_COLORS = {"baseline": "blue", "kept": "green", "failed": "red", "pending": "orange"}
WIDE_GAINS = 30  # a ratio of kept scores that would hide the later gains on a linear scale
_DIFF_COLORS = {"+": "added", "-": "removed", "@": "place"}


def best_card(campaign: CodeCampaign) -> Child:
    """The version now kept, and its idea. None if there is none."""
    best = campaign.best
    return (headline(campaign, best), tag("p", best["reason"])) if best else None


def sections(campaign: CodeCampaign, steps: list[Step], tokens: Markup | None) -> dict[str, Child]:
    """The sections that have something to show, by heading."""
    rows = (_trial(campaign, each) for each in campaign.versions)
    trials = tag("div", rows, class_="card timeline")
    if not campaign.kept:
        return {"Trials": trials}
    plots = tag("div", score_chart(campaign), tokens, class_="plots")
    return {"Plots": plots, "Kept": _kept_table(campaign), "Trials": trials}


def score_chart(campaign: CodeCampaign) -> Markup:
    """Each version's score, and the kept score from one gain to the next."""
    name, kept = campaign.metric, campaign.kept

    def point(trial: CodeTrial, value: float | None) -> Point:
        return Point(trial["trial"], value, f"trial {trial['trial']}: {trial['idea']}")

    def kept_line(sds: int) -> list[Point]:
        """The kept score, or so many standard deviations beside it."""
        gains = [Point(t["trial"], t["metrics"][name] + sds * campaign.noise_of(t)) for t in kept]
        return staircase(gains, len(campaign.versions))

    series = [Series("best so far", kept_line(0))]
    if campaign.is_noisy:
        series += [Series("± noise", kept_line(side), color="grey") for side in (1, -1)]
    discarded = [t for t in campaign.versions if t["verdict"] == "discarded" and t["metrics"]]
    holdouts = [point(t, t["holdout"][name]) for t in kept if t.get("holdout")]
    failed = [t for t in campaign.versions if t["status"] == "failed"]
    series += [
        Series("discarded", [point(t, t["metrics"][name]) for t in discarded], "dot", "grey"),
        Series("kept", [point(t, t["metrics"][name]) for t in kept], "dot", "green"),
        Series("holdout", holdouts, "ring", "purple"),
        Series("failed", [point(t, None) for t in failed], "cross", "red"),
    ]
    scores = [trial["metrics"][name] for trial in kept]
    axis = replace(metric_axis(campaign, name), log=max(scores) > WIDE_GAINS * min(scores))
    title, caption = f"{name} by trial", "Noise is one standard deviation of a single run."
    drawing = plot(title, TRIAL_AXIS, axis, series)
    return card(title, drawing, caption if campaign.is_noisy else "No noise was seen.")


def _kept_table(campaign: CodeCampaign) -> Markup:
    has_holdout = any("holdout" in trial for trial in campaign.kept)
    headings = ["trial", campaign.metric, "noise", "runs", *["holdout"] * has_holdout, "idea"]
    rows = []
    for trial in campaign.kept:
        values = [trial["metrics"][campaign.metric], campaign.noise_of(trial), len(trial["runs"])]
        holdout = [trial.get("holdout", {}).get(campaign.metric)] * has_holdout
        figures = [cell("–" if v is None else number(v, digits=6), v) for v in [*values, *holdout]]
        warning = holdout_warning(campaign, trial)
        idea = [trial["idea"], warning and tag("small", warning, class_="red")]
        link = cell(_link(trial["trial"]), trial["trial"])
        rows.append(tag("tr", link, figures, tag("td", idea, class_="why")))
    return table("Kept versions", headings, rows)


def _trial(campaign: CodeCampaign, trial: CodeTrial) -> Markup:
    status = "rejected" if trial["status"] == "withdrawn" else trial["status"]
    word = (trial["verdict"] or "") if status == "ok" else status
    summary = tag(
        "summary",
        tag("span", trial["trial"], class_="number"),
        badge(word, VERDICT_COLORS.get(word, "grey")),
        tag("span", trial["idea"], class_="idea"),
        tag("span", measurements(trial["metrics"])),
    )
    lines = own_patch(campaign, trial).splitlines()
    diff = (tag("span", f"{line}\n", class_=_DIFF_COLORS.get(line[:1])) for line in lines)
    body = tag("div", _facts(trial), tag("pre", diff) if lines else None)
    return tag("details", summary, body, id=f"trial-{trial['trial']}")


def _facts(trial: CodeTrial) -> Iterator[Child]:
    parent = ["Edited from trial ", _link(trial["parent"]), ". "] if trial["parent"] else None
    why = f"; {trial['why']}" if "why" in trial and trial["status"] == "ok" else ""
    runs = plural(len(trial["runs"]), "run")
    yield tag("p", parent, f"Measured in {runs}{why}." if trial["runs"] else "Not measured.")
    if "error" in trial:
        yield tag("p", trial["error"], class_="red")
        yield tag("pre", trial["output_tail"]) if trial.get("output_tail") else None


def _link(number: int) -> Markup:
    return tag("a", number, href=f"#trial-{number}")
