"""`prune`: a thread's journal, written again with its present and without its past.

The present is the newest checkpoint and all the records after it, which are its open step. They
keep their ids, so the new journal has a gap after its header, and no id is ever used again. One
`pruned` record stands before them, with the little that they need of the past:

- the last state of each subgraph that remembers, and the steps of one that is still under way;
- *stubs* of the checkpoints that lead to those: a place in the tree, with no values.
"""

from collections.abc import Iterator

from ..kernel.journal import PRUNED_VERSION, Record, to_line
from .history import calls_at, with_callers
from .index import HistoryIndex, calling_checkpoint, path_of

_STUB_FIELDS = ("id", "type", "source", "step", "at", "ns", "graph")
_QUESTION_FIELDS = ("id", "type", "checkpoint", "at", "node", "slot", "interrupts")


def pruned_lines(records: list[Record]) -> list[bytes] | None:
    """The lines of the new journal, or None if the thread has no past."""
    thread = HistoryIndex(records)
    if (head := thread.heads.get("", 0)) <= 2:
        return None
    present = [record for record in records if record["id"] >= head]
    whole = _checkpoints_of_open_step(thread, head)
    with_state = whole | {head, *_remembered(thread, head)}
    with_state |= {record["id"] for record in present if record["type"] == "checkpoint"}
    mentioned = {record["checkpoint"] for record in present if "checkpoint" in record}
    kept = _with_stubs(thread, with_state | mentioned)

    def rewrite(record: Record) -> Record:
        if record["type"] != "checkpoint" or (record["id"] in whole and record["parent"] in whole):
            return record
        return _standing_alone(thread, record, kept, is_stub=record["id"] not in with_state)

    past = [thread.checkpoints[id] for id in kept if id < head]
    past += [record for id in whole if id < head for record in thread.progress.get(id, ())]
    past += [*_questions_before_edits(thread, head), *filter(None, [thread.graph])]
    header = records[0] | {"version": PRUNED_VERSION, "first": head - 1}
    past = [_unsealed(rewrite(each)) for each in sorted(past, key=lambda each: each["id"])]
    past = [each for each in past if each["id"] < head]  # the graph's record may be in the present
    new = [header, {"id": head - 1, "type": "pruned", "records": past}, *map(rewrite, present)]
    return [to_line(_unsealed(record)) for record in new]


def _checkpoints_of_open_step(thread: HistoryIndex, head: int) -> set[int]:
    """Those of the subgraphs that it has called. After a fork, a call began before the head."""
    found = set()
    for namespace, newest in thread.heads.items():
        for record in thread.lineage(newest) if _is_called_since(namespace, head) else ():
            found.add(record["id"])
            if record["source"] == "input":
                break
    return found


def _is_called_since(namespace: str, checkpoint: int) -> bool:
    return bool(namespace) and calling_checkpoint(namespace) >= checkpoint


def _remembered(thread: HistoryIndex, head: int) -> Iterator[int]:
    """The last checkpoint of each subgraph that may remember, from before the open step."""
    calls = [r for r in thread.checkpoints.values() if "ns" in r and not r.get("forgets")]
    for path in {path_of(record["ns"]) for record in calls}:
        graphs = set()  # one node may call several
        for record in map(thread.checkpoints.__getitem__, calls_at(thread, path)):
            is_new = record.get("graph") not in graphs and not record.get("forgets")
            if is_new and not _is_called_since(record["ns"], head):
                graphs.add(record.get("graph"))
                yield record["id"]


def _with_stubs(thread: HistoryIndex, checkpoints: set[int]) -> set[int]:
    """Add their callers, and what lies between each and the last step that really ran."""
    kept, waiting = set(), list(checkpoints)
    while waiting:
        if (id := waiting.pop()) not in kept:
            kept.add(id)
            record = thread.checkpoints[id]
            waiting += with_callers(thread, id)
            if record["source"] in ("update", "fork") and record["parent"]:
                waiting.append(record["parent"])
    return kept


def _standing_alone(thread: HistoryIndex, record: Record, kept: set[int], is_stub: bool) -> Record:
    """A checkpoint that needs no other: with its whole state or, as a stub, with none."""
    parent = next((r["id"] for r in thread.lineage(record["parent"]) if r["id"] in kept), None)
    due = thread.expand(record["next"], record["id"])
    tasks = [  # who ran last, and their jumps, which `update_state` asks about
        {"node": task["node"], "slot": task.get("slot", ""), "writes": []}
        | {"goto": [to for to in task.get("goto", ()) if to in due and not is_stub]}
        for task in thread.tasks_of(record["id"])
    ]
    if is_stub:
        fields = {key: record[key] for key in _STUB_FIELDS if key in record}
        return fields | {"parent": parent, "next": [], "tasks": tasks, "pruned": True}
    changes = {key: {"set": value} for key, value in thread.state_at(record["id"]).items()}
    return record | {"parent": parent, "changes": changes, "tasks": tasks}


def _questions_before_edits(thread: HistoryIndex, head: int) -> Iterator[Record]:
    """The questions whose step `update_state` has replaced. An answer may still come for them."""
    for edit in thread.lineage(head):
        if edit["source"] != "update":
            return
        for record in thread.progress.get(edit["parent"], ()):
            fields = {key: record[key] for key in _QUESTION_FIELDS if key in record}
            yield fields | {"answers": dict.fromkeys(record.get("answers", ()))}


def _unsealed(record: Record) -> Record:
    return {key: value for key, value in record.items() if key != "crc"}
