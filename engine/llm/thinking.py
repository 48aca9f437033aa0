"""Reasoning that a server leaves in the text, between tags such as <think> and </think>."""

from collections.abc import Iterable, Mapping

from ..messages import BaseMessage
from .values import is_json

Tags = Mapping[str, str]  # each opening tag, with its closing tag

_USUAL_TAGS = {"<think>": "</think>"}
_OTHER_TAGS = {
    "<thought>": "</thought>",
    "<thoughts>": "</thoughts>",
    "<|channel>thought": "<channel|>",
    "<thinking>": "</thinking>",
    "<reasoning>": "</reasoning>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
}
_BEFORE_A_QUOTE = (" ", '"', "'", "“", "(")


def thinking_tags(prompt: Iterable[BaseMessage]) -> Tags:
    """The tags that mark reasoning in a reply to `prompt`.

    A prompt that names one of the rarer tags has asked for it, so that one belongs to the answer.
    """
    asked = "".join(message.text for message in prompt if message.type in ("system", "human"))
    return _USUAL_TAGS | {tag: end for tag, end in _OTHER_TAGS.items() if tag not in asked}


def opening_tag(text: str, tags: Tags) -> str | None:
    """The tag with which `text` begins, if there is one."""
    return next(filter(text.lstrip().startswith, tags), None)


def lone_closing_tag(text: str, tags: Tags) -> str | None:
    """The tag that ends leading thoughts whose opening tag the server's template supplied."""
    for opening, closing in tags.items():
        before, found, _ = text.partition(closing)
        # Inside JSON or backticks, a closing tag is part of the answer.
        if found and opening not in before and before.count("`") % 2 == 0 and not is_json(text):
            return closing
    return None


def split_thinking(text: str, tags: Tags) -> tuple[str, str]:
    """The thoughts, and the answer. The leading block may lack either tag."""
    opening = opening_tag(text, tags)
    closing = tags[opening] if opening else lone_closing_tag(text, tags)
    if closing is None:
        return "", text
    thoughts, _, answer = text.lstrip().partition(closing)
    blocks, answer = [thoughts.removeprefix(opening or "")], answer.lstrip()
    while opening := opening_tag(answer, tags):
        thoughts, _, answer = answer.removeprefix(opening).partition(tags[opening])
        blocks, answer = [*blocks, thoughts], answer.lstrip()
    if not is_json(answer):
        opening = next(tag for tag in tags if tags[tag] == closing)
        later, answer = _split_later_blocks(answer, opening, closing)
        blocks += later
    return "\n".join(blocks), answer


def _split_later_blocks(text: str, opening: str, closing: str) -> tuple[list[str], str]:
    """The blocks within an answer, and the rest. One in code or in mid-sentence is only quoted."""
    blocks = []
    answer, *pieces = text.split(opening)
    for piece in pieces:
        thoughts, is_closed, rest = piece.partition(closing)
        if is_closed and answer.count("`") % 2 == 0 and not answer.endswith(_BEFORE_A_QUOTE):
            blocks.append(thoughts)
            answer += rest.lstrip("\n") if answer.endswith("\n") else rest
        else:
            answer += opening + piece
    return blocks, answer
