"""Checking a value against a JSON schema, for callers who give a dict and not a pydantic class."""

import operator
import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from .schema import Schema, resolve
from .values import as_dict, to_json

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
    "pattern": ("string", lambda value, pattern: re.search(pattern, value)),
    "minItems": ("array", lambda value, size: len(value) >= size),
    "maxItems": ("array", lambda value, size: len(value) <= size),
    "uniqueItems": ("array", lambda value, on: not on or len({*map(to_json, value)}) == len(value)),
    "minProperties": ("object", lambda value, size: len(value) >= size),
    "maxProperties": ("object", lambda value, size: len(value) <= size),
}


class SchemaValidator:
    """Checks one answer against a schema.

    It remembers what it has found for each part, or nested unions would take for ever.
    """

    def __init__(self, root: Schema) -> None:
        self.root = root
        self._found: dict[tuple[object, int, int], tuple[Any, Any]] = {}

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
        for part in self._parts(schema):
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
        contained = schema.get("contains") if isinstance(value, list) else None
        if contained and not any(self._fits(item, contained) for item in value):
            yield f" must contain an item that fits {to_json(contained)}"
        for key in as_dict(value) if "propertyNames" in schema else ():
            yield from (f" key {key!r}{p}" for p in self._problems(key, schema["propertyNames"]))
        for key, item, child in _children(value, schema):
            yield from (f".{key}{problem}" for problem in self._problems(item, child))

    def _combined_problems(self, value: Any, schema: Schema) -> Iterator[str]:
        for part in self._parts(schema):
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
        for keyword in ("dependentRequired", "dependentSchemas"):
            for key in schema.get(keyword, {}).keys() & as_dict(value).keys():
                needed = schema[keyword][key]
                is_list = isinstance(needed, list)
                yield from self._problems(value, {"required": needed} if is_list else needed)
        if "if" in schema:
            branch = "then" if self._fits(value, schema["if"]) else "else"
            yield from self._problems(value, schema.get(branch, True))

    def _parts(self, schema: Schema) -> list[Any]:
        referred = [resolve(schema["$ref"], self.root)] if "$ref" in schema else []
        return [*referred, *schema.get("allOf", ())]

    def _first_problem(self, value: Any, schema: Any) -> str:
        return next(self._problems(value, schema), "")

    def _fits(self, value: Any, schema: Any) -> bool:
        return not self._remembered(self._first_problem, value, schema)

    def _remembered(self, work: Callable[[Any, Any], Any], value: Any, schema: Any) -> Any:
        key = work, id(value), id(schema)
        if key not in self._found:
            self._found[key] = work(value, schema), value  # kept alive, so its id is not reused
        return self._found[key][0]


def _own_problems(value: Any, schema: Schema) -> Iterator[str]:
    kind = _TYPES.get(type(value), "number")
    kinds = {kind, "integer"} if kind == "number" and value == int(value) else {kind}
    wanted = schema.get("type", kind)
    if kinds.isdisjoint([wanted] if isinstance(wanted, str) else wanted):
        yield f"must be of type {wanted}"
    allowed = [schema["const"]] if "const" in schema else schema.get("enum", [value])
    if not any(value == one and isinstance(one, bool) == (kind == "boolean") for one in allowed):
        yield f"must be one of {to_json(allowed)}"
    for keyword, (constrained, holds) in _LIMITS.items():
        if keyword in schema and kind == constrained and not holds(value, schema[keyword]):
            yield f"breaks {keyword} {schema[keyword]}"
    if kind == "object":
        yield from (f"lacks {key!r}" for key in schema.get("required", ()) if key not in value)


def _is_multiple(value: float, step: float) -> bool:
    from fractions import Fraction  # of the decimal text, so that 0.3 is a multiple of 0.1

    return Fraction(str(value)) % Fraction(str(step)) == 0


def _children(value: Any, schema: Schema) -> Iterator[tuple[Any, Any, Any]]:
    """The key, the value and the schema of each member of a list or an object."""
    if isinstance(value, list):
        first = schema.get("prefixItems", ())
        for index, item in enumerate(value):
            yield index, item, first[index] if index < len(first) else schema.get("items", True)
    elif isinstance(value, dict):
        patterns = schema.get("patternProperties", {})
        for key, item in value.items():
            matching = (child for pattern, child in patterns.items() if re.search(pattern, key))
            other = next(matching, schema.get("additionalProperties", True))
            yield key, item, schema.get("properties", {}).get(key, other)
