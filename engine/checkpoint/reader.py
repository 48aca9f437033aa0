"""JournalReader: what a thread did, for tools such as the report. They need no other file here."""

import os
from typing import Any

from .index import ThreadIndex
from .records import HEADER_START, node_names
from .savers.base import BaseCheckpointSaver, storage_name
from .steps import Change, Step, details_of, read_steps
from .untagged import as_text, plain

__all__ = ["Change", "JournalReader", "Step", "as_text", "is_journal", "plain"]


class JournalReader:
    """One thread, read without its graph and without a lock. Values come as plain JSON.

    Reading takes linear time if the steps, and their events, are gone through in order.
    """

    def __init__(self, saver: BaseCheckpointSaver, thread_id: str) -> None:
        self._records = saver.records(thread_id)
        self._thread = ThreadIndex(self._records, forward_only=True)
        self.id = thread_id
        self.file_name = storage_name(thread_id)  # the id, made safe for any file system
        self.head = self._thread.heads.get("")  # the checkpoint where it stands, if it has one
        self.graph = self._thread.graph  # the `name`, `nodes` and `edges` of the graph that ran

    def steps(self) -> list[Step]:
        """All that happened, in order. A subgraph's steps come before the node that ran it."""
        return read_steps(self._thread, self._records)

    def events(self, step: Step) -> list[dict[str, Any]]:
        """What `record_event` noted in a step, as stored: `plain` takes the tags off a value.

        They share parts with the state, so use them before you read on.
        """
        events = details_of(self._records[step.id - 1]).get("events", [])
        base = step.id if step.id == step.checkpoint else step.parent
        return list(self._thread.expand(events, base))

    def state(self, checkpoint: int) -> dict[str, Any]:
        """The state at any checkpoint, even in a subgraph or on an old branch."""
        return {key: plain(value) for key, value in self._thread.state_at(checkpoint).items()}

    def has_checkpoint(self, checkpoint: int) -> bool:
        return checkpoint in self._thread.checkpoints

    def checkpoint_after(self, step: int) -> int | None:
        """The checkpoint that ended the step of this number, on the way to the head."""
        return next((r["id"] for r in self._thread.lineage(self.head) if r["step"] == step), None)

    def due(self) -> list[str]:
        """The nodes that are still to run."""
        if self.head is None:
            return []
        record = self._thread.checkpoints[self.head]
        return node_names([*record["next"], *record.get("deferred", ())])

    def open_attempts(self) -> set[int]:
        """The ids of the Steps that are the latest attempts at the nodes still to run."""
        records = self._thread.progress.get(self.head or 0, ())
        return set({(r["node"], r.get("slot")): r["id"] for r in records}.values())


def is_journal(path: str | os.PathLike[str]) -> bool:
    """Whether a file begins as a JsonFileSaver's journal does."""
    with open(path, "rb") as file:
        return file.read(len(HEADER_START)) == HEADER_START
