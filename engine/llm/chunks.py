"""The pieces in which a streamed reply reaches the caller."""

from dataclasses import dataclass, replace

from ..messages import AIMessage
from .values import REASONING


@dataclass(kw_only=True)
class AIMessageChunk(AIMessage):
    """A piece of a reply. Pieces add up with `+`, and the last has the tool calls and the usage.

    A chunk with `replaces` set corrects those before it, as when text turns out to have been
    reasoning whose opening tag the server left out.
    """

    replaces: bool = False

    def __add__(self, other: "AIMessageChunk") -> "AIMessageChunk":
        if not isinstance(other, AIMessageChunk):
            return NotImplemented
        if other.replaces:
            return other
        extras = {**self.additional_kwargs, **other.additional_kwargs}
        if REASONING in self.additional_kwargs and REASONING in other.additional_kwargs:
            extras[REASONING] = self.additional_kwargs[REASONING] + extras[REASONING]
        return replace(
            self,
            content=self.content + other.content,
            additional_kwargs=extras,
            response_metadata={**self.response_metadata, **other.response_metadata},
            tool_calls=self.tool_calls + other.tool_calls,
            invalid_tool_calls=self.invalid_tool_calls + other.invalid_tool_calls,
            usage_metadata=other.usage_metadata or self.usage_metadata,
        )

    def __radd__(self, other: object) -> "AIMessageChunk":
        """Lets `sum(chunks)` work."""
        return self if other in (0, None) else NotImplemented
