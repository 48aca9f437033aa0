"""Read text as people save it: any common encoding, any line ending, up to a stated size."""

import codecs
import os
import re
from collections.abc import Iterable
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
_FOREIGN_RUN = re.compile(r"([A-Za-z]?)([^\x00-\x7f]+)(?=([A-Za-z]?))")
_STRAY_LETTER = re.compile(r"[\u01a0-\u037f](?<!\w.)")  # phonetic signs, which start no word
_ACCENTS = re.compile("[çéñðþ][ß-ÿ]|[ß-ÿ][çéñðþß]|[äöå]{2}", re.IGNORECASE)  # that come in pairs
_SIGNS = re.compile("[a-z][²³][·°][A-Za-z]|.?[·±][°µ][A-Za-z]")
_EVIDENCE_CHARS = 100_000
_MAX_EXPECTED = 1_000


def read_text(
    path: str | os.PathLike[str], max_bytes: int = MAX_TEXT_BYTES, expected: Iterable[str] = ()
) -> str:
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
    return decode_text(data, str(path), expected)


def decode_text(data: bytes, name: str = "the text", expected: Iterable[str] = ()) -> str:
    """Decode UTF-8, UTF-16, UTF-32, GBK or Windows-1252, and end every line with "\\n".

    Where the bytes could be either of two, the one that shows more `expected` words wins.
    """
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{name}: is an Office or zip file. Save it as CSV or plain text.")
    encoding = _marked_encoding(data) or _unmarked_utf16(data)
    try:
        text = data.decode(encoding) if encoding else _decode_bytewise(data, expected)
    except UnicodeDecodeError as error:
        raise InputError(
            f"{name}: byte {error.start} is not valid {error.encoding}. Save the file as UTF-8."
        ) from None
    if "\x00" in text:
        raise InputError(f"{name}: holds binary data, not text. Save it as UTF-8 text.")
    text = text.lstrip("\ufeff").removesuffix("\x1a")  # old instruments end a file with Ctrl-Z
    return text.replace("\r\n", "\n").replace("\r", "\n")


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


def _decode_bytewise(data: bytes, expected: Iterable[str]) -> str:
    """The same bytes may be valid in several encodings: "水" in GBK is "ˮ" in UTF-8."""
    if data.isascii():
        return data.decode("ascii")
    utf8, chinese, western = (_try_decoding(data, name) for name in ("utf-8", "gb18030", "cp1252"))
    if utf8 and not (_STRAY_LETTER.search(utf8) and _try_decoding(data, "gb2312")):
        readings = [utf8, chinese]
    elif chinese and _looks_chinese(chinese[:_EVIDENCE_CHARS]):
        readings = [chinese, utf8 or western]
    else:
        readings = [utf8 or western, chinese]
    valid = [text for text in readings if text] or [data.decode("utf-8")]
    words = [word for word in expected if not word.isascii()][:_MAX_EXPECTED]
    return max(valid, key=lambda text: sum(word in text[:_EVIDENCE_CHARS] for word in words))


def _try_decoding(data: bytes, encoding: str) -> str:
    try:
        return data.decode(encoding)
    except UnicodeDecodeError:
        return ""


def _looks_chinese(text: str) -> bool:
    """Whether text decoded as GBK was meant to be: "°C" in Windows-1252 is valid GBK too.

    Everyday Chinese lies in GB2312, where both bytes of a character are above ASCII. An accent
    or a sign followed by a plain letter falls outside it.
    """
    votes = 0
    for before, run, after in _FOREIGN_RUN.findall(text):
        if len(run) == 1 and _reads_as_western(before, run, after):
            votes -= 1
        else:
            votes += len(run.encode("gb2312", "ignore")) // 2
            votes -= sum(character.encode("gb18030")[-1] < 0x80 for character in run)
    return votes > 0


def _reads_as_western(before: str, character: str, after: str) -> bool:
    """Two accents or signs in a word ("Größe", "m²·K") also make one Chinese character."""
    pair = character.encode("gb18030").decode("cp1252", "replace")
    word = before + pair + after
    in_one_case = (pair + after).islower() or word.isupper()
    accented = word != pair and in_one_case and _ACCENTS.fullmatch(pair)
    return bool(accented or _SIGNS.fullmatch(word))
