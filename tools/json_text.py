"""Arguments that arrive as JSON inside a string, as some servers and small models send them."""

import json
from typing import Any

from ..engine.llm.schema import Schema, resolve

_JSON_TYPES: dict[type, set[str]] = {
    dict: {"object"},
    list: {"array"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    type(None): {"null"},
}


def decode_json_text(value: Any, schema: Any, root: Schema) -> Any:
    """The value with text such as "[3, 4]" decoded, wherever the schema allows no text."""
    forms = _forms_of(schema, root)
    if isinstance(value, str):
        allowed = {kind for form in forms for kind in _types_of(form)}
        if "string" in allowed:
            return value
        try:
            decoded = json.loads(value)
        except (ValueError, RecursionError):
            return value
        if allowed.isdisjoint(_JSON_TYPES.get(type(decoded), ())):
            return value
        value = decoded
    if isinstance(value, list):
        items = {"anyOf": [form["items"] for form in forms if "items" in form]}
        return [decode_json_text(item, items, root) for item in value] if items["anyOf"] else value
    if isinstance(value, dict) and any("properties" in form for form in forms):
        return {key: decode_json_text(value[key], _property(forms, key), root) for key in value}
    return value


def _forms_of(schema: Any, root: Schema) -> list[Schema]:
    """The alternatives that a schema allows, with its references followed."""
    if not isinstance(schema, dict):
        return [{}]
    if schema.get("$ref", "").startswith("#"):
        return _forms_of(resolve(schema["$ref"], root), root)
    options = [option for key in ("anyOf", "oneOf", "allOf") for option in schema.get(key, ())]
    if options and "type" not in schema:
        return [form for option in options for form in _forms_of(option, root)]
    return [schema]


def _types_of(form: Schema) -> list[str]:
    kinds = form.get("type", "string")  # with no type, anything is allowed, text included
    return [kinds] if isinstance(kinds, str) else list(kinds)


def _property(forms: list[Schema], key: str) -> Schema:
    return {
        "anyOf": [form["properties"][key] for form in forms if key in form.get("properties", ())]
    }
