"""One thread as one page, which needs no other file, no network and no script."""

import os
from base64 import b64encode
from hashlib import sha256
from pathlib import Path, PureWindowsPath
from typing import Any

from ....engine.extras.reader import JournalReader, Step
from ....tools.errors import InputError
from ...api import campaign_from, kind_of
from ...campaign.folder import THREAD, write_whole
from ...campaign.inbox import peek
from ...campaign.labs.run_files import liveness_of
from ...campaign.view import BaseCampaign
from ...code.run import CODE
from ...experiment.run import PARAMETERS
from ...plots.charts import plots_of
from ...plots.markup import Child, asset, tag
from . import code_trials, findings
from .diagram import graph_section
from .overview import campaign_overview, thread_overview
from .threads import holds_threads, open_thread, standing
from .timeline import Transcript, moment, timeline, tokens_chart

_PAGE_START = b"<!doctype html>"
# The module that draws each kind of campaign, with its `best_card` and its `sections`.
DRAWN_BY = {PARAMETERS: findings, CODE: code_trials}


def write_report(
    source: Path | str, thread_id: str | None = None, path: Path | None = None
) -> Path:
    """Write the page of a thread, by default beside its journal, and return the path."""
    thread = open_thread(source, thread_id)
    folder = None
    if isinstance(source, Path):
        folder = source if source.is_dir() else source.parent
    if path is None:
        name = "report" if thread.id == THREAD else f"report-{thread.file_name}"
        path = (folder or Path()) / f"{name}.html"
    if holds_threads(path) or _is_a_users_file(path):
        raise InputError(f"{path}: the report would replace saved data. Give -o another file.")
    page = render(thread, folder)
    try:
        write_whole(path, page.encode("utf-8"))
    except OSError as error:
        raise InputError(f"{error}. Give -o another file.") from None
    return path


def _is_a_users_file(path: Path) -> bool:
    """Whether the path holds something, such as a spec, that is no page by its name or content."""
    if path.suffix.lower() in (".html", ".htm") or not os.path.isfile(path):
        return False
    with path.open("rb") as file:
        return file.read(len(_PAGE_START)) not in (b"", _PAGE_START)


def render(thread: JournalReader, folder: Path | None = None) -> str:
    """The page. A campaign's `folder` tells whether its run is alive."""
    steps, transcript = thread.steps(), Transcript()
    if campaign := _campaign_in(thread, folder):
        _hide_folders(steps)
    history = timeline(thread, steps, transcript)
    tokens = tokens_chart(transcript.usages) if transcript.usages else None
    status = standing(thread, steps)
    if campaign:
        title, run = campaign.spec.objective, liveness_of(folder) if folder else None
        own = DRAWN_BY[kind_of(campaign.spec)]
        overview = campaign_overview(campaign, own.best_card(campaign), status, run)
        plots = [*plots_of(campaign), tokens]
        sections = {
            "Plots": tag("div", plots, class_="plots") if any(plots) else None,
            **own.sections(campaign, steps),
            "Graph": graph_section(thread, steps),
        }
    else:
        title = f"Thread {thread.id}"
        overview = thread_overview(steps, status, transcript.usages)
        sections = {"Graph": graph_section(thread, steps, tokens)}
    saved = f" · last step {moment(steps[-1].at)}" if steps else ""
    return _document(title, f"steploop report{saved}", overview, sections | {"Steps": history})


def _campaign_in(thread: JournalReader, folder: Path | None) -> BaseCampaign | None:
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
            if change.key.partition(".")[0] in ("spec", "folder"):
                step.changes[index] = change._replace(value=_without_folders(change.value))


def _without_folders(value: Any) -> Any:
    if isinstance(value, dict):
        return {_without_folders(key): _without_folders(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_folders(item) for item in value]
    if isinstance(value, str) and (path := PureWindowsPath(value)).root:  # reads / and \ alike
        return f"…/{path.name}"
    return value


def _document(title: str, byline: str, overview: Child, sections: dict[str, Child]) -> str:
    """The whole HTML file, with its style and script inside. An empty section is left out."""
    sections = {name: body for name, body in sections.items() if body}
    script = asset("report.js", __file__)
    digest = b64encode(sha256(script.encode()).digest()).decode()
    # Should escaping ever fail, the browser still runs no other script and fetches nothing.
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        tag("style", asset("plot.css"), asset("report.css", __file__)),
    )
    links = tag("nav", (tag("a", name, href=f"#{name.lower()}") for name in sections))
    parts = (tag("section", tag("h2", name), sections[name], id=name.lower()) for name in sections)
    header = tag("header", tag("p", byline), links, tag("h1", title))
    body = tag("body", header, tag("main", overview, parts), tag("script", script))
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"
