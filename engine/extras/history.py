"""A thread's past: which checkpoints a config means, and how a run branches from one of them.

The past is never changed. Going back adds a *fork*: a copy of the checkpoint, and of whatever had
happened within its step by then. A subgraph is only ever entered through its parent, so going back
inside one forks every graph around it too.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice, pairwise
from math import inf
from typing import Any

from ..kernel.codec import Codec
from ..kernel.control import Config
from ..kernel.journal import Record
from ..kernel.recorder import read_result
from ..kernel.routing import TaskResult
from .index import HistoryIndex, calling_checkpoint, inside, path_of
from .long_threads import LongThreadWriter


def address(thread_id: Any, namespace: str, checkpoint: int | None = None) -> dict[str, Any]:
    """The config that points at one checkpoint, or at the newest of a namespace."""
    configurable = {"thread_id": str(thread_id), "checkpoint_ns": namespace}
    if checkpoint is not None:
        configurable["checkpoint_id"] = f"{checkpoint:08d}"  # so that ids sort as text
    return {"configurable": configurable}


def locate(thread: HistoryIndex, configurable: Mapping[str, Any]) -> int | None:
    """The checkpoint that a config names, or the newest in its namespace."""
    if wanted := str(configurable.get("checkpoint_id") or ""):
        if wanted.isdecimal() and thread.has(int(wanted)):
            return int(wanted)
        if wanted.isdecimal() and 1 < int(wanted) <= thread.floor:
            raise ValueError(
                f"Checkpoint {wanted!r} has been pruned. Leave checkpoint_id out, to go on from "
                "where the thread stands."
            )
        return None
    namespace = configurable.get("checkpoint_ns") or ""
    if thread.has(thread.heads.get(namespace)):
        return thread.heads[namespace]
    # A path such as `outer|inner` means that subgraph's last call, or else one that was undone.
    heads = [head for name, head in list(thread.heads.items()) if path_of(name) == namespace]
    found = next(calls_at(thread, namespace), max(heads)) if heads else None
    return found if thread.has(found) else None


def history_of(
    thread: HistoryIndex,
    configurable: Mapping[str, Any],
    filter: Mapping[str, Any] | None = None,
    before: Config = None,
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
        if record.get("ns") == namespace and not record.get("pruned")
        if (filter or {}).items() <= metadata_of(record).items()
    )
    shown = [record["id"] for record in islice(matching, limit)]
    if shown:
        thread.state_at(shown[-1])  # fetches what the oldest of them builds on
    return shown


def address_of(thread: HistoryIndex, thread_id: Any, checkpoint: int) -> dict[str, Any]:
    """The config that points at a checkpoint."""
    return address(thread_id, thread.checkpoints[checkpoint].get("ns", ""), checkpoint)


def iso_time(unix_time: float) -> str:
    from datetime import UTC, datetime

    return datetime.fromtimestamp(unix_time, UTC).isoformat()


def metadata_of(record: Record) -> dict[str, Any]:
    own = {"source": record["source"], "step": record["step"], "parents": {}}
    return {**own, **record.get("metadata", {})}


# Which calls came before. A subgraph that remembers starts from its last call in this history,
# which after a replay or an edit in the past is not its newest call in the thread.


def earlier_calls(thread: HistoryIndex, namespace: str, by_number: bool) -> Iterator[int]:
    """The last checkpoint of each earlier call from the same place in the graph, newest first.

    Concurrent calls get their numbers by chance, so for them any call of the same node will do.
    """
    tasks, path = namespace.split("|"), path_of(namespace).split("|")
    if not by_number:
        path[-1] = _any_call(path[-1])
    for depth in reversed(range(len(tasks))):  # look back in the calling graph, then in its caller
        for head in _calls_before(thread, calling_checkpoint(tasks[depth]), inf, path[depth:]):
            if thread.checkpoints[head]["ns"] != namespace:  # or it was this call's failed attempt
                yield _as_edited(thread, head)


def _any_call(place: str) -> str:
    return re.sub(r"(\+\d+)*$", "+*", place, count=1)


def calls_at(thread: HistoryIndex, path: str) -> Iterator[int]:
    """The last checkpoint of each call at a path, such as `outer|inner`, in the present history."""
    calls = _calls_before(thread, thread.heads[""], inf, path.split("|"))
    return (_as_edited(thread, head) for head in calls)


def _as_edited(thread: HistoryIndex, head: int) -> int:
    """The end of a call, with any edits made to it since. They change what the graph remembers."""
    end = thread.checkpoints[head]
    newest = thread.subgraph_heads(calling_checkpoint(end["ns"]))[end["ns"]]
    edited = next(r for r in thread.lineage(newest) if r["source"] != "update" or r["id"] == head)
    return newest if edited["id"] == head and not end["next"] else head


def _calls_before(
    thread: HistoryIndex, checkpoint: int, until: float, path: list[str]
) -> Iterator[int]:
    for step, left_at in _steps_before(thread, checkpoint, until):
        heads = thread.subgraph_heads(step, left_at)
        for head in sorted(heads.values(), reverse=True):
            place = path_of(thread.checkpoints[head]["ns"]).rpartition("|")[2]
            if path[0] in (place, _any_call(place)):
                yield from _calls_before(thread, head, left_at, path[1:]) if path[1:] else [head]


def _steps_before(
    thread: HistoryIndex, checkpoint: int, until: float
) -> Iterator[tuple[int, float]]:
    """The checkpoints at which work was done on the way to this one, each with when it was left."""
    yield checkpoint, until
    child = checkpoint
    while parent := (record := thread.checkpoints[child])["parent"]:
        if record["source"] == "input" and "ns" in record:
            return  # this call began here. Its caller knows which calls came before it
        # A fork or an edit takes the place of its parent's step. So does input that went back to
        # a step which had already ended. What was done there belongs to another history.
        is_replaced = record["source"] in ("fork", "update")
        if not is_replaced and thread.successors.get(parent, inf) >= child:
            yield parent, child
        child = parent


# Forks


def with_callers(thread: HistoryIndex, checkpoint: int) -> list[int]:
    """The checkpoints from the root graph's down to this one, each the caller of the next."""
    nesting = [checkpoint]
    while namespace := thread.checkpoints[nesting[0]].get("ns"):
        nesting.insert(0, calling_checkpoint(namespace))
    return nesting


def rewind(journal: LongThreadWriter, checkpoint: int, answering: bool) -> int:
    """Make `checkpoint` the point that a run goes on from, and return the root's checkpoint."""
    thread = journal.thread
    nesting = with_callers(thread, checkpoint)
    root, is_present = nesting[0], all(_is_present(thread, each) for each in nesting)

    if answering and (until := _end_of_last_pause(thread, root, checkpoint)):
        return root if is_present and until == inf else _fork(journal, nesting, until)
    if is_present:
        # As in LangGraph, running from a plain checkpoint of the root shows as a fork in any case.
        is_plain = thread.checkpoints[checkpoint]["source"] in ("input", "loop")
        if checkpoint == root and is_plain and not answering:
            return _fork(journal, nesting, inf)
        return root

    # An edit stands in the place of the checkpoint that it was made at, however much later.
    edited = next((r for r in thread.lineage(checkpoint) if r["source"] != "update"), None)
    fork = _fork(journal, nesting, until=edited["id"] + 1 if edited else checkpoint)
    if checkpoint == root:
        # Its snapshot shows what Commands wrote at it, so a replay starts from that too.
        for record in thread.progress.get(root, ()):
            if record["type"] == "command" and record["writes"]:
                _copy_progress(journal, record | {"goto": [], "answers": {}}, fork)
    return fork


def _is_present(thread: HistoryIndex, checkpoint: int) -> bool:
    """Whether it is where its graph stands now. A subgraph that has returned stands nowhere."""
    namespace = thread.checkpoints[checkpoint].get("ns", "")
    if thread.heads[namespace] != checkpoint:
        return False
    calls = thread.calls[calling_checkpoint(namespace)] if namespace else []
    return not any(
        r["ns"] == namespace and not r["next"] and r["source"] != "update" for r in calls
    )


def _end_of_last_pause(thread: HistoryIndex, root: int, checkpoint: int) -> float | None:
    """The record that ended a checkpoint's last wait for an answer. `inf` if it still waits."""
    pauses = [r["id"] for r in thread.progress.get(checkpoint, ()) if r.get("status") == "paused"]
    if not pauses:
        return None
    commands = [r["id"] for r in thread.progress.get(root, ()) if r["type"] == "command"]
    later = [command for command in commands if command > pauses[-1]]
    return min([*later, thread.successors.get(checkpoint, inf)])


def _fork(journal: LongThreadWriter, nesting: list[int], until: float) -> int:
    """Copy the root's step as it stood before the record `until`, with `nesting` in force."""
    thread, below = journal.thread, dict(pairwise(nesting))

    def copy_step(original: int, namespace: str) -> int:
        subgraphs = thread.subgraph_heads(original, until)
        if chosen := below.get(original):
            subgraphs[thread.checkpoints[chosen]["ns"]] = chosen
        fork = _copy_checkpoint(journal, thread.checkpoints[original], namespace)
        for record in thread.progress.get(original, ()):
            if record["id"] < until:
                _copy_progress(journal, record, fork)
        for old_namespace, head in subgraphs.items():
            task = re.sub(r":\d+", f":{fork}", old_namespace.rpartition("|")[2])
            copy_step(head, inside(namespace, task))
        return fork

    return copy_step(nesting[0], "")


def _copy_checkpoint(journal: LongThreadWriter, original: Record, namespace: str) -> int:
    copy: Record = {
        "type": "checkpoint",
        "parent": original["id"],
        "source": "fork",
        "step": original["step"] + 1,
        "at": journal.now(),
    }
    kept = ("next", "joins", "deferred", "graph", "digest", "forgets")
    copy |= {key: original[key] for key in kept if key in original}
    return journal.add(copy | {"ns": namespace} if namespace else copy)


def _copy_progress(journal: LongThreadWriter, record: Record, fork: int) -> None:
    fields = {key: value for key, value in record.items() if key not in ("id", "crc")}
    journal.add(fields | {"checkpoint": fork})


def results_of(thread: HistoryIndex, checkpoint: int, codec: Codec) -> list[TaskResult]:
    """The tasks whose writes made a checkpoint."""
    return [read_result(entry, codec) for entry in thread.tasks_of(checkpoint)]
