"""The user's own functions, as tools of the model.

They are named in the prompt and called through the decision, not through an endpoint's own tool
calls, so they work on any endpoint.
"""

import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stdout
from functools import cache
from typing import Any

from ....engine.llm.values import to_json
from ....tools.errors import InputError
from ....tools.experiments import Spec
from ....tools.experiments.child import awaited, load_module
from ....tools.experiments.redaction import without_secrets
from ....tools.function_tool import AsyncToolError, Tool
from ....tools.langchain import as_tool
from ....tools.tool_node import ToolNode
from ...campaign.phrases import assignments, clip
from ...campaign.state import Decision

DESCRIPTION_TOKENS = 200
CALL_TOKENS = 150
RESULT_TOKENS = 600
TIME_LIMIT = 300.0  # seconds for one call

ToolLike = Tool | Callable[..., Any]


class _TimeIsUp(SystemExit):
    """Ends a tool that hangs. As an exit, it gets past `except Exception` and an event loop."""


def open_tools(spec: Spec, given: Iterable[ToolLike], exits: ExitStack) -> dict[str, Tool]:
    """The spec's tools and those given from Python, by name. `exits` closes any servers."""
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise InputError(f"tools must be a list of functions, not {given!r:.60}.")
    found = [*_imported(spec), *given]
    for server in spec.mcp:
        from ....tools.mcp import mcp_tools  # only a spec that names a server needs it

        found += exits.enter_context(
            mcp_tools(
                server.command,
                url=server.url,
                env=server.env,
                headers=server.headers,
                cwd=server.folder,
            )
        )
    tools: dict[str, Tool] = {}
    for tool in map(_checked, found):
        if tools.setdefault(tool.name, tool) is not tool:
            raise InputError(f"tools: two of them are named {tool.name!r}. Rename one.")
    return tools


def tool_line(tool: Tool) -> str:
    """Such as `stock: How much is left. Its args: {"item":{"type":"string"}}; required: item`."""
    schema = tool.parameters
    parts = [f"Its args: {to_json(schema.get('properties', {}))}"]
    if required := schema.get("required"):
        parts.append(f"required: {', '.join(required)}")
    if definitions := schema.get("$defs"):
        parts.append(f"$defs: {to_json(definitions)}")
    return f"{tool.name}: {clip(tool.description, DESCRIPTION_TOKENS)} {'; '.join(parts)}"


def call_text(decision: Decision) -> str:
    """Such as `stock(item=indium)`."""
    return clip(f"{decision['tool']}({assignments(decision['args'])})", CALL_TOKENS)


def call_tool(tools: Mapping[str, Tool], name: str, args: dict[str, Any]) -> str:
    """A tool's result as one capped line. An error is a result too, for the model to read."""
    if name not in tools:  # a crash left the decision undone, and this run has other tools
        return f"Error: there is no tool {name!r} any more."
    node, calls = ToolNode([tools[name]]), [{"name": name, "args": args, "id": "1"}]
    try:
        with _time_limit(), redirect_stdout(sys.stderr):  # stdout holds only the campaign's result
            try:
                answer = node.invoke(calls)
            except AsyncToolError:
                answer = awaited(node.ainvoke(calls))
    except _TimeIsUp:
        return f"Error: it was stopped at the time limit of {TIME_LIMIT:g} seconds."
    except SystemExit as error:  # a function that was written as a script
        return clip(without_secrets(f"Error: it exited with {error.code}"), RESULT_TOKENS)
    return clip(without_secrets(answer["messages"][0].text), RESULT_TOKENS) or "nothing"


@contextmanager
def _time_limit() -> Iterator[None]:
    """Interrupt the block by an alarm, where there is one and the program is not using it.

    A thread would serve everywhere, but it would break a tool that uses an open SQLite database.
    """

    def interrupt(*_: object) -> None:
        raise _TimeIsUp

    is_main = threading.current_thread() is threading.main_thread()
    if sys.platform == "win32" or not is_main or signal.getsignal(signal.SIGALRM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, TIME_LIMIT)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)


def _imported(spec: Spec) -> list[ToolLike]:
    """The functions that the spec names. Those of one file share one import of it."""
    load, functions = cache(load_module), []
    for reference in spec.tools:
        location, _, name = reference.rpartition(":")
        try:
            with redirect_stdout(sys.stderr):
                functions.append(getattr(load(location, str(spec.folder)), name))
        except (Exception, SystemExit) as error:
            problem = f"{reference} cannot be imported ({type(error).__name__}: {error})"
            raise InputError(f"{spec.source}: tools: {problem}. Fix that, or remove it.") from None
    return functions


def _checked(function: ToolLike) -> Tool:
    """A tool whose description can be made, so that a fault shows before any trial runs."""
    try:
        tool = as_tool(function)
        tool_line(tool)
    except (TypeError, ValueError) as error:
        raise InputError(f"tools: {error}") from None
    return tool
