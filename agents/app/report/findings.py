"""What a campaign found, in detail: its trials, its proposers and its hypotheses."""

from collections import Counter
from collections.abc import Iterator

from ....engine.checkpoint.reader import Step, as_text
from ...campaign.hypotheses import assess
from ...campaign.phrases import assignments, duration, number, outcome, shorten
from ...campaign.result import sources
from ...campaign.state import Trial
from ...experiment.view import Campaign
from ...experiment.wording.conclusion import recommended
from .charts import SOURCE_COLORS
from .markup import Child, Markup, tag
from .widgets import badge, cell, heading_with_unit, table

MAX_OBSERVED = 400  # characters of a trial's observations
STATUS_COLORS = {"ok": "green", "failed": "red", "pending": "orange", "stopped": "grey"}
VERDICT_COLORS = {"supported": "green", "contradicted": "red", "open": "grey"}
DECIDERS = {
    "model": "the model",
    "builtin": "the built-in planner",
    "guard": "a guard",
    "person": "a person",
}


def trials_table(campaign: Campaign, steps: list[Step]) -> Markup:
    units = {name: each.unit for name, each in campaign.spec.metrics.items()}
    units |= {name: each.unit for name, each in campaign.spec.space.parameters.items()}
    headings = [heading_with_unit(name, unit) for name, unit in units.items()]
    headings = ["trial", *headings, "status", "proposed by", "time", "why"]
    decisions = _decisions(steps)
    batch_sizes = Counter(decisions.values())
    rows = []
    for trial in campaign.trials:
        step = decisions.get(trial["trial"], 0)
        rows.append(_row(campaign, trial, _chosen_by(trial, step, batch_sizes[step])))
    return table("Trials", headings, rows)


def _row(campaign: Campaign, trial: Trial, chosen_by: Child) -> Markup:
    values = [trial["metrics"].get(name, "") for name in campaign.spec.metrics]
    settings = [trial["params"].get(name, "") for name in campaign.spec.space.parameters]
    seconds = trial.get("seconds")
    return tag(
        "tr",
        cell(trial["trial"], trial["trial"]),
        (
            cell(str(value)) if isinstance(value, str | bool) else cell(f"{value:.8g}", value)
            for value in (*values, *settings)
        ),
        cell(Markup(" ".join(_badges(campaign, trial)))),
        cell(badge(trial["source"], SOURCE_COLORS[trial["source"]])),
        cell(None if seconds is None else duration(seconds), seconds),
        tag("td", _why(trial, chosen_by), class_="why"),
        class_="winner" if trial is recommended(campaign) else None,
    )


def _badges(campaign: Campaign, trial: Trial) -> Iterator[Markup]:
    if trial["status"] == "ok" and not campaign.meets_limits(trial):
        yield badge("beyond a limit", "red")
    else:
        yield badge(trial["status"], STATUS_COLORS[trial["status"]])
    if any(trial is each for each in campaign.front):
        yield badge("front", "blue")
    if not campaign.spec.space.contains(trial["params"]):
        yield badge("ruled out")
    if trial is campaign.baseline:
        yield badge("baseline")


def _chosen_by(trial: Trial, step: int, batch_size: int) -> Child:
    """Who decided on a trial, as a link to the step in which they did."""
    text = f"Chosen by {DECIDERS[trial['chosen_by']]}"
    text += f", in a batch of {batch_size}" if batch_size > 1 else ""
    return tag("a", text, href=f"#step-{step}") if step else text


def _why(trial: Trial, chosen_by: Child) -> Iterator[Child]:
    yield trial["reason"]
    observed = assignments({name: as_text(v) for name, v in trial["observations"].items()})
    stopped = outcome(trial) if trial["status"] == "stopped" else ""
    remarks = filter(None, (stopped, trial.get("note"), shorten(observed, MAX_OBSERVED)))
    yield tag("small", chosen_by, (f" · {remark}" for remark in remarks))
    for trouble in filter(None, (trial.get("error"), trial.get("warning"))):
        yield tag("small", trouble, class_="red")


def _decisions(steps: list[Step]) -> dict[int, int]:
    """For each trial's number, the id of the step that decided to run it."""
    found: dict[int, int] = {}
    latest = 0
    for step in steps:
        if step.node == "decide" and step.changes:
            latest = step.id
        elif step.node == "design":
            runs = (run for key, _, added in step.changes if key == "steps" for run in added)
            found |= {run["trial"]: latest for run in runs if "trial" in run}
    return found


def proposers_table(campaign: Campaign) -> Markup:
    rows = []
    for source, record in sources(campaign).items():
        counts = [cell(record[key], record[key]) for key in ("trials", "failed")]
        values = (record["best"], record["median"])
        results = [cell(None if v is None else number(v, campaign.spread), v) for v in values]
        rows.append(tag("tr", cell(badge(source, SOURCE_COLORS[source])), counts, results))
    return table("Proposers", ["proposed by", "trials", "failed", "best", "median"], rows)


def hypotheses_list(campaign: Campaign) -> Markup:
    items = []
    for index in range(len(campaign.state["hypotheses"])):
        each = assess(campaign, index)
        favours = f"Favours {assignments(each['params'])}; " if each["params"] else ""
        heading = tag("h3", f"{after_trial(each['after_trial'])}, by {DECIDERS[each['by']]}")
        mark = badge(each["verdict"], VERDICT_COLORS[each["verdict"]])
        allowed = all(campaign.spec.space.allows(*pair) for pair in each["params"].items())
        evidence = tag("small", favours, each["evidence"], "; ruled out since" * (not allowed))
        items.append(tag("li", heading, tag("p", each["text"], " ", mark), evidence))
    return tag("ol", items, class_="card entries")


def after_trial(number: int) -> str:
    return f"After trial {number}" if number else "At the start"
