"""Short ways to write the graphs that the runtime's tests need."""

import operator
from typing import Annotated, Any, TypedDict

from steploop.engine import END, START, InMemorySaver, StateGraph

THREAD = {"configurable": {"thread_id": "t"}}


class State(TypedDict, total=False):
    n: int
    value: Any
    log: Annotated[list, operator.add]


def logs(name):
    return lambda state: {"log": [name]}


def graph(edges, schema=State, **nodes):
    """From `"^>a a>b"`, where ^ is START. A node that is not given logs its name."""
    builder = StateGraph(schema)
    links = [link.replace("^", START).split(">") for link in edges.split()]
    for name in dict.fromkeys([*(name for link in links for name in link), *nodes]):
        if name != START:
            builder.add_node(name, nodes.get(name, logs(name)))
    for source, target in links:
        builder.add_edge(source, target)
    return builder


def counter(until):
    builder = graph("^>tick", tick=lambda state: {"n": state["n"] + 1, "log": [state["n"]]})
    return builder.add_conditional_edges("tick", lambda s: "tick" if s["n"] < until else END)


def saved(builder, saver=None, **options):
    return builder.compile(checkpointer=saver or InMemorySaver(), **options)


def thread(name):
    return {"configurable": {"thread_id": name}}


def questions(result):
    return [each.value for each in result.get("__interrupt__", ())]
