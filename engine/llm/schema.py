"""JSON schemas for tools and structured output, from functions and pydantic classes."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Annotated, Any, get_args, get_origin, get_type_hints

from .errors import SetupError

if TYPE_CHECKING:
    from pydantic import BaseModel

Schema = dict[str, Any]

# The keywords whose values are schemas. Any other value is data, even when it has a "title" key.
_NAMED_CHILDREN = ("properties", "patternProperties", "$defs", "definitions")
_CHILDREN = (
    *("items", "prefixItems", "contains", "additionalProperties", "propertyNames"),
    *("anyOf", "oneOf", "allOf", "not"),
)
_SHAPES = {"type", "properties", "anyOf", "$ref", "enum", "const"}
_SECTION = re.compile(
    r"^(Args|Arguments|Parameters|Returns|Yields|Raises|Examples?): *$", re.MULTILINE
)


def signature_model(function: Callable[..., Any], skip: Collection[str] = ()) -> "type[BaseModel]":
    """A pydantic model with a field for each parameter that is not in `skip`.

    Descriptions come from `Annotated[T, "text"]` or a Google-style docstring. A parameter may have
    a name that pydantic reserves (`json`, `_x`), so read validated values with `call_arguments`.
    """
    import inspect

    from pydantic import ConfigDict, Field, create_model

    summary, described = read_docstring(function)
    fields: dict[str, Any] = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if name in skip or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        hint = resolve_hint(function, name, parameter.annotation)
        notes = get_args(hint)[1:] if get_origin(hint) is Annotated else ()
        text = next((note for note in notes if isinstance(note, str)), described.get(name))
        own = any(getattr(note, "description", None) for note in notes)
        details = Field(alias=name, description=text) if text and not own else Field(alias=name)
        default = Field() if parameter.default is parameter.empty else parameter.default
        fields[f"field_{name}"] = (Annotated[hint, details], default)
    title = getattr(function, "__name__", type(function).__name__)
    return create_model(title, __config__=ConfigDict(extra="forbid"), __doc__=summary, **fields)


def call_arguments(values: "BaseModel") -> dict[str, Any]:
    """An instance of a `signature_model`, as keyword arguments for its function."""
    return {name.removeprefix("field_"): value for name, value in values}


def resolve_hint(function: Callable[..., Any], name: str, annotation: Any) -> Any:
    """Resolve one annotation alone, so that a skipped parameter's type need not be importable."""
    import inspect
    from types import SimpleNamespace

    if annotation is inspect.Parameter.empty:
        return Any
    source = inspect.unwrap(getattr(function, "func", function))
    scope = getattr(source, "__globals__", None) or vars(inspect.getmodule(source) or inspect)
    holder = SimpleNamespace(__annotations__={name: annotation})
    try:
        return get_type_hints(holder, scope, include_extras=True)[name]
    except NameError as error:
        raise ValueError(
            f"Cannot resolve the type of the parameter {name!r}: {error}. "
            "Define or import that type at the top level of its module."
        ) from None


def read_docstring(function: Any) -> tuple[str, dict[str, str]]:
    """The text above a docstring's sections, and what its `Args:` says of each parameter."""
    import inspect
    import textwrap

    summary, *sections = _SECTION.split(inspect.getdoc(getattr(function, "func", function)) or "")
    described = {}
    for heading, body in zip(sections[::2], sections[1::2], strict=True):
        if heading in ("Args", "Arguments", "Parameters"):
            for entry in re.split(r"\n(?=\S)", textwrap.dedent(body)):
                if match := re.fullmatch(r"(\w+) *(?:\(.*?\))? *:(.*)", entry, re.DOTALL):
                    described[match[1]] = " ".join(match[2].split())
    return summary.strip(), described


def json_schema(model: Any) -> Schema:
    """The schema of a pydantic class, or of any type that pydantic knows, without titles."""
    from pydantic import TypeAdapter

    schema = TypeAdapter(model).json_schema()
    return dict(rewrite(schema, lambda node: {key: node[key] for key in node if key != "title"}))


def rewrite(schema: Any, change: Callable[[Schema], Schema]) -> Any:
    """A copy of `schema` with `change` applied to every schema in it, innermost first."""
    if isinstance(schema, list):
        return [rewrite(item, change) for item in schema]
    if not isinstance(schema, Mapping):
        return schema
    node = dict(schema)
    for key, value in schema.items():
        if key in _NAMED_CHILDREN:
            node[key] = {name: rewrite(child, change) for name, child in value.items()}
        elif key in _CHILDREN:
            node[key] = rewrite(value, change)
    return change(node)


def resolve(reference: str, root: Schema) -> Any:
    """The part of `root` that a `$ref` points to."""
    node: Any = root
    try:
        for part in reference.removeprefix("#").split("/")[1:]:
            part = part.replace("~1", "/").replace("~0", "~")
            node = node[int(part) if isinstance(node, list) else part]
        if reference.partition("/")[0] == "#":
            return node
    except (LookupError, TypeError, ValueError):
        pass
    raise SetupError(f"The schema has no {reference!r}", "A $ref must point inside the schema.")


def check_references(schema: Schema) -> None:
    rewrite(schema, lambda node: resolve(node.get("$ref", "#"), schema))


def wrap_in_object(schema: Schema) -> tuple[Schema, bool]:
    """Servers want an object at the root. Anything else becomes its `value`, and True is given."""
    if "$ref" in schema:
        schema = {**resolve(schema["$ref"], schema), **schema}
        del schema["$ref"]
    if schema.get("type") == "object" or "properties" in schema:
        return schema, False
    inner = dict(schema)
    shared: Schema = {key: inner.pop(key) for key in ("$defs", "definitions") if key in inner}
    return {"type": "object", "properties": {"value": inner}, "required": ["value"], **shared}, True


def strict_schema(schema: Schema, nulls: bool = True) -> Schema | None:
    """`schema` as OpenAI's strict mode wants it, or None if it has parts of no fixed shape.

    Every property becomes required. With `nulls`, one that was optional may be null.
    """
    loose = []

    def simplify(node: Schema) -> Schema:
        node = {key: node[key] for key in node if key not in ("default", "discriminator")}
        if len(node.get("allOf", ())) == 1:
            node = {**node.pop("allOf")[0], **node}
        if "oneOf" in node:
            node["anyOf"] = node.pop("oneOf")
        return node

    def close(node: Schema) -> Schema:
        if "$ref" in node and len(node) > 1:  # a reference may have no siblings, but a union may
            node["anyOf"] = [{"$ref": node.pop("$ref")}]
        if node.get("additionalProperties") or not node.keys() & _SHAPES or "allOf" in node:
            loose.append(node)
        elif "properties" in node:
            required = node.get("required", ()) if nulls else node["properties"]
            fields = {
                k: v if k in required else _nullable(v) for k, v in node["properties"].items()
            }
            node |= {"properties": fields, "required": [*fields], "additionalProperties": False}
        elif "object" in node.get("type", ()):
            loose.append(node)
        return node

    closed: Schema = rewrite(rewrite(schema, simplify), close)
    return None if loose else closed


def _nullable(schema: Any) -> Any:
    null = {"type": "null"}
    if not isinstance(schema, dict) or "anyOf" not in schema:
        return {"anyOf": [schema, null]}
    return schema if null in schema["anyOf"] else {**schema, "anyOf": [*schema["anyOf"], null]}


def strict_tool(tool: Any) -> Schema:
    definition = tool_definition(tool)
    function = definition.get("function", {})
    if closed := strict_schema(function.get("parameters", {}), nulls=False):
        definition["function"] = {**function, "parameters": closed, "strict": True}
    return definition


def tool_definition(tool: Any) -> Schema:
    """OpenAI's form of a tool, a function, a pydantic class or a dict."""
    if isinstance(tool, Mapping):
        if "type" in tool and "properties" not in tool:
            return dict(tool)
        if "name" in tool:
            return {"type": "function", "function": dict(tool)}
        if "title" not in tool:
            raise ValueError("A tool given as a dict needs a 'name' and its 'parameters'.")
        name, parameters = tool["title"], dict(tool)
    elif hasattr(tool, "name") and isinstance(getattr(tool, "parameters", None), Mapping):
        name, parameters = tool.name, {**tool.parameters, "description": tool.description}
    elif callable(tool):
        model = tool if isinstance(tool, type) else signature_model(tool)
        name, parameters = model.__name__, json_schema(model)
    else:
        raise ValueError(
            f"Cannot use a {type(tool).__name__} as a tool. Give a function, a @tool, "
            "a pydantic class or a dict in OpenAI's format."
        )
    function = {"name": name, "parameters": parameters}
    if description := parameters.pop("description", None):
        function["description"] = description
    return {"type": "function", "function": function}
