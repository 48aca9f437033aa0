"""`trim_messages`: cut a conversation down to a number of tokens, as LangChain's function does."""

import math
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, cast, overload

from ..hints import hints_of
from ..messages import BaseMessage, SystemMessage, ToolMessage, openai_block
from .transcripts import OPENAI_ROLES, calls_as_text, read_conversation

TokenCounter = Callable[[list[BaseMessage]], float]
_LINE_END = re.compile(r"(?<=\n)")


def count_tokens_approximately(
    messages: Iterable[Any],
    *,
    chars_per_token: float = 4.0,
    extra_tokens_per_message: float = 3.0,
    count_name: bool = True,
    tokens_per_image: int = 85,
) -> int:
    """A count by length alone. It is too low for numbers and Chinese; `count_tokens` is not."""
    total = 0.0
    for message in read_conversation(messages):
        texts = [OPENAI_ROLES.get(message.type, ""), calls_as_text(message)]
        texts.append(message.name or "" if count_name else "")
        texts.append(message.tool_call_id if isinstance(message, ToolMessage) else "")
        blocks = message.content if isinstance(message.content, list) else [message.text]
        for block in map(openai_block, blocks):
            kind = block.get("type") if isinstance(block, dict) else None
            if kind == "image_url":
                total += tokens_per_image
            else:
                texts.append(block["text"] if kind == "text" else repr(block))
        total += math.ceil(sum(map(len, texts)) / chars_per_token) + extra_tokens_per_message
    return math.ceil(total)


@dataclass(kw_only=True)
class Trimmer:
    """The settings of `trim_messages`, ready to be applied to any conversation."""

    max_tokens: int
    token_counter: Any
    strategy: Literal["first", "last"] = "last"
    allow_partial: bool = False
    end_on: Any = None
    start_on: Any = None
    include_system: bool = False
    text_splitter: Any = None

    def __post_init__(self) -> None:
        if self.strategy not in ("first", "last"):
            raise ValueError(f"strategy must be 'first' or 'last', not {self.strategy!r}.")
        if self.strategy == "first" and (self.start_on or self.include_system):
            raise ValueError("start_on and include_system work only with strategy='last'.")
        self._count = _as_counter(self.token_counter)

    def invoke(self, messages: Any, config: Any = None) -> list[BaseMessage]:
        messages = read_conversation(messages)
        if self.strategy == "first":
            return _ending_on(self.end_on, self._most_that_fit(messages, self.max_tokens))
        messages = _ending_on(self.end_on, messages)
        keeps_system = self.include_system and messages and isinstance(messages[0], SystemMessage)
        system = messages[:1] if keeps_system else []
        room = max(0, self.max_tokens - self._count(system)) if system else self.max_tokens
        kept = self._most_that_fit(messages[len(system) :], room)
        return system + _ending_on(self.start_on, kept[::-1])[::-1]

    __call__ = invoke

    def _most_that_fit(self, messages: list[BaseMessage], room: float) -> list[BaseMessage]:
        """The most whole messages that fit, and part of the next one if that is allowed."""
        kept = self._longest(messages, self._count, room)
        if not self.allow_partial or len(kept) == len(messages):
            return kept
        first = self.strategy == "first"
        cut = messages[len(kept) if first else -len(kept) - 1]

        def with_part(content: Any) -> list[BaseMessage]:
            part = cut.model_copy(update={"content": content})
            return [*kept, part] if first else [part, *kept]

        if isinstance(cut.content, list):
            blocks = self._longest(cut.content, lambda some: self._count(with_part(some)), room)
            if blocks:
                return with_part(blocks)
            cut = cut.model_copy(update={"content": cut.content[:1] if first else cut.content[-1:]})
        split = getattr(self.text_splitter, "split_text", self.text_splitter) or _LINE_END.split
        pieces = split(cut.text) if cut.text else []
        pieces = self._longest(pieces, lambda some: self._count(with_part("".join(some))), room)
        return with_part("".join(pieces)) if pieces else kept

    def _longest(self, items: list[Any], size: Callable[[Any], float], room: float) -> list[Any]:
        """The longest start or end of `items`, by the strategy, whose size is within `room`."""

        def take(count: int) -> list[Any]:
            return items[:count] if self.strategy == "first" else items[len(items) - count :]

        return take(bisect_right(range(1, len(items) + 1), room, key=lambda n: size(take(n))))


@overload
def trim_messages(messages: None = None, **settings: Any) -> Trimmer: ...
@overload
def trim_messages(messages: Iterable[Any], **settings: Any) -> list[BaseMessage]: ...
def trim_messages(messages: Any = None, **settings: Any) -> Trimmer | list[BaseMessage]:
    """The messages that fit in `max_tokens`. With no messages, a `Trimmer` to `invoke` later.

    Args:
        max_tokens: The limit.
        token_counter: A model, "approximate", or a function of a list of messages, such as `len`.
        strategy: "last" keeps the end of the conversation, and "first" its start.
        allow_partial: Whether to keep some lines or blocks of the first message that is too long.
        end_on: A message type, or several. Whatever follows the last such message is dropped.
        start_on: Likewise, whatever comes before the first such message is dropped.
        include_system: Whether a system message at the start is always kept.
        text_splitter: Splits a text into the pieces for `allow_partial`. The default gives lines.
    """
    trimmer = Trimmer(**settings)
    return trimmer if messages is None else trimmer.invoke(messages)


def _as_counter(counter: Any) -> TokenCounter:
    if counter == "approximate":
        return count_tokens_approximately
    counter = getattr(counter, "get_num_tokens_from_messages", counter)
    if not callable(counter):
        raise ValueError(f"token_counter must be a model, a function or 'approximate': {counter!r}")
    hints = [hint for name, hint in hints_of(counter).items() if name != "return"]
    if hints and getattr(hints[0], "__name__", None) == "BaseMessage":  # it counts one at a time
        return lambda messages: sum(map(counter, messages))
    return cast(TokenCounter, counter)


def _ending_on(wanted: Any, messages: list[BaseMessage]) -> list[BaseMessage]:
    """The messages up to the last one of a wanted type: a name, a class, or several of those."""
    if not wanted:
        return messages
    kinds = [wanted] if isinstance(wanted, str | type) else wanted
    names = {kind if isinstance(kind, str) else _type_name(kind) for kind in kinds}
    ends = (end for end in range(len(messages), 0, -1) if _is_one_of(names, messages[end - 1]))
    return messages[: next(ends, 0)]


def _type_name(kind: type) -> str:
    """By the name of the class, so that LangChain's HumanMessage means ours."""
    return kind.__name__.removesuffix("Message").lower()


def _is_one_of(names: set[str], message: BaseMessage) -> bool:
    return message.type in names or _type_name(type(message)) in names
