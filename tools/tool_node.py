"""ToolNode runs the tool calls of the last model reply. tools_condition routes to it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, get_args

from ..engine import AIMessage, Command, Send, ToolMessage
from ..engine.messages import to_message, to_messages
from ..engine.node import Function, is_async
from ..engine.parts import arun_parts, run_parts
from .function_tool import Tool, ToolArgumentError, read_key

Call = dict[str, Any]
ErrorRule = bool | str | type[Exception] | tuple[type[Exception], ...] | Callable[[Any], str]


class ToolNode:
    """Runs calls side by side, and answers each one with a ToolMessage, in order.

    An exception becomes an error result for the model to read. `handle_tool_errors` may instead
    be False to raise, the exception types to catch, a fixed text, or a function that words those
    that its parameter's annotation names.
    """

    def __init__(
        self,
        tools: Sequence[Any],
        *,
        name: str = "tools",
        handle_tool_errors: ErrorRule = True,
        messages_key: str = "messages",
    ) -> None:
        self.name = name
        self.handle_tool_errors = handle_tool_errors
        self.messages_key = messages_key
        self.tools_by_name: dict[str, Tool] = {}
        for each in (each if isinstance(each, Tool) else Tool(each) for each in tools):
            if self.tools_by_name.setdefault(each.name, each) is not each:
                raise ValueError(f"Two tools are named {each.name!r}. Rename one: @tool('name').")

    def invoke(self, input: Any, config: Any = None) -> Any:
        return self._merge(input, run_parts(self._parts(input, config)))

    async def ainvoke(self, input: Any, config: Any = None) -> Any:
        return self._merge(input, await arun_parts(self._parts(input, config)))

    def _parts(self, state: Any, config: Any) -> list[Callable[[None], Any]]:
        return [self._part(call, state, config) for call in self._calls(state)]

    def _calls(self, state: Any) -> list[Call]:
        if _is_list_of_calls(state):
            return list(state)
        for message in map(to_message, reversed(_messages(state, self.messages_key))):
            if isinstance(message, AIMessage):
                unreadable = [{"error": None, **call} for call in message.invalid_tool_calls]
                return [*message.tool_calls, *unreadable]
        raise ValueError("ToolNode found no model reply to take tool calls from.")

    def _part(self, call: Call, state: Any, config: Any) -> Callable[[None], Any]:
        if "error" in call:
            return lambda _: _error(call, f"The call was not run: {call['error']}")
        tool = self.tools_by_name.get(call["name"])
        if tool is None:
            known = ", ".join(self.tools_by_name)
            return lambda _: _error(
                call, f"There is no tool {call['name']!r}. Choose from: {known}"
            )
        request = {"id": None, **call}

        def run(_: None) -> Any:
            try:
                return tool.invoke(request, config, state=state)
            except Exception as error:
                return self._explain(call, error)

        async def arun(_: None) -> Any:
            try:
                return await tool.ainvoke(request, config, state=state)
            except Exception as error:
                return self._explain(call, error)

        arun.__name__ = tool.name  # for the error that a sync run gives
        return arun if is_async(tool.func) else run

    def _explain(self, call: Call, error: Exception) -> ToolMessage:
        rule = self.handle_tool_errors
        if not isinstance(error, _caught_by(rule)):
            raise error
        if isinstance(rule, bool | type | tuple):
            kind = "" if isinstance(error, ToolArgumentError) else f"{type(error).__name__}: "
            return _error(call, f"{kind}{error}")
        return replace(_error(call, ""), content=rule if isinstance(rule, str) else rule(error))

    def _merge(self, state: Any, results: list[Any]) -> Any:
        is_bare_list = isinstance(state, list) and not _is_list_of_calls(state)

        def update(messages: list[Any]) -> Any:
            return messages if is_bare_list else {self.messages_key: messages}

        if not any(isinstance(result, Command) for result in results):
            return update(results)
        # The first Command for the parent ends this graph, so all their Sends must go in one.
        if sends := [send for each in results if _sends_to_parent(each) for send in each.targets]:
            results = [each for each in results if not _sends_to_parent(each)]
            results.append(Command(graph=Command.PARENT, goto=sends))
        return [each if isinstance(each, Command) else update([each]) for each in results]


def tools_condition(state: Any, messages_key: str = "messages") -> Literal["tools", "__end__"]:
    """Route to "tools" when the last message calls any, and otherwise to END."""
    last = to_messages(_messages(state, messages_key)[-1:])[0]
    calls = isinstance(last, AIMessage) and (last.tool_calls or last.invalid_tool_calls)
    return "tools" if calls else "__end__"


def _messages(state: Any, key: str) -> list[Any]:
    try:
        messages = state if isinstance(state, list) else read_key(state, key)
    except (KeyError, AttributeError):
        messages = None
    if not messages:
        raise ValueError(f"The state has no messages under {key!r}. Set messages_key.")
    return list(messages)


def _is_list_of_calls(state: Any) -> bool:
    if not (isinstance(state, list) and state):
        return False
    return all(isinstance(item, Mapping) and {"name", "args"} <= item.keys() for item in state)


def _sends_to_parent(result: Any) -> bool:
    if not (isinstance(result, Command) and result.graph == Command.PARENT and result.targets):
        return False
    return result.update is None and all(isinstance(each, Send) for each in result.targets)


def _caught_by(rule: ErrorRule) -> Any:
    """The exception types that become error results."""
    if isinstance(rule, type | tuple):
        return rule
    if not callable(rule):
        return () if rule is False else Exception
    handler = Function(rule)
    hint = handler.hint(handler.parameters[0]) if handler.parameters else None
    kinds = [kind for kind in get_args(hint) or [hint] if isinstance(kind, type)]
    return tuple(kind for kind in kinds if issubclass(kind, Exception)) or Exception


def _error(call: Call, text: str) -> ToolMessage:
    call_id = call.get("id") or ""
    return ToolMessage(f"Error: {text}", name=call["name"], tool_call_id=call_id, status="error")
