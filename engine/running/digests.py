"""A digest of a call's arguments, by which matching.py knows the call again."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import fields, is_dataclass
from enum import Enum
from hashlib import sha256
from typing import Any

_VALUE_MODULES = {
    "datetime",
    "decimal",
    "fractions",
    "pathlib",
    "uuid",
}  # their text is their value
_MESSAGE_FIELDS = ("type", "content", "tool_calls", "tool_call_id")  # not `id`, which is random
_DEEPEST = 30


def digest_of(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> str:
    """A short text that is the same for the same arguments, in any process."""
    return sha256(ascii(_outline([args, kwargs], frozenset())).encode()).hexdigest()[:16]


def _outline(value: Any, inside: frozenset[int]) -> Any:
    """A value as plain data. Of an object that is no data, such as a client, only its class."""
    if type(value).__module__.partition(".")[0] in _VALUE_MODULES:
        return str(value)
    if value is None or isinstance(value, str | bytes | float | Enum):
        return repr(value)
    if isinstance(value, int):
        return hex(value)  # `repr` refuses a very long one
    if id(value) in inside or len(inside) > _DEEPEST:  # it contains itself, or goes on and on
        return ...
    inside |= {id(value)}
    if isinstance(value, list | tuple):
        return [_outline(item, inside) for item in value]
    if isinstance(value, Mapping | Set):
        items = value.items() if isinstance(value, Mapping) else value
        return sorted(ascii(_outline(item, inside)) for item in list(items))
    names: Iterable[str] = getattr(type(value), "model_fields", ())
    if is_dataclass(value):
        names = [field.name for field in fields(value)]
    if any(base.__name__ == "BaseMessage" for base in type(value).__mro__):  # ours or LangChain's
        names = _MESSAGE_FIELDS
    return type(value).__name__, [_outline(getattr(value, name, None), inside) for name in names]


NO_ARGUMENTS = digest_of((), {})
