"""What a store holds: items, each under a key in a namespace."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ..plain import without_surrogates

Namespace = tuple[str, ...]
Document = dict[str, Any]


class InvalidNamespaceError(ValueError):
    """A namespace is not a tuple of labels that every store can keep."""


class StoreError(Exception):
    """A store's database cannot be read or written."""


@dataclass(frozen=True)
class Item:
    """A document with its place and times. Changing `value` does not change the store."""

    namespace: Namespace
    key: str
    value: Document
    created_at: datetime
    updated_at: datetime

    def __hash__(self) -> int:
        return hash((self.namespace, self.key))

    def dict(self) -> Document:
        """The item as plain data."""
        return vars(self) | {
            "namespace": list(self.namespace),
            "created_at": self.created_at.isoformat(),
            "updated_at": self.updated_at.isoformat(),
        }


@dataclass(frozen=True, eq=False)
class SearchItem(Item):
    """An item that a search found. `score` is its cosine similarity to the query, if it has one."""

    score: float | None = None


def checked_namespace(labels: Sequence[str]) -> Namespace:
    if not isinstance(labels, tuple | list):
        raise InvalidNamespaceError(
            f"A namespace is a tuple, such as ('users', 'ada') or ('users',), not {labels!r}."
        )
    for label in labels:
        if not (isinstance(label, str) and label and "." not in label and _is_storable(label)):
            raise InvalidNamespaceError(
                f"{label!r} cannot be part of a namespace. A label is text that is not empty, "
                "with no full stop, NUL or half of a surrogate pair."
            )
    return tuple(map(str.__str__, labels))  # of a text enum's member, its value


def checked_key(key: Any) -> str:
    """The key as text, so that a number or a UUID may be given."""
    if not _is_storable(text := str(key)):
        raise ValueError(f"The key {text!r} holds a NUL or half of a surrogate pair. Remove it.")
    return text


def _is_storable(text: str) -> bool:
    return "\0" not in text and without_surrogates(text) == text
