"""A model's JSON against its schema: mending what servers do to it, and saying what is wrong.

pydantic checks a value for a class. `SchemaValidator` is for callers who give a dict.
"""

import json
import operator
import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from .schema import Schema, resolve
from .values import as_dict, json_or, to_json

_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", type(None): "null"}
# keyword: the type that it constrains, and the test of a value against the keyword's own value
_LIMITS: dict[str, tuple[str, Callable[[Any, Any], Any]]] = {
    "minimum": ("number", operator.ge),
    "maximum": ("number", operator.le),
    "exclusiveMinimum": ("number", operator.gt),
    "exclusiveMaximum": ("number", operator.lt),
    "multipleOf": ("number", lambda value, step: _is_multiple(value, step)),
    "minLength": ("string", lambda value, size: len(value) >= size),
    "maxLength": ("string", lambda value, size: len(value) <= size),
    "pattern": ("string", lambda value, pattern: _matches(pattern, value)),
    "format": ("string", lambda value, name: _has_format(value, name)),
    "minItems": ("array", lambda value, size: len(value) >= size),
    "maxItems": ("array", lambda value, size: len(value) <= size),
    "uniqueItems": ("array", lambda value, on: not on or _are_distinct(value)),
    "minProperties": ("object", lambda value, size: len(value) >= size),
    "maxProperties": ("object", lambda value, size: len(value) <= size),
}


def describe_faults(errors: list[Any]) -> str:
    """pydantic's errors on one line, each after the place of its value."""
    lines = (f"{'.'.join(map(str, error['loc']))}: {error['msg']}" for error in errors)
    return "; ".join(line.removeprefix(": ") for line in lines)


def decode_json_text(value: Any, schemas: list[Any], root: Schema) -> Any:
    """The value with text such as "[3, 4]" decoded, wherever none of `schemas` allows text.

    Some servers and small models send a list or an object as JSON inside a string.
    """
    forms = [form for schema in schemas for form in _forms_of(schema, root)]
    if isinstance(value, str) and not any(_has_type(value, form) for form in forms):
        decoded = json_or(value, value)
        value = decoded if any(_has_type(decoded, form) for form in forms) else value
    members = dict(enumerate(value)) if isinstance(value, list) else as_dict(value)
    mended = {}
    for key, item in members.items():
        if children := [child for form in forms for child in _member_schemas(key, form)]:
            mended[key] = decode_json_text(item, children, root)
    if not mended:
        return value
    return members | mended if isinstance(value, dict) else list((members | mended).values())


def _forms_of(schema: Any, root: Schema) -> list[Schema]:
    """The alternatives that a schema allows, with its references followed."""
    if not isinstance(schema, dict):
        return [{}] if schema else []
    if schema.get("$ref", "").startswith("#"):
        return _forms_of(resolve(schema["$ref"], root), root)
    options = [option for key in ("anyOf", "oneOf", "allOf") for option in schema.get(key, ())]
    if options and "type" not in schema:
        return [form for option in options for form in _forms_of(option, root)]
    return [schema]


class SchemaValidator:
    """Checks one answer against a schema.

    It remembers what it has found for each part, or nested unions would take for ever.
    """

    def __init__(self, root: Schema) -> None:
        self.root = root
        self._found: dict[tuple[object, int, int], tuple[Any, Any, Any]] = {}

    def check(self, value: Any) -> Any:
        """The value itself, or a ValueError that lists what is wrong with it."""
        if problems := list(islice(self._problems(value, self.root), 10)):
            raise ValueError("; ".join(f"answer{problem}" for problem in problems))
        return value

    def without_placeholders(self, value: Any, schema: Any) -> Any:
        """Strict mode sends null for a property that was left out. Leave it out again."""
        if not isinstance(schema, dict) or not isinstance(value, dict | list):
            return value
        return self._remembered(self._cleaned, value, schema)

    def _cleaned(self, value: Any, schema: Schema) -> Any:
        for part in self._parts(value, schema):
            value = self.without_placeholders(value, part)
        for option in (*schema.get("anyOf", ()), *schema.get("oneOf", ())):
            if self._fits(cleaned := self.without_placeholders(value, option), option):
                value = cleaned
                break
        children = _children(value, schema)
        if isinstance(value, list):
            return [self.without_placeholders(item, child) for _, item, child in children]
        return {
            key: self.without_placeholders(item, child)
            for key, item, child in children
            if item is not None or key in schema.get("required", ()) or self._fits(None, child)
        }

    def _problems(self, value: Any, schema: Any) -> Iterator[str]:
        """What is wrong, worded to follow the value's name: ".size must be of type integer"."""
        if not isinstance(schema, dict):
            yield from [] if schema else [" is not allowed"]
            return
        yield from (f" {problem}" for problem in _own_problems(value, schema))
        yield from self._combined_problems(value, schema)
        if "contains" in schema and isinstance(value, list):
            count = sum(self._fits(item, schema["contains"]) for item in value)
            if not schema.get("minContains", 1) <= count <= schema.get("maxContains", count):
                yield f" may not have {count} items that fit {to_json(schema['contains'])}"
        for key in as_dict(value) if "propertyNames" in schema else ():
            yield from (f" key {key!r}{p}" for p in self._problems(key, schema["propertyNames"]))
        for key, item, child in _children(value, schema):
            if (rest := _unevaluated(key)) in schema and not self._describes(schema, value, key):
                child = schema[rest]
            yield from (f".{key}{problem}" for problem in self._problems(item, child))

    def _combined_problems(self, value: Any, schema: Schema) -> Iterator[str]:
        for part in self._parts(value, schema):
            yield from self._problems(value, part)
        for keyword in schema.keys() & {"anyOf", "oneOf"}:
            found = [
                self._remembered(self._first_problem, value, option) for option in schema[keyword]
            ]
            if all(found):
                yield ", or …".join(found)[:300]
            elif keyword == "oneOf" and found.count("") > 1:
                yield " fits more than one of its alternatives"
        if "not" in schema and self._fits(value, schema["not"]):
            yield f" must not fit {to_json(schema['not'])}"

    def _parts(self, value: Any, schema: Schema) -> Iterator[Any]:
        """The other schemas that `schema` obliges this value to fit."""
        if "$ref" in schema:
            yield resolve(schema["$ref"], self.root)
        yield from schema.get("allOf", ())
        for keyword in ("dependentRequired", "dependentSchemas", "dependencies"):
            for key in schema.get(keyword, {}).keys() & as_dict(value).keys():
                needed = schema[keyword][key]
                yield {"required": needed} if isinstance(needed, list) else needed
        if "if" in schema:
            yield schema.get("then" if self._fits(value, schema["if"]) else "else", True)

    def _describes(self, schema: Schema, value: Any, key: str | int) -> bool:
        """Whether a member is left alone by `unevaluated…`, because some part speaks of it."""
        is_sought = isinstance(key, int) and self._fits(value[key], schema.get("contains", False))
        if is_sought or _member_schemas(key, schema):
            return True
        options = [*schema.get("anyOf", ()), *schema.get("oneOf", ()), schema.get("if", False)]
        parts = [*self._parts(value, schema), *(one for one in options if self._fits(value, one))]
        return any(
            _unevaluated(key) in part or self._describes(part, value, key)
            for part in filter(as_dict, parts)
        )

    def _first_problem(self, value: Any, schema: Any) -> str:
        return next(self._problems(value, schema), "")

    def _fits(self, value: Any, schema: Any) -> bool:
        return not self._remembered(self._first_problem, value, schema)

    def _remembered(self, work: Callable[[Any, Any], Any], value: Any, schema: Any) -> Any:
        key = work, id(value), id(schema)
        if key not in self._found:
            self._found[key] = work(value, schema), value, schema  # kept, so no id is reused
        return self._found[key][0]


def _has_type(value: Any, schema: Schema) -> bool:
    kind = _TYPES.get(type(value), "number")
    kinds = {kind, "integer"} if kind == "number" and value == int(value) else {kind}
    wanted = schema.get("type", kind)
    return not kinds.isdisjoint([wanted] if isinstance(wanted, str) else wanted)


def _own_problems(value: Any, schema: Schema) -> Iterator[str]:
    kind = _TYPES.get(type(value), "number")
    if not _has_type(value, schema):
        yield f"must be of type {schema['type']}"
    allowed = [schema["const"]] if "const" in schema else schema.get("enum", [value])
    if not any(value == one and isinstance(one, bool) == (kind == "boolean") for one in allowed):
        yield f"must be one of {to_json(allowed)}"
    for keyword, (constrained, holds) in _LIMITS.items():
        limit = schema.get(keyword) if kind == constrained else None
        if keyword.startswith("exclusive") and isinstance(limit, bool):  # as OpenAPI 3.0 writes it
            limit = schema.get(keyword.removeprefix("exclusive").lower()) if limit else None
        if limit is not None and not holds(value, limit):
            yield f"breaks {keyword} {limit}"
    if kind == "object":
        yield from (f"lacks {key!r}" for key in schema.get("required", ()) if key not in value)


def _matches(pattern: str, text: Any) -> bool:
    try:
        return bool(re.search(pattern, str(text)))
    except re.error:  # pydantic's engine knows what Python's lacks, such as \p{L}
        from pydantic_core import SchemaValidator, core_schema

        return SchemaValidator(core_schema.str_schema(pattern=pattern)).isinstance_python(text)


def _is_multiple(value: float, step: float) -> bool:
    from fractions import Fraction  # of the decimal text, so that 0.3 is a multiple of 0.1

    return Fraction(str(value)) % Fraction(str(step)) == 0


def _are_distinct(items: list[Any]) -> bool:
    return len({json.dumps(item, sort_keys=True) for item in items}) == len(items)


def _has_format(text: str, name: str) -> bool:
    """The usual formats are checked. As the standard has it, any other is only a note."""
    from datetime import date, datetime, time, timedelta
    from ipaddress import IPv4Address, IPv6Address
    from uuid import UUID

    from pydantic import AnyUrl, TypeAdapter, ValidationError

    if name == "email":
        return bool(re.fullmatch(r"[^@\s]+@[^@\s]+", text))
    times = {"date": date, "date-time": datetime, "time": time, "duration": timedelta}
    others = {"uuid": UUID, "uri": AnyUrl, "ipv4": IPv4Address, "ipv6": IPv6Address}
    try:
        TypeAdapter((times | others).get(name, str)).validate_json(to_json(text), strict=True)
    except ValidationError:
        return False
    return not (name in times and text.isdigit())  # pydantic takes that for a timestamp


def _unevaluated(key: str | int) -> str:
    return "unevaluatedItems" if isinstance(key, int) else "unevaluatedProperties"


def _children(value: Any, schema: Schema) -> Iterator[tuple[Any, Any, Any]]:
    """The key, the value and the schema of each member of a list or an object."""
    for key, item in enumerate(value) if isinstance(value, list) else as_dict(value).items():
        schemas = _member_schemas(key, schema)
        yield key, item, schemas[0] if len(schemas) == 1 else {"allOf": schemas}


def _member_schemas(key: str | int, schema: Schema) -> list[Any]:
    """What `schema` itself says of a list's item, or of an object's property."""
    if isinstance(key, int):
        is_old_tuple = isinstance(schema.get("items"), list)
        first, rest = ("items", "additionalItems") if is_old_tuple else ("prefixItems", "items")
        found = schema.get(first, [])[key : key + 1]
    else:
        patterns, rest = schema.get("patternProperties", {}), "additionalProperties"
        found = [child for pattern, child in patterns.items() if _matches(pattern, key)]
        found += [schema["properties"][key]] if key in as_dict(schema.get("properties")) else []
    return found or ([schema[rest]] if rest in schema else [])
