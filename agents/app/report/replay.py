"""A thread read from front to back, with its values as plain JSON."""

import json
from typing import Any

from ....engine.checkpoint.index import ThreadIndex
from ....engine.checkpoint.records import Json, Record
from ....engine.messages import MESSAGE_TYPES


class Replay(ThreadIndex):
    """Moves a state forward in place and keeps no copies, so a whole walk takes linear time."""

    def __init__(self, thread_id: str, records: list[Record]) -> None:
        super().__init__(records, forward_only=True)
        self.id = thread_id
        self.records = records
        self.head = self.heads.get("")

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
