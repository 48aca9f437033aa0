"""@tool: a function that a model can call, described by its signature and docstring."""

import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal, get_args, overload

from ..engine import Command, ToolMessage
from ..engine.llm import signature
from ..engine.llm.values import MEDIA_BLOCKS
from ..engine.messages import messages_in, openai_block
from ..engine.running.batches import Configs, in_asyncio_tasks, in_threads
from ..engine.structure.node import is_async
from .arguments import Arguments

ResponseFormat = Literal["content", "content_and_artifact"]

_BLOCK_TYPES = ("text", *MEDIA_BLOCKS)


class ToolException(Exception):
    """For a tool to raise on purpose. The model is told of it, as of any other exception."""


class AsyncToolError(TypeError):
    """An async tool was called in a sync run. Only the programmer can put that right."""


class Tool:
    """A function, with the name, description and schema that a model needs to call it.

    The schema comes from the signature, unless `args_schema` gives a pydantic class or a JSON
    schema. The second is only shown, not checked. `coroutine` is the function's async twin.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        name: str | None = None,
        description: str | None = None,
        args_schema: Any = None,
        response_format: ResponseFormat = "content",
        return_direct: bool = False,
        *,
        coroutine: Callable[..., Any] | None = None,
    ) -> None:
        if not callable(function):
            raise TypeError(
                f"A {type(function).__name__} is no function, so it cannot be a tool. "
                "Call it from a function of your own, marked @tool."
            )
        if response_format not in get_args(ResponseFormat):
            raise ValueError(f"response_format must be one of {get_args(ResponseFormat)}.")
        if not isinstance(args_schema, type | dict | None):
            raise TypeError("args_schema must be a pydantic class or a JSON schema.")
        self.func = self.__wrapped__ = function  # so that a partial of a tool can be a tool too
        self.coroutine = coroutine or (function if is_async(function) else None)
        self.response_format = response_format
        self.return_direct = return_direct  # for the agent to read: ToolNode does not act on it
        self.name = name or signature.function_name(function)
        self._given_schema = args_schema
        self.description: str = (
            description
            or signature.read_docstring(function)[0]
            or (isinstance(args_schema, type) and args_schema.__doc__)
            or ""
        )
        if not self.description:
            raise ValueError(f"The tool {self.name!r} needs a docstring: the model reads it.")

    @cached_property
    def arguments(self) -> Arguments:
        """Made on first use, when the types that the annotations name have all been defined."""
        return Arguments(self.name, self.func, self._given_schema)

    @cached_property
    def args_schema(self) -> Any:
        return self._given_schema or self.arguments.model

    @cached_property
    def parameters(self) -> dict[str, Any]:
        """The JSON schema of the arguments that a model may set."""
        return self.arguments.schema

    @property
    def args(self) -> dict[str, Any]:
        return dict(self.parameters.get("properties", {}))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.func(*args, **kwargs)

    def invoke(self, input: Any, config: Any = None, *, state: Any = None) -> Any:
        """Validate the arguments and call. Given a whole tool call, return a ToolMessage."""
        result = self._call(self._keywords(input, config, state))
        if inspect.isawaitable(result) or inspect.isasyncgen(result):
            if inspect.iscoroutine(result):
                result.close()  # or Python would warn that it was never awaited
            raise AsyncToolError(f"The tool {self.name!r} is async. Use ainvoke or astream.")
        return self._reply(input, result)

    async def ainvoke(self, input: Any, config: Any = None, *, state: Any = None) -> Any:
        from ..engine.running.async_driver import in_thread

        arguments = self._keywords(input, config, state)
        if self.coroutine:
            result = self.coroutine(**arguments)
        else:
            result = await in_thread(lambda: self._call(arguments))
        # Behind an ordinary decorator, only its result shows that a function is async.
        while inspect.isawaitable(result):
            result = await result
        if inspect.isasyncgen(result):
            result = [item async for item in result]
        return self._reply(input, result)

    def batch(
        self, inputs: Sequence[Any], config: Configs = None, *, return_exceptions: bool = False
    ) -> list[Any]:
        """Invoke once for each input, side by side."""
        return in_threads(self.invoke, inputs, config, return_exceptions)

    async def abatch(
        self, inputs: Sequence[Any], config: Configs = None, *, return_exceptions: bool = False
    ) -> list[Any]:
        return await in_asyncio_tasks(self.ainvoke, inputs, config, return_exceptions)

    def _call(self, arguments: dict[str, Any]) -> Any:
        result = self.func(**arguments)
        return list(result) if inspect.isgenerator(result) else result  # or it would never run

    def _keywords(self, input: Any, config: Any, state: Any) -> dict[str, Any]:
        call_id, given = (input["id"], input["args"]) if self._is_call(input) else (None, input)
        return self.arguments.keywords(given, state, call_id, config)

    def _is_call(self, input: Any) -> bool:
        """Whether the input is a whole tool call, and not just its arguments."""
        if not isinstance(input, Mapping) or not {"args", "id"} <= input.keys():
            return False
        return input.get("type") == "tool_call" or input.get("name") == self.name

    def _reply(self, input: Any, result: Any) -> Any:
        """The bare result for bare arguments. For a whole call, a ToolMessage or a Command."""
        artifact = None
        if self.response_format == "content_and_artifact":
            if not (isinstance(result, tuple) and len(result) == 2):
                raise ValueError(f"The tool {self.name!r} must return a pair: content, artifact.")
            result, artifact = result
        if not self._is_call(input):
            return result
        if isinstance(result, Command | ToolMessage):
            for message in messages_in(result.update if isinstance(result, Command) else result):
                if isinstance(message, ToolMessage) and message.tool_call_id == input["id"]:
                    message.name = message.name or self.name
            return result
        content = _as_content(result)
        return ToolMessage(content, name=self.name, tool_call_id=input["id"], artifact=artifact)


@overload
def tool(function: Callable[..., Any], /, *, description: str | None = None) -> Tool: ...
@overload
def tool(
    name: str | None = None,
    /,
    *,
    description: str | None = None,
    args_schema: Any = None,
    response_format: ResponseFormat = "content",
    return_direct: bool = False,
    parse_docstring: bool = True,
) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(
    subject: Any = None,
    /,
    *,
    description: str | None = None,
    args_schema: Any = None,
    response_format: ResponseFormat = "content",
    return_direct: bool = False,
    parse_docstring: bool = True,
) -> Any:
    """Use as `@tool`, or as `@tool("name", description=…, args_schema=…)`.

    With "content_and_artifact", the function returns a pair, and the model sees only the first
    half. With `return_direct`, an agent ends with the tool's result instead of asking the model.
    A docstring's `Args:` section is always read, whatever `parse_docstring` says.
    """
    name = None if callable(subject) else subject

    def wrap(function: Callable[..., Any]) -> Tool:
        return Tool(function, name, description, args_schema, response_format, return_direct)

    return wrap(subject) if callable(subject) else wrap


def _as_content(result: Any) -> Any:
    """A result as a message's content: text and blocks as they are, and the rest as JSON."""
    if isinstance(result, str) or (type(result) is list and _are_blocks(result)):
        return result
    try:
        return json.dumps(result, ensure_ascii=False)
    except (TypeError, ValueError):
        return str(result)


def _are_blocks(items: list[Any]) -> bool:
    """Strings may stand among blocks, but a list of strings alone is data."""
    only_strings = bool(items) and all(isinstance(item, str) for item in items)
    return not only_strings and all(_is_block(openai_block(item)) for item in items)


def _is_block(item: Any) -> bool:
    """`{"type": "text", "text": …}` is one. A record that merely has such a `type` is not."""
    return isinstance(item, dict) and item.get("type") in _BLOCK_TYPES and item["type"] in item
