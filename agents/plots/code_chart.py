"""The plot of a code experiment."""

from dataclasses import replace

from ..code.state import CodeTrial
from ..code.view import CodeCampaign
from .charts import TRIAL_AXIS, metric_axis, staircase
from .markup import Markup, card
from .plot import Point, Series, plot

WIDE_GAINS = 30  # a ratio of kept scores that would hide the later gains on a linear scale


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
