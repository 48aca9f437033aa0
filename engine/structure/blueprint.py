"""Blueprint: a compiled graph as plain data. Everything that runs or reads a graph starts here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from .node import Branch, Node
from .schemas import classes_in
from .state import Schema, StateRules

UNNAMED = "graph"  # the name of a graph that `compile` was given none for


class Join(NamedTuple):
    """An edge with several sources: `target` runs once all of them have run."""

    sources: frozenset[str]
    target: str

    @property
    def key(self) -> str:
        return f"{'|'.join(sorted(self.sources))}:{self.target}"


@dataclass(frozen=True, eq=False, repr=False)
class Blueprint:
    """A graph's state, nodes and edges. START is no node, but edges and branches may leave it."""

    name: str
    state: StateRules  # its keys and reducers. The values belong to a run
    input: Schema
    output: Schema
    output_keys: Sequence[str] = ()  # those of `output` that `invoke` returns
    nodes: Mapping[str, Node] = field(default_factory=dict)  # in the order they were added
    edges: Mapping[str, Sequence[str]] = field(default_factory=dict)  # targets, by source
    branches: Mapping[str, Sequence[Branch]] = field(default_factory=dict)  # by source
    joins: Sequence[Join] = ()
    deferred: frozenset[str] = frozenset()  # the nodes that wait until no other is due
    subgraphs: Mapping[str, "Blueprint"] = field(default_factory=dict)  # the nodes that are graphs
    types: Sequence[type] = ()  # from compile(types=…)
    streams_eagerly: bool = False  # a `@task`'s update is streamed while its node still runs

    @cached_property
    def classes(self) -> list[type]:
        """The user's classes whose objects a journal of this graph may hold."""
        hints = [key.annotation for key in self.state.keys.values()]
        schemas = [node.schema.kind for node in self.nodes.values()]
        inner = [kind for subgraph in self.subgraphs.values() for kind in subgraph.classes]
        return classes_in([*hints, *schemas, *self.types]) + inner
