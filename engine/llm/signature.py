"""A tool as a model sees it, and how the model's arguments become a function's keywords.

pydantic does the work of both. It is imported on first use, since that is slow.
"""

import inspect
import re
import textwrap
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Annotated, Any, get_args, get_origin

from ..hints import hints_of, signature_of
from ..injection import injections_of
from ..kernel.control import warn
from .schema import (
    Schema,
    for_pydantic,
    json_schema,
    rewrite,
    strict_schema,
    with_plain_items,
    with_root_inlined,
)
from .validate import decode_json_text, describe_faults

# The heading, and the lines that are indented under it, or else those up to a blank one.
_ARGS_SECTION = re.compile(r"(?m)\s*^(?:Args|Arguments|Parameters): *((?:\n+ .*)+|(?:\n.+)+)")
_FIELD_PREFIX = "field_"  # a parameter may have a name that pydantic reserves, such as `json`


class ToolArgumentError(ValueError):
    """The arguments of a call do not fit the tool."""


class ToolSignature:
    """The parameters of one tool. The model sets those in `schema`, and the rest are hidden.

    They are the function's, unless a pydantic class or a JSON schema is given. A hidden parameter
    is either fixed by `functools.partial` or marked as injected.
    """

    def __init__(self, name: str, function: Callable[..., Any] | None, given: Any = None) -> None:
        self.name, self.fixed = name, _fixed_arguments(function)
        marked = injections_of(function) if function else {}
        marked |= injections_of(given) if isinstance(given, type) else {}
        self.injections = {key: marked[key] for key in marked if key not in self.fixed}
        self.hidden = marked.keys() | self.fixed.keys()
        self.set_by_caller = {n for n, each in self.injections.items() if each.source == "caller"}

        self._names: set[str] | None = None  # a given schema has its own rule for unknown names
        self.model: Any = None  # the pydantic class that validates; a JSON schema has none
        if function and given is None:
            self._names = set(signature_of(function).parameters)
            self.model = self._model_of(function)
        elif isinstance(given, type):
            self.model = self._hiding_fields(given)
        if self.model:
            self.schema = with_root_inlined(json_schema(self.model))
        else:
            self.schema = self._hiding_properties(given)
        self.description = self.schema.pop("description", None)

    def keywords(self, given: Any, injected: dict[str, Any]) -> dict[str, Any]:
        """What to call the function with: the given arguments, validated, and the injected ones."""
        if not isinstance(given, Mapping):  # a lone value is the first argument
            given = dict.fromkeys(list(self.schema.get("properties", ()))[:1], given)
        injected = injected | {key: given[key] for key in self.set_by_caller if key in given}
        allowed = (given.keys() if self._names is None else self._names) - self.hidden
        if dropped := [key for key in given if key not in allowed | self.set_by_caller]:
            warn(f"The tool {self.name!r} takes no {dropped}: dropped.")
        values = {key: given[key] for key in given if key in allowed}
        values = decode_json_text(values, [self.schema], self.schema)
        if self.model:
            values = self._validate(values, self.fixed | injected)
        return {key: values[key] for key in values if key not in self.hidden} | injected

    def _validate(self, given: dict[str, Any], hidden_values: dict[str, Any]) -> dict[str, Any]:
        from pydantic import ValidationError

        # A given schema's validators may read its hidden fields.
        fields = hidden_values.keys() & self.model.model_fields
        try:
            values = self.model.model_validate(given | {key: hidden_values[key] for key in fields})
        except ValidationError as error:
            text = f"Bad arguments for {self.name}. {describe_faults(error.errors())}"
            raise ToolArgumentError(text) from error
        prefix = "" if self._names is None else _FIELD_PREFIX
        return {key.removeprefix(prefix): value for key, value in values}

    def _model_of(self, function: Callable[..., Any]) -> Any:
        """A pydantic class with a field for each parameter that a model may set.

        Descriptions come from `Annotated[T, "text"]` or a Google-style docstring.
        """
        from pydantic import ConfigDict, Field, create_model

        summary, described = read_docstring(function)
        # The hints of a class itself would be those of its fields, and not of its parameters.
        hints = hints_of(partial(function) if isinstance(function, type) else function)
        fields: dict[str, Any] = {}
        for name, each in signature_of(function).parameters.items():
            if name in self.hidden or each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
                continue
            if each.kind == each.POSITIONAL_ONLY:
                raise TypeError(
                    f"The tool {self.name!r} takes {name!r} only by position, and a model gives "
                    "names. Remove the `/`, or call it from a function of your own."
                )
            hint = for_pydantic(hints.get(name, Any))
            notes = get_args(hint)[1:] if get_origin(hint) is Annotated else ()
            text = next((note for note in notes if isinstance(note, str)), described.get(name))
            if text and not any(getattr(note, "description", None) for note in notes):
                details = Field(alias=name, description=text)
            else:
                details = Field(alias=name)
            default = Field() if each.default is each.empty else each.default
            fields[_FIELD_PREFIX + name] = (Annotated[hint, details], default)
        config = ConfigDict(extra="forbid")
        return create_model(function_name(function), __config__=config, __doc__=summary, **fields)

    def _hiding_fields(self, model: Any) -> Any:
        """A pydantic class whose hidden fields take any value and are not shown."""
        from pydantic import create_model
        from pydantic.json_schema import SkipJsonSchema

        if not (hidden := getattr(model, "model_fields", {}).keys() & self.hidden):
            return model
        unseen = Annotated[Any, SkipJsonSchema()]
        fields: dict[str, Any] = dict.fromkeys(hidden, (unseen, None))
        return create_model(model.__name__, __base__=model, __doc__=model.__doc__, **fields)

    def _hiding_properties(self, schema: Schema) -> Schema:
        """A JSON schema that neither shows nor requires the hidden properties."""
        shown = dict(schema)
        if fields := schema.get("properties"):
            shown["properties"] = {key: fields[key] for key in fields if key not in self.hidden}
        if required := schema.get("required"):
            shown["required"] = [key for key in required if key not in self.hidden]
        return shown


def tool_definition(tool: Any, strict: bool = False) -> Schema:
    """OpenAI's form of a tool, a function, a pydantic class or a dict.

    With `strict`, it asks the server to enforce the schema, if that is of a kind that it can.
    """
    if isinstance(tool, Mapping) and "type" in tool and "properties" not in tool:
        definition = dict(tool)
    else:
        definition = {"type": "function", "function": _function_definition(tool)}
    function = definition.get("function", {})
    if strict and (closed := strict_schema(function.get("parameters", {}), nulls=False)):
        definition["function"] = {**function, "parameters": closed, "strict": True}
    return definition


def _function_definition(tool: Any) -> Schema:
    if isinstance(tool, Mapping):
        if "name" in tool:
            return dict(tool)
        if "title" not in tool:
            raise ValueError("A tool given as a dict needs a 'name' and its 'parameters'.")
        name, description, schema = tool["title"], tool.get("description"), tool
    elif hasattr(tool, "name") and isinstance(getattr(tool, "parameters", None), Mapping):
        name, description, schema = tool.name, tool.description, tool.parameters
    elif is_langchain_tool(tool):
        name, description = tool.name, tool.description
        schema = ToolSignature(name, None, langchain_schema(tool)).schema
    elif callable(tool):
        name = tool.__name__ if isinstance(tool, type) else function_name(tool)
        signature = ToolSignature(name, *((None, tool) if isinstance(tool, type) else (tool, None)))
        description, schema = signature.description, signature.schema
    else:
        raise ValueError(
            f"Cannot use a {type(tool).__name__} as a tool. Give a function, a @tool, "
            "a pydantic class or a dict in OpenAI's format."
        )
    parameters = {"type": "object", "properties": {}, **rewrite(schema, with_plain_items)}
    parameters.pop("description", None)
    function = {"name": name, "parameters": parameters}
    return {**function, "description": description} if description else function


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
    for layer in _layers_of(function):
        for name in (getattr(layer, "name", None), getattr(layer, "__name__", None)):
            if isinstance(name, str):
                return name
    return type(layer).__name__


def read_docstring(function: Any) -> tuple[str, dict[str, str]]:
    """A docstring without its `Args:` section, and what that says of each parameter.

    A section that cannot be read whole stays in the text, so that the model misses nothing.
    """
    texts = (inspect.getdoc(layer) for layer in _layers_of(function) if _has_own_docstring(layer))
    text = next(filter(None, texts), "")
    section = "".join(_ARGS_SECTION.findall(text))
    entries = re.split(r"\n(?=\S)", textwrap.dedent(section).strip())
    matches = [re.fullmatch(r"(\w+) *(?:\(.*?\))? *:(.*)", entry, re.DOTALL) for entry in entries]
    described = {match[1]: " ".join(match[2].split()) for match in matches if match}
    return (_ARGS_SECTION.sub("", text) if all(matches) else text).strip(), described


def _layers_of(function: Any) -> Iterator[Any]:
    """A callable, then each one that it wraps as a partial or as a decorator."""
    while function is not None:
        yield function
        is_partial = isinstance(function, partial)
        function = function.func if is_partial else getattr(function, "__wrapped__", None)


def _has_own_docstring(layer: Any) -> bool:
    """A partial or another wrapping object would otherwise give the docstring of its class."""
    is_wrapper = isinstance(layer, partial) or hasattr(layer, "__wrapped__")
    return not is_wrapper or layer.__doc__ not in (type(layer).__doc__, partial.__doc__)


def _fixed_arguments(function: Any) -> dict[str, Any]:
    """The values that `functools.partial` has given to a function, by parameter."""
    fixed: dict[str, Any] = {}
    for layer in _layers_of(function):
        if isinstance(layer, partial):
            by_position = zip(signature_of(layer.func).parameters, layer.args, strict=False)
            fixed = {**dict(by_position), **layer.keywords, **fixed}
    return fixed
