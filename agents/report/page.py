"""One thread as one page, which needs no other file, no network and no script."""

from base64 import b64encode
from collections.abc import Iterator
from hashlib import sha256
from typing import cast

from ...tools.errors import InputError
from ...tools.experiments import Spec
from ..experiment import Campaign
from ..experiment.folder import THREAD
from ..experiment.state import FORMAT, State
from . import activity, findings
from .charts import Charts, tokens_chart
from .diagram import diagram
from .markup import Child, Markup, asset, tag
from .replay import Replay
from .steps import Step, read_steps
from .timeline import moment, timeline
from .transcript import Transcript
from .widgets import Section, card


def render(thread: Replay) -> str:
    steps, transcript = read_steps(thread), Transcript()
    history = timeline(thread, steps, transcript)
    tokens = tokens_chart(transcript.usages)
    if campaign := campaign_in(thread):
        title, overview = campaign.spec.objective, findings.overview(campaign)
        sections = [*_campaign_sections(campaign, steps, tokens), _graph_section(thread, steps)]
    else:
        title, overview = f"Thread {thread.id}", activity.overview(thread, steps, transcript.usages)
        sections = [_graph_section(thread, steps, tokens if transcript.usages else None)]
    sections.append(Section("Steps", history))
    saved = f" · last step {moment(steps[-1].at)}" if steps else ""
    return _document(title, f"steploop report{saved}", overview, sections)


def campaign_in(thread: Replay) -> Campaign | None:
    if thread.id != THREAD or thread.head is None:
        return None
    state = thread.plain_state(thread.head)
    if not {"format", "spec", "spec_budget"} <= state.keys():
        return None
    if state["format"] > FORMAT:
        raise InputError(f"The campaign has format version {state['format']}. Upgrade steploop.")
    return Campaign(Spec.from_json(state["spec"]), cast(State, state))


def _campaign_sections(campaign: Campaign, steps: list[Step], tokens: Markup) -> Iterator[Section]:
    yield Section("Plots", tag("div", Charts(campaign).all(), tokens, class_="plots"))
    if campaign.trials:
        proposers = findings.proposers_table(campaign) if campaign.finished else None
        yield Section("Trials", [findings.trials_table(campaign, steps), proposers])
    if campaign.state["hypotheses"]:
        yield Section("Hypotheses", findings.hypotheses_list(campaign))


def _graph_section(thread: Replay, steps: list[Step], tokens: Markup | None = None) -> Section:
    caption = "Taken edges are blue, and conditional ones dashed."
    drawing = thread.graph and card("The path", diagram(thread.graph, steps), caption=caption)
    beside = tag("div", activity.nodes_table(steps), tokens)
    return Section("Graph", tag("div", drawing or None, beside, class_="graph"))


def _document(title: str, byline: str, overview: Child, sections: list[Section]) -> str:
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
    links = tag("nav", (tag("a", name, href=f"#{name.lower()}") for name, _ in sections))
    parts = (tag("section", tag("h2", name), body, id=name.lower()) for name, body in sections)
    header = tag("header", tag("p", byline), links, tag("h1", title))
    body = tag("body", header, tag("main", overview, parts), tag("script", script))
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"
