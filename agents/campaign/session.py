"""What one run of a campaign works with. It reaches the nodes as context, and is never saved."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...engine import Runtime, StateGraph
from ...engine.llm import ModelError
from ...tools.experiments import Spec
from .kind import Kind
from .labs.outage import Outage
from .phrases import shorten
from .progress import Progress, progress_line
from .spec_changes import SpecWatcher
from .state import Trial, Update
from .view import BaseCampaign

MAX_LINE = 200  # characters of progress
FIRST_NOTICE = 2.0  # seconds; a quicker answer needs no line
SLOWDOWN = 4  # each notice comes this many times later than the last

# Given the next trial, return True to run it, False to reject it, or the settings to change.
Approver = Callable[[Trial], bool | Mapping[str, Any]]


@dataclass(kw_only=True)
class BaseSession:
    """What a run of any kind of campaign has."""

    spec: Spec
    kind: Kind[Any]
    watcher: SpecWatcher
    model_name: str | None = None  # None for the built-in planner
    outage: Outage = field(default_factory=Outage)
    folder: Path | None = None
    progress: Progress | None = None
    approve: Approver | None = None
    model_error: ModelError | None = None
    _clock: float = field(default_factory=time.monotonic)

    def lap(self) -> float:
        """The seconds since the last call."""
        before, self._clock = self._clock, time.monotonic()
        return self._clock - before

    def report(
        self, campaign: BaseCampaign, text: str, *, whole: bool = False, details: str = ""
    ) -> None:
        """One line of progress. Unless it is `whole`, a long text is cut short.

        `details` follow the text, as far as a terminal has room for them.
        """
        if self.progress:
            seconds = campaign.state["seconds"] + time.monotonic() - self._clock
            shown = text if whole else shorten(text, MAX_LINE)
            self.progress(progress_line(campaign, shown + details, seconds, len(text) * whole))

    def model_failed(self, error: ModelError) -> None:
        """Begin a pause before the next try or, if there is no hope, have the run end."""
        if not self.outage.wait_out(error):
            self.model_error = error  # running trials are collected before the caller sees it

    @contextmanager
    def waiting_for(self, what: str) -> Iterator[None]:
        """While the block runs, say now and then: "Waiting for the model (8 s so far)"."""
        done = threading.Event()

        def give_notices() -> None:
            waited, due = 0.0, FIRST_NOTICE
            while self.progress and not done.wait(due - waited):
                self.progress(f"Waiting for {what} ({due:.0f} s so far)")
                waited, due = due, due * SLOWDOWN

        notices = threading.Thread(target=give_notices, name="steploop-waiting", daemon=True)
        notices.start()
        try:
            yield
        finally:
            done.set()
            notices.join()


def in_session(function: Callable[..., Any]) -> Callable[..., Any]:
    """Call a node or a router with a view of the campaign and the session, not the bare state."""

    def adapted(state: Any, runtime: Runtime[BaseSession]) -> Any:
        session = runtime.context
        return function(session.kind.view(session.spec, state), session)

    adapted.__name__ = function.__name__
    return adapted


def graph_of(state: type, session: type, nodes: Iterable[Callable[..., Update]]) -> StateGraph:
    """A graph with these nodes, each under its function's name, and no edges yet."""
    # The guard ends a campaign, so the runtime's limit on steps must not.
    graph = StateGraph(state, context_schema=session, recursion_limit=10**9)
    for node in nodes:
        graph.add_node(node.__name__, in_session(node))
    return graph
