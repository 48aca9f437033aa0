"""The ReAct agent's graph: the model and its tools take turns until the model answers.

START → agent ─┬ an answer → END
          ▲    └ tool calls → tools ┐
          └─────────────────────────┘
"""

import inspect
from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import copy
from functools import partial
from typing import Any, Literal

from ...engine import END, START, CompiledStateGraph, StateGraph
from ...engine.messages import all_calls
from ...engine.plain import is_whole
from ...tools import Tool, ToolNode
from ...tools.errors import InputError
from ...tools.tool_node import ErrorRule
from .context import DEFAULT_BUDGET, budget_for, last_reply
from .models import BoundModel, ModelChooser, as_chat_model
from .own_tools import make_own_tools
from .state import state_schemas
from .tool_step import RETURN_DIRECT, ReviewedTools
from .turn import ModelNode, ModelTurn, TurnSettings, extend_summary, structure_answer

_STEPS_PER_TURN = 10  # room for the user's own nodes
_MOST_STEPS = 9_999  # with no limit on turns, as in LangChain


def create_react_agent(
    model: Any,
    tools: Sequence[Any] | ToolNode = (),
    *,
    checkpointer: Any = None,
    store: Any = None,
    interrupt_before: Sequence[str] | None = None,
    interrupt_after: Sequence[str] | None = None,
    name: str | None = None,
    version: str = "v2",
    debug: bool = False,
    **options: Any,
) -> CompiledStateGraph:
    """An agent that calls tools until it can answer. `options` are those of `react_graph`.

    `version` is LangGraph's and changes nothing: calls always run side by side, and never twice.
    """
    if misnamed := options.keys() & {"system_prompt", "state_modifier", "messages_modifier"}:
        raise TypeError(f"create_react_agent takes no {misnamed.pop()}. Call it prompt.")
    return react_graph(model, tools, name=name, **options).compile(
        checkpointer,
        store=store,
        interrupt_before=interrupt_before,
        interrupt_after=interrupt_after,
        name=name,
        debug=debug,
    )


def react_graph(
    model: Any,
    tools: Sequence[Any] | ToolNode = (),
    *,
    prompt: Any = None,
    max_turns: int | None = 25,
    max_total_tokens: int | None = None,
    max_repeats: int | None = 3,
    approve: Collection[str] = (),
    context_tokens: int | None = DEFAULT_BUDGET,
    window: int | None = None,
    summarize: bool = False,
    detours: Mapping[str, str] | None = None,
    pre_model_hook: Any = None,
    post_model_hook: Any = None,
    response_format: Any = None,
    state_schema: Any = None,
    context_schema: Any = None,
    name: str | None = None,
    own_tools: bool = True,
    share_own_keys: bool = True,
    return_direct: Literal["any", "all"] = "any",
    model_node: str = "agent",
    handle_tool_errors: ErrorRule = True,
) -> StateGraph:
    """The agent's graph, uncompiled. docs/agents.md describes each option.

    `detours` makes room for your own nodes. With `{"tools": "audit"}`, what would go to "tools"
    goes to "audit": add that node, and its edges onward. "agent" and END work alike.
    """
    _check_limits(max_turns=max_turns, max_total_tokens=max_total_tokens, window=window)
    _check_limits(max_repeats=max_repeats, context_tokens=context_tokens)
    if inspect.iscoroutinefunction(prompt):
        raise InputError("prompt cannot be async. Do that work in an async pre_model_hook.")
    if return_direct not in ("any", "all"):
        raise InputError(f"return_direct must be 'any' or 'all', not {return_direct!r}.")
    if response_format and not isinstance(response_format, tuple):
        response_format = ("Give that answer in the required format.", response_format)

    is_chosen_each_turn = callable(model) and not hasattr(model, "invoke")
    model = model if is_chosen_each_turn else as_chat_model(model)
    tool_node, providers_tools = _split_tools(tools, handle_tool_errors)
    budget = budget_for(model, context_tokens) if context_tokens else DEFAULT_BUDGET
    added = _add_own_tools(tool_node, budget, max_turns) if own_tools else []
    offered = [*tool_node.tools_by_name.values(), *providers_tools]
    agent = TurnSettings(
        model=(
            ModelChooser(model, added, context_tokens)
            if is_chosen_each_turn
            else BoundModel(model, offered, context_tokens)
        ),
        prompt=prompt,
        max_turns=max_turns,
        max_total_tokens=max_total_tokens,
        max_repeats=max_repeats,
        can_read_back="read_back" in tool_node.tools_by_name,
        window=window,
        summarizes=summarize,
        structures=bool(response_format),
        name=name,
    )

    response = response_format and response_format[1]
    state, shared = state_schemas(state_schema, response, summarize, share_own_keys)
    graph = StateGraph(
        state,
        context_schema,
        input_schema=shared,
        output_schema=shared,
        recursion_limit=_STEPS_PER_TURN * (max_turns + 2) if max_turns else _MOST_STEPS,
    )
    chain = {
        "pre_model_hook": pre_model_hook,
        "summarize": ModelNode(agent, extend_summary) if summarize else None,
        model_node: ModelNode(agent, ModelTurn.take),
        "post_model_hook": post_model_hook,
    }
    names = [key for key, node in chain.items() if node]
    graph.add_sequence((key, chain[key]) for key in names)
    ends_task = any if return_direct == "any" else all
    graph.add_node("tools", ReviewedTools(tool_node, _to_approve(tool_node, approve), ends_task))

    paths = _paths(names[0], model_node, detours or {})
    graph.add_edge(START, paths["agent"])
    if any(tool.return_direct for tool in tool_node.tools_by_name.values()):
        graph.add_conditional_edges(
            "tools", _after_tools, {key: paths[key] for key in ("agent", END)}
        )
    else:
        graph.add_edge("tools", paths["agent"])
    if response_format:
        structure = ModelNode(agent, partial(structure_answer, *response_format))
        graph.add_node("generate_structured_response", structure)
        graph.add_edge("generate_structured_response", paths[END])
        paths[END] = "generate_structured_response"
    if not post_model_hook:
        del paths["agent"]
    if END not in (detours or {}):
        return graph.add_conditional_edges(names[-1], _after_reply, paths)
    return graph.add_conditional_edges(names[-1], _unless_sent_back, {**paths, "limit": END})


def _after_tools(state: dict[str, Any]) -> str:
    return END if state.get("stop_reason") == RETURN_DIRECT else "agent"


def _unless_sent_back(state: dict[str, Any]) -> str:
    """A node that keeps refusing the answer must not keep the run going past its limits."""
    return "limit" if state["sent_back"] else _after_reply(state)


def _after_reply(state: dict[str, Any]) -> str:
    reply, answered = last_reply(state["messages"])
    if any(call.get("id") not in answered for call in all_calls(reply)):
        return "tools"
    return "agent" if answered else END  # a post_model_hook may have answered the calls itself


def _paths(first: str, model_node: str, detours: Mapping[str, str]) -> dict[str, str]:
    """The node to which each of the routers' choices leads. A turn begins at `first`."""
    paths = {"agent": first, "tools": "tools", END: END}
    if unknown := detours.keys() - paths.keys():
        raise InputError(f"No detour can lead to {min(unknown)!r}. Use 'agent', 'tools' or END.")
    if "agent" in detours and first != model_node:
        raise InputError(f"A detour to 'agent' would skip {first!r}. Use pre_model_hook instead.")
    return {**paths, **detours}


def _check_limits(**limits: int | None) -> None:
    for name, value in limits.items():
        if value is not None and not is_whole(value, at_least=1):
            raise InputError(f"{name} must be a whole number of 1 or more, not {value!r}.")


def _split_tools(
    tools: Sequence[Any] | ToolNode, on_error: ErrorRule
) -> tuple[ToolNode, list[Any]]:
    """A node for the tools that we run, and those given as dicts, which the provider runs."""
    if isinstance(tools, ToolNode):
        return copy(tools), []
    if not isinstance(tools, Iterable) or hasattr(tools, "invoke"):
        raise InputError("tools must be a list. Put a single tool in brackets.")
    tools = list(tools)
    ours = [tool for tool in tools if not isinstance(tool, Mapping)]
    theirs = [tool for tool in tools if isinstance(tool, Mapping)]
    return ToolNode(ours, handle_tool_errors=on_error), theirs


def _add_own_tools(node: ToolNode, budget: int, max_turns: int | None) -> list[Tool]:
    """Add the agent's own tools to the user's, and return them. A plain chat gets none."""
    if not node.tools_by_name:
        return []
    added = [t for t in make_own_tools(budget, max_turns) if t.name not in node.tools_by_name]
    node.tools_by_name = node.tools_by_name | {tool.name: tool for tool in added}
    return added


def _to_approve(node: ToolNode, approve: Collection[str]) -> set[str]:
    names = {approve} if isinstance(approve, str) else set(approve)
    if unknown := names - node.tools_by_name.keys():
        raise InputError(
            f"approve names {unknown.pop()!r}. Choose from {list(node.tools_by_name)}."
        )
    return names
