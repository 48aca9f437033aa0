"""A code experiment in the report: the kept line, and each trial's diff."""

from collections.abc import Iterator

from ....engine.extras.reader import Step
from ...campaign.phrases import measurements, number, plural
from ...code.conclusion import holdout_warning
from ...code.patch import own_patch
from ...code.state import CodeTrial
from ...code.view import CodeCampaign
from ...plots.markup import Child, Markup, badge, cell, table, tag
from .overview import headline

VERDICT_COLORS = {"baseline": "blue", "kept": "green", "failed": "red", "pending": "orange"}
_DIFF_COLORS = {"+": "added", "-": "removed", "@": "place"}


def best_card(campaign: CodeCampaign) -> Child:
    """The version now kept, and its idea. None if there is none."""
    best = campaign.best
    return (headline(campaign, best), tag("p", best["reason"])) if best else None


def sections(campaign: CodeCampaign, steps: list[Step]) -> dict[str, Child]:
    """The sections by heading. One with nothing to show is empty."""
    rows = (_trial(campaign, each) for each in campaign.versions)
    kept = _kept_table(campaign) if campaign.kept else None
    return {"Kept": kept, "Trials": tag("div", rows, class_="card timeline")}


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
    body = tag("div", _facts(campaign, trial), tag("pre", diff) if lines else None)
    return tag("details", summary, body, id=f"trial-{trial['trial']}")


def _facts(campaign: CodeCampaign, trial: CodeTrial) -> Iterator[Child]:
    parent = ["Edited from trial ", _link(trial["parent"]), ". "] if trial["parent"] else None
    why = f"; {trial['why']}" if "why" in trial and trial["status"] == "ok" else ""
    runs = plural(len(trial["runs"]), "run")
    yield tag("p", parent, f"Measured in {runs}{why}." if trial["runs"] else "Not measured.")
    if "error" in trial:
        yield tag("p", trial.get("holdout_error", trial["error"]), class_="red")
        output = campaign.output_of(trial)
        yield tag("pre", output) if output else None


def _link(number: int) -> Markup:
    return tag("a", number, href=f"#trial-{number}")
