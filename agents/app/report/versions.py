"""A code experiment in the report: the kept line, the score over time, and each trial's diff."""

from collections.abc import Iterator
from dataclasses import replace

from ...campaign.phrases import measurements, number, plural
from ...code.conclusion import holdout_warning
from ...code.patch import own_patch
from ...code.state import CodeTrial
from ...code.view import CodeCampaign
from .charts import Charts
from .markup import Child, Markup, tag
from .plot import Point, Series, plot
from .scale import PlotAxis
from .widgets import badge, card, cell, table

VERDICT_COLORS = {"baseline": "blue", "kept": "green", "failed": "red", "pending": "orange"}
WIDE_GAINS = 30  # a ratio of kept scores that would hide the later gains on a linear scale
_DIFF_COLORS = {"+": "added", "-": "removed", "@": "place"}


def sections(campaign: CodeCampaign, tokens_chart: Markup | None) -> dict[str, Child]:
    """The page's sections, by heading."""
    trials: dict[str, Child] = {"Trials": trials_list(campaign)}
    if not campaign.kept:
        return trials
    plots = tag("div", score_chart(campaign), tokens_chart, class_="plots")
    return {"Plots": plots, "Kept": kept_line(campaign)} | trials


def score_chart(campaign: CodeCampaign) -> Markup:
    name = campaign.metric
    measured = [trial for trial in campaign.versions if trial["verdict"] and trial["metrics"]]

    def point(trial: CodeTrial, value: float | None) -> Point:
        return Point(trial["trial"], value, f"trial {trial['trial']}: {trial['idea']}")

    def steps(sds: int) -> list[Point]:
        """The kept score, or so many standard deviations beside it, from each gain to the next."""
        points, start = [], 1
        for trial, successor in zip(campaign.kept, [*campaign.kept[1:], None], strict=True):
            end = max(start, successor["trial"] if successor else len(campaign.versions))
            value = trial["metrics"][name] + sds * campaign.noise_of(trial)
            points += [Point(start, value), Point(end, value)]
            start = end
        return points

    series = [Series("best so far", steps(0), "line", "blue")]
    if campaign.is_noisy:
        series += [
            Series("± noise", steps(1), "line", "grey"),
            Series("", steps(-1), "line", "grey"),
        ]
    discarded = [t for t in measured if t["verdict"] == "discarded"]
    holdouts = [point(t, t["holdout"][name]) for t in campaign.kept if t.get("holdout")]
    failed = [point(t, None) for t in campaign.versions if t["status"] == "failed"]
    series += [
        Series("discarded", [point(t, t["metrics"][name]) for t in discarded], "dot", "grey"),
        Series("kept", [point(t, t["metrics"][name]) for t in campaign.kept], "dot", "green"),
        Series("holdout", holdouts, "ring", "purple"),
        Series("failed", failed, "cross", "red"),
    ]
    title, shown = f"{name} by trial", [each for each in series if each.points]
    caption = "Noise is one standard deviation of a single run."
    kept = [trial["metrics"][name] for trial in campaign.kept]
    axis = replace(Charts(campaign).result_axis, log=max(kept) > WIDE_GAINS * min(kept))
    drawing = plot(title, PlotAxis("trial", whole=True), axis, shown)
    return card(title, drawing, caption=caption if campaign.is_noisy else "No noise was seen.")


def kept_line(campaign: CodeCampaign) -> Markup:
    has_holdout = any("holdout" in trial for trial in campaign.kept)
    headings = ["trial", campaign.metric, "noise", "runs", *["holdout"] * has_holdout, "idea"]
    rows = []
    for trial in campaign.kept:
        values = [trial["metrics"][campaign.metric], campaign.noise_of(trial), len(trial["runs"])]
        holdout = [trial.get("holdout", {}).get(campaign.metric)] * has_holdout
        warning = holdout_warning(campaign, trial)
        rows.append(
            tag(
                "tr",
                cell(_link(trial["trial"]), trial["trial"]),
                (cell("–" if v is None else number(v, digits=6), v) for v in [*values, *holdout]),
                tag(
                    "td",
                    trial["idea"],
                    warning and tag("small", warning, class_="red"),
                    class_="why",
                ),
            )
        )
    return table("Kept versions", headings, rows)


def trials_list(campaign: CodeCampaign) -> Markup:
    return tag(
        "div", (_trial(campaign, each) for each in campaign.versions), class_="card timeline"
    )


def _trial(campaign: CodeCampaign, trial: CodeTrial) -> Markup:
    word = {"ok": trial["verdict"] or "", "withdrawn": "rejected"}.get(
        trial["status"], trial["status"]
    )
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
    origin = ["Edited from trial ", _link(trial["parent"]), ". "] if trial["parent"] else None
    why = f"; {trial['why']}" if "why" in trial and trial["status"] == "ok" else ""
    runs = plural(len(trial["runs"]), "run")
    yield tag("p", origin, f"Measured in {runs}{why}." if trial["runs"] else "Not measured.")
    if "error" in trial:
        yield tag("p", trial["error"], class_="red")
        yield tag("pre", trial["output_tail"]) if trial.get("output_tail") else None


def _link(number: int) -> Markup:
    return tag("a", number, href=f"#trial-{number}")
