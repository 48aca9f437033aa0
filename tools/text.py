"""Read text as people save it: any common encoding, any line ending, up to a stated size."""

import codecs
import logging
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from .errors import InputError

MAX_TEXT_BYTES = 10_000_000

_UNICODE = ("utf_8", "utf_32", "utf_16")
# GB2312 is the everyday part of GB18030. The rest fits almost any bytes, so it loses a tie.
_LEGACY = ("gb2312", "cp1252", "gb18030", "cp932", "big5", "cp949", "cp1251", "cp1250")
_USUAL_ENCODINGS = (*_UNICODE, *_LEGACY, "utf_16_le", "utf_16_be")
# In a short file the library's measure of mess is noisy, so a rarer encoding must win clearly.
_HANDICAP = {"cp932": 0.05, "big5": 0.05, "cp949": 0.1, "cp1251": 0.1, "cp1250": 0.1}
# Only among ASCII: "無色" in Big5 starts with the bytes of "µL".
_UNIT_SIGN = re.compile(r"°[CF]|℃|m[²³]|[ -~\s](?:[µμ][LlgmMs]|± ?\d|€)[ -~\s]")
_NOT_LATIN = re.compile(rb"[\x80-\xff]{3}")  # accents seldom come three in a row
_LONE_PHONETIC_SIGN = re.compile(r"[\u0250-\u02ff](?<!\w.)(?!\w)")  # "水" in GBK is "ˮ" in UTF-8
_EVIDENCE_BYTES = 100_000
_MAX_EXPECTED = 1_000

_encodings: ContextVar[tuple[str, ...]] = ContextVar("encodings", default=_USUAL_ENCODINGS)


class Decoded(NamedTuple):
    text: str  # with "\n" line endings
    note: str  # names the encoding if it had to be assumed, and is empty otherwise


def read_text(
    path: str | os.PathLike[str], max_bytes: int = MAX_TEXT_BYTES, expected: Iterable[str] = ()
) -> str:
    """The file's text. Every failure is an InputError that names it."""
    text, note = decode(read_bytes(path, max_bytes), str(path), expected)
    if note:
        logging.getLogger("steploop").warning(note)
    return text


def decode_text(data: bytes, name: str = "the text", expected: Iterable[str] = ()) -> str:
    """The text alone, where nobody could act on a note about its encoding."""
    return decode(data, name, expected).text


def read_bytes(path: str | os.PathLike[str], max_bytes: int) -> bytes:
    try:
        with Path(path).open("rb") as file:
            data = file.read(max_bytes + 1)
    except FileNotFoundError:
        raise InputError(f"{path}: there is no such file. Check the path.") from None
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{path}: cannot be read ({reason}). Give a readable file.") from None
    if len(data) > max_bytes:
        raise InputError(f"{path}: is over the limit of {max_bytes:,} bytes. Split or trim it.")
    return data


@contextmanager
def legacy_encoding(encoding: str | None) -> Iterator[None]:
    """Within this block, a file that is not Unicode is in `encoding`. None changes nothing."""
    token = _encodings.set((*_UNICODE, _checked(encoding)) if encoding else _encodings.get())
    try:
        yield
    finally:
        _encodings.reset(token)


def decode(
    data: bytes, name: str, expected: Iterable[str] = (), encoding: str | None = None
) -> Decoded:
    """Turn bytes into text. With no `encoding`, the `expected` words help to tell which it is."""
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{name}: is an Office or zip file. Save it as CSV or plain text.")
    is_assumed = encoding is None and _encodings.get() is _USUAL_ENCODINGS
    encoding = _checked(encoding or _likeliest_encoding(data, expected))
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        raise InputError(
            f"{name}: is not valid {encoding} at byte {error.start}, and may be binary. "
            "Give the right --encoding, or save the file as UTF-8 text."
        ) from None
    if "\x00" in text:
        raise InputError(f"{name}: holds binary data, not text. Save it as UTF-8 text.")
    note = ""
    if is_assumed and (not encoding.startswith("utf") or _LONE_PHONETIC_SIGN.search(text)):
        note = (
            f"{name}: was read as {encoding}, but its bytes may fit other encodings too. "
            "If a word looks wrong, give --encoding, or save the file as UTF-8."
        )
    text = text.lstrip("\ufeff").removesuffix("\x1a")  # old instruments end a file with Ctrl-Z
    return Decoded(text.replace("\r\n", "\n").replace("\r", "\n"), note)


def _likeliest_encoding(data: bytes, expected: Iterable[str]) -> str:
    """Rank charset-normalizer's readings: by the expected words, then UTF-8, then unit signs."""
    if data.isascii() and b"\0" not in data:  # most files, which then need no slow import
        return "utf_8"
    from charset_normalizer import CharsetMatch, from_bytes

    words = ["\n", *expected][:_MAX_EXPECTED]
    sample = data
    if b"\0" not in data and _NOT_LATIN.search(data):
        # A table is mostly ASCII, which would drown the few words that tell the script.
        sample = b" ".join(word for word in re.split(rb"[\s,;]", data) if not word.isascii())

    def rank(match: CharsetMatch) -> tuple[float, ...]:
        text = data[:_EVIDENCE_BYTES].decode(match.encoding, "ignore")
        found = sum(word in text for word in words) - text.count("\0")
        is_unicode = match.encoding == "utf_8" or match.bom
        mess = match.chaos + _HANDICAP.get(match.encoding, 0)
        return found, is_unicode, bool(_UNIT_SIGN.search(text)), -mess

    # One at a time: offered several, it would stop at the first that is valid UTF-8.
    matches = (from_bytes(sample, cp_isolation=[each], threshold=100) for each in _encodings.get())
    best = max(chain.from_iterable(matches), key=rank, default=None)
    return best.encoding.replace("gb2312", "gb18030") if best else "utf_8"


def _checked(encoding: str) -> str:
    """Python's own name for the encoding."""
    try:
        b" ".decode(encoding, "ignore")  # also refuses a codec that makes no text, such as hex
    except (LookupError, ValueError):
        raise InputError(
            f"{encoding!r} is not an encoding. Give one such as utf-8, cp1252, gbk or shift_jis."
        ) from None
    return codecs.lookup(encoding).name
