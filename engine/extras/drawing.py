"""A graph's shape, for people and for the journal."""

import re
from typing import NamedTuple

from ..kernel.control import END, START, warn
from ..plain import NotOffered
from ..run import Edge, FullBlueprint

# Mermaid reads these as syntax.
_RESERVED = {"end", "graph", "subgraph", "flowchart", "class", "classdef", "style", "click", "call"}


class Vertex(NamedTuple):
    id: str
    name: str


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


def draw(blueprint: FullBlueprint, xray: int) -> Drawing:
    """The nodes and the declared edges, with a warning for each thing that is left out."""
    for name in blueprint.subgraphs if xray else ():
        warn(f"xray is not offered: {name!r} is drawn as one node.")
    for name, branches in blueprint.branches.items():
        if any(branch.paths is None for branch in branches):
            warn(
                f"The router after {name!r} does not list its paths, so they are not drawn. "
                "Pass them to add_conditional_edges."
            )
    names = (START, *blueprint.nodes, END)
    return Drawing({name: Vertex(name, name) for name in names}, list(blueprint.declared_edges))


def _mermaid_id(name: str) -> str:
    if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) and name.lower() not in _RESERVED:
        return name
    return "n_" + name.encode("utf-8", "surrogatepass").hex()


def _escape(text: str) -> str:
    return re.sub(r"[^\w .,?!/-]", lambda match: f"#{ord(match[0])};", text)
