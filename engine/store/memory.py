"""InMemoryStore: a store that lasts as long as its process."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from threading import Lock

from ..processes import PerProcess
from .base import BaseStore, IndexedItem, Returned
from .items import Document, Item, Namespace
from .vectors import IndexConfig


class InMemoryStore(BaseStore):
    """Keeps a deep copy of each document, so it takes objects that a database would refuse.

    A search lists one namespace after another, and in each the item that was added first.
    """

    _outlasts_process = False

    def __init__(self, *, index: IndexConfig | None = None) -> None:
        super().__init__(index=index)
        self._folders: dict[Namespace, dict[str, IndexedItem]] = {}  # and in each, by key
        self._lock = PerProcess(Lock)

    def _write(self, entry: IndexedItem) -> None:
        item = replace(entry.item, value=deepcopy(entry.item.value))
        with self._lock.get():
            folder = self._folders.setdefault(item.namespace, {})
            if old := folder.get(item.key):
                item = replace(item, created_at=old.item.created_at)
            folder[item.key] = IndexedItem(item, entry.vectors)

    def _read(self, namespace: Namespace, key: str) -> Item | None:
        entry = self._folders.get(namespace, {}).get(key)
        return replace(entry.item, value=deepcopy(entry.item.value)) if entry else None

    def _remove(self, namespace: Namespace, key: str) -> None:
        with self._lock.get():
            folder = self._folders.get(namespace, {})
            if folder.pop(key, None) and not folder:
                del self._folders[namespace]

    def _entries(
        self, prefix: Namespace, page: slice | None, with_vectors: bool
    ) -> list[IndexedItem]:
        with self._lock.get():
            entries = [
                each for name in self._under(prefix) for each in self._folders[name].values()
            ]
        return entries[page] if page else entries

    def _namespaces(self, prefix: Namespace) -> list[Namespace]:
        with self._lock.get():
            return self._under(prefix)

    def _under(self, prefix: Namespace) -> list[Namespace]:
        return [namespace for namespace in self._folders if namespace[: len(prefix)] == prefix]

    def _own_copy(self, document: Document) -> Document:
        return deepcopy(document)

    async def _off_the_loop(self, action: Callable[[], Returned]) -> Returned:
        return action()  # nothing here waits
