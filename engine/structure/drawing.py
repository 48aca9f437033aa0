"""A graph's shape, for people and for the journal."""

import re
from typing import NamedTuple

from ..control import END, START
from ..errors import NotOffered
from .blueprint import Blueprint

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


class Drawing(NamedTuple):
    """What `get_graph` returns."""

    nodes: dict[str, Vertex]
    edges: list[Edge]

    draw_mermaid_png = draw_png = draw_ascii = print_ascii = NotOffered(  # type: ignore[misc]
        "Use draw_mermaid(), and give its text to a Mermaid viewer."
    )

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


def draw(blueprint: Blueprint) -> Drawing:
    names = (START, *blueprint.nodes, END)
    return Drawing({name: Vertex(name, name) for name in names}, edges_of(blueprint))


def edges_of(blueprint: Blueprint) -> list[Edge]:
    """The edges that the graph declares. A node with none ends the run."""
    edges = [Edge(source, join.target) for join in blueprint.joins for source in join.sources]
    edges += [Edge(source, to) for source, targets in blueprint.edges.items() for to in targets]
    for name, node in blueprint.nodes.items():
        edges += [Edge(name, to, label, True) for to, label in node.destinations.items()]
    for source, branches in blueprint.branches.items():
        for choice, to in (path for branch in branches for path in (branch.paths or {}).items()):
            edges.append(Edge(source, to, None if choice == to else str(choice), True))
    sources = {edge.source for edge in edges}
    edges += [Edge(name, END) for name in (START, *blueprint.nodes) if name not in sources]
    return sorted(
        set(edges), key=lambda edge: (edge.source, edge.target, edge.data or "", edge.conditional)
    )


def _mermaid_id(name: str) -> str:
    if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) and name.lower() not in _RESERVED:
        return name
    return "n_" + name.encode("utf-8", "surrogatepass").hex()


def _escape(text: str) -> str:
    return re.sub(r"[^\w .,?!/-]", lambda match: f"#{ord(match[0])};", text)
