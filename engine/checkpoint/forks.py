"""Finding the checkpoint that a config means, and branching from one that is in the past."""

import re
from collections.abc import Mapping
from typing import Any

from .journal import Journal
from .records import Record, now
from .thread import Thread


def locate(thread: Thread, configurable: Mapping[str, Any]) -> int | None:
    """The checkpoint that a config names, or the newest in its namespace."""
    wanted = configurable.get("checkpoint_id")
    if wanted:
        return (
            int(wanted) if str(wanted).isdecimal() and int(wanted) in thread.checkpoints else None
        )
    namespace = configurable.get("checkpoint_ns") or ""
    return thread.heads.get(namespace) or latest_call(thread, namespace)


def latest_call(thread: Thread, path: str) -> int | None:
    """The newest checkpoint of the subgraph at `path`, such as `outer|inner`, over all its runs."""
    heads = [head for namespace, head in list(thread.heads.items()) if path_of(namespace) == path]
    return max(heads, default=None)


def path_of(namespace: str) -> str:
    return re.sub(r":[^|+]*", "", namespace)


def caller_of(namespace: str) -> int:
    """The checkpoint whose task started the subgraph in `namespace`."""
    return int(re.findall(r":(\d+)", namespace)[-1])


def rewind(journal: Journal, checkpoint: int, answering: bool) -> int:
    """Make `checkpoint` the point that a run goes on from, and return the root's checkpoint.

    The past is never changed. Going back adds a fork: a copy of the checkpoint, and of whatever
    had happened within its step by then, subgraphs included.
    """
    thread = journal.thread
    callers = [checkpoint]  # from it out to the root graph's
    while namespace := thread.checkpoints[callers[-1]].get("ns"):
        callers.append(caller_of(namespace))
    root, is_newest = callers[-1], set(thread.heads.values()).issuperset(callers)
    progress = thread.progress.get(root, [])
    pauses = [record["id"] for record in progress if record.get("status") == "paused"]
    if answering and pauses:
        # Keep the step as it stood when it last waited for an answer.
        later = [r["id"] for r in progress if r["type"] == "command" and r["id"] > pauses[-1]]
        if is_newest and not later:
            return root
        return _fork(journal, thread.checkpoints[root], "", until=min(later, default=None))
    source = thread.checkpoints[checkpoint]["source"]
    if is_newest and (answering or checkpoint != root or source in ("update", "fork")):
        return root
    fork = _fork(journal, thread.checkpoints[root], "", None if is_newest else checkpoint + 1)
    if checkpoint == root and not is_newest:
        # Its snapshot shows what Commands wrote at it, so a replay starts from that too.
        for record in progress:
            if record["type"] == "command" and record["writes"]:
                _copy(journal, record | {"goto": [], "answers": {}}, fork)
    return fork


def _fork(journal: Journal, original: Record, namespace: str, until: int | None) -> int:
    """Copy a checkpoint into `namespace`, with its step's records before the id `until`."""
    thread = journal.thread
    copy: Record = {
        "type": "checkpoint",
        "parent": original["id"],
        "source": "fork",
        "step": original["step"] + 1,
        "at": now(),
    }
    copy |= {key: original[key] for key in ("next", "joins", "deferred") if key in original}
    fork = journal.add(copy | {"ns": namespace} if namespace else copy)
    limit = until or fork
    for record in list(thread.progress.get(original["id"], ())):
        if record["id"] < limit:
            _copy(journal, record, fork)
    children = {
        record["ns"]: record
        for record in list(thread.checkpoints.values())
        if record["id"] < limit and "ns" in record and caller_of(record["ns"]) == original["id"]
    }
    for child_namespace, child in children.items():
        step = re.sub(r":\d+", f":{fork}", child_namespace.rpartition("|")[2])
        _fork(journal, child, f"{namespace}|{step}" if namespace else step, limit)
    return fork


def _copy(journal: Journal, record: Record, fork: int) -> None:
    fields = {key: value for key, value in record.items() if key not in ("id", "crc")}
    journal.add(fields | {"checkpoint": fork})
