"""The report's Graph: the path that was taken, and where the time went.

Nodes stand in one column, so no edge crosses a node.
"""

import math
from collections import Counter
from typing import Any

from ....engine import END, START
from ....engine.extras.reader import JournalReader, Step
from ...campaign.phrases import duration
from ...plots.markup import TROUBLE_COLORS, Markup, card, cell, table, tag
from ...plots.plot import fitted

WIDTH, BOX_WIDTH, BOX_HEIGHT, ROW = 400, 150, 26, 46
LEFT, RIGHT = (WIDTH - BOX_WIDTH) // 2, (WIDTH + BOX_WIDTH) // 2

Edge = tuple[str, str]


def graph_section(thread: JournalReader, steps: list[Step], tokens: Markup | None = None) -> Markup:
    """The drawing beside a table of the nodes. A journal with no `graph` gets the table."""
    visits: dict[str, list[Step]] = {}
    for step in steps:
        if step.kind == "node":
            visits.setdefault(step.name, []).append(step)
    headings = ["node", "visits", "time", "slowest", "retries", "interrupts", "failures"]
    nodes = table("Nodes", headings, [_node_row(name, runs) for name, runs in visits.items()])
    caption = "Taken edges are blue, and conditional ones dashed."
    drawing = card("The path", diagram(thread.graph, steps), caption) if thread.graph else None
    return tag("div", drawing, tag("div", nodes, tokens), class_="graph")


def _node_row(name: str, runs: list[Step]) -> Markup:
    slowest = max(runs, key=lambda step: step.seconds)
    total = sum(step.seconds for step in runs)
    troubles = (
        sum(step.retries for step in runs),
        sum(step.status == "paused" for step in runs),
        sum(step.status == "failed" for step in runs),
    )
    return tag(
        "tr",
        cell(name),
        cell(f"{len(runs):,}", len(runs)),
        cell(duration(total), total),
        cell(tag("a", duration(slowest.seconds), href=f"#step-{slowest.id}"), slowest.seconds),
        (cell(count or "–", count) for count in troubles),
    )


def diagram(shape: dict[str, Any], steps: list[Step]) -> Markup:
    """An <svg> of a graph's `shape`, as its journal records it, with counts from the steps."""
    conditional = {(source, target): flag for source, target, _, flag in shape["edges"]}
    runs = [step for step in steps if step.kind == "node" and not step.subgraph]
    taken = _path_taken(conditional, runs)
    visits = Counter(step.node for step in runs)
    visits[END] = sum(count for (_, target), count in taken.items() if target == END)
    outcomes = {step.node: step.status for step in runs}  # of each node's last visit
    # The busiest edges come last, so that they are drawn on top.
    edges = sorted(conditional | dict.fromkeys(taken), key=taken.__getitem__)
    names = [*shape["nodes"], *(step.name for step in runs), *(target for _, target in edges)]
    rows = {name: row for row, name in enumerate(_in_order(names, edges[::-1]))}
    longest = max((abs(rows[a] - rows[b]) for a, b in edges), default=1)
    arrows, labels = [], []
    for edge in edges:
        line, head, (x, y) = _route(rows[edge[0]], rows[edge[1]], longest)
        arrows.append(_arrow(edge, line, head, taken[edge], conditional.get(edge, True)))
        if taken[edge]:
            labels.append(tag("text", f"{taken[edge]:,}", x=x, y=y + 4, class_="count"))
    return tag(
        "svg",
        arrows,
        labels,
        (_box(name, row, visits[name], outcomes.get(name)) for name, row in rows.items()),
        viewBox=f"0 0 {WIDTH} {ROW * len(rows)}",
        class_="plot diagram",
        role="img",
        aria_label="The graph, with the path taken",
    )


def _path_taken(conditional: dict[Edge, bool], runs: list[Step]) -> Counter[Edge]:
    """How often each edge was followed, declared or not. Each Send counts."""
    fixed: dict[str, list[str]] = {}
    for (source, target), flag in conditional.items():
        if not flag and target != END:
            fixed.setdefault(source, []).append(target)
    taken: Counter[Edge] = Counter()
    for step in runs:
        if step.status == "done" and step.node:
            always = fixed.get(step.node, [])
            targets = always + [to for to in step.next if to not in always] or [END]
            taken.update((step.node, target) for target in targets)
    return taken


def _in_order(names: list[str], edges: list[Edge]) -> list[str]:
    """The nodes from top to bottom, such that only edges that close a loop point upwards.

    That is the order in which a depth-first search finishes with them, reversed.
    """
    targets: dict[str, list[str]] = {name: [] for name in (*names, END)}
    for source, target in edges:
        targets[source].append(target)
    exits = {name for name in targets if targets[name] == [END]}
    for each in targets.values():  # what is visited first lands lowest
        each.sort(key=lambda name: name not in exits)
    finished, seen = [END], {END, START}
    stack = [(START, iter([*targets[START], *names]))]
    while stack:
        name, waiting = stack[-1]
        following = next((each for each in waiting if each not in seen), None)
        if following is None:
            finished.append(name)
            stack.pop()
        else:
            seen.add(following)
            stack.append((following, iter(targets[following])))
    return finished[::-1]


def _box(name: str, row: int, visits: int, outcome: str | None) -> Markup:
    y, count = ROW * (row + 0.5), f"{visits:,}×" if visits else ""
    color = TROUBLE_COLORS.get(outcome or "", "blue" if visits else "grey")
    corner = BOX_HEIGHT // 2 if name in (START, END) else 6
    return tag(
        "g",
        tag("rect", x=LEFT, y=y - BOX_HEIGHT / 2, width=BOX_WIDTH, height=BOX_HEIGHT, rx=corner),
        fitted(name, BOX_WIDTH - 26 - 7 * len(count), x=LEFT + 11, y=y + 4, class_="name"),
        tag("text", count, x=RIGHT - 10, y=y + 4, text_anchor="end"),
        class_=f"node {color}",
    )


def _arrow(edge: Edge, line: str, head: str, count: int, dashed: bool) -> Markup:
    return tag(
        "g",
        tag("title", f"{edge[0]} → {edge[1]}: {count:,}×"),
        tag("path", d=line, stroke_dasharray="4 3" if dashed else None),
        tag("polygon", points=head),
        class_="edge blue" if count else "edge grey",
        stroke_width=1 + min(math.log10(count + 1), 2) * 0.6,
    )


def _route(source: int, target: int, longest: int) -> tuple[str, str, tuple[float, float]]:
    """An edge's line, its arrowhead and the place for its count.

    It goes straight down to the next row; otherwise forward on the left, and back on the right.
    """
    start, end = ROW * (source + 0.5), ROW * (target + 0.5)
    if target == source + 1:
        x, tip = WIDTH // 2, end - BOX_HEIGHT / 2
        head = f"{x},{tip} {x - 4},{tip - 7} {x + 4},{tip - 7}"
        return f"M{x} {start + BOX_HEIGHT / 2}V{tip - 5}", head, (x + 24, tip - 10)
    x, side = (LEFT, -1) if target > source else (RIGHT, 1)
    start, end = start + 6, end - 6
    reach = 24 + min(LEFT - 44, 16 * longest) * abs(target - source) / max(longest, 1)
    base, bend = x + 7 * side, round(x + side * reach * 4 / 3)
    line = f"M{x} {start}C{bend} {start} {bend} {end} {base} {end}"
    # Edges fan out from a hub and back into it, so there is most room near their lower ends.
    top, bottom = sorted((start, end))
    place = (x + side * reach * 0.75, bottom - 0.16 * (bottom - top))
    return line, f"{x},{end} {base},{end - 4} {base},{end + 4}", place
