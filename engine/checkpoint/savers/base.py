"""What a storage back end must do."""

import json
import re
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cached_property
from typing import Any, Self

from ...errors import JournalError, ThreadBusyError
from ..cache import ThreadCache
from ..recent import RecentIndex
from ..records import Record, from_lines
from ..tail import TailReader, ThreadReplacedError
from .lookups import Answer, Lookups

# Adds whole lines. When the flag is set, they and all before them are on disk when it returns.
Append = Callable[[list[bytes], bool], None]

_PLAIN_NAME = r"(?!(con|prn|aux|nul|com\d|lpt\d)$)[a-z0-9_][a-z0-9_-]{0,63}"


class BaseCheckpointSaver(Lookups):
    """A back end stores lines under a name. It knows nothing of what they say."""

    errors: tuple[type[Exception], ...] = (OSError,)  # these are reported as a JournalError

    @abstractmethod
    def read(self, name: str) -> list[bytes]:
        """Every whole line, or none for an unknown name. Must be safe beside a writer."""

    @abstractmethod
    def lock(self, name: str) -> AbstractContextManager[Append]:
        """Become the only writer, or raise ThreadBusyError at once."""

    @abstractmethod
    def remove(self, name: str) -> None: ...

    @abstractmethod
    def first_lines(self) -> Iterable[bytes]:
        """The first line under each name."""

    def read_ends(self, name: str, count: int) -> list[bytes]:
        """The first line and then at least the last `count` others, all as of one moment.

        Every line will do. A back end that can skip the middle makes long threads quick to open.
        """
        return self.read(name)

    def place(self, name: str) -> str:
        """How errors speak of where the lines are."""
        return f"thread {name!r}"

    def list_threads(self) -> list[str]:
        ids = []
        with self._reporting("list", "*"):
            for line in self.first_lines():
                with suppress(ValueError, KeyError, TypeError):  # some other file
                    ids.append(str(json.loads(line)["thread_id"]))
        return sorted(ids)

    def delete_thread(self, thread_id: Any) -> None:
        name = storage_name(str(thread_id))
        with self.claim(str(thread_id)), self._reporting("delete", name):
            self.remove(name)
            self.thread_cache.forget(name)

    async def alist_threads(self) -> list[str]:
        from asyncio import to_thread

        return await to_thread(self.list_threads)

    async def adelete_thread(self, thread_id: Any) -> None:
        from asyncio import to_thread

        await to_thread(self.delete_thread, thread_id)

    def records(self, thread_id: str) -> list[Record]:
        """A thread's records, as docs/formats.md describes them."""
        name = storage_name(thread_id)
        with self._reporting("read", name):
            return from_lines(self.read(name), self.place(name))

    def load(self, thread_id: str) -> RecentIndex:
        """A thread as it stands. Only its end is read, and older parts when they are asked for."""
        name = storage_name(thread_id)

        def read_ends(count: int) -> list[bytes]:
            with self._reporting("read", name):
                return self.read_ends(name, count)

        return self.thread_cache.open(name, TailReader(read_ends, self.place(name)))

    def consult(self, thread_id: str, ask: Callable[[RecentIndex], Answer]) -> Answer:
        """Ask about a thread without its lock, and start again if it is deleted meanwhile."""
        while True:
            with suppress(ThreadReplacedError):
                return ask(self.load(thread_id))

    @cached_property  # made on first use, because a subclass need not call our __init__
    def thread_cache(self) -> ThreadCache:
        return ThreadCache()

    @contextmanager
    def claim(self, thread_id: str) -> Iterator[Append]:
        name = storage_name(thread_id)
        with ExitStack() as held:
            try:
                with self._reporting("open", name):
                    append = held.enter_context(self.lock(name))
            except ThreadBusyError:
                raise ThreadBusyError(
                    f"Thread {thread_id!r} is busy: another run holds {self.place(name)}. "
                    "Wait for it to end, or use another thread_id."
                ) from None
            yield append

    def failure(self, action: str, name: str, error: Exception) -> JournalError:
        return JournalError(
            f"Cannot {action} {self.place(name)}: {str(error).strip()}. Every step saved before "
            "is intact. Put the cause right, then run again to resume."
        )

    @contextmanager
    def _reporting(self, action: str, name: str) -> Iterator[None]:
        try:
            yield
        except self.errors as error:
            raise self.failure(action, name, error) from None

    def setup(self) -> None:
        """Nothing to do: savers make what they need. LangGraph programs call this."""

    def close(self) -> None:
        """Close any connection that the saver opened."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()


def storage_name(thread_id: str) -> str:
    """A short name, safe on any file system, that no other thread id shares."""
    if re.fullmatch(_PLAIN_NAME, thread_id):
        return thread_id
    from hashlib import sha256

    hint = re.sub(r"[^a-z0-9]+", "-", thread_id[:32].lower()).strip("-")
    return (
        f"{hint or 'thread'}+{sha256(thread_id.encode('utf-8', 'surrogatepass')).hexdigest()[:32]}"
    )
