"""Chooses the watchers of a run. With no stream and no narration there are none, and no cost."""

from dataclasses import replace

from ..checkpoint.namespaces import inside, path_of
from ..context import progress_listeners
from .audience import Audience, Listener
from .debug_streams import DEBUG_MODES, DebugStream
from .narration import Narrator
from .run import Run, Watcher
from .streams import StateStream
from .timeouts import SubgraphProgress


def watched(run: Run, listener: Listener | None, debug: bool) -> Run:
    """The run with its own listener and narration, and with those that reach it from its parent."""
    outer = run.parent.run if run.parent else None
    audience = Audience(listener, outer.audience if outer else None, _stream_path(run))
    if listener and run.blueprint.streams_eagerly:
        audience.is_live = True
    watchers: list[Watcher] = [SubgraphProgress()] if progress_listeners.get() else []
    if debug or (outer and any(isinstance(each, Narrator) for each in outer.watchers)):
        watchers.append(Narrator())
    if audience.modes:
        watchers.append(StateStream(audience))
    if audience.modes & DEBUG_MODES:
        watchers.append(DebugStream(audience))
    return replace(run, audience=audience if audience.modes else None, watchers=watchers)


def _stream_path(run: Run) -> str:
    """Its namespace. A subgraph that remembers goes by bare names, the same on every turn."""
    if run.remembers or not run.parent:
        return path_of(run.namespace)
    return inside(_stream_path(run.parent.run), run.namespace.rpartition("|")[2])
