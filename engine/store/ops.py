"""The operations that a store's `batch` takes. Each holds the arguments of one of its methods."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from .items import Namespace
from .vectors import Fields


class GetOp(NamedTuple):
    namespace: Namespace
    key: str
    refresh_ttl: bool = True


class PutOp(NamedTuple):
    namespace: Namespace
    key: str
    value: Mapping[str, Any] | None  # None deletes the item
    index: Fields = None  # type: ignore[assignment]
    ttl: None = None


class SearchOp(NamedTuple):
    namespace_prefix: Namespace
    filter: Mapping[str, Any] | None = None
    limit: int = 10
    offset: int = 0
    query: str | None = None
    refresh_ttl: bool = True


class MatchCondition(NamedTuple):
    match_type: Literal["prefix", "suffix"]
    path: Namespace


class ListNamespacesOp(NamedTuple):
    match_conditions: Sequence[MatchCondition] | None = None
    max_depth: int | None = None
    limit: int = 100
    offset: int = 0


Op = GetOp | PutOp | SearchOp | ListNamespacesOp

# By the class's name, so that LangGraph's own operations will do too.
_METHODS = {
    "GetOp": "get",
    "PutOp": "put",
    "SearchOp": "search",
    "ListNamespacesOp": "list_namespaces",
}


def calls_in(ops: Iterable[Op]) -> list[tuple[int, str, dict[str, Any]]]:
    """Each operation's place, method and arguments. The reads come first, and then the puts."""
    calls = [(place, *_as_call(op)) for place, op in enumerate(ops)]
    return sorted(calls, key=lambda call: call[1] == "put")


def _as_call(op: Op) -> tuple[str, dict[str, Any]]:
    if type(op).__name__ not in _METHODS:
        raise TypeError(f"A batch takes {', '.join(_METHODS)}, not {op!r}.")
    arguments = op._asdict()
    for end, path in arguments.pop("match_conditions", None) or ():
        if end in arguments:
            raise ValueError(f"A ListNamespacesOp takes only one {end}.")
        arguments[end] = path
    return _METHODS[type(op).__name__], arguments
