"""`steploop graph`."""

import os
import sys
import warnings
from argparse import Namespace
from contextlib import redirect_stdout
from functools import reduce
from typing import Any

from .... import agents
from ....engine import CompiledStateGraph, StateGraph
from ....tools.errors import InputError
from .arguments import GRAPHS
from .terminal import print_json, say


def graph(args: Namespace) -> None:
    with redirect_stdout(sys.stderr):  # whatever the user's module prints is not the flowchart
        compiled = _built_in(args.graph) if args.graph in GRAPHS else _users_own(args.graph)
    with warnings.catch_warnings(record=True, action="always") as gaps:
        shape = compiled.get_graph()
    for gap in gaps:
        say(str(gap.message))
    if args.json:
        edges = [edge._asdict() for edge in shape.edges]
        print_json({"nodes": list(shape.nodes), "edges": edges, "mermaid": shape.draw_mermaid()})
    else:
        print(shape.draw_mermaid(), end="")


def _built_in(name: str) -> Any:
    from ....engine.llm import ScriptedModel
    from ....tools import tool
    from ...code.graph import build_code_graph
    from ...experiment.graph import build_graph

    def stand_in() -> None:
        """An agent has its tools node only if it has a tool."""

    model = ScriptedModel([])  # the graph is drawn, and never run
    builders = {
        "experiment": lambda: build_graph().compile(),
        "code-experiment": lambda: build_code_graph().compile(),
        "react": lambda: agents.create_react_agent(model, [tool(stand_in)]),
        "research": lambda: agents.create_research_agent(model, "http://search.invalid"),
        "repo": lambda: agents.create_repo_agent(model),
        "code": lambda: agents.create_code_agent(model),
    }
    return builders[name]()


def _users_own(target: str) -> Any:
    """A compiled graph, from one, from a StateGraph, or from a function that returns either."""
    from ....tools.experiments.child import load_module

    location, _, name = target.rpartition(":")
    if not location or not name:
        raise InputError(f"There is no graph {target!r}. Give {', '.join(GRAPHS)} or MODULE:NAME.")
    if location.endswith(".py"):
        location = os.path.realpath(location)
    sys.path.insert(0, os.getcwd())  # a file, too, may import from the current folder
    try:
        module = load_module(location, os.getcwd(), prefix="_drawn_")
        found = reduce(getattr, name.split("."), module)
        if callable(found):
            found = found()
        if isinstance(found, StateGraph):
            found = found.compile()
    except (Exception, SystemExit) as error:
        raise InputError(f"{target} cannot be loaded: {type(error).__name__}: {error}") from error
    if not isinstance(found, CompiledStateGraph):
        raise InputError(
            f"{target} is a {type(found).__name__}. Name a StateGraph from steploop.engine (not "
            "the bare kernel's), a compiled one, or a function of no arguments that returns one."
        )
    return found
