"""One thread as one page, which needs no other file, no network and no script."""

from base64 import b64encode
from hashlib import sha256
from pathlib import Path, PureWindowsPath
from typing import Any

from ....engine.checkpoint.reader import JournalReader, Step
from ...api import campaign_from
from ...campaign.folder import THREAD
from ...campaign.inbox import peek
from ...campaign.labs.run_files import liveness_of
from ...code.view import CodeCampaign
from ...experiment.view import Campaign
from . import activity, findings, versions
from .charts import Charts, tokens_chart
from .diagram import diagram
from .guidance import guidance_list
from .markup import Child, Markup, asset, tag
from .overview import campaign_overview
from .timeline import moment, timeline
from .transcript import Transcript
from .widgets import card

Sections = dict[str, Child]  # by heading


def render(thread: JournalReader, folder: Path | None = None) -> str:
    """The page. A campaign's `folder` tells whether its run is alive."""
    steps, transcript = thread.steps(), Transcript()
    if campaign := campaign_in(thread, folder):
        _hide_folders(steps)
    history = timeline(thread, steps, transcript)
    tokens = tokens_chart(transcript.usages) if transcript.usages else None
    if campaign:
        title = campaign.spec.objective
        run = liveness_of(folder) if folder else None
        overview = campaign_overview(campaign, activity.standing(thread, steps), run)
        sections = _campaign_sections(campaign, steps, tokens) | {"Graph": _graph(thread, steps)}
    else:
        title = f"Thread {thread.id}"
        overview = activity.overview(thread, steps, transcript.usages)
        sections = {"Graph": _graph(thread, steps, tokens)}
    saved = f" · last step {moment(steps[-1].at)}" if steps else ""
    return _document(title, f"steploop report{saved}", overview, sections | {"Steps": history})


def campaign_in(thread: JournalReader, folder: Path | None = None) -> Any:
    """The campaign that a thread holds, or None if it is a thread of another graph."""
    if thread.id != THREAD or thread.head is None:
        return None
    state = thread.state(thread.head)
    if not {"format", "spec", "spec_budget"} <= state.keys():
        return None
    return campaign_from(state, peek(folder) if folder else [], "The journal")


def _hide_folders(steps: list[Step]) -> None:
    """A report gets shared, and the paths in a spec tell of their owner's name and machine."""
    for step in steps:
        for index, change in enumerate(step.changes):
            if change.key.partition(".")[0] == "spec":
                step.changes[index] = change._replace(value=_without_folders(change.value))


def _without_folders(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_folders(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_folders(item) for item in value]
    if isinstance(value, str) and (path := PureWindowsPath(value)).root:  # reads / and \ alike
        return f"…/{path.name}"
    return value


def _campaign_sections(campaign: Campaign, steps: list[Step], tokens: Markup | None) -> Sections:
    if isinstance(campaign, CodeCampaign):
        return versions.sections(campaign, tokens)
    sections: Sections = {}
    if campaign.finished or tokens:
        sections["Plots"] = tag("div", Charts(campaign).all(), tokens, class_="plots")
    if campaign.trials:
        proposers = findings.proposers_table(campaign) if campaign.finished else None
        sections["Trials"] = [findings.trials_table(campaign, steps), proposers]
    if campaign.state["hypotheses"]:
        sections["Hypotheses"] = findings.hypotheses_list(campaign)
    if guidance := guidance_list(campaign):
        sections["Guidance"] = guidance
    return sections


def _graph(thread: JournalReader, steps: list[Step], tokens: Markup | None = None) -> Markup:
    caption = "Taken edges are blue, and conditional ones dashed."
    drawing = thread.graph and card("The path", diagram(thread.graph, steps), caption=caption)
    beside = tag("div", activity.nodes_table(steps), tokens)
    return tag("div", drawing or None, beside, class_="graph")


def _document(title: str, byline: str, overview: Child, sections: Sections) -> str:
    """The whole HTML file, with its style and script inside."""
    script = asset("report.js")
    digest = b64encode(sha256(script.encode()).digest()).decode()
    # Should escaping ever fail, the browser still runs no other script and fetches nothing.
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        tag("style", asset("plot.css"), asset("report.css")),
    )
    links = tag("nav", (tag("a", name, href=f"#{name.lower()}") for name in sections))
    parts = (tag("section", tag("h2", name), sections[name], id=name.lower()) for name in sections)
    header = tag("header", tag("p", byline), links, tag("h1", title))
    body = tag("body", header, tag("main", overview, parts), tag("script", script))
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"
