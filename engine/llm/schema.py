"""JSON schemas for tools and structured output, from functions and pydantic classes."""

from collections.abc import Callable, Mapping
from typing import Any

from .errors import SetupError
from .signature import (
    for_pydantic,
    hiding_fields,
    is_langchain_tool,
    langchain_schema,
    signature_model,
)

Schema = dict[str, Any]

# The keywords whose values are schemas. Any other value is data, even when it has a "title" key.
_NAMED_CHILDREN = ("properties", "patternProperties", "$defs", "definitions")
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
    elif is_langchain_tool(tool):
        given = langchain_schema(tool)
        parameters = given if isinstance(given, dict) else json_schema(hiding_fields(given))
        name, parameters = tool.name, {**parameters, "description": tool.description}
    elif callable(tool):
        model = hiding_fields(tool) if isinstance(tool, type) else signature_model(tool)
        name, parameters = model.__name__, json_schema(model)
    else:
        raise ValueError(
            f"Cannot use a {type(tool).__name__} as a tool. Give a function, a @tool, "
            "a pydantic class or a dict in OpenAI's format."
        )
    parameters = {"type": "object", "properties": {}, **rewrite(parameters, _with_plain_items)}
    function = {"name": name, "parameters": parameters}
    if description := parameters.pop("description", None):
        function["description"] = description
    return {"type": "function", "function": function}


def _with_plain_items(node: Schema) -> Schema:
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
