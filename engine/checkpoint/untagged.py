"""Stored values as plain JSON, for a reader who does not have the graph's classes."""

import json
from typing import Any

from ..messages import MESSAGE_TYPES
from .records import Json


def plain(data: Json) -> Any:
    """An encoded value without its tags: an object becomes its fields, and a set a list."""
    if type(data) is list:
        return [plain(item) for item in data]
    if type(data) is not dict:
        return data
    fields = {key: plain(item) for key, item in data.items() if key != "$"}
    kind = data.get("$")
    if kind is None:
        return fields
    if kind in MESSAGE_TYPES:
        return {"type": kind, **fields}
    if kind == "dict":
        return dict(zip(map(as_text, fields["keys"]), fields["values"], strict=True))
    return next((fields[key] for key in ("fields", "value", "json") if key in fields), fields)


def as_text(value: Any) -> str:
    """A plain value as text: a string as it is, and anything else as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
