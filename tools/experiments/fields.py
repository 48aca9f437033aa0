"""Read a TOML document and its keys, with errors that name the file, the key and the fix."""

import difflib
import math
import os
import re
import reprlib
import tomllib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...engine.plain import is_plain_number
from ..errors import InputError
from ..text import read_text

MAX_SPEC_BYTES = 1_000_000
MAX_KEY_PARTS = 16  # tomllib's time and memory grow with the square of the parts in a.b.c

_KEY_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
_LONG_DOTTED_KEY = re.compile(rf"(?:\.[ \t]*+{_KEY_PART}[ \t]*+){{{MAX_KEY_PARTS}}}")
_MAY_HOLD_A_SECRET = re.compile(r"env|header|url|key|token|secret|passw|auth|://", re.IGNORECASE)
_BARE_KEY = re.compile(r"^([ \t]*)([\w-]+)(?=[ \t]*=)", re.MULTILINE)
# What a line that does not parse may contain, and the advice for it. The first match counts.
_SYNTAX_FIXES = (
    (r"[“”‘’＝，：［］｛｝\xa0\u3000]", "Retype its quotes, spaces and punctuation in ASCII"),
    (r"^```", "Remove the lines of backticks"),
    (r"\\", "Write paths with / in place of \\"),
    (r"\b(True|False)\b", "Write true and false in lower case"),
    (r"^[^=\"']*\S +[^=\s][^=]*=", 'Put quotes around a name with spaces: "flow rate" = ...'),
    (r"", 'Write each key once, as key = value, with text in "quotes" and brackets closed'),
)


def read_toml(path: str | os.PathLike[str]) -> dict[str, Any]:
    text = read_text(path, MAX_SPEC_BYTES)
    if long_key := _LONG_DOTTED_KEY.search(text):
        number = text.count("\n", 0, long_key.start()) + 1
        raise InputError(
            f"{path}: line {number} has more than {MAX_KEY_PARTS} names joined by dots. "
            "No key of a spec is that deep: shorten it."
        )
    try:
        try:
            return tomllib.loads(text)
        except tomllib.TOMLDecodeError:  # TOML wants quotes around a name such as 温度
            return tomllib.loads(_BARE_KEY.sub(r'\1"\2"', text))
    except (ValueError, RecursionError) as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1].strip()[:200] if place else ""
        fix = next(fix for sign, fix in _SYNTAX_FIXES if re.search(sign, line))
        shown = f"\n  {line}\n" if line and not _MAY_HOLD_A_SECRET.search(line) else " "
        raise InputError(f"{path}: is not valid TOML: {error}.{shown}{fix}.") from None


def suggestion(word: object, choices: Iterable[str], otherwise: str) -> str:
    """Ask "Did you mean …?" if one of the choices is close to the word."""
    by_case = {choice.casefold(): choice for choice in choices}
    close = difflib.get_close_matches(str(word)[:100].casefold(), by_case, n=1)
    return f"Did you mean {by_case[close[0]]!r}?" if close else otherwise


@dataclass(frozen=True)
class Section:
    """One table of a spec. A key that is absent, or None in a dict, reads as empty."""

    data: Mapping[str, Any]
    source: str
    folder: Path
    prefix: str = ""

    def error(self, key: object, problem: str) -> InputError:
        return InputError(f"{self.source}: {self.prefix}{key}: {problem}")

    def wrong(self, key: str, wanted: str) -> InputError:
        """An error that shows what the key holds, and what to write instead."""
        return self.error(key, f"it is {reprlib.repr(self.data[key])}. Write {wanted}.")

    def allow_only(self, keys: Collection[str], homes: Mapping[str, str] | None = None) -> None:
        """Refuse any other key. `homes` says where each key of the other tables belongs."""
        for key in self.data:
            if key not in keys:
                fix = suggestion(key, keys, f"The keys here are {', '.join(keys)}.")
                fix = f"Move it {homes[key]}." if homes and key in homes else fix
                raise self.error(key, f"unknown key. {fix}")

    def section(self, key: str) -> "Section":
        value = self.data.get(key)
        if not isinstance(value, Mapping | None):
            raise self.wrong(key, f"a table: a line [{key}], with its keys below")
        return Section(value or {}, self.source, self.folder, f"{self.prefix}{key}.")

    def sections(self, key: str, example: str) -> list["Section"]:
        """A list of tables. One table alone is taken as a list of one."""
        value = self.data.get(key)
        tables = [] if value is None else [value] if isinstance(value, Mapping) else value
        if not isinstance(tables, list | tuple) or not all(isinstance(t, Mapping) for t in tables):
            raise self.error(key, f"it is not a list of tables. Write {example}.")
        return [
            Section(table, self.source, self.folder, f"{self.prefix}{key}[{number}].")
            for number, table in enumerate(tables, 1)
        ]

    def flag(self, key: str) -> bool:
        if not isinstance(self.data.get(key), bool | None):
            raise self.wrong(key, "true or false, without quotes")
        return bool(self.data.get(key))

    def choice(self, key: str, choices: Collection[str]) -> str | None:
        value = self.data.get(key)
        if value is not None and not (isinstance(value, str) and value in choices):
            raise self.wrong(key, " or ".join(f'"{choice}"' for choice in choices))
        return value

    def secrets(self, key: str) -> dict[str, str]:
        """A table of variables or headers. Its values may be secrets, so no error shows one."""
        table = self.data.get(key)
        if not isinstance(table, Mapping | None):
            raise self.error(key, f'it is not a table. Write {key} = {{ NAME = "value" }}.')
        for name, value in (table or {}).items():
            if not isinstance(name, str) or not re.fullmatch(r"[\w.-]+", name):
                raise self.error(key, "a name has more than letters, digits, _ and -. Correct it.")
            if isinstance(value, bool) or not isinstance(value, str | int | float | os.PathLike):
                raise self.error(f"{key}.{name}", "it is not text. Put it in quotes.")
            if "\0" in str(value):
                raise self.error(f"{key}.{name}", "it has a NUL character. Remove it.")
        return {name: str(value) for name, value in (table or {}).items()}

    def text(self, key: str) -> str:
        value = self.data.get(key)
        if not isinstance(value, str | os.PathLike | None):
            raise self.wrong(key, "text in quotes")
        return os.fspath(value or "").strip()

    def texts(self, key: str) -> tuple[str, ...]:
        value = self.data.get(key)
        if value is None:
            return ()
        if not isinstance(value, list | tuple) or not all(isinstance(v, str) for v in value):
            raise self.wrong(key, 'a list of texts, such as ["a", "b"]')
        return tuple(value)

    def number(self, key: str, least: float = -math.inf, whole: bool = False) -> Any:
        value = self.data.get(key)
        if value is None:
            return None
        wanted = "a whole number" if whole else "a number"
        if not is_plain_number(value):
            raise self.wrong(key, f"{wanted}, without quotes")
        if not abs(value) < 1e300 or value < least or (whole and value % 1):
            raise self.wrong(key, wanted + (f" of {least:g} or more" if least > -math.inf else ""))
        return int(value) if whole else value

    def locate(self, key: str, text: str) -> Path:
        """A path from the spec's folder, which may have been written on Windows."""
        if re.search(r"[\x00-\x1f]", text):
            raise self.error(key, f"{text!r} has a control character. Write / in place of \\.")
        return self.folder / os.path.expanduser(text.replace("\\", "/"))

    def existing(self, key: str, text: str) -> Path:
        """As `locate`, for a file or folder that must be there."""
        path = self.locate(key, text)
        if not os.path.exists(path):
            beside = os.listdir(path.parent) if os.access(f"{path.parent}/", os.R_OK) else []
            fix = suggestion(path.name, beside, "Paths start from the spec's folder.")
            raise self.error(key, f"{path} does not exist. {fix}")
        return path
