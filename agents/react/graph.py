"""The wiring.

START → agent ─┬ an answer → END
          ▲    └ tool calls → tools ┐
          └─────────────────────────┘
"""

import inspect
from collections.abc import Collection, Mapping, Sequence
from copy import copy
from functools import partial
from typing import Any, TypedDict, get_type_hints

from ...engine import END, START, CompiledStateGraph, HumanMessage, StateGraph
from ...engine.llm import ChatModel, count_tokens
from ...engine.llm.schema import tool_definition
from ...tools import ToolNode
from ...tools.errors import InputError
from .approval import ReviewedTools
from .context import DEFAULT_BUDGET, budget_for, size_of
from .guards import Guards
from .history import as_json, calls_of, last_reply
from .own_tools import own_tools
from .state import AgentState
from .summary import summarize as summarize_history
from .turn import Agent, Turn

_STEPS_PER_TURN = 10  # room for the user's own nodes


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
    **options: Any,
) -> CompiledStateGraph:
    """An agent that calls tools until it can answer. `options` are those of `react_graph`.

    `version` is LangGraph's and changes nothing: calls always run side by side, and never twice.
    """
    return react_graph(model, tools, name=name, **options).compile(
        checkpointer,
        store=store,
        interrupt_before=interrupt_before,
        interrupt_after=interrupt_after,
        name=name,
    )


def react_graph(
    model: Any,
    tools: Sequence[Any] | ToolNode = (),
    *,
    prompt: Any = None,
    max_turns: int = 25,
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
) -> StateGraph:
    """The agent's graph, uncompiled. docs/agents.md describes each option.

    `detours` makes room for your own nodes. With `{"tools": "audit"}`, what would go to "tools"
    goes to "audit": add that node, and its edges onward. "agent" and END work alike.
    """
    _check_limits(max_turns=max_turns, max_total_tokens=max_total_tokens, window=window)
    _check_limits(max_repeats=max_repeats, context_tokens=context_tokens)
    if inspect.iscoroutinefunction(prompt):
        raise InputError("prompt cannot be async. Do that work in an async pre_model_hook.")
    if response_format and not isinstance(response_format, tuple):
        response_format = ("Give that answer in the required format.", response_format)

    model = _chat_model(model)
    budget = context_tokens and budget_for(model, context_tokens)
    tool_node = _tool_node(tools, budget or DEFAULT_BUDGET, max_turns)
    offered = list(tool_node.tools_by_name.values())
    bare_model = model.bind_tools([]) if isinstance(model, ChatModel) else model
    agent = Agent(
        model=model.bind_tools(offered) if offered else bare_model,
        bare_model=bare_model,
        tool_tokens=sum(map(_schema_tokens, offered)),
        prompt=prompt,
        guards=Guards(max_turns, max_total_tokens, max_repeats),
        context_tokens=budget,
        window=window,
        summarizes=summarize,
        name=name,
    )
    graph = StateGraph(
        _state(state_schema, summarize, response_format and response_format[1]),
        context_schema,
        recursion_limit=_STEPS_PER_TURN * (max_turns + 2),
    )
    chain = {
        "pre_model_hook": pre_model_hook,
        "summarize": partial(summarize_history, agent) if summarize else None,
        "agent": agent,
        "post_model_hook": post_model_hook,
    }
    names = [key for key, node in chain.items() if node]
    graph.add_sequence((key, chain[key]) for key in names)
    graph.add_node("tools", _behind_approval(tool_node, approve))

    paths = _paths(names[0], detours or {})
    if response_format:
        graph.add_node("generate_structured_response", partial(_structure, agent, *response_format))
        graph.add_edge("generate_structured_response", paths[END])
        paths[END] = "generate_structured_response"
    graph.add_edge(START, paths["agent"])
    graph.add_edge("tools", paths["agent"])
    if not post_model_hook:
        del paths["agent"]
    if END not in (detours or {}):
        return graph.add_conditional_edges(names[-1], _after_reply, paths)
    return graph.add_conditional_edges(names[-1], _unless_sent_back, {**paths, "limit": END})


def _unless_sent_back(state: dict[str, Any]) -> str:
    """A node that keeps refusing the answer must not keep the run going past its limits."""
    return "limit" if state["sent_back"] else _after_reply(state)


def _after_reply(state: dict[str, Any]) -> str:
    reply, answered = last_reply(state["messages"])
    if any(call.get("id") not in answered for call in calls_of(reply)):
        return "tools"
    return "agent" if answered else END  # a post_model_hook may have answered the calls itself


def _paths(first: str, detours: Mapping[str, str]) -> dict[str, str]:
    paths = {"agent": first, "tools": "tools", END: END}
    if unknown := detours.keys() - paths.keys():
        raise InputError(f"No detour can lead to {min(unknown)!r}. Use 'agent', 'tools' or END.")
    if "agent" in detours and first != "agent":
        raise InputError(f"A detour to 'agent' would skip {first!r}. Use pre_model_hook instead.")
    return {**paths, **detours}


def _check_limits(**limits: int | None) -> None:
    for name, value in limits.items():
        optional = value is None and name != "max_turns"
        if not optional and (type(value) is not int or value < 1):
            raise InputError(f"{name} must be a whole number of 1 or more, not {value!r}.")


def _tool_node(tools: Sequence[Any] | ToolNode, budget: int, max_turns: int) -> ToolNode:
    """The user's tools and the agent's own. With none of the first, the model is offered none."""
    node = copy(tools) if isinstance(tools, ToolNode) else ToolNode(tools)
    if node.tools_by_name:
        own = [t for t in own_tools(budget, max_turns) if t.name not in node.tools_by_name]
        node.tools_by_name = node.tools_by_name | {tool.name: tool for tool in own}
    return node


def _behind_approval(node: ToolNode, approve: Collection[str]) -> ReviewedTools:
    names = {approve} if isinstance(approve, str) else set(approve)
    if unknown := names - node.tools_by_name.keys():
        raise InputError(
            f"approve names {unknown.pop()!r}. Choose from {list(node.tools_by_name)}."
        )
    return ReviewedTools(node, names)


def _chat_model(model: Any) -> Any:
    if isinstance(model, str):
        return ChatModel(model.removeprefix("openai:"))
    if not hasattr(model, "invoke"):
        raise InputError(f"model must be a ChatModel or its name, not a {type(model).__name__}.")
    return model


def _schema_tokens(tool: Any) -> int:
    return count_tokens(as_json(tool_definition(tool))) + 2


def _state(schema: Any, summarize: bool, response: Any) -> Any:
    """AgentState, with the user's keys and the type of the structured response."""
    if schema is not None and not (isinstance(schema, type) and issubclass(schema, dict)):
        raise InputError("state_schema must be a TypedDict, such as a subclass of MessagesState.")
    keys = get_type_hints(schema or AgentState, include_extras=True)
    ours = get_type_hints(AgentState, include_extras=True)
    extends_ours = keys.keys() >= ours.keys()
    if not summarize:
        del ours["summary"], ours["summarized"]
    for key in sorted(keys.keys() & ours.keys() - {"messages", "llm_input_messages"}):
        if not extends_ours or keys[key] != ours[key]:
            raise InputError(f"The agent keeps its own {key!r}. Rename that key in state_schema.")
    if response:
        keys["structured_response"] = response if isinstance(response, type) else Any
    return TypedDict("State", keys | ours, total=False)  # type: ignore[operator]


def _structure(agent: Agent, request: str, schema: Any, state: dict[str, Any]) -> dict[str, Any]:
    ask = HumanMessage(request)
    turn = Turn(agent, state)
    # No guard applies here, and the schema takes the place of the tools.
    turn.stop_reason, turn.tool_tokens = None, _schema_tokens(schema) + size_of([ask])
    structured = agent.bare_model.with_structured_output(schema)
    return {"structured_response": structured.invoke([*turn.request(), ask])}
