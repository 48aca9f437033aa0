"""The user's classes by name: how a stored object says what it is, and finds its class again."""

import dataclasses
from collections.abc import Iterable
from typing import Any

from ..control import MISSING, Command, Interrupt, Overwrite, Send
from ..errors import JournalError
from .records import Record

_OURS = (Send, Command, Interrupt, Overwrite, type(MISSING))


class ClassTable:
    """The classes that a graph may store.

    An object is stored with its class's name, and the module that it is `from`. The name alone
    finds a class, so that it may move to another module. The module decides between namesakes.
    """

    def __init__(self, classes: Iterable[type]) -> None:
        self.labels: dict[type, Record] = {}  # what each class's objects are stored with
        self._by_name: dict[str, dict[str | None, type]] = {}
        for kind in dict.fromkeys([*classes, *_OURS]):
            namesakes = self._by_name.setdefault(kind.__name__, {})
            self.labels[kind] = {"$": "object", "class": kind.__name__}
            if kind in _OURS:
                namesakes[None] = kind
                continue
            origin = f"{kind.__module__}.{kind.__qualname__}".removesuffix(f".{kind.__name__}")
            if origin in namesakes:  # made twice by the same code
                origin += f"#{len(namesakes)}"
            namesakes[origin] = kind
            self.labels[kind]["from"] = origin

    def find(self, stored: Record) -> Any:
        """The class of a stored object."""
        name, origin = stored["class"], stored.get("from")
        if name not in self._by_name:  # version 0.1 wrote a namesake as module.Name
            origin, _, name = name.rpartition(".")
        namesakes = self._by_name.get(name, {})
        if origin and origin in namesakes:
            return namesakes[origin]
        users = [kind for kind in namesakes.values() if kind not in _OURS]
        if origin and len(users) == 1:
            return users[0]
        if not origin and namesakes:  # one of ours, or written by version 0.1
            if len(namesakes) == 1:
                return next(iter(namesakes.values()))
            fields = set(stored.get("fields", ()))
            return min(namesakes.values(), key=lambda kind: len(fields ^ _field_names(kind)))
        if users:
            raise JournalError(
                f"The thread holds a {name!r} from {origin!r}, and the graph's classes of that "
                f"name are from {list(filter(None, namesakes))}. Move it back there."
            )
        raise JournalError(
            f"The thread holds a {stored['class']!r}, and the graph has no class of that name. "
            "Mention it in the state's annotations, or pass compile(types=[…])."
        )


def _field_names(kind: Any) -> set[str]:
    if dataclasses.is_dataclass(kind):
        return {field.name for field in dataclasses.fields(kind)}
    return set(getattr(kind, "model_fields", None) or getattr(kind, "_fields", ()))
