"""Pause for a person before named tools run."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from ...engine import AIMessage, Command, add_messages, interrupt
from ...tools import ToolNode

_HOW = (
    'Resume with "accept", "reject", {"action": "reject", "reason": "…"} '
    'or {"action": "edit", "args": {…}}.'
)


def review(name: str, args: dict[str, Any]) -> tuple[dict[str, Any], str | None]:
    """Ask until the answer is clear. Returns the arguments to use, and any refusal."""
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


class ApprovedTools:
    """A ToolNode behind a review. They are one node, so that no edge can lead around it."""

    def __init__(self, tools: ToolNode, names: Collection[str]) -> None:
        self.tools, self.names = tools, names

    def invoke(self, state: dict[str, Any], config: Any) -> Any:
        reply = self._reviewed(state)
        return _with(reply, self.tools.invoke(_holding(reply, state), config))

    async def ainvoke(self, state: dict[str, Any], config: Any) -> Any:
        reply = self._reviewed(state)
        return _with(reply, await self.tools.ainvoke(_holding(reply, state), config))

    def _reviewed(self, state: dict[str, Any]) -> AIMessage:
        """The reply as edited. A rejected call becomes invalid, and so gets an error result."""
        reply = next(m for m in reversed(state["messages"]) if isinstance(m, AIMessage))
        accepted, rejected = [], []
        for call in reply.tool_calls:
            asks = call["name"] in self.names
            args, refusal = review(call["name"], call["args"]) if asks else (call["args"], None)
            if refusal:
                rejected.append({**call, "error": refusal})
            else:
                accepted.append({**call, "args": args})
        return replace(
            reply, tool_calls=accepted, invalid_tool_calls=reply.invalid_tool_calls + rejected
        )


def _holding(reply: AIMessage, state: dict[str, Any]) -> dict[str, Any]:
    return {**state, "messages": add_messages(state["messages"], reply)}


def _with(reply: AIMessage, results: Any) -> Any:
    """The results, and the reviewed reply in place of the first, so the model sees what ran."""
    if isinstance(results, dict):
        return {**results, "messages": [reply, *results["messages"]]}
    return [Command(update={"messages": [reply]}), *results]
