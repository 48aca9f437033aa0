"""Branching from a checkpoint that is in the past.

The past is never changed. Going back adds a fork: a copy of the checkpoint, and of whatever had
happened within its step by then. A subgraph is only ever entered through its parent, so going back
inside one forks every graph around it too.
"""

import re
from itertools import pairwise
from math import inf

from .index import ThreadIndex
from .namespaces import calling_checkpoint, inside
from .records import Record
from .writer import JournalWriter


def with_callers(thread: ThreadIndex, checkpoint: int) -> list[int]:
    """The checkpoints from the root graph's down to this one, each the caller of the next."""
    nesting = [checkpoint]
    while namespace := thread.checkpoints[nesting[0]].get("ns"):
        nesting.insert(0, calling_checkpoint(namespace))
    return nesting


def rewind(journal: JournalWriter, checkpoint: int, answering: bool) -> int:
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


def _is_present(thread: ThreadIndex, checkpoint: int) -> bool:
    """Whether it is where its graph stands now. A subgraph that has returned stands nowhere."""
    namespace = thread.checkpoints[checkpoint].get("ns", "")
    if thread.heads[namespace] != checkpoint:
        return False
    calls = thread.calls[calling_checkpoint(namespace)] if namespace else []
    return not any(
        r["ns"] == namespace and not r["next"] and r["source"] != "update" for r in calls
    )


def _end_of_last_pause(thread: ThreadIndex, root: int, checkpoint: int) -> float | None:
    """The record that ended a checkpoint's last wait for an answer. `inf` if it still waits."""
    pauses = [r["id"] for r in thread.progress.get(checkpoint, ()) if r.get("status") == "paused"]
    if not pauses:
        return None
    commands = [r["id"] for r in thread.progress.get(root, ()) if r["type"] == "command"]
    later = [command for command in commands if command > pauses[-1]]
    return min([*later, thread.successors.get(checkpoint, inf)])


def _fork(journal: JournalWriter, nesting: list[int], until: float) -> int:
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


def _copy_checkpoint(journal: JournalWriter, original: Record, namespace: str) -> int:
    copy: Record = {
        "type": "checkpoint",
        "parent": original["id"],
        "source": "fork",
        "step": original["step"] + 1,
        "at": journal.now(),
    }
    kept = ("next", "joins", "deferred", "graph", "digest")
    copy |= {key: original[key] for key in kept if key in original}
    return journal.add(copy | {"ns": namespace} if namespace else copy)


def _copy_progress(journal: JournalWriter, record: Record, fork: int) -> None:
    fields = {key: value for key, value in record.items() if key not in ("id", "crc")}
    journal.add(fields | {"checkpoint": fork})
