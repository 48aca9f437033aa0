"""Which checkpoints a config means, and what users are told about each."""

from collections.abc import Iterable, Mapping
from itertools import islice
from math import inf
from typing import Any

from ..config import RunnableConfig, address
from .index import ThreadIndex
from .namespaces import calling_checkpoint, path_of
from .records import Record
from .subgraphs import last_call


def locate(thread: ThreadIndex, configurable: Mapping[str, Any]) -> int | None:
    """The checkpoint that a config names, or the newest in its namespace."""
    if wanted := str(configurable.get("checkpoint_id") or ""):
        return int(wanted) if wanted.isdecimal() and int(wanted) in thread.checkpoints else None
    namespace = configurable.get("checkpoint_ns") or ""
    if namespace in thread.heads:
        return thread.heads[namespace]
    # A path such as `outer|inner` means that subgraph's last call, or else one that was undone.
    heads = [head for name, head in list(thread.heads.items()) if path_of(name) == namespace]
    return (last_call(thread, namespace) or max(heads)) if heads else None


def history_of(
    thread: ThreadIndex,
    configurable: Mapping[str, Any],
    filter: Mapping[str, Any] | None = None,
    before: RunnableConfig | None = None,
    limit: int | None = None,
) -> list[int]:
    """The checkpoints of a config's namespace, newest first, or just the one that it names."""
    if (checkpoint := locate(thread, configurable)) is None:
        return []
    start = thread.checkpoints[checkpoint]
    end = int(before["configurable"]["checkpoint_id"]) if before else inf
    namespace = start.get("ns")
    if configurable.get("checkpoint_id"):
        records: Iterable[Record] = [start] if start["id"] < end else []
    else:
        records = thread.newest_first(end, after=calling_checkpoint(namespace) if namespace else 0)
    matching = (
        record
        for record in records
        if record.get("ns") == namespace and (filter or {}).items() <= metadata_of(record).items()
    )
    shown = [record["id"] for record in islice(matching, limit)]
    if shown:
        thread.state_at(shown[-1])  # fetches what the oldest of them builds on
    return shown


def address_of(thread: ThreadIndex, thread_id: Any, checkpoint: int) -> RunnableConfig:
    """The config that points at a checkpoint."""
    return address(thread_id, thread.checkpoints[checkpoint].get("ns", ""), checkpoint)


def iso_time(unix_time: float) -> str:
    from datetime import UTC, datetime

    return datetime.fromtimestamp(unix_time, UTC).isoformat()


def metadata_of(record: Record) -> dict[str, Any]:
    own = {"source": record["source"], "step": record["step"], "parents": {}}
    return {**own, **record.get("metadata", {})}
