"""A graph's shape, for people and for the journal."""

import re
from typing import TYPE_CHECKING, NamedTuple

from .control import END, START

if TYPE_CHECKING:
    from .compiled import CompiledStateGraph

# Mermaid reads these as syntax.
_RESERVED = {"end", "graph", "subgraph", "flowchart", "class", "classdef", "style", "click", "call"}


class Vertex(NamedTuple):
    id: str
    name: str


class Edge(NamedTuple):
    source: str
    target: str
    data: str | None = None  # the label
    conditional: bool = False


class Graph(NamedTuple):
    nodes: dict[str, Vertex]
    edges: list[Edge]

    def draw_mermaid(self, *, with_styles: bool = False) -> str:
        """A Mermaid flowchart, which never has styles. Dotted arrows are conditional."""
        ids = {name: _mermaid_id(name) for name in self.nodes}
        lines = ["graph TD"]
        for name in self.nodes:
            shape = '(["{}"])' if name in (START, END) else '("{}")'
            lines.append(f"    {ids[name]}{shape.format(_escape(name))}")
        for source, target, label, conditional in self.edges:
            arrow = f'-. "{_escape(label)}" .->' if label else "-.->" if conditional else "-->"
            lines.append(f"    {ids[source]} {arrow} {ids[target]}")
        return "\n".join(lines) + "\n"


def draw(graph: "CompiledStateGraph") -> Graph:
    """The edges that the graph declares. A node with none ends the run."""
    edges = [Edge(source, join.target) for join in graph.joins for source in join.sources]
    for node in graph.nodes.values():
        edges += [Edge(node.name, target) for target in node.edges]
        edges += [Edge(node.name, to, label, True) for to, label in node.destinations.items()]
        for branch in node.branches:
            for choice, target in (branch.paths or {}).items():
                edges.append(
                    Edge(node.name, target, None if choice == target else str(choice), True)
                )
    sources = {edge.source for edge in edges}
    edges += [Edge(name, END) for name in graph.nodes if name not in sources]
    ordered = sorted(set(edges), key=lambda edge: (edge.source, edge.target, edge.data or ""))
    return Graph({name: Vertex(name, name) for name in (*graph.nodes, END)}, ordered)


def _mermaid_id(name: str) -> str:
    if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) and name.lower() not in _RESERVED:
        return name
    return "n_" + name.encode("utf-8", "surrogatepass").hex()


def _escape(text: str) -> str:
    return re.sub(r"[^\w .,?!/-]", lambda match: f"#{ord(match[0])};", text)
