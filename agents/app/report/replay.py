"""A thread read from front to back, with its values as plain JSON."""

import json
from typing import Any

from ....engine.checkpoint.changes import patch
from ....engine.checkpoint.records import Json, Record
from ....engine.checkpoint.thread import Thread
from ....engine.messages import MESSAGE_TYPES


class Replay(Thread):
    """Moves a state forward in place and keeps no copies, so a whole walk takes linear time."""

    def __init__(self, thread_id: str, records: list[Record]) -> None:
        super().__init__(records)
        self.id = thread_id
        self.records = records
        self.head = self.heads.get("")
        self._states: dict[int, tuple[dict[str, Json], set[int]]] = {}

    def state_at(self, checkpoint: int) -> dict[str, Json]:
        """The encoded state. It holds only until a later one is asked for."""
        state: dict[str, Json] = {}
        mine: set[int] = set()
        path = []
        for record in self.lineage(checkpoint):
            if record["id"] in self._states:
                state, mine = self._states.pop(record["id"])
                break
            path.append(record)
        for record in reversed(path):
            for key, change in record.get("changes", {}).items():
                state[key] = patch(state.get(key), change, mine)
        self._states[checkpoint] = state, mine
        return state

    def plain_state(self, checkpoint: int) -> dict[str, Any]:
        return {key: plain(value) for key, value in self.state_at(checkpoint).items()}


def plain(data: Json) -> Any:
    """An encoded value without its tags: an object becomes its fields, and a set a list."""
    if type(data) is list:
        return [plain(item) for item in data]
    if type(data) is not dict:
        return data
    fields = {key: plain(item) for key, item in data.items() if key != "$"}
    kind = data.get("$")
    if kind is None:
        return fields
    if kind in MESSAGE_TYPES:
        return {"type": kind, **fields}
    if kind == "dict":
        return dict(zip(map(as_text, fields["keys"]), fields["values"], strict=True))
    return next((fields[key] for key in ("fields", "value", "json") if key in fields), fields)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
