"""Ask a person whether a tool call may run."""

from collections.abc import Mapping
from typing import Any

from ...engine import interrupt

_HOW = (
    'Resume with "accept", "reject", {"action": "reject", "reason": "…"} '
    'or {"action": "edit", "args": {…}}.'
)


def review(name: str, args: dict[str, Any]) -> tuple[dict[str, Any], str | None]:
    """Pause for a person's verdict on a call. Returns the arguments to use, and any refusal."""
    question = {"tool": name, "args": args}
    while True:
        match interrupt(question):
            case "accept" | True | {"action": "accept"}:
                return args, None
            case {"action": "edit", "args": Mapping() as changes}:
                return {**args, **changes}, None
            case {"action": "reject", "reason": reason} if reason:
                return args, f"The user rejected this call: {reason}"
            case "reject" | False | {"action": "reject"}:
                return args, "The user rejected this call."
        question = {**question, "error": f"That answer was not understood. {_HOW}"}
