"""What a function's signature and docstring tell a model about calling it as a tool."""

import inspect
import re
import sys
import textwrap
from collections.abc import Callable, Collection, Iterator
from functools import partial
from types import UnionType
from typing import TYPE_CHECKING, Annotated, Any, Union, cast, get_args, get_origin, is_typeddict

from ..hints import hints_of, signature_of
from ..injection import injections_of

if TYPE_CHECKING:
    from pydantic import BaseModel

_SECTION = re.compile(
    r"^(Args|Arguments|Parameters|Returns|Yields|Raises|Examples?): *$", re.MULTILINE
)
_FIELD_PREFIX = "field_"  # a parameter may have a name that pydantic reserves, such as `json`


def signature_model(function: Callable[..., Any]) -> "type[BaseModel]":
    """A pydantic model with a field for each parameter that a model may set.

    Descriptions come from `Annotated[T, "text"]` or a Google-style docstring. Read the validated
    values with `call_arguments`.
    """
    from pydantic import ConfigDict, Field, create_model

    summary, described = read_docstring(function)
    hints, hidden = hints_of(_annotated(function)), hidden_parameters(function)
    fields: dict[str, Any] = {}
    for name, parameter in signature_of(function).parameters.items():
        if name in hidden or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        hint = for_pydantic(hints.get(name, Any))
        notes = get_args(hint)[1:] if get_origin(hint) is Annotated else ()
        text = next((note for note in notes if isinstance(note, str)), described.get(name))
        if text and not any(getattr(note, "description", None) for note in notes):
            details = Field(alias=name, description=text)
        else:
            details = Field(alias=name)
        default = Field() if parameter.default is parameter.empty else parameter.default
        fields[_FIELD_PREFIX + name] = (Annotated[hint, details], default)
    config = ConfigDict(extra="forbid")
    return create_model(function_name(function), __config__=config, __doc__=summary, **fields)


def for_pydantic(hint: Any, copies: dict[Any, Any] | None = None) -> Any:
    """A type with each `typing.TypedDict` in it remade, as pydantic needs before Python 3.12."""
    import typing_extensions

    copies = {} if copies is None else copies
    if is_typeddict(hint) and sys.version_info < (3, 12):
        if hint not in copies:  # it is entered first, because its fields may refer to it
            copy = copies[hint] = cast(Any, typing_extensions.TypedDict)(hint.__name__, {})
            copy.__doc__, copy.__required_keys__ = hint.__doc__, hint.__required_keys__
            fields = typing_extensions.get_type_hints(hint, include_extras=True)
            copy.__annotations__ = {key: for_pydantic(fields[key], copies) for key in fields}
        return copies[hint]
    arguments = tuple(for_pydantic(argument, copies) for argument in get_args(hint))
    if arguments == get_args(hint):
        return hint
    origin: Any = Union if isinstance(hint, UnionType) else get_origin(hint)
    return origin[arguments if len(arguments) > 1 else arguments[0]]


def call_arguments(values: "BaseModel") -> dict[str, Any]:
    """An instance of a `signature_model`, as keyword arguments for its function."""
    return {name.removeprefix(_FIELD_PREFIX): value for name, value in values}


def hidden_parameters(function: Callable[..., Any]) -> set[str]:
    """The parameters that a model may not set: injected ones, and those that a partial fixes."""
    return injections_of(function).keys() | fixed_arguments(function).keys()


def fixed_arguments(function: Callable[..., Any]) -> dict[str, Any]:
    """The values that `functools.partial` has given to a function, by parameter."""
    fixed: dict[str, Any] = {}
    for layer in layers_of(function):
        if isinstance(layer, partial):
            by_position = zip(signature_of(layer.func).parameters, layer.args, strict=False)
            fixed = {**dict(by_position), **layer.keywords, **fixed}
    return fixed


def hiding_fields(model: Any, names: Collection[str] = ()) -> Any:
    """A pydantic class whose injected fields, and those named, take any value and are not shown."""
    from pydantic import create_model
    from pydantic.json_schema import SkipJsonSchema

    hidden = getattr(model, "model_fields", {}).keys() & {*names, *injections_of(model)}
    if not hidden:
        return model
    unseen = Annotated[Any, SkipJsonSchema()]
    fields: dict[str, Any] = dict.fromkeys(hidden, (unseen, None))
    return create_model(model.__name__, __base__=model, __doc__=model.__doc__, **fields)


def is_langchain_tool(tool: Any) -> bool:
    return hasattr(type(tool), "tool_call_schema")


def langchain_schema(tool: Any) -> Any:
    """The pydantic class, or the JSON schema, of the arguments of one of LangChain's tools."""
    if tool.args_schema is not None:
        return tool.args_schema
    if hasattr(tool, "func"):  # Tool(name, func, description), which takes one text
        return {"properties": {"__arg1": {"type": "string"}}, "required": ["__arg1"]}
    return tool.get_input_schema()


def function_name(function: Any) -> str:
    """The name of a function, a partial or a callable object."""
    for layer in layers_of(function):
        for name in (getattr(layer, "name", None), getattr(layer, "__name__", None)):
            if isinstance(name, str):
                return name
    return type(layer).__name__


def read_docstring(function: Any) -> tuple[str, dict[str, str]]:
    """The text above a docstring's sections, and what its `Args:` says of each parameter."""
    texts = (inspect.getdoc(layer) for layer in layers_of(function) if _has_own_docstring(layer))
    summary, *sections = _SECTION.split(next(filter(None, texts), ""))
    described = {}
    for heading, body in zip(sections[::2], sections[1::2], strict=True):
        if heading in ("Args", "Arguments", "Parameters"):
            for entry in re.split(r"\n(?=\S)", textwrap.dedent(body)):
                if match := re.fullmatch(r"(\w+) *(?:\(.*?\))? *:(.*)", entry, re.DOTALL):
                    described[match[1]] = " ".join(match[2].split())
    return summary.strip(), described


def layers_of(function: Any) -> Iterator[Any]:
    """A callable, then each one that it wraps as a partial or as a decorator."""
    while function is not None:
        yield function
        is_partial = isinstance(function, partial)
        function = function.func if is_partial else getattr(function, "__wrapped__", None)


def _has_own_docstring(layer: Any) -> bool:
    """A partial or another wrapping object would otherwise give the docstring of its class."""
    is_wrapper = isinstance(layer, partial) or hasattr(layer, "__wrapped__")
    return not is_wrapper or layer.__doc__ not in (type(layer).__doc__, partial.__doc__)


def _annotated(function: Any) -> Any:
    """What holds the annotations of a callable's parameters."""
    return partial(function) if isinstance(function, type) else function
