"""@tool: a function that a model can call, described by its signature and docstring."""

import inspect
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, get_args, overload

from ..engine import Command, Runtime, ToolMessage
from ..engine.context import get_runtime, observable, passing_tags, running_task
from ..engine.extras.batches import Configs, in_asyncio_tasks, in_threads
from ..engine.hints import is_async
from ..engine.injection import ToolRuntime
from ..engine.llm.signature import ToolArgumentError, ToolSignature, function_name, read_docstring
from ..engine.llm.values import MEDIA_BLOCKS
from ..engine.messages import messages_in, openai_block

ResponseFormat = Literal["content", "content_and_artifact"]

_BLOCK_TYPES = ("text", *MEDIA_BLOCKS)


class ToolException(Exception):
    """For a tool to raise on purpose. Its `handle_tool_error` can turn that into a result."""


class RemoteToolError(ToolException):
    """A tool that runs elsewhere, such as on an MCP server, failed or gave no answer."""


class AsyncToolError(TypeError):
    """An async tool was called in a sync run. Only the programmer can put that right."""


@dataclass
class _Call:
    """One call of a tool: what came in, and what goes back."""

    args: Any
    id: Any = None
    wants_message: bool = False  # a model's whole call came in, and not just arguments
    reply: Any = None


class Tool:
    """A function, with the name, description and schema that a model needs to call it.

    The schema comes from the signature, unless `args_schema` gives a pydantic class or a JSON
    schema. The second is only shown, not checked. `coroutine` is the function's async twin.
    """

    # As in LangChain, these turn a ToolException or bad arguments into the tool's own result.
    # Each is True for the error's text, another text, or a function from the error to a text.
    handle_tool_error: bool | str | Callable[[Any], Any] | None = False
    handle_validation_error: bool | str | Callable[[Any], Any] | None = False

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
        if not (isinstance(args_schema, dict | None) or hasattr(args_schema, "model_fields")):
            raise TypeError("args_schema must be a pydantic class or a JSON schema.")
        self.func = self.__wrapped__ = function  # so that a partial of a tool can be a tool too
        self.coroutine = coroutine or (function if is_async(function) else None)
        self.response_format = response_format
        self.return_direct = return_direct  # for the agent to read: ToolNode does not act on it
        self.name = name or function_name(function)
        self._given_schema = args_schema
        self.description: str = (
            description
            or read_docstring(function)[0]
            or (isinstance(args_schema, type) and args_schema.__doc__)
            or ""
        )
        if not self.description:
            raise ValueError(f"The tool {self.name!r} needs a docstring: the model reads it.")

    @cached_property
    def signature(self) -> ToolSignature:
        """Made on first use, when the types that the annotations name have all been defined."""
        return ToolSignature(self.name, self.func, self._given_schema)

    @cached_property
    def args_schema(self) -> Any:
        return self._given_schema or self.signature.model

    @cached_property
    def parameters(self) -> dict[str, Any]:
        """The JSON schema of the arguments that a model may set."""
        return self.signature.schema

    @property
    def args(self) -> dict[str, Any]:
        return dict(self.parameters.get("properties", {}))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.func(*args, **kwargs)

    def invoke(self, input: Any, config: Any = None, *, state: Any = None) -> Any:
        """Validate the arguments and call. Given a whole tool call, return a ToolMessage."""
        with self._calling(input) as call, passing_tags(config):
            result = self._run(self._keywords(call, state, config))
            if inspect.isawaitable(result) or inspect.isasyncgen(result):
                if inspect.iscoroutine(result):
                    result.close()  # or Python would warn that it was never awaited
                raise AsyncToolError(f"The tool {self.name!r} is async. Use ainvoke or astream.")
            call.reply = self._reply(call, result)
        return call.reply

    async def ainvoke(self, input: Any, config: Any = None, *, state: Any = None) -> Any:
        from ..engine.extras.async_driver import in_thread

        with self._calling(input) as call, passing_tags(config):
            arguments = self._keywords(call, state, config)
            if self.coroutine:
                result = self.coroutine(**arguments)
            else:
                result = await in_thread(lambda: self._run(arguments))
            # Behind an ordinary decorator, only its result shows that a function is async.
            while inspect.isawaitable(result):
                result = await result
            if inspect.isasyncgen(result):
                result = [item async for item in result]
            call.reply = self._reply(call, result)
        return call.reply

    def batch(
        self, inputs: Sequence[Any], config: Configs = None, *, return_exceptions: bool = False
    ) -> list[Any]:
        """Invoke once for each input, side by side."""
        return in_threads(self.invoke, inputs, config, return_exceptions)

    async def abatch(
        self, inputs: Sequence[Any], config: Configs = None, *, return_exceptions: bool = False
    ) -> list[Any]:
        return await in_asyncio_tasks(self.ainvoke, inputs, config, return_exceptions)

    @observable("tool")
    @contextmanager
    def _calling(self, input: Any) -> Iterator[_Call]:
        """Surrounds every call of a tool, sync or async, and handles what the tool asks to."""
        has_id = isinstance(input, Mapping) and {"args", "id"} <= input.keys()
        if has_id and (input.get("type") == "tool_call" or input.get("name") == self.name):
            call = _Call(input["args"], input["id"], wants_message=True)
        else:
            call = _Call(input)
        try:
            yield call
        except Exception as error:
            if (text := self._own_text_for(error)) is None:
                raise
            call.reply = self._message(call, text, status="error") if call.wants_message else text

    def _own_text_for(self, error: BaseException) -> Any:
        """What the tool's own handlers make of an error. None if they leave it alone."""
        if isinstance(error, ToolArgumentError):
            handler, cause = self.handle_validation_error, error.__cause__  # pydantic's error
        elif "ToolException" in (kind.__name__ for kind in type(error).__mro__):  # or LangChain's
            handler, cause = self.handle_tool_error, error
        else:
            return None
        if callable(handler):
            return handler(cause)
        return str(error) if handler is True else handler or None

    def _keywords(self, call: _Call, state: Any, config: Any) -> dict[str, Any]:
        """The call's arguments, validated, and what the run has for each marked parameter."""
        task = running_task()
        runtime = get_runtime() if task else Runtime(None, None, lambda chunk: None)
        config = config or (task.config if task else {"configurable": {}})
        by_source = {
            "state": state,
            "call_id": call.id,
            "config": config,
            "store": runtime.store,
            "runtime": runtime,
            "tool_runtime": ToolRuntime(
                state, call.id, config, runtime.context, runtime.store, runtime.stream_writer
            ),
        }
        injected = {}
        for name, injection in self.signature.injections.items():
            if injection.state_key is not None:
                with suppress(KeyError, AttributeError):  # a key that is not set gives nothing
                    injected[name] = read_key(state, injection.state_key)
            elif injection.source in by_source:
                injected[name] = by_source[injection.source]
        return self.signature.keywords(call.args, injected)

    def _run(self, arguments: dict[str, Any]) -> Any:
        result = self.func(**arguments)
        return list(result) if inspect.isgenerator(result) else result  # or it would never run

    def _reply(self, call: _Call, result: Any) -> Any:
        """The bare result for bare arguments. For a whole call, ToolMessages and Commands."""
        artifact = None
        if self.response_format == "content_and_artifact":
            if not (isinstance(result, tuple) and len(result) == 2):
                raise ValueError(f"The tool {self.name!r} must return a pair: content, artifact.")
            result, artifact = result
        if not call.wants_message:
            return result
        replies = result if isinstance(result, list) and result else [result]
        if not all(isinstance(reply, Command | ToolMessage) for reply in replies):
            return self._message(call, result, artifact=artifact)
        for reply in replies:
            for message in messages_in(reply.update if isinstance(reply, Command) else reply):
                if isinstance(message, ToolMessage) and message.tool_call_id == call.id:
                    message.name = message.name or self.name
        return result

    def _message(self, call: _Call, result: Any, **fields: Any) -> ToolMessage:
        content, call_id = _as_content(result), call.id or ""
        return ToolMessage(content, name=self.name, tool_call_id=call_id, **fields)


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
def tool(subject: Any = None, /, *, parse_docstring: bool = True, **options: Any) -> Any:
    """Use as `@tool`, or as `@tool("name", description=…, args_schema=…)`.

    With "content_and_artifact", the function returns a pair, and the model sees only the first
    half. With `return_direct`, an agent ends with the tool's result instead of asking the model.
    A docstring's `Args:` section is always read, whatever `parse_docstring` says.
    """
    if callable(subject):
        return Tool(subject, **options)
    return lambda function: Tool(function, subject, **options)


def read_key(state: Any, key: str) -> Any:
    """A key of a state, which may be a dict, a dataclass or a pydantic model."""
    return state[key] if isinstance(state, Mapping) else getattr(state, key)


def _as_content(result: Any) -> Any:
    """A result as a message's content: text and blocks as they are, and the rest as JSON."""
    if isinstance(result, str) or (type(result) is list and _are_blocks(result)):
        return result
    try:
        return json.dumps(result, ensure_ascii=False)
    except (TypeError, ValueError):
        return str(result)


def _are_blocks(items: list[Any]) -> bool:
    """Whether these are like `{"type": "text", "text": …}`, and not records that have a `type`."""
    if items and all(isinstance(item, str) for item in items):
        return False  # strings may stand among blocks, but a list of strings alone is data
    return all(
        isinstance(block, dict) and block.get("type") in _BLOCK_TYPES and block["type"] in block
        for block in map(openai_block, items)
    )
