"""Counting tokens: with tiktoken when its vocabulary is on disk, and by a high estimate if not.

tiktoken downloads a missing or damaged vocabulary with no time-out, so it is only called once the
file has been checked here. `steploop vocabulary` puts the file in place.
"""

import math
import os
import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from ..messages import BaseMessage, to_messages
from . import vocabulary
from .chunks import REASONING
from .history import all_calls
from .values import to_json

_MESSAGE_TOKENS = 4  # the role and the marks around a message
_BLOCK_TOKENS = 1000  # an allowance for an image or a file
_SLICE = 2000  # characters; tiktoken is quadratic, or panics, on a long run of one kind
# Each match is guessed to be one token: part of a word, a few digits, or some space or marks.
_PIECE = (
    r"[A-Z]?[aeiouy]?(?:[b-df-hj-np-tv-xz]{1,2}[aeiouy]{1,2}){1,2}[b-df-hj-np-tv-xz]{0,2}"
    r"|[A-Za-z][a-z]?|[0-9]{1,3}|[!-/:-@\[-`{-~]{1,2}|[\u0400-\u045f]{1,2}"
    r"| (?=[0-9])| {2,16}|\n{1,4}|[^ ]"
)
# Emoji, symbols and scripts that vocabularies lack take a token for each of their bytes.
_RARE = r"[\u0e80-\u1dff\u2190-\u2fff\u3400-\u4dff\ua000-\uabff\U00010000-\U0010ffff]"


def count_tokens(value: Any, model: str | None = None) -> int:
    """The tokens in a string, a message or a list of messages.

    Older OpenAI models are counted with cl100k and all others with o200k, which only approximates
    another maker's tokenizer.
    """
    if not isinstance(value, str):
        return sum(_count_message(message, model) for message in to_messages(value))
    if (encoding := _encoding(model)) is None:
        return estimate_tokens(value)
    return sum(len(encoding.encode_ordinary(part)) for part in _slices(value))


def estimate_tokens(text: str) -> int:
    """A count that errs on the high side, needs no vocabulary and is the same on every machine."""
    count = 0
    for part in _slices(text):
        count += len(re.findall(_PIECE, part))
        if not part.isascii():
            count += 2 * len(re.findall(_RARE, part))
    return math.ceil(count * 1.1)


def counts_are_estimates(model: str | None = None) -> bool:
    """Whether `count_tokens` has to estimate, because the vocabulary is not on disk."""
    return _encoding(model) is None


def _count_message(message: BaseMessage, model: str | None) -> int:
    content = message.content
    blocks = content if isinstance(content, list) else [content or ""]
    texts = [message.additional_kwargs.get(REASONING) or ""]
    texts += [to_json([call.get("name"), call.get("args")]) for call in all_calls(message)]
    count = _MESSAGE_TOKENS * len(texts)
    for block in blocks:
        if isinstance(block, dict) and block.get("type") in ("image_url", "input_audio", "file"):
            count += _BLOCK_TOKENS
        else:
            texts.append(block if isinstance(block, str) else to_json(block))
    return count + sum(count_tokens(text, model) for text in texts if text)


def _slices(text: str) -> Iterator[str]:
    """Short parts, cut before a space where there is one, so that the count is unchanged."""
    start = 0
    while len(text) - start > _SLICE:
        space = text.rfind(" ", start + _SLICE // 2, start + _SLICE)
        end = space if space > 0 and text[space - 1].isalnum() else start + _SLICE
        yield text[start:end]
        start = end
    yield text[start:]


def _encoding(model: str | None) -> Any:
    older = re.match(r"gpt-(3\.?5|4(-|$))|text-embedding-(3|ada)", model or "")
    name = "cl100k_base" if older else "o200k_base"
    path = vocabulary.path_of(name)
    try:
        return _load(name, path, os.stat(path).st_mtime_ns)
    except OSError:
        return None


@cache
def _load(name: str, path: str, modified: int) -> Any:
    """`path` and `modified` are the cache's key, so that a file installed later is noticed."""
    if not vocabulary.is_installed(name):
        return None
    try:
        import tiktoken
    except ImportError:
        return None
    return tiktoken.get_encoding(name)
