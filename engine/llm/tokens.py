"""Tokens: the usage that a server reports, and counting them here.

tiktoken downloads a missing or damaged vocabulary with no time-out, so it is only called once the
file has been checked. Without the file, which `steploop vocabulary` installs, counts are estimates.
"""

import math
import os
import re
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from typing import Any

from ..messages import BaseMessage, all_calls, openai_block, to_messages
from .values import MEDIA_BLOCKS, REASONING, Json, as_dict, to_json

Usage = dict[str, Any]  # LangChain's keys, plus `estimated` and `requests`
VOCABULARY_URL = "https://openaipublic.blob.core.windows.net/encodings/{}.tiktoken"
VOCABULARIES = {  # by SHA-256
    "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d": "o200k_base",
    "223921b76ee99bde995b7ff738513eef100fb51d18c93597a113bcffe865b2a7": "cl100k_base",
}
_MESSAGE_TOKENS = 4  # the role and the marks around a message
_BLOCK_TOKENS = 1000  # an allowance for an image or a file
LONGEST_TOKEN = 20  # characters; longer tokens exist, but only in runs of one character
_SLICE_SIZE = 2000  # characters; tiktoken is quadratic, or panics, on a long run of one kind
# Each match is guessed to be one token: part of a word, a few digits, or some space or marks.
_LIKELY_TOKEN = (
    r"[A-Z]?[aeiouy]?(?:[b-df-hj-np-tv-xz]{1,2}[aeiouy]{1,2}){1,2}[b-df-hj-np-tv-xz]{0,2}"
    r"|[A-Za-z][a-z]?|[0-9]{1,3}|[!-/:-@\[-`{-~]{1,2}|[\u0400-\u045f]{1,2}"
    r"| (?=[0-9])| {2,16}|\n{1,4}|[^ ]"
)
# Rare letters and long runs of consonants are the marks of text that is not made of words.
_UNLIKE_WORDS = r"[jqxz]|(?<![aeiouy])[b-df-hj-np-tv-xz](?=[b-df-hj-np-tv-xz]{3})"
# The alphabets and punctuation that vocabularies cover well.
_WELL_KNOWN = r"[\x00-\xff\u0370-\u06ff\u0900-\u0e7f\u1e00-\u206f\u3000-\u30ff\uff00-\uff5f]+"
_SMALLEST_WINDOW, _LARGEST_DEFAULT_WINDOW = 2048, 32768
# How much higher our count may be than another tokenizer's: for English and code, and otherwise.
_LATIN_MARGIN, _OTHER_MARGIN = 1.15, 1.5
_LETTERS = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"


def make_usage(
    sent: int = 0, received: int = 0, *, estimated: bool = False, requests: int = 1
) -> Usage:
    return {
        "input_tokens": sent,
        "output_tokens": received,
        "total_tokens": sent + received,
        "input_token_details": {"cache_read": 0, "cache_creation": 0},
        "output_token_details": {"reasoning": 0},
        "estimated": estimated,
        "requests": requests,
    }


def read_usage(raw: Json) -> Usage | None:
    """What the server reported, or None. Zero prompt tokens is a placeholder, not a report."""
    parts = ("prompt", "completion", "input", "output")  # the last two are the Responses API's
    details = [as_dict(raw.get(f"{part}_tokens_details")) for part in parts]

    def first(*names: str) -> int:
        counts = (fields.get(name) for name in names for fields in (*details, raw))
        return next((int(n) for n in counts if isinstance(n, int | float) and 0 < n < 2**53), 0)

    if not (sent := first("prompt_tokens", "input_tokens")):
        return None
    # Some servers count the reasoning only in the total.
    received = max(first("completion_tokens", "output_tokens"), first("total_tokens") - sent)
    usage = make_usage(sent, received)
    usage["input_token_details"] = {
        "cache_read": first("cached_tokens", "prompt_cache_hit_tokens", "cache_read_input_tokens"),
        "cache_creation": first("cache_write_tokens", "cache_creation_input_tokens"),
    }
    usage["output_token_details"]["reasoning"] = first("reasoning_tokens")
    return usage


def add_usage(left: Usage, right: Usage) -> Usage:
    total = {**left, **right}
    for key in left.keys() & right.keys():
        if isinstance(left[key], dict):
            total[key] = add_usage(left[key], right[key])
        elif isinstance(left[key], bool):
            total[key] = left[key] or right[key]
        else:
            total[key] = left[key] + right[key]
    return total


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
    count = 0.0
    for part in _slices(text):
        count += len(re.findall(_LIKELY_TOKEN, part)) + len(re.findall(_UNLIKE_WORDS, part))
        count += sum(map(_extra_tokens, re.sub(_WELL_KNOWN, "", part)))
    return math.ceil(count * 1.1)


def clip_tokens(text: str, limit: int, count: Callable[[str], int] = count_tokens) -> str:
    """The start of `text`, in at most `limit` tokens.

    Pass `count=estimate_tokens` where the result must be the same on every machine.
    """
    text = text[: LONGEST_TOKEN * max(limit, 0)]  # so that a huge text is never counted
    while text and (size := count(text)) > limit:
        text = text[: len(text) * limit // size]
    return text


def counts_are_estimates(model: str | None = None) -> bool:
    """Whether `count_tokens` has to estimate, because the vocabulary is not on disk."""
    return _encoding(model) is None


def sign_of_cut(messages: list[BaseMessage], model: str, tokens_read: int) -> str | None:
    """What to report if the server read so few tokens that it seems to have cut the prompt.

    Tokenizers differ, so a low count alone proves little. But a server that cuts a prompt cuts it
    to its window, which by default is a power of two. So the sign is a count within such a window
    for a prompt that is clearly over it, or else a count of under half.
    """
    # Only the text is counted, since servers may drop earlier reasoning on purpose.
    text = "\n".join(message.text for message in messages)
    data = text.encode(errors="replace")
    size, window = len(data), _window_for(tokens_read)
    if window // 2 < tokens_read and window <= _LARGEST_DEFAULT_WINDOW:
        suspicious = window * (_LATIN_MARGIN if size < 1.2 * len(text) else _OTHER_MARGIN)
    else:
        suspicious = max(_SMALLEST_WINDOW, 2 * tokens_read)
    if size < 2 * suspicious or _generous_count(data) < suspicious:  # counting is slow
        return None
    sent: float = count_tokens(text, model)
    if counts_are_estimates(model):  # they err high, on long words most of all
        sent = min(sent / 1.25, size / 4)
    if sent <= suspicious:
        return None
    return f"The endpoint read at most {window:,} tokens, so it has probably dropped messages"


def was_surely_cut(messages: list[BaseMessage], usage: Usage) -> bool:
    """Whether the server filled a usual window from a prompt with clearly more words than that.

    No tokenizer explains this, since a word takes at least a token. Cached tokens are allowed
    for, because some gateways leave them out of their count.
    """
    read = usage["input_tokens"]
    if not 0.75 * _window_for(read) <= read <= _LARGEST_DEFAULT_WINDOW:
        return False
    most = _window_for(read) * _LATIN_MARGIN + sum(usage["input_token_details"].values())
    return sum(len(message.text.split()) for message in messages) > most


def _window_for(tokens: int) -> int:
    """The smallest usual context window that holds so many tokens."""
    return max(_SMALLEST_WINDOW, 1 << (tokens - 1).bit_length())


def _generous_count(data: bytes) -> float:
    """A quick guess at the tokens, on the high side: one for a short word, or any other byte."""
    not_letters = data.translate(None, _LETTERS)
    letters, spaces = len(data) - len(not_letters), not_letters.count(b" ")
    return max(spaces, letters / 3.5) + len(not_letters) - spaces


def _count_message(message: BaseMessage, model: str | None) -> int:
    content = message.content
    blocks = content if isinstance(content, list) else [content or ""]
    texts = [message.additional_kwargs.get(REASONING) or ""]
    texts += [to_json([call.get("name"), call.get("args")]) for call in all_calls(message)]
    count = _MESSAGE_TOKENS * len(texts)
    for block in blocks:
        if as_dict(openai_block(block)).get("type") in MEDIA_BLOCKS:
            count += _BLOCK_TOKENS
        else:
            texts.append(block if isinstance(block, str) else to_json(block))
    return count + sum(count_tokens(text, model) for text in texts if text)


@lru_cache(maxsize=2**14)
def _extra_tokens(character: str) -> float:
    """A rare character's tokens beyond one: it takes one a byte, unless it is everyday CJK."""
    for charset, end in (("gb2312", b"\xd8"), ("euc_kr", b"\xc9")):  # they list those first
        if b"\xb0" <= character.encode(charset, "ignore") < end:
            return 0.35
    return len(character.encode(errors="replace")) - 1


def _slices(text: str) -> Iterator[str]:
    """Short parts, cut before a space where there is one, so that the count is unchanged."""
    start = 0
    while len(text) - start > _SLICE_SIZE:
        space = text.rfind(" ", start + _SLICE_SIZE // 2, start + _SLICE_SIZE)
        end = space if space > 0 and text[space - 1].isalnum() else start + _SLICE_SIZE
        yield text[start:end]
        start = end
    yield text[start:]


def vocabulary_path(name: str) -> str:
    """Where tiktoken looks for a vocabulary, or "" if its cache is switched off."""
    import hashlib
    import tempfile

    folder = os.environ.get("TIKTOKEN_CACHE_DIR", os.environ.get("DATA_GYM_CACHE_DIR"))
    if folder is None:
        folder = os.path.join(tempfile.gettempdir(), "data-gym-cache")
    file = hashlib.sha1(VOCABULARY_URL.format(name).encode(), usedforsecurity=False).hexdigest()
    return folder and os.path.join(folder, file)


def has_vocabulary(name: str) -> bool:
    import hashlib

    try:
        with open(vocabulary_path(name), "rb") as file:
            return VOCABULARIES.get(hashlib.file_digest(file, "sha256").hexdigest()) == name
    except OSError:
        return False


def _encoding(model: str | None) -> Any:
    older = re.match(r"gpt-(3\.?5|4(-|$))|text-embedding-(3|ada)", model or "")
    name = "cl100k_base" if older else "o200k_base"
    try:
        path = vocabulary_path(name)
        return _load(name, path, os.stat(path).st_mtime_ns)
    except (OSError, ImportError):  # nothing can be imported while Python shuts down
        return None


@cache
def _load(name: str, path: str, modified: int) -> Any:
    """`path` and `modified` are the cache's key, so that a file installed later is noticed."""
    if not has_vocabulary(name):
        return None
    import tiktoken

    return tiktoken.get_encoding(name)
