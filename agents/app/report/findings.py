"""A parameter campaign in the report: its best result, trials, hypotheses and guidance."""

from collections import Counter
from collections.abc import Iterable, Iterator

from ....engine.extras.reader import Step, as_text
from ....engine.plain import is_plain_number
from ...campaign.hypotheses import assess
from ...campaign.phrases import assignments, duration, number, outcome, shorten, with_unit
from ...campaign.result import sources
from ...campaign.state import SEARCH, USE_TOOL, Trial
from ...experiment.view import BALANCED, Campaign
from ...experiment.wording.certainty import limits_in_doubt, recommendation, true_value, true_values
from ...experiment.wording.conclusion import recommended, replicates_sentence
from ...plots.charts import SOURCE_COLORS
from ...plots.markup import Child, Markup, badge, cell, table, tag
from .overview import headline

MAX_OBSERVED = 400  # characters of a trial's observations
STATUS_COLORS = {"ok": "green", "failed": "red", "pending": "orange", "stopped": "grey"}
VERDICT_COLORS = {"supported": "green", "contradicted": "red", "open": "grey"}
DECIDERS = {
    "model": "the model",
    "builtin": "the built-in planner",
    "guard": "a guard",
    "person": "a person",
}

# In a list: the trial that it came after, its heading, its text, and the small print.
Entry = tuple[int, str, Child, Child]


def best_card(campaign: Campaign) -> Child:
    """The best result, how far to trust it, and its settings. None if there is none."""
    spec, best = campaign.spec, recommended(campaign)
    if best is None:
        return None
    if campaign.choices:
        choices = [_choice(campaign, label, trial) for label, trial in campaign.choices.items()]
        return choices, tag("p", replicates_sentence(campaign)) if campaign.replicates else None
    allowed = spec.space.contains(best["params"])
    warning = None if allowed else [" ", badge("not allowed by today's spec", "red")]
    among = "" if best is campaign.best else " that the spec allows"
    said = true_value(campaign, best), recommendation(campaign, best), replicates_sentence(campaign)
    others = {name: f"{v:.6g}" for name, v in best["metrics"].items() if name != campaign.metric}
    values = (
        tag("div", tag("dt", name), tag("dd", with_unit(str(value), spec.units[name])))
        for name, value in (best["params"] | others).items()
    )
    return (
        headline(campaign, best, among, warning),
        tag("p", " ".join(filter(None, said))),
        tag("dl", values),
    )


def _choice(campaign: Campaign, label: str, trial: Trial) -> Markup:
    """The best trial in an objective, or the balanced one, and how far to trust it."""
    spec, results = campaign.spec, trial["metrics"]
    values = [
        with_unit(f"{name} {results[name]:.6g}", spec.units[name])
        if name in results
        else f"no {name}"
        for name in spec.objectives
    ]
    heading, settings = f"{label} · trial {trial['trial']}", assignments(trial["params"])
    parts = tag("h3", heading), tag("strong", " · ".join(values)), tag("p", settings)
    doubt = " ".join([true_values(campaign, trial), *limits_in_doubt(campaign, trial)])
    return tag("div", parts, tag("p", doubt), class_="choice")


def sections(campaign: Campaign, steps: list[Step]) -> dict[str, Child]:
    """The sections by heading. One with nothing to show is empty."""
    proposers = _proposers_table(campaign) if campaign.finished else None
    return {
        "Trials": [_trials_table(campaign, steps), proposers] if campaign.trials else None,
        "Hypotheses": _entries(_hypotheses(campaign)),
        "Guidance": _entries(sorted(_guidance(campaign), key=lambda entry: entry[0])),
    }


def _trials_table(campaign: Campaign, steps: list[Step]) -> Markup:
    spec, decisions = campaign.spec, _decisions(steps)
    names, batch_sizes = [*spec.metrics, *spec.parameters], Counter(decisions.values())
    winner = campaign.choices.get(BALANCED) or recommended(campaign)
    rows = []
    for trial in campaign.trials:
        values = [(trial["params"] | trial["metrics"]).get(name, "") for name in names]
        step, seconds = decisions.get(trial["trial"], 0), trial.get("seconds")
        cells = (
            cell(trial["trial"], trial["trial"]),
            (cell(f"{v:.8g}", v) if is_plain_number(v) else cell(str(v)) for v in values),
            cell(Markup(" ".join(_badges(campaign, trial)))),
            cell(badge(trial["source"], SOURCE_COLORS[trial["source"]])),
            cell(None if seconds is None else duration(seconds), seconds),
            tag("td", _why(trial, step, batch_sizes[step]), class_="why"),
        )
        rows.append(tag("tr", cells, class_="winner" if trial is winner else None))
    columns = [spec.headings[name] for name in names]
    return table("Trials", ["trial", *columns, "status", "proposed by", "time", "why"], rows)


def _badges(campaign: Campaign, trial: Trial) -> Iterator[Markup]:
    if trial["status"] == "ok" and (why := campaign.why_not_best(trial)):
        yield badge(why, "red" if why == "beyond a limit" else "grey")
    else:
        yield badge(trial["status"], STATUS_COLORS[trial["status"]])
    if any(trial is each for each in campaign.front):
        yield badge("front", "blue")
    if not campaign.spec.space.contains(trial["params"]):
        yield badge("ruled out")
    if trial is campaign.baseline:
        yield badge("baseline")


def _why(trial: Trial, step: int, batch_size: int) -> Iterator[Child]:
    """A trial's reason, who decided on it as a link to that `step`, and any remarks."""
    yield trial["reason"]
    who = f"Chosen by {DECIDERS[trial['chosen_by']]}"
    who += f", in a batch of {batch_size}" if batch_size > 1 else ""
    chosen_by = tag("a", who, href=f"#step-{step}") if step else who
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


def _proposers_table(campaign: Campaign) -> Markup:
    rows = []
    for source, record in sources(campaign).items():
        counts = [cell(record[key], record[key]) for key in ("trials", "failed")]
        values = (record["best"], record["median"])
        results = [cell(None if v is None else number(v, campaign.spread), v) for v in values]
        rows.append(tag("tr", cell(badge(source, SOURCE_COLORS[source])), counts, results))
    return table("Proposers", ["proposed by", "trials", "failed", "best", "median"], rows)


def _entries(entries: Iterable[Entry]) -> Child:
    items = []
    for trial, heading, text, small_print in entries:
        when = f"After trial {trial}" if trial else "At the start"
        parts = tag("h3", f"{when}, {heading}"), tag("p", text), tag("small", small_print)
        items.append(tag("li", parts))
    return tag("ol", items, class_="card entries") if items else None


def _hypotheses(campaign: Campaign) -> Iterator[Entry]:
    for index in range(len(campaign.state["hypotheses"])):
        each = assess(campaign, index)
        text = [each["text"], " ", badge(each["verdict"], VERDICT_COLORS[each["verdict"]])]
        favours = f"Favours {assignments(each['params'])}; " if each["params"] else ""
        allowed = all(campaign.spec.space.allows(*pair) for pair in each["params"].items())
        evidence = favours + each["evidence"] + ("" if allowed else "; ruled out since")
        yield each["after_trial"], f"by {DECIDERS[each['by']]}", text, evidence


def _guidance(campaign: Campaign) -> Iterator[Entry]:
    """What guided a campaign besides its results: steering, notes, tools and searches."""
    steps = campaign.state["steps"]
    outcomes = {step["steering"]: step["result"] for step in steps if "steering" in step}
    for index, each in enumerate(campaign.state["steering"]):
        wish = ""
        if each["params"]:
            wish = f"Try {assignments(each['params'])}: {outcomes.get(index, 'not run so far')}"
        yield each["after_trial"], "a person steered", each["text"], wish
    trial, memo = 0, ""
    for step in steps:
        who = DECIDERS[step["by"]]
        if step.get("memo", memo) != memo:
            memo = step["memo"]
            yield trial, f"{who} noted", memo, ""
        if step["action"] == USE_TOOL:
            call = f"{step['tool']} {as_text(step['args'])}"
            yield trial, f"{who} used a tool", call, step["result"]
        elif step["action"] == SEARCH:
            yield trial, f"{who} searched", step["query"], step["result"]
        trial = step.get("trial", trial)
