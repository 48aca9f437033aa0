"""A digest of a call's arguments, by which matching.py and chains.py know the call again."""

from collections import deque
from collections.abc import Iterable, Mapping, Set
from dataclasses import fields, is_dataclass
from enum import Enum
from hashlib import sha256
from numbers import Number
from types import FrameType
from typing import Any

_VALUE_MODULES = {"datetime", "decimal", "fractions", "pathlib", "uuid"}  # text tells their value
_MESSAGE_FIELDS = ("type", "content", "tool_calls", "tool_call_id")  # not `id`, which is random
_DEEPEST = 30

# The digest of each container met so far, by id. It is kept too, so that its id is not used again.
Seen = dict[int, tuple[str, Any]]


def digest_of(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> str:
    """A short text that is the same for the same arguments, in any process."""
    return _digest([args, kwargs], {}, 0)[:16]


def digest_of_call(frame: FrameType) -> str:
    """The same for a call that is under way: its function, arguments and enclosed variables."""
    code, variables = frame.f_code, frame.f_locals
    names = (*code.co_varnames[: code.co_argcount + code.co_kwonlyargcount], *code.co_freevars)
    return digest_of((code.co_qualname,), {name: variables.get(name) for name in names})


def _digest(value: Any, seen: Seen, depth: int) -> str:
    """A simple value as text, and any other as a hash of its parts. Each is looked into once."""
    if type(value).__module__.partition(".")[0] in _VALUE_MODULES:
        return str(value)
    if isinstance(value, int) and not isinstance(value, Enum):
        return hex(value)  # `repr` refuses a very long one
    if value is None or isinstance(value, str | bytes | bytearray | range | Number | Enum):
        return repr(value)
    if depth > _DEEPEST:
        return "..."
    if id(value) not in seen:
        seen[id(value)] = "...", value  # for a value that contains itself
        kind, parts = _parts_of(value)
        digests = [_digest(part, seen, depth + 1) for part in parts]
        text = ascii((kind, sorted(digests) if kind == "unordered" else digests))
        seen[id(value)] = sha256(text.encode()).hexdigest(), value
    return seen[id(value)][0]


def _parts_of(value: Any) -> tuple[str, list[Any]]:
    """A value's kind and the data in it. An object that is no data, such as a client, has none."""
    if isinstance(value, list | tuple | deque):
        return "ordered", list(value)
    if isinstance(value, Mapping | Set):
        return "unordered", list(value.items() if isinstance(value, Mapping) else value)
    names: Iterable[str] = getattr(type(value), "model_fields", ())
    if is_dataclass(value):
        names = [field.name for field in fields(value)]
    if any(base.__name__ == "BaseMessage" for base in type(value).__mro__):  # ours or LangChain's
        names = _MESSAGE_FIELDS
    return type(value).__name__, [getattr(value, name, None) for name in names]


NO_ARGUMENTS = digest_of((), {})
