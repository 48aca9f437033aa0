"""Read text as people save it: any common encoding, any line ending, up to a stated size."""

import codecs
import io
import logging
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from .errors import InputError

MAX_TEXT_BYTES = 10_000_000

_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_USUAL = ("cp1252", "gb18030", "cp932", "cp1251", "cp1250")
_NEED_MORE_TEXT = ("big5hkscs", "cp949")  # these would claim a mere "°C" and "µL"
_SCANT_BYTES = 4  # no more distinct non-ASCII bytes than this is little to go by
_WORD = re.compile(r"[^\s!-@\[\]{}]+")  # it ends at a digit or a punctuation mark
_WESTERN = re.compile("[ -~À-ÿ±–—‘’“”]+")
_FIX = "Give the right --encoding, or save the file as UTF-8 text."

_legacy_encoding: ContextVar[str | None] = ContextVar("legacy_encoding", default=None)


class Decoded(NamedTuple):
    """A file's text, with "\\n" line endings."""

    text: str
    guessed: str = ""  # the encoding, unless the user gave it or the text is ASCII


def read_text(
    path: str | os.PathLike[str],
    max_bytes: int = MAX_TEXT_BYTES,
    confirms: Callable[[str], bool] | None = None,
) -> str:
    """The file's text. Every failure is an InputError that names it.

    Give `confirms` for a file whose every word matters. A guess from little text then stands only
    if each word outside a comment has nothing but Western letters, or `confirms` knows it.
    """
    data = read_bytes(path, max_bytes)
    text, guessed = decode(data, str(path))
    if guessed in ("", *_UNICODE):
        return text
    if confirms and _is_scant(data):
        for word in _WORD.findall(re.sub("#.*", "", text)):
            if not (_WESTERN.fullmatch(word) or confirms(word)):
                problem = f"too little shows its encoding. As {guessed}, it has {word[:40]!r}"
                raise InputError(f"{path}: {problem}. {_FIX}")
    logging.getLogger("steploop").warning(encoding_note(str(path), guessed))
    return text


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
    token = _legacy_encoding.set(_checked(encoding) if encoding else _legacy_encoding.get())
    try:
        yield
    finally:
        _legacy_encoding.reset(token)


def decode(data: bytes, name: str, encoding: str | None = None) -> Decoded:
    """Turn bytes into text. `name` is what to call them in a refusal."""
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{name}: is an Office or zip file. Save it as CSV or plain text.")
    guessed = "" if encoding else _detect(data)
    if not encoding and guessed not in _UNICODE:
        encoding = _legacy_encoding.get()
    if not (codec := encoding or guessed):
        raise InputError(f"{name}: holds binary data, not text. {_FIX}")
    try:
        text = data.decode(_checked(codec))
    except UnicodeDecodeError as error:
        problem = f"is not valid {codec} at byte {error.start}, and may be binary"
        raise InputError(f"{name}: {problem}. {_FIX}") from None
    if "\x00" in text:
        line = text.count("\n", 0, text.index("\x00")) + 1
        raise InputError(f"{name}: has a NUL character in line {line}, and may be binary. {_FIX}")
    text = text.lstrip("\ufeff").removesuffix("\x1a").replace("\r\n", "\n").replace("\r", "\n")
    return Decoded(text, "" if encoding or text.isascii() else guessed)


def encoding_note(name: str, guessed: str) -> str:
    return (
        f"{name}: was read as {guessed}, but its bytes may fit other encodings too. "
        "To be sure of its words, give --encoding."
    )


def _detect(data: bytes) -> str:
    """The likeliest of the usual encodings, or "" for bytes that are no text."""
    if b"\x00" not in data:  # which UTF-16 has
        with suppress(UnicodeDecodeError):
            data.decode("utf-8")
            return "utf-8"
        # Digits and English words would drown out the few words that tell.
        lines = islice((line for line in io.BytesIO(data) if not line.isascii()), 1000)
        words = (word[0] for line in lines for word in re.finditer(rb'[^\s,;"/]+', line))
        data = b",".join(dict.fromkeys(word for word in words if not word.isascii()))
    import chardet  # slow to load

    encodings = _UNICODE + _USUAL + (() if _is_scant(data) else _NEED_MORE_TEXT)
    return chardet.detect(data, include_encodings=encodings, compat_names=False)["encoding"] or ""


def _is_scant(data: bytes) -> bool:
    return sum(byte > 127 for byte in set(data)) <= _SCANT_BYTES


def _checked(encoding: str) -> str:
    """Python's own name for the encoding."""
    try:
        b" ".decode(encoding, "ignore")  # also refuses a codec that makes no text, such as hex
    except (LookupError, ValueError):
        raise InputError(
            f"{encoding!r} is not an encoding. Give one such as utf-8, cp1252, gbk or shift_jis."
        ) from None
    return codecs.lookup(encoding).name
