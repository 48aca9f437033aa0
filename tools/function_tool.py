"""@tool: a function that a model can call, described by its signature and docstring."""

import inspect
import json
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, get_args, get_origin, overload

from ..engine import Command, Runtime, StreamWriter, ToolMessage
from ..engine.config import InjectedConfig
from ..engine.context import current
from ..engine.llm import schema
from ..engine.messages import messages_in
from ..engine.node import is_async, name_of

ResponseFormat = Literal["content", "content_and_artifact"]

_BLOCK_TYPES = ("text", "image_url")


@dataclass(frozen=True)
class InjectedState:
    """`Annotated[dict, InjectedState]` gets the graph's state, or one `field` of it."""

    field: str | None = None


class InjectedToolCallId:
    """`Annotated[str, InjectedToolCallId]` gets the id of the call."""


class InjectedStore:
    """`Annotated[Store, InjectedStore]` gets what the graph was given as `compile(store=…)`."""


@dataclass(frozen=True)
class ToolRuntime:
    """A parameter of this type gets all that the other marks give, together."""

    state: Any
    tool_call_id: str | None
    config: dict[str, Any]
    context: Any
    store: Any
    stream_writer: StreamWriter

    def __class_getitem__(cls, _types: Any) -> Any:
        return cls  # LangGraph's takes one type or two


class ToolException(Exception):
    """For a tool to raise on purpose. The model is told of it, as of any other exception."""


class ToolArgumentError(ValueError):
    """The arguments of a call do not fit the tool."""


class Tool:
    """The model never sees or sets an injected parameter, a RunnableConfig or a Runtime."""

    def __init__(
        self,
        function: Callable[..., Any],
        name: str | None = None,
        description: str | None = None,
        args_schema: Any = None,
        response_format: ResponseFormat = "content",
        return_direct: bool = False,
    ) -> None:
        if not callable(function):
            raise TypeError(
                f"A {type(function).__name__} is no function, so it cannot be a tool. "
                "Call it from a function of your own, marked @tool."
            )
        if response_format not in get_args(ResponseFormat):
            raise ValueError(f"response_format must be one of {get_args(ResponseFormat)}.")
        self.func = function
        self.response_format = response_format
        self.return_direct = return_direct  # for a router to read: ToolNode does not act on it
        self.name = name or name_of(function)
        summary = description or schema.read_docstring(function)[0]
        self.description: str = summary or (args_schema and args_schema.__doc__) or ""
        if isinstance(args_schema, dict):
            raise TypeError("args_schema must be a pydantic model, not a JSON schema.")
        if not self.description:
            raise ValueError(f"The tool {self.name!r} needs a docstring: the model reads it.")
        self._given_schema = args_schema

    @cached_property
    def args_schema(self) -> Any:
        return self._given_schema or schema.signature_model(self.func, skip=self._injected)

    @cached_property
    def parameters(self) -> dict[str, Any]:
        """The JSON schema of the arguments."""
        described = schema.json_schema(self.args_schema)
        return {key: value for key, value in described.items() if key != "description"}

    @property
    def args(self) -> dict[str, Any]:
        return dict(self.parameters.get("properties", {}))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.func(*args, **kwargs)

    def invoke(self, input: Any, config: Any = None, *, state: Any = None) -> Any:
        """Validate the arguments and call. Given a whole tool call, return a ToolMessage."""
        if is_async(self.func):
            raise TypeError(f"The tool {self.name!r} is async. Use ainvoke or astream.")
        return self._reply(input, self.func(**self._arguments(input, config, state)))

    async def ainvoke(self, input: Any, config: Any = None, *, state: Any = None) -> Any:
        if is_async(self.func):
            return self._reply(input, await self.func(**self._arguments(input, config, state)))
        from asyncio import to_thread

        return await to_thread(self.invoke, input, config, state=state)

    def _arguments(self, input: Any, config: Any, state: Any) -> dict[str, Any]:
        from pydantic import ValidationError

        call_id, given = (input["id"], input["args"]) if self._is_call(input) else (None, input)
        if not isinstance(given, Mapping):
            given = dict.fromkeys(list(self.args)[:1], given)
        if not self._given_schema:  # a given one has its own rule for extra keys
            given = self._without_extras(given)
        try:
            values = self.args_schema.model_validate(given)
        except ValidationError as error:
            faults = [f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()]
            raise ToolArgumentError(f"Bad arguments for {self.name}. {'; '.join(faults)}") from None
        arguments = dict(values) if self._given_schema else schema.call_arguments(values)
        return arguments | self._inject(state, call_id, config)

    def _without_extras(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        known = self._signature.parameters.keys() - self._injected.keys()
        if extras := [key for key in given if key not in known]:
            warnings.warn(f"The tool {self.name!r} takes no {extras}: dropped.", stacklevel=2)
        return {key: value for key, value in given.items() if key in known}

    def _inject(self, state: Any, call_id: str | None, config: Any) -> dict[str, Any]:
        task = current.get()
        runtime = task.runtime if task else Runtime(None, None, lambda chunk: None)
        config = config or (task.config if task else {"configurable": {}})
        offered = {
            InjectedConfig: config,
            InjectedState(): state,
            InjectedStore: runtime.store,
            InjectedToolCallId: call_id,
            Runtime: runtime,
            ToolRuntime: ToolRuntime(state, call_id, config, *runtime),
        }
        return {
            name: offered[mark] if mark in offered else read_key(state, mark.field)
            for name, mark in self._injected.items()
        }

    def _is_call(self, input: Any) -> bool:
        if not isinstance(input, Mapping) or not {"args", "id"} <= input.keys():
            return False
        return input.get("type") == "tool_call" or input.get("name") == self.name

    def _reply(self, input: Any, result: Any) -> Any:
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

    @cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self.func)

    @cached_property
    def _injected(self) -> dict[str, Any]:
        marks = {
            name: _mark_of(schema.resolve_hint(self.func, name, parameter.annotation))
            for name, parameter in self._signature.parameters.items()
        }
        return {name: mark for name, mark in marks.items() if mark}


def _mark_of(hint: Any) -> Any:
    """What an annotation asks to be given, if anything."""
    if hint is InjectedState:
        return InjectedState()
    if isinstance(hint, InjectedState):
        return hint
    for mark in (InjectedConfig, InjectedStore, InjectedToolCallId, Runtime, ToolRuntime):
        if (get_origin(hint) or hint) is mark or isinstance(hint, mark):
            return mark
    return next(filter(None, map(_mark_of, get_args(hint))), None)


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

    With "content_and_artifact", it returns a pair, and the model sees only the first half.
    A docstring's `Args:` section is always read, whatever `parse_docstring` says.
    """
    name = None if callable(subject) else subject

    def wrap(function: Callable[..., Any]) -> Tool:
        return Tool(function, name, description, args_schema, response_format, return_direct)

    return wrap(subject) if callable(subject) else wrap


def read_key(state: Any, key: str) -> Any:
    return state[key] if isinstance(state, Mapping) else getattr(state, key)


def _as_content(result: Any) -> Any:
    """Text, or content blocks such as images, which go to the model as they are."""
    if isinstance(result, str) or (type(result) is list and all(map(_is_block, result))):
        return result
    try:
        return json.dumps(result, ensure_ascii=False)
    except (TypeError, ValueError):
        return str(result)


def _is_block(item: Any) -> bool:
    """`{"type": "text", "text": …}` is one. A record that merely has such a `type` is not."""
    return isinstance(item, dict) and item.get("type") in _BLOCK_TYPES and item["type"] in item
