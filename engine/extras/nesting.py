"""Finding the graphs that a node may call, by following the variables that its code can reach.

A subgraph's checkpoints carry the label of their graph: the way that leads to it from the node,
such as `self.researcher`. So they can be read and edited without running the node, and a node that
can call several graphs never resumes one from the checkpoints of another.
"""

import inspect
from collections import deque
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType, MethodType, ModuleType
from typing import Any
from zlib import crc32

from ..hints import FullFunction
from ..kernel.control import START
from ..run import UNNAMED, FullBlueprint
from .index import HistoryIndex, calling_checkpoint, calling_node, node_names
from .values import FullCodec

UNFOUND = "?"  # begins the label of a graph that the search misses
_MOST_OBJECTS = 500  # at which the search ends, since a node may reach any amount of data
_MOST_ITEMS = 100  # looked at in one dict or list
_HOLD_NOTHING = frozenset({str, int, float, bool, bytes, type(None), ModuleType})


def graphs_called_by(blueprint: FullBlueprint, name: str) -> Iterator[tuple[str, FullBlueprint]]:
    """The graphs that a node can reach, each with its label, nearest first.

    A node that is itself a graph has the one label "".
    """
    if name in blueprint.subgraphs:
        yield "", blueprint.subgraphs[name]
    elif (node := blueprint.nodes.get(name)) and isinstance(node.function, FullFunction):
        yield from _search(inspect.unwrap(node.function.code))


def label_of(graph: FullBlueprint, outer: FullBlueprint, name: str) -> str:
    """The label of a graph that the node `name` of `outer` has called."""
    labels = (label for label, found in graphs_called_by(outer, name) if found is graph)
    return unfound_label(graph) if (label := next(labels, None)) is None else label


def unfound_label(graph: FullBlueprint) -> str:
    """The label of a graph that the search misses: its name or, if it has none, its shape."""
    if graph.name != UNNAMED:
        return UNFOUND + graph.name
    edges = [(source, target) for source in graph.edges for target in graph.edges[source]]
    shape = [sorted(part) for part in (graph.nodes, edges, graph.branches, graph.state.keys)]
    return f"{UNFOUND}{UNNAMED}#{_checksum(shape)}"


def graph_labelled(label: str, outer: FullBlueprint, name: str) -> FullBlueprint | None:
    """The graph that a label leads to now, if any."""
    if label.startswith(UNFOUND):
        return None
    return next((graph for found, graph in graphs_called_by(outer, name) if found == label), None)


def _search(code: Any) -> Iterator[tuple[str, FullBlueprint]]:
    waiting, seen = deque([("", code)]), {id(code)}
    while waiting:
        label, holder = waiting.popleft()
        for step, value in _held_by(holder):
            if type(value) in _HOLD_NOTHING:
                continue
            path = f"{label}.{step}" if label else step
            if type(graph := _attributes_of(value).get("blueprint")) is FullBlueprint:
                yield path, graph
            elif id(value) not in seen and len(seen) < _MOST_OBJECTS:
                seen.add(id(value))
                waiting.append((path, value))


def _held_by(holder: Any) -> list[tuple[str, Any]]:
    """The values that a function, a container or any other object leads to, each with a name."""
    kind = type(holder)
    if kind is FunctionType:
        return list(_variables_of(holder))
    if kind is MethodType:
        return [*_held_by(holder.__func__), ("self", holder.__self__)]
    if kind is partial:
        return [("func", holder.func), ("args", holder.args), *holder.keywords.items()]
    if issubclass(kind, dict):  # labels are saved, and a key may be a secret, such as an API key
        items = list(islice(dict.items(holder), _MOST_ITEMS))
        return [(_checksum(key), item) for key, item in items if type(item) not in _HOLD_NOTHING]
    if issubclass(kind, list | tuple):
        return [(str(index), item) for index, item in enumerate(holder[:_MOST_ITEMS])]
    attributes = list(_attributes_of(holder).items())
    return [*attributes, ("__call__", vars(kind).get("__call__"))]


def _checksum(key: Any) -> str:
    return f"{crc32(ascii(key).encode()):08x}"


def _variables_of(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """Its closure's variables, the globals that it names, and its parameters' defaults."""
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            yield name, cell.cell_contents
        except ValueError:  # not assigned yet
            continue
    names = _names_in(function.__code__)
    for name in names:
        yield name, (value := function.__globals__.get(name))
        if type(value) is ModuleType:  # as in `graphs.refund.invoke(…)`
            yield from ((f"{name}.{inner}", vars(value).get(inner)) for inner in names)
    yield "defaults", function.__defaults__
    yield from (function.__kwdefaults__ or {}).items()


def _names_in(code: Any) -> list[str]:
    """The names of globals and attributes in compiled code, and in the lambdas inside it."""
    inner = (name for each in code.co_consts if inspect.iscode(each) for name in _names_in(each))
    return [*code.co_names, *inner]


def _attributes_of(value: Any) -> Mapping[str, Any]:
    """As `vars`, but running none of the object's code: it may be a proxy that connects if used."""
    for base in type(value).__mro__:
        if type(slot := vars(base).get("__dict__")) in (GetSetDescriptorType, MemberDescriptorType):
            attributes: Mapping[str, Any] = slot.__get__(value)  # type: ignore[union-attr]
            return attributes
    return {}


def graph_at(
    thread: HistoryIndex, root: FullBlueprint, checkpoint: int
) -> tuple[FullBlueprint, FullCodec]:
    """The graph that wrote a checkpoint, and the codec for its values."""
    namespace = thread.checkpoints[checkpoint].get("ns")
    if not namespace:
        return root, root.codec
    outer, codec = graph_at(thread, root, calling_checkpoint(namespace))
    inner = subgraph_at(thread, outer, checkpoint)
    if inner is None:
        raise ValueError(f"Cannot find the subgraph of {namespace!r}. Add it with add_node.")
    return inner, codec.including(inner.codec.classes)


def subgraph_at(
    thread: HistoryIndex, outer: FullBlueprint, checkpoint: int
) -> FullBlueprint | None:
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
    thread: HistoryIndex, checkpoint: int, blueprint: FullBlueprint, outer: FullBlueprint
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


def _nodes_at(thread: HistoryIndex, checkpoint: int) -> set[str]:
    """The nodes that are due at a checkpoint or, at the end of a run, those that were due last."""
    for record in thread.lineage(checkpoint):
        if record["next"]:
            return set(node_names(record["next"])) - {START}
    return set()
