"""Read text as people save it: any common encoding, any line ending, up to a stated size."""

import codecs
import os
import re
from pathlib import Path

from .errors import InputError

MAX_TEXT_BYTES = 10_000_000

# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_MARKS = (
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_FOREIGN_RUN = re.compile(r"[^\x00-\x7f]+")
_EVIDENCE_CHARS = 100_000


def read_text(path: str | os.PathLike[str], max_bytes: int = MAX_TEXT_BYTES) -> str:
    """The file's text, with "\\n" line endings. Every failure is an InputError that names it."""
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
    return decode_text(data, str(path))


def decode_text(data: bytes, name: str = "the text") -> str:
    """Decode UTF-8, UTF-16, UTF-32, GBK or Windows-1252, and end every line with "\\n"."""
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{name}: is an Office or zip file. Save it as CSV or plain text.")
    encoding = _marked_encoding(data) or _unmarked_utf16(data)
    try:
        text = data.decode(encoding) if encoding else _decode_bytewise(data)
    except UnicodeDecodeError as error:
        raise InputError(
            f"{name}: byte {error.start} is not valid {error.encoding}. Save the file as UTF-8."
        ) from None
    if "\x00" in text:
        raise InputError(f"{name}: holds binary data, not text. Save it as UTF-8 text.")
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _marked_encoding(data: bytes) -> str | None:
    return next((encoding for mark, encoding in _MARKS if data.startswith(mark)), None)


def _unmarked_utf16(data: bytes) -> str | None:
    """UTF-16 with no mark shows by its zero bytes, which gather on one side of each pair."""
    even, odd = data[0:4096:2].count(0), data[1:4096:2].count(0)
    if len(data) % 2 or max(even, odd) < min(len(data), 4096) / 20:
        return None
    if odd > 2 * even:
        return "utf-16-le"
    return "utf-16-be" if even > 2 * odd else None


def _decode_bytewise(data: bytes) -> str:
    if (text := _try_decoding(data, "utf-8")) is not None:
        return text
    chinese = _try_decoding(data, "gb18030")  # a superset of GBK
    western = _try_decoding(data, "cp1252")
    if chinese and western:
        return chinese if _looks_chinese(chinese[:_EVIDENCE_CHARS]) else western
    return chinese or western or data.decode("utf-8")


def _try_decoding(data: bytes, encoding: str) -> str | None:
    try:
        return data.decode(encoding)
    except UnicodeDecodeError:
        return None


def _looks_chinese(text: str) -> bool:
    """Whether text decoded as GBK was meant to be: "°C" in Windows-1252 is valid GBK too.

    Everyday Chinese lies in GB2312, where both bytes of a character are above ASCII. An accent
    or a sign followed by a plain letter falls outside it.
    """
    votes = 0
    for match in _FOREIGN_RUN.finditer(text):
        run = match[0]
        common = len(run.encode("gb2312", "ignore")) // 2
        beside = (
            text[max(match.start() - 1, 0) : match.start()] + text[match.end() : match.end() + 1]
        )
        if len(run) == 1 and _reads_as_western(run, beside):
            common = 0
        votes += 2 * common - len(run)
    return votes > 0


def _reads_as_western(character: str, beside: str) -> bool:
    """Two accents or signs beside a letter ("Größe", "m²·K") also make one Chinese character."""
    pair = character.encode("gb18030").decode("cp1252", "replace")
    accents = pair.isalpha() and (pair.islower() or pair.isupper())
    signs = all(sign in "°µ²³·" for sign in pair)
    return (accents or signs) and any(letter.isalpha() for letter in beside)
