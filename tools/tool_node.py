"""ToolNode runs the tool calls of the last model reply. tools_condition routes to it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, Literal, get_args

from ..engine import AIMessage, Command, ReplayError, Send, ToolMessage
from ..engine.extras.subtasks import Wanted, arun_subtasks, run_subtasks
from ..engine.hints import hints_of
from ..engine.kernel.task import Task, current
from ..engine.llm.signature import ToolArgumentError
from ..engine.messages import ToolCall, all_calls, to_message
from .function_tool import AsyncToolError, RemoteToolError, Tool, read_key
from .langchain import as_tool

ErrorRule = bool | str | type[Exception] | tuple[type[Exception], ...] | Callable[[Any], str]


class ToolNode:
    """A node that runs tool calls side by side, and answers each with a ToolMessage, in order.

    An exception becomes an error result for the model to read. `handle_tool_errors` may instead
    be False to raise, the exception types to catch, a fixed text, or a function from the exception
    to a text. Such a function gets only the types that its parameter is annotated with.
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
        for each in map(as_tool, tools):
            if self.tools_by_name.setdefault(each.name, each) is not each:
                raise ValueError(f"Two tools are named {each.name!r}. Rename one: @tool('name').")

    def invoke(self, input: Any, config: Any = None) -> Any:
        return self._merge(input, run_subtasks(self._subtasks(input, config)))

    async def ainvoke(self, input: Any, config: Any = None) -> Any:
        return self._merge(input, await arun_subtasks(self._subtasks(input, config)))

    def _subtasks(self, state: Any, config: Any) -> Wanted:
        """One for each call. A subtask that has finished is never run again, even on resuming."""
        calls, task = self._calls(state), current.get()
        if _is_list_of_calls(state) and isinstance(task, Task):  # they came in a Send
            state = dict(task.position.values)
        return [(str(call["name"]), call, self._part(call, state, config)) for call in calls]

    def _calls(self, state: Any) -> list[ToolCall]:
        if _is_list_of_calls(state):
            return list(state)
        for message in map(to_message, reversed(_messages(state, self.messages_key))):
            if isinstance(message, AIMessage):
                unreadable = [{"error": None, **call} for call in message.invalid_tool_calls]
                return [*message.tool_calls, *unreadable]
        raise ValueError("ToolNode found no model reply to take tool calls from.")

    def _part(self, call: ToolCall, state: Any, config: Any) -> Any:
        """The code that answers one call."""
        if "error" in call:
            return lambda _: error_result(call, f"The call was not run: {call['error']}")
        if (tool := self.tools_by_name.get(call["name"])) is None:
            unknown = f"There is no tool {call['name']!r}. Choose from: "
            return lambda _: error_result(call, unknown + ", ".join(self.tools_by_name))
        wanted_keys = {injection.state_key for injection in tool.signature.injections.values()}
        if _is_list_of_messages(state) and self.messages_key in wanted_keys:
            state = {self.messages_key: state}
        args = call.get("args", {})
        if isinstance(args, Mapping):  # less what the model made up for an InjectedToolArg
            args = {key: args[key] for key in args if key not in tool.signature.set_by_caller}
        trusted = {"id": None, **call, "args": args}

        def invoke(_: None) -> Any:
            try:
                return tool.invoke(trusted, config, state=state)
            except Exception as error:
                return self._explain(call, error)

        async def ainvoke(_: None) -> Any:
            try:
                return await tool.ainvoke(trusted, config, state=state)
            except Exception as error:
                return self._explain(call, error)

        return SimpleNamespace(invoke=invoke, ainvoke=ainvoke)

    def _explain(self, call: ToolCall, error: Exception) -> ToolMessage:
        """A tool's exception as an error result, if `handle_tool_errors` allows that."""
        rule = self.handle_tool_errors
        is_for_the_programmer = isinstance(error, AsyncToolError | ReplayError)
        if is_for_the_programmer or not isinstance(error, _caught_by(rule)):
            raise error
        if isinstance(rule, bool | type | tuple):
            speaks_for_itself = isinstance(error, ToolArgumentError | RemoteToolError)
            kind = "" if speaks_for_itself else f"{type(error).__name__}: "
            return error_result(call, f"{kind}{error}")
        text = rule if isinstance(rule, str) else rule(error)
        return replace(error_result(call, ""), content=text)

    def _merge(self, state: Any, results: list[Any]) -> Any:
        """The results as one update, or as a list of updates if any result is a Command."""

        def update(messages: list[Any]) -> Any:
            return messages if _is_list_of_messages(state) else {self.messages_key: messages}

        results = [each for got in results for each in (got if isinstance(got, list) else [got])]
        if not any(isinstance(result, Command) for result in results):
            return update(results)
        # The first Command for the parent ends this graph, so all their Sends must go in one.
        if sends := [send for each in results if _sends_to_parent(each) for send in each.targets]:
            results = [each for each in results if not _sends_to_parent(each)]
            results.append(Command(graph=Command.PARENT, goto=sends))
        return [each if isinstance(each, Command) else update([each]) for each in results]


def tools_condition(state: Any, messages_key: str = "messages") -> Literal["tools", "__end__"]:
    """Route to "tools" when the last message calls any, and otherwise to END."""
    return "tools" if all_calls(to_message(_messages(state, messages_key)[-1])) else "__end__"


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


def _is_list_of_messages(state: Any) -> bool:
    return isinstance(state, list) and not _is_list_of_calls(state)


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
    hint = next(iter(hints_of(rule).values()), None)
    kinds = [kind for kind in get_args(hint) or [hint] if isinstance(kind, type)]
    return tuple(kind for kind in kinds if issubclass(kind, Exception)) or Exception


def error_result(call: ToolCall, text: str) -> ToolMessage:
    """The result of a call that failed or was not run."""
    call_id = call.get("id") or ""
    return ToolMessage(f"Error: {text}", name=call["name"], tool_call_id=call_id, status="error")
