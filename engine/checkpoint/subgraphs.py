"""The subgraphs in a thread: which graph a checkpoint belongs to, and which calls came before."""

from collections.abc import Iterator
from math import inf

from ..control import START
from ..structure.blueprint import Blueprint
from ..structure.nesting import UNFOUND, graph_labelled, graphs_called_by, unfound_label
from .codec import Codec
from .index import ThreadIndex
from .namespaces import calling_checkpoint, calling_node, path_of
from .records import node_names

# Which graph. A node may call one of several, so their checkpoints carry the graph's label.


def graph_at(thread: ThreadIndex, root: Blueprint, checkpoint: int) -> tuple[Blueprint, Codec]:
    """The graph that wrote a checkpoint, and the codec for its values."""
    namespace = thread.checkpoints[checkpoint].get("ns")
    if not namespace:
        return root, Codec(root.classes)
    outer, codec = graph_at(thread, root, calling_checkpoint(namespace))
    inner = subgraph_at(thread, outer, checkpoint)
    if inner is None:
        raise ValueError(f"Cannot find the subgraph of {namespace!r}. Add it with add_node.")
    return inner, codec.including(inner.classes)


def subgraph_at(thread: ThreadIndex, outer: Blueprint, checkpoint: int) -> Blueprint | None:
    """The graph that wrote a checkpoint for a node of `outer`, if it can be told for certain."""
    record = thread.checkpoints[checkpoint]
    label, caller = record.get("graph", ""), calling_node(record["ns"])
    if labelled := graph_labelled(label, outer, caller):
        return labelled
    if label.startswith(UNFOUND):
        return None
    # The label is absent or outdated, so go by what the checkpoint holds.
    nodes, keys = _nodes_at(thread, checkpoint), thread.state_at(checkpoint).keys()
    fitting = {
        graph
        for _, graph in graphs_called_by(outer, caller)
        if nodes <= graph.nodes.keys() and keys <= graph.state.keys.keys()
    }
    return fitting.pop() if len(fitting) == 1 else None


def was_written_by(
    thread: ThreadIndex, checkpoint: int, blueprint: Blueprint, outer: Blueprint
) -> bool:
    """Whether `blueprint`, called by a node of `outer`, may go on from a checkpoint."""
    record = thread.checkpoints[checkpoint]
    label = record.get("graph", "")
    if labelled := graph_labelled(label, outer, calling_node(record["ns"])):
        return labelled is blueprint
    by_name_alone = UNFOUND + blueprint.name  # as an older journal labels an unnamed graph too
    if label.startswith(UNFOUND) and label not in (unfound_label(blueprint), by_name_alone):
        return False
    nodes = _nodes_at(thread, checkpoint)  # one shared node will do: the graph may have changed
    return not nodes or not nodes.isdisjoint(blueprint.nodes)


def _nodes_at(thread: ThreadIndex, checkpoint: int) -> set[str]:
    """The nodes that are due at a checkpoint or, at the end of a run, those that were due last."""
    for record in thread.lineage(checkpoint):
        if record["next"]:
            return set(node_names(record["next"])) - {START}
    return set()


# Which calls came before. A subgraph that remembers starts from its last call in this history,
# which after a replay or an edit in the past is not its newest call in the thread.


def earlier_calls(thread: ThreadIndex, namespace: str) -> Iterator[int]:
    """The last checkpoint of each earlier call from the same place in the graph, newest first."""
    tasks, path = namespace.split("|"), path_of(namespace).split("|")
    for depth in reversed(range(len(tasks))):  # look back in the calling graph, then in its caller
        for head in _calls_before(thread, calling_checkpoint(tasks[depth]), inf, path[depth:]):
            if thread.checkpoints[head]["ns"] != namespace:  # or it was this call's failed attempt
                yield _as_edited(thread, head)


def last_call(thread: ThreadIndex, path: str) -> int | None:
    """The checkpoint of the subgraph at a path, such as `outer|inner`, in the present history."""
    calls = _calls_before(thread, thread.heads[""], inf, path.split("|"))
    return next((_as_edited(thread, head) for head in calls), None)


def _as_edited(thread: ThreadIndex, head: int) -> int:
    """The end of a call, with any edits made to it since. They change what the graph remembers."""
    end = thread.checkpoints[head]
    newest = thread.subgraph_heads(calling_checkpoint(end["ns"]))[end["ns"]]
    edited = next(r for r in thread.lineage(newest) if r["source"] != "update" or r["id"] == head)
    return newest if edited["id"] == head and not end["next"] else head


def _calls_before(
    thread: ThreadIndex, checkpoint: int, until: float, path: list[str]
) -> Iterator[int]:
    for step, left_at in _steps_before(thread, checkpoint, until):
        heads = thread.subgraph_heads(step, left_at)
        for head in sorted(heads.values(), reverse=True):
            if path_of(thread.checkpoints[head]["ns"]).rpartition("|")[2] == path[0]:
                yield from _calls_before(thread, head, left_at, path[1:]) if path[1:] else [head]


def _steps_before(
    thread: ThreadIndex, checkpoint: int, until: float
) -> Iterator[tuple[int, float]]:
    """The checkpoints at which work was done on the way to this one, each with when it was left."""
    yield checkpoint, until
    child = checkpoint
    while parent := thread.parent_of(child):
        record = thread.checkpoints.get(child, {})
        if record.get("source") == "input" and "ns" in record:
            return  # this call began here. Its caller knows which calls came before it
        # A fork or an edit takes the place of its parent's step. So does input that went back to
        # a step which had already ended. What was done there belongs to another history.
        is_replaced = record.get("source") in ("fork", "update")
        if not is_replaced and thread.successors.get(parent, inf) >= child:
            yield parent, child
        child = parent
