"""The `tools` node: pause for a person where a tool needs approval, then run the open calls."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ...engine import BaseMessage, RunnableConfig, ToolMessage, interrupt
from ...tools import ToolNode
from ...tools.tool_node import error_result
from .context import last_reply

RETURN_DIRECT = "return_direct"  # the stop_reason when a tool's result ends the task
_HOW_TO_ANSWER = (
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
        question = {**question, "error": f"That answer was not understood. {_HOW_TO_ANSWER}"}


@dataclass(frozen=True)
class ReviewedTools:
    """A ToolNode behind a review. They are one node, so that no edge can lead around it."""

    tools: ToolNode
    approve: Collection[str]
    ends_task: Callable[[Iterable[bool]], bool]  # `any` or `all`, over the calls' return_direct

    def invoke(self, state: dict[str, Any], config: RunnableConfig) -> Any:
        to_run, verdicts = self._review(state)
        return self._update(state, verdicts, self.tools.invoke(to_run, config))

    async def ainvoke(self, state: dict[str, Any], config: RunnableConfig) -> Any:
        to_run, verdicts = self._review(state)
        return self._update(state, verdicts, await self.tools.ainvoke(to_run, config))

    def _review(self, state: dict[str, Any]) -> tuple[dict[str, Any], list[BaseMessage]]:
        """The state with only the calls that may run, and messages that record the verdicts."""
        reply, answered = last_reply(state["messages"])
        edited, accepted, verdicts = [], [], list[BaseMessage]()
        for call in reply.tool_calls:
            is_open, refusal = call.get("id") not in answered, None
            if is_open and call["name"] in self.approve:
                args, refusal = review(call["name"], call["args"])
                call = {**call, "args": args}
            edited.append(call)
            if refusal:
                verdicts.append(error_result(call, refusal))
            elif is_open:
                accepted.append(call)
        if edited != reply.tool_calls:  # the model should see what really ran
            verdicts.insert(0, replace(reply, tool_calls=edited))
        invalid = [call for call in reply.invalid_tool_calls if call.get("id") not in answered]
        runnable = replace(reply, tool_calls=accepted, invalid_tool_calls=invalid)
        messages = [runnable if message is reply else message for message in state["messages"]]
        return {**state, "messages": messages}, verdicts

    def _update(self, state: dict[str, Any], verdicts: list[BaseMessage], results: Any) -> Any:
        """A ToolNode gives one update, or a list of them when a tool returned a Command."""
        ending = {"stop_reason": RETURN_DIRECT} if self._returns_directly(state, verdicts) else {}
        if isinstance(results, dict):
            return {"messages": [*verdicts, *results["messages"]], **ending}
        return [{"messages": verdicts, **ending}, *results] if verdicts or ending else results

    def _returns_directly(self, state: dict[str, Any], verdicts: list[BaseMessage]) -> bool:
        """Whether the results end the task. After a rejection the model always goes on."""
        if any(isinstance(verdict, ToolMessage) for verdict in verdicts):
            return False
        known = self.tools.tools_by_name
        names = [call["name"] for call in last_reply(state["messages"])[0].tool_calls]
        direct = [known[name].return_direct for name in names if name in known]
        return bool(direct) and self.ends_task(direct)
