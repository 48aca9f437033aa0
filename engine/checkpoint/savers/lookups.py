"""A saver's `get`, `get_tuple` and `list`, with which LangGraph programs read without a graph."""

import builtins
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple, TypeVar

from ...config import RunnableConfig, merge, thread_of
from ...errors import JournalError
from ..codec import Codec
from ..history import address_of, history_of, iso_time, metadata_of
from ..recent import RecentIndex
from ..records import Json
from ..untagged import plain

Answer = TypeVar("Answer")


class CheckpointTuple(NamedTuple):
    """A checkpoint as a saver knows it. `checkpoint` has `id`, `ts` and `channel_values`."""

    config: RunnableConfig
    checkpoint: dict[str, Any]
    metadata: dict[str, Any]
    parent_config: RunnableConfig | None


class Lookups(ABC):
    """The part of every saver that looks checkpoints up."""

    @abstractmethod
    def list_threads(self) -> builtins.list[str]: ...

    @abstractmethod
    def consult(self, thread_id: str, ask: Callable[[RecentIndex], Answer]) -> Answer: ...

    def get(self, config: Mapping[str, Any]) -> dict[str, Any] | None:
        found = self.get_tuple(config)
        return found.checkpoint if found else None

    def get_tuple(self, config: Mapping[str, Any]) -> CheckpointTuple | None:
        """The checkpoint that the config names, or else its thread's newest."""
        return next(self.list(merge(config), limit=1), None)

    def list(
        self,
        config: Mapping[str, Any] | None,
        *,
        filter: Mapping[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        """A thread's checkpoints, newest first. With None for a config, those of every thread."""

        def read(thread_id: str, thread: RecentIndex) -> Iterator[CheckpointTuple]:
            shown = history_of(thread, merge(config)["configurable"], filter, before, limit)
            return map(partial(_tuple_at, thread, thread_id), shown)

        thread_ids = self.list_threads() if config is None else [thread_of(merge(config))]
        histories = (self.consult(id, partial(read, id)) for id in thread_ids)
        return islice(chain.from_iterable(histories), limit)

    async def aget(self, config: Mapping[str, Any]) -> dict[str, Any] | None:
        from asyncio import to_thread

        return await to_thread(self.get, config)

    async def aget_tuple(self, config: Mapping[str, Any]) -> CheckpointTuple | None:
        from asyncio import to_thread

        return await to_thread(self.get_tuple, config)

    async def alist(
        self, config: Mapping[str, Any] | None, **options: Any
    ) -> AsyncIterator[CheckpointTuple]:
        from asyncio import to_thread

        found = await to_thread(self.list, config, **options)
        while each := await to_thread(lambda: next(found, None)):
            yield each


def _tuple_at(thread: RecentIndex, thread_id: str, id: int) -> CheckpointTuple:
    record, config = thread.checkpoints[id], address_of(thread, thread_id, id)
    checkpoint = {
        "id": config["configurable"]["checkpoint_id"],
        "ts": iso_time(record["at"]),
        "channel_values": {key: _decode(value) for key, value in thread.state_at(id).items()},
    }
    parent = address_of(thread, thread_id, record["parent"]) if record["parent"] else None
    return CheckpointTuple(config, checkpoint, metadata_of(record), parent)


def _decode(value: Json) -> Any:
    try:
        return Codec().decode(value)
    except JournalError:  # it holds a class that only the graph knows
        return plain(value)
