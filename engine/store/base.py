"""BaseStore: all that a store does, on top of five small methods that say where items are kept.

Filtering and ranking happen here, in Python, so they mean the same in every store. The price is
that a search with a filter or a query reads every item under its prefix.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple, TypeVar

from ..kernel.control import warn
from ..plain import Closable, check_whole
from .filters import begins_with, compile_filter
from .items import (
    Document,
    InvalidNamespaceError,
    Item,
    Namespace,
    SearchItem,
    checked_key,
    checked_namespace,
)
from .ops import Op, calls_in
from .vectors import DocumentEmbedder, Fields, IndexConfig, ModelMark, Vector, similarity

Returned = TypeVar("Returned")
TICK = timedelta(microseconds=1)
MAX_ADDRESS = 2600  # bytes in a namespace and key. PostgreSQL can index little more


class IndexedItem(NamedTuple):
    """An item with the vectors of its texts, and the model that made them if that is known."""

    item: Item
    vectors: Sequence[Vector]
    model: ModelMark | None = None


class BaseStore(Closable, ABC):
    """Documents by namespace and key, shared by all threads. Nodes get it as their `store`.

    With an `index`, documents are embedded as they are put, and `search` can rank them by a query.
    Items never expire, so `refresh_ttl` has no effect and a `ttl` is refused.
    """

    _outlasts_process = True

    def __init__(self, *, index: IndexConfig | None = None, ttl: None = None) -> None:
        _refuse_ttl(ttl)
        self._embedder = DocumentEmbedder(index, self._outlasts_process) if index else None
        self._clock = datetime.min.replace(tzinfo=UTC)  # the last time given to an item

    def put(
        self,
        namespace: Sequence[str],
        key: Any,
        value: Mapping[str, Any] | None,
        index: Fields = None,
        *,
        ttl: None = None,
    ) -> None:
        """Add or replace a document. `index` lists the fields to embed, or is False for none."""
        if value is None:
            return self.delete(namespace, key)
        item = self._new_item(namespace, key, value, ttl)
        vectors: list[Vector] = []
        if self._embedder and (texts := self._embedder.texts(item.value, index)):
            vectors = self._embedder.embed(texts)
        self._write(IndexedItem(item, vectors))

    def get(self, namespace: Sequence[str], key: Any, *, refresh_ttl: Any = None) -> Item | None:
        return self._read(checked_namespace(namespace), checked_key(key))

    def delete(self, namespace: Sequence[str], key: Any) -> None:
        self._remove(checked_namespace(namespace), checked_key(key))

    def search(
        self,
        namespace_prefix: Sequence[str],
        *,
        query: str | None = None,
        filter: Mapping[str, Any] | None = None,
        limit: int = 10,
        offset: int = 0,
        refresh_ttl: Any = None,
    ) -> list[SearchItem]:
        """The items under a prefix that pass `filter`, nearest to `query` first.

        Without a query, each kind of store has its own order. So it has if nothing was embedded,
        as in LangGraph, and then a query gets a warning.
        """
        prefix, page = checked_namespace(namespace_prefix), _page(limit, offset)
        vector = self._embedder.embed([query], True)[0] if self._embedder and query else None
        found = self._find(prefix, filter, vector, page)
        self._warn_if_unranked(query, found, page)
        return found

    def list_namespaces(
        self,
        *,
        prefix: Sequence[str] | None = None,
        suffix: Sequence[str] | None = None,
        max_depth: int | None = None,
        limit: int = 100,
        offset: int = 0,
    ) -> list[Namespace]:
        """The namespaces that hold items, sorted and cut to `max_depth`. "*" matches any label."""
        start, end = checked_namespace(prefix or ()), checked_namespace(suffix or ())
        depth = None if max_depth is None else check_whole("max_depth", max_depth, at_least=0)
        found = {
            namespace[:depth]
            for namespace in self._namespaces(start[: start.index("*")] if "*" in start else start)
            if begins_with(namespace, start) and begins_with(namespace[::-1], end[::-1])
        }
        return sorted(found)[_page(limit, offset)]

    def batch(self, ops: Iterable[Op]) -> list[Any]:
        """Do several operations, and return their results. Its reads do not see its own puts."""
        results = {
            place: getattr(self, method)(**arguments) for place, method, arguments in calls_in(ops)
        }
        return [results[place] for place in sorted(results)]

    # The same for async code

    async def aput(
        self,
        namespace: Sequence[str],
        key: Any,
        value: Mapping[str, Any] | None,
        index: Fields = None,
        *,
        ttl: None = None,
    ) -> None:
        if value is None:
            return await self.adelete(namespace, key)
        item = self._new_item(namespace, key, value, ttl)
        vectors: list[Vector] = []
        if self._embedder and (texts := self._embedder.texts(item.value, index)):
            vectors = await self._embedder.aembed(texts)
        await self._off_the_loop(lambda: self._write(IndexedItem(item, vectors)))

    async def aget(
        self, namespace: Sequence[str], key: Any, *, refresh_ttl: Any = None
    ) -> Item | None:
        return await self._off_the_loop(lambda: self.get(namespace, key))

    async def adelete(self, namespace: Sequence[str], key: Any) -> None:
        await self._off_the_loop(lambda: self.delete(namespace, key))

    async def asearch(
        self,
        namespace_prefix: Sequence[str],
        *,
        query: str | None = None,
        filter: Mapping[str, Any] | None = None,
        limit: int = 10,
        offset: int = 0,
        refresh_ttl: Any = None,
    ) -> list[SearchItem]:
        prefix, page, vector = checked_namespace(namespace_prefix), _page(limit, offset), None
        if self._embedder and query:
            [vector] = await self._embedder.aembed([query], True)
        found = await self._off_the_loop(lambda: self._find(prefix, filter, vector, page))
        self._warn_if_unranked(query, found, page)
        return found

    async def alist_namespaces(self, **options: Any) -> list[Namespace]:
        return await self._off_the_loop(lambda: self.list_namespaces(**options))

    async def abatch(self, ops: Iterable[Op]) -> list[Any]:
        results = {
            place: await getattr(self, f"a{method}")(**arguments)
            for place, method, arguments in calls_in(ops)
        }
        return [results[place] for place in sorted(results)]

    async def __aexit__(self, *error: object) -> None:
        await self._off_the_loop(self.close)

    async def _off_the_loop(self, action: Callable[[], Returned]) -> Returned:
        return await asyncio.to_thread(action)

    # What each kind of store supplies. Any thread may call these.

    @abstractmethod
    def _write(self, entry: IndexedItem) -> None:
        """Add an entry, or replace one and keep its `created_at`."""

    @abstractmethod
    def _read(self, namespace: Namespace, key: str) -> Item | None: ...

    @abstractmethod
    def _remove(self, namespace: Namespace, key: str) -> None: ...

    @abstractmethod
    def _entries(
        self, prefix: Namespace, page: slice | None, with_vectors: bool
    ) -> list[IndexedItem]:
        """The entries under a prefix, in the store's order: one page of them, or all."""

    @abstractmethod
    def _namespaces(self, prefix: Namespace) -> list[Namespace]:
        """The namespaces under a prefix that hold an item."""

    def _own_copy(self, document: Document) -> Document:
        """A document that was read, as the caller may keep and change it."""
        return document

    # Shared by the sync and async calls

    def _new_item(self, namespace: Sequence[str], key: Any, value: Any, ttl: Any) -> Item:
        if not (labels := checked_namespace(namespace)):
            raise InvalidNamespaceError("An item needs a namespace, such as ('users', 'ada').")
        if not isinstance(value, Mapping):
            raise TypeError(f"A store keeps dicts. Put the {type(value).__name__} inside one.")
        _refuse_ttl(ttl)
        if (size := len(".".join([*labels, checked_key(key)]).encode())) > MAX_ADDRESS:
            raise ValueError(
                f"A namespace and key may have {MAX_ADDRESS:,} bytes, and these have {size:,}. "
                "Use a hash as the key, and keep the long text in the document."
            )
        self._clock = now = max(datetime.now(UTC), self._clock + TICK)  # so that order is kept
        return Item(labels, checked_key(key), dict(value), now, now)

    def _find(
        self, prefix: Namespace, filter: Mapping[str, Any] | None, query: Vector | None, page: slice
    ) -> list[SearchItem]:
        if not isinstance(filter, Mapping | None):
            raise TypeError(f"A filter is a dict such as {{'kind': 'fact'}}, not {filter!r}.")
        found: list[tuple[Item, float | None]]
        if filter or query:
            passes = compile_filter(filter or {})
            entries = self._entries(prefix, None, with_vectors=query is not None)
            entries = [each for each in entries if passes(each.item.value)]
            found = [(each.item, self._score(each, query)) for each in entries]
            found.sort(key=lambda pair: (pair[1] is None, -(pair[1] or 0)))  # unscored ones last
            found = found[page]
        else:
            found = [(each.item, None) for each in self._entries(prefix, page, with_vectors=False)]
        return [self._search_item(item, score) for item, score in found]

    def _warn_if_unranked(self, query: str | None, found: list[SearchItem], page: slice) -> None:
        # Scored items come first, so a first page that begins with none means that none is scored.
        if query and found and found[0].score is None and not (self._embedder and page.start):
            fix = "Put them again" if self._embedder else "Give the store index={'embed': …}"
            warn(
                "The query is ignored, since none of these items is embedded: they are not the "
                f"nearest to it. {fix}, or leave out `query`."
            )

    def _score(self, entry: IndexedItem, query: Vector | None) -> float | None:
        """How near the nearest of an item's texts is to the query."""
        if not (query and entry.vectors):
            return None
        score = max(similarity(query, vector) for vector in entry.vectors)
        if entry.model and self._mark and not entry.model.matches(self._mark):
            raise ValueError(
                f"The item {entry.item.key!r} was embedded by another model "
                f"({entry.model.name or 'unnamed'}), so its distance from the query means nothing. "
                "Switch back, or put the items again."
            )
        return score

    @property
    def _mark(self) -> ModelMark | None:
        return self._embedder.mark if self._embedder else None

    def _search_item(self, item: Item, score: float | None) -> SearchItem:
        value = self._own_copy(item.value)
        return SearchItem(item.namespace, item.key, value, item.created_at, item.updated_at, score)


def _refuse_ttl(ttl: Any) -> None:
    if ttl is not None:
        raise NotImplementedError(
            "Items do not expire, so leave out `ttl`. Delete old ones by their updated_at."
        )


def _page(limit: int, offset: int) -> slice:
    start = check_whole("offset", offset, at_least=0)
    return slice(start, start + check_whole("limit", limit, at_least=0))
