"""The wiring.

START → agent ─┬ an answer → END
          ▲    └ tool calls → tools ┐
          └─────────────────────────┘
"""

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
    **options: Any,
) -> CompiledStateGraph:
    """An agent that calls tools until it can answer. `options` are those of `react_graph`."""
    return react_graph(model, tools, **options).compile(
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
    context_tokens: int | None = 8000,
    window: int | None = None,
    summarize: bool = False,
    detours: Mapping[str, str] | None = None,
    pre_model_hook: Any = None,
    post_model_hook: Any = None,
    response_format: Any = None,
    state_schema: Any = None,
    context_schema: Any = None,
) -> StateGraph:
    """The agent's graph, uncompiled. docs/agents.md describes each option.

    `detours` makes room for your own nodes. With `{"tools": "audit"}`, what would go to "tools"
    goes to "audit": add that node, and its edges onward. "agent" and END work alike.
    """
    _check_limits(max_turns=max_turns, max_total_tokens=max_total_tokens, window=window)
    _check_limits(max_repeats=max_repeats, context_tokens=context_tokens)
    tool_node = _tool_node(tools, context_tokens or 8000, max_turns)
    guards = Guards(max_turns, max_total_tokens, max_repeats)
    agent = _agent(model, tool_node, prompt, guards, context_tokens, window)

    graph = StateGraph(
        _state(state_schema, response_format),
        context_schema,
        recursion_limit=_STEPS_PER_TURN * (max_turns + 2),
    )
    chain = {
        "pre_model_hook": pre_model_hook,
        "summarize": partial(summarize_history, agent) if summarize else None,
        "agent": agent,
        "post_model_hook": post_model_hook,
    }
    names = [name for name, node in chain.items() if node]
    graph.add_sequence((name, chain[name]) for name in names)
    graph.add_node("tools", _behind_approval(tool_node, approve))

    paths = _paths(names[0], detours or {})
    if response_format:
        graph.add_node("generate_structured_response", partial(_structure, agent, response_format))
        graph.add_edge("generate_structured_response", paths[END])
        paths[END] = "generate_structured_response"
    graph.add_edge(START, paths["agent"])
    graph.add_edge("tools", paths["agent"])
    if not post_model_hook:
        del paths["agent"]
    return graph.add_conditional_edges(names[-1], _after_reply, paths)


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


def _agent(
    model: Any, node: ToolNode, prompt: Any, guards: Guards, budget: int | None, window: int | None
) -> Agent:
    if isinstance(model, str):
        model = ChatModel(model.removeprefix("openai:"))
    if budget and (size := getattr(model, "context_size", None)):
        budget = min(budget, size * 3 // 4)  # the rest is for the reply
    tools = list(node.tools_by_name.values())
    tool_tokens = sum(count_tokens(as_json(tool_definition(tool))) + 2 for tool in tools)
    bare = model.bind_tools([]) if isinstance(model, ChatModel) else model
    bound = model.bind_tools(tools) if tools else bare
    return Agent(bound, bare, tool_tokens, prompt, guards, budget, window)


def _state(schema: Any, response_format: Any) -> Any:
    """AgentState, with the user's keys and the type of the structured response."""
    if schema is not None and not (isinstance(schema, type) and issubclass(schema, dict)):
        raise InputError("state_schema must be a TypedDict, such as a subclass of MessagesState.")
    keys = get_type_hints(schema, include_extras=True) if schema else {}
    if response_format:
        keys["structured_response"] = response_format if isinstance(response_format, type) else Any
    keys |= get_type_hints(AgentState, include_extras=True)
    return TypedDict("State", keys, total=False)  # type: ignore[operator]


def _structure(agent: Agent, schema: Any, state: dict[str, Any], config: Any) -> dict[str, Any]:
    ask = HumanMessage("Give that answer in the required format.")
    reserved = count_tokens(as_json(tool_definition(schema))) + 30
    turn = Turn(agent, state, config)
    turn.tool_tokens, turn.stop_reason = reserved, None  # the schema takes the tools' place
    structured = agent.bare_model.with_structured_output(schema)
    return {"structured_response": structured.invoke([*turn.request(), ask])}
