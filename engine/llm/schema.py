"""JSON schemas: making one from a type, and putting one in the forms that servers want."""

import sys
from collections.abc import Callable, Mapping
from types import UnionType
from typing import Any, Union, cast, get_args, get_origin, is_typeddict

from .errors import SetupError
from .values import as_dict

Schema = dict[str, Any]

_DEFINITIONS = ("$defs", "definitions")
# The keywords whose values are schemas. Any other value is data, even when it has a "title" key.
_NAMED_CHILDREN = ("properties", "patternProperties", *_DEFINITIONS)
_CHILDREN = (
    *("items", "prefixItems", "contains", "additionalProperties", "propertyNames"),
    *("anyOf", "oneOf", "allOf", "not"),
)
_SHAPES = {"type", "properties", "anyOf", "$ref", "enum", "const"}


def json_schema(model: Any) -> Schema:
    """The schema of a pydantic class, or of any type that pydantic knows, without titles."""
    from pydantic import TypeAdapter

    schema = TypeAdapter(for_pydantic(model)).json_schema()
    return dict(rewrite(schema, lambda node: {key: node[key] for key in node if key != "title"}))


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


def rewrite(schema: Any, change: Callable[[Schema], Schema]) -> Any:
    """A copy of `schema` with `change` applied to every schema in it, innermost first."""
    if isinstance(schema, list):
        return [rewrite(item, change) for item in schema]
    if not isinstance(schema, Mapping):
        return schema
    node = dict(schema)
    for key, value in schema.items():
        if key in _NAMED_CHILDREN:
            node[key] = {name: rewrite(child, change) for name, child in as_dict(value).items()}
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


def with_root_inlined(schema: Schema) -> Schema:
    """A recursive type's schema is only a `$ref`, and a server looks for properties at the root."""
    rest = {key: schema[key] for key in schema if key != "$ref"}
    return {**resolve(schema["$ref"], schema), **rest} if "$ref" in schema else rest


def wrap_in_object(schema: Schema) -> tuple[Schema, bool]:
    """Servers want an object at the root. Anything else becomes its `value`, and True is given."""
    schema = with_root_inlined(schema)
    if schema.get("type") == "object" or "properties" in schema:
        return schema, False
    inner = rewrite(schema, _pointing_into_value)
    shared: Schema = {key: inner.pop(key) for key in _DEFINITIONS if key in inner}
    return {"type": "object", "properties": {"value": inner}, "required": ["value"], **shared}, True


def _pointing_into_value(node: Schema) -> Schema:
    """A `$ref` follows what it points to. Only the definitions stay at the root."""
    path = node.get("$ref", "#/$defs").split("/")[1:]
    if path and path[0] in _DEFINITIONS:
        return node
    return {**node, "$ref": "/".join(["#/properties/value", *path])}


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


def with_plain_items(node: Schema) -> Schema:
    """OpenAI wants one `items` schema on every array, where a tuple has one for each position."""
    if node.get("type") != "array":
        return node
    positions = node.pop("prefixItems", None) or node.get("items")
    if not isinstance(positions, list):
        return {**node, "items": node.get("items") or {}}
    kinds = [kind for at, kind in enumerate(positions) if kind not in positions[:at]]
    if len(kinds) == 1:
        return {**node, "items": kinds[0]}
    order = ", ".join(str(kind.get("type", "value")) for kind in positions)
    description = f"{node.get('description', '')} In order: {order}.".strip()
    return {**node, "items": {"anyOf": kinds}, "description": description}
