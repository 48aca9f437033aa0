"""What guided a campaign besides its results: steering, tools, searches and the model's notes."""

from collections.abc import Iterator
from typing import NamedTuple

from ....engine.checkpoint.reader import as_text
from ...campaign.phrases import assignments
from ...campaign.state import SEARCH, USE_TOOL
from ...experiment.view import Campaign
from .findings import DECIDERS, after_trial
from .markup import Markup, tag


class Remark(NamedTuple):
    """One thing that was said or looked up."""

    after_trial: int
    what: str
    text: str
    answer: str = ""


def guidance_list(campaign: Campaign) -> Markup | None:
    """The entries in the order in which they came, or None if there are none."""
    entries = sorted([*_steering(campaign), *_lookups_and_notes(campaign)], key=lambda e: e[0])
    items = [
        tag("li", tag("h3", f"{after_trial(trial)}, {what}"), tag("p", text), tag("small", answer))
        for trial, what, text, answer in entries
    ]
    return tag("ol", items, class_="card entries") if items else None


def _steering(campaign: Campaign) -> Iterator[Remark]:
    steps = campaign.state["steps"]
    outcomes = {step["steering"]: step["result"] for step in steps if "steering" in step}
    for index, each in enumerate(campaign.state["steering"]):
        wish = ""
        if each["params"]:
            wish = f"Try {assignments(each['params'])}: {outcomes.get(index, 'not run so far')}"
        yield Remark(each["after_trial"], "a person steered", each["text"], wish)


def _lookups_and_notes(campaign: Campaign) -> Iterator[Remark]:
    trial, memo = 0, ""
    for step in campaign.state["steps"]:
        who = DECIDERS[step["by"]]
        if step.get("memo", memo) != memo:
            memo = step["memo"]
            yield Remark(trial, f"{who} noted", memo)
        if step["action"] == USE_TOOL:
            call = f"{step['tool']} {as_text(step['args'])}"
            yield Remark(trial, f"{who} used a tool", call, step["result"])
        elif step["action"] == SEARCH:
            yield Remark(trial, f"{who} searched", step["query"], step["result"])
        trial = step.get("trial", trial)
