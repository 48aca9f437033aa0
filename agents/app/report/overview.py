"""The top of a page: how a thread stands, and a campaign's best result, spending and conclusion."""

import time
from collections.abc import Iterator
from typing import Any

from ....engine import START
from ....engine.extras.reader import Step
from ...api import kind_of
from ...campaign.budget import STOP_REASONS
from ...campaign.labs.run_files import Liveness
from ...campaign.phrases import duration, number, plural, with_unit
from ...campaign.state import Trial
from ...campaign.view import BaseCampaign
from ...plots.markup import Child, Markup, card, tag
from .timeline import moment

Standing = tuple[str, str]  # of a thread, as a word and a sentence


def thread_overview(steps: list[Step], standing: Standing, usages: list[dict[str, Any]]) -> Markup:
    """The top of the page of a thread that is no campaign."""
    runs = [step for step in steps if step.kind == "node" and step.node != START]
    questions = {question for step in steps for question in step.questions}
    retries = f"retries: {sum(step.retries for step in steps):,}"
    seconds = sum(step.seconds for step in runs if not step.subgraph)
    tokens = sum(usage["total_tokens"] for usage in usages)
    return tag(
        "div",
        _tile("Status", *standing),
        _tile("Node runs", f"{len(runs):,}", f"Interrupts: {len(questions):,}, {retries}"),
        _tile("Time in nodes", duration(seconds), "Parallel nodes each count in full."),
        _tile("Model calls", f"{len(usages):,}", plural(tokens, "token")),
        class_="tiles",
    )


def campaign_overview(
    campaign: BaseCampaign, best_card: Child, standing: Standing, run: Liveness | None
) -> Markup:
    """The top of a campaign's page. `run` is None for a journal away from its folder."""
    if not best_card:
        none = "None within the limits" if campaign.ok else "None yet"
        best_card = tag("h3", "Best result"), tag("strong", none)
    lines = kind_of(campaign.spec).findings(campaign)
    title = "Conclusion" if campaign.state["conclusion"] else "So far"
    status = _tile("Status", *_status(campaign, standing, run))
    return tag(
        "div",
        tag("div", best_card, class_="card best"),
        tag("div", status, _spending(campaign), class_="tiles"),
        card(title, tag("ul", (tag("li", line) for line in lines))),
        class_="verdict",
    )


def headline(campaign: BaseCampaign, best: Trial, among: str = "", warning: Child = None) -> Child:
    """How the card of the best result begins: which trial it is, and its main metric, large."""
    value = number(best["metrics"][campaign.metric], campaign.spread, digits=6)
    heading = tag("h3", f"Best {campaign.metric}{among} · trial {best['trial']}", warning)
    return heading, tag("strong", with_unit(value, campaign.goal.unit))


def _tile(label: str, value: str, *details: Child) -> Markup:
    return tag("div", tag("h3", label), tag("strong", value), details, class_="card tile")


def _status(campaign: BaseCampaign, standing: Standing, run: Liveness | None) -> Standing:
    """How a campaign's thread stands, in the campaign's terms."""
    if campaign.state["conclusion"]:
        if reason := campaign.state["stop_reason"]:
            return "Ended", STOP_REASONS[reason].capitalize() + "."
        return "Waiting", "For the next try."
    if run and run.alive:
        return "Running", " ".join(_activity(run))
    if standing[0] == "Failed":
        return standing
    if standing[0] == "Paused":
        awaited = plural(len(campaign.pending), "result") if campaign.pending else "the next ask"
        return "Waiting", f"For {awaited}."
    if run is None:
        return "Not ended", "It is running, or was cut short."
    how = "To resume, run the same command again."
    return "Cut short", f"Last activity: {moment(run.last_active)}. {how}"


def _activity(run: Liveness) -> Iterator[str]:
    """Unlike `steploop status`, a report names no machine and no path, as it gets shared."""
    now = time.time()
    yield f"As of {moment(now)}. Last activity: {duration(max(now - run.last_active, 0))} before."
    for trial, started in sorted(run.running.items()):
        yield f"Trial {trial} had been running for {duration(now - started)}."
    yield run.waiting


def _spending(campaign: BaseCampaign) -> Iterator[Markup]:
    state, budget, usage = campaign.state, campaign.spec.budget, campaign.state["usage"]
    used, free = len(campaign.budgeted), len(campaign.trials) - len(campaign.budgeted)
    counts = {"failed": len(campaign.failed), "stopped early": len(campaign.stopped)}
    counts |= {"pending": len(campaign.pending), "not counted": free}
    tally = ", ".join(f"{count:,} {word}" for word, count in counts.items() if count)
    bar = tag("progress", value=used, max=budget.trials, aria_label="Budget used")
    yield _tile("Trial budget", f"{used:,} of {budget.trials:,}", bar, tally)

    if usage["calls"]:
        spent = f"{'About ' * usage['estimated']}{campaign.tokens:,} tokens"
        spent += f" of {budget.tokens:,}" if budget.tokens else ""
        spent += f" in {plural(usage['calls'], 'call')}"
        spent += "" if campaign.cost is None else f", costing {campaign.cost:.4g}"
        spent += f" of {budget.cost:g}" if budget.cost else ""
    else:
        spent = "No tokens were spent"
    planner = state["model"] or ("You" if campaign.spec.code else "Built-in")
    yield _tile("Planner", planner, spent + ".")

    decisions = plural(campaign.decisions, "decision")
    allowed = f" of {duration(budget.seconds)}" if budget.seconds else ""
    yield _tile("Time", duration(state["seconds"]) + allowed, decisions)
