"""What a campaign found, in words and tables: the verdict, the trials and the hypotheses."""

import time
from collections.abc import Iterator

from ...experiment import Campaign
from ...experiment.guards import STOP_REASONS
from ...experiment.hypotheses import assess
from ...experiment.labs.liveness import Liveness
from ...experiment.result import confirmation, sources
from ...experiment.state import Trial
from ...experiment.wording.certainty import true_value
from ...experiment.wording.conclusion import verdict
from ...experiment.wording.phrases import assignments, number, plural, shorten, with_unit
from .charts import SOURCE_COLORS
from .markup import Child, Markup, tag
from .replay import as_text
from .steps import Step
from .timeline import moment
from .widgets import badge, card, cell, duration, heading_with_unit, table, tile

STATUS_COLORS = {"ok": "green", "failed": "red", "pending": "orange", "stopped": "grey"}
VERDICT_COLORS = {"supported": "green", "contradicted": "red", "open": "grey"}
DECIDERS = {
    "model": "the model",
    "builtin": "the built-in planner",
    "guard": "a guard",
    "person": "a person",
}


def overview(campaign: Campaign, standing: tuple[str, str], run: Liveness | None) -> Markup:
    """The top of the page. `standing` is that of the campaign's thread."""
    conclusion = campaign.state["conclusion"].splitlines()
    lines = tag("ul", (tag("li", line) for line in conclusion or verdict(campaign)))
    return tag(
        "div",
        tag("div", _best(campaign), class_="card best"),
        tag("div", _status(campaign, *standing, run), _spending(campaign), class_="tiles"),
        card("Conclusion" if conclusion else "So far", lines),
        class_="verdict",
    )


def _best(campaign: Campaign) -> Iterator[Markup]:
    spec, best = campaign.spec, campaign.best
    if best is None:
        yield tag("h3", "Best result")
        yield tag("strong", "None within the limits" if campaign.ok else "None yet")
        return
    results = dict(best["metrics"])
    headline = number(results.pop(campaign.metric), campaign.spread, digits=6)
    allowed = spec.space.contains(best["params"])
    warning = None if allowed else [" ", badge("not allowed by today's spec", "red")]
    yield tag("h3", f"Best {campaign.metric} · trial {best['trial']}", warning)
    yield tag("strong", with_unit(headline, campaign.goal.unit))
    yield tag("p", true_value(campaign), _replicates(campaign))
    values = {
        k: with_unit(str(v), spec.space.parameters[k].unit) for k, v in best["params"].items()
    }
    values |= {k: with_unit(f"{v:.6g}", spec.metric_details[k].unit) for k, v in results.items()}
    yield tag("dl", (tag("div", tag("dt", name), tag("dd", text)) for name, text in values.items()))


def _replicates(campaign: Campaign) -> str:
    if not (confirmed := confirmation(campaign)):
        return ""
    runs = f"{plural(confirmed['replicates'], 'replicate')} of trial {confirmed['trial']}"
    return f" {runs} averaged {number(confirmed['mean'], campaign.spread)}."


def _status(campaign: Campaign, word: str, detail: str, run: Liveness | None) -> Markup:
    """How its thread stands, in a campaign's terms."""
    if run and run.alive and not campaign.state["conclusion"]:
        return tile("Status", "Running", " ".join(_activity(run)))
    if campaign.state["conclusion"]:
        reason = STOP_REASONS[campaign.state["stop_reason"] or ""]
        return tile("Status", "Ended", f"{reason.capitalize()}.")
    if word == "Failed":
        return tile("Status", word, detail)
    if word == "Paused":
        awaited = plural(len(campaign.pending), "result") if campaign.pending else "the next ask"
        return tile("Status", "Waiting", f"For {awaited}.")
    if run is None:
        return tile("Status", "Not ended", "It is running, or was cut short.")
    how = "To resume, run the same command again."
    return tile("Status", "Cut short", f"Last activity: {moment(run.last_active)}. {how}")


def _activity(run: Liveness) -> Iterator[str]:
    """Unlike `steploop status`, a report names no machine and no path, as it gets shared."""
    now = time.time()
    yield f"As of {moment(now)}. Last activity: {duration(max(now - run.last_active, 0))} before."
    for trial, started in sorted(run.running.items()):
        yield f"Trial {trial} had been running for {duration(now - started)}."
    yield run.waiting


def _spending(campaign: Campaign) -> Iterator[Markup]:
    state, budget, usage = campaign.state, campaign.spec.budget, campaign.state["usage"]
    used, free = len(campaign.budgeted), len(campaign.trials) - len(campaign.budgeted)
    counts = {"failed": len(campaign.failed), "stopped early": len(campaign.stopped)}
    counts |= {"pending": len(campaign.pending), "not counted": free}
    tally = ", ".join(f"{count:,} {word}" for word, count in counts.items() if count)
    bar = tag("progress", value=used, max=budget.trials, aria_label="Budget used")
    yield tile("Trial budget", f"{used:,} of {budget.trials:,}", bar, tally)

    if usage["calls"]:
        spent = f"{'About ' * usage['estimated']}{campaign.tokens:,} tokens"
        spent += f" of {budget.tokens:,}" if budget.tokens else ""
        spent += f" in {plural(usage['calls'], 'call')}"
        spent += "" if campaign.cost is None else f", costing {campaign.cost:.4g}"
        spent += f" of {budget.cost:g}" if budget.cost else ""
    else:
        spent = "No tokens were spent"
    yield tile("Planner", state["model"] or "Built-in", spent + ".")

    allowed = f" of {duration(budget.seconds)}" if budget.seconds else ""
    yield tile(
        "Time", duration(state["seconds"]) + allowed, plural(len(state["steps"]), "decision")
    )


def trials_table(campaign: Campaign, steps: list[Step]) -> Markup:
    units = {name: each.unit for name, each in campaign.spec.metric_details.items()}
    units |= {name: each.unit for name, each in campaign.spec.space.parameters.items()}
    headings = [heading_with_unit(name, unit) for name, unit in units.items()]
    headings = ["trial", *headings, "status", "proposed by", "time", "why"]
    decisions = _decisions(steps)
    rows = [_row(campaign, trial, decisions.get(trial["trial"])) for trial in campaign.trials]
    return table("Trials", headings, rows)


def _row(campaign: Campaign, trial: Trial, decision: int | None) -> Markup:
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
        cell([[each, " "] for each in _badges(campaign, trial)]),
        cell(badge(trial["source"], SOURCE_COLORS[trial["source"]])),
        cell(None if seconds is None else duration(seconds), seconds),
        tag("td", _why(trial, decision), class_="why"),
        class_="winner" if trial is campaign.best else None,
    )


def _badges(campaign: Campaign, trial: Trial) -> Iterator[Markup]:
    if trial["status"] == "ok" and not campaign.meets_limits(trial):
        yield badge("beyond a limit", "red")
    else:
        yield badge(trial["status"], STATUS_COLORS[trial["status"]])
    if any(trial is each for each in campaign.front):
        yield badge("front", "blue")
    if trial is campaign.baseline:
        yield badge("baseline")


def _why(trial: Trial, decision: int | None) -> Iterator[Child]:
    chooser = f"Chosen by {DECIDERS[trial['chosen_by']]}"
    yield trial["reason"]
    observed = assignments({name: as_text(v) for name, v in trial["observations"].items()})
    link = tag("a", chooser, href=f"#step-{decision}") if decision else chooser
    remarks = filter(None, (trial.get("note"), shorten(observed, 400)))
    yield tag("small", link, (f" · {remark}" for remark in remarks))
    yield tag("small", trial["error"], class_="red") if "error" in trial else None


def _decisions(steps: list[Step]) -> dict[int, int]:
    """For each trial's number, the id of the step that decided to run it."""
    found, latest = {}, 0
    for step in steps:
        if step.node == "decide" and step.changes:
            latest = step.id
        elif step.node == "design":
            for key, _, added in step.changes:
                if key == "steps" and "trial" in added[-1]:
                    found[added[-1]["trial"]] = latest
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
        when = f"After trial {each['after_trial']}" if each["after_trial"] else "At the start"
        favours = f"Favours {assignments(each['params'])}; " if each["params"] else ""
        heading = tag("h3", f"{when}, by {DECIDERS[each['by']]}")
        mark = badge(each["verdict"], VERDICT_COLORS[each["verdict"]])
        evidence = tag("small", favours, each["evidence"])
        items.append(tag("li", heading, tag("p", each["text"], " ", mark), evidence))
    return tag("ol", items, class_="card hypotheses")
