"""Pick out the names and values in a printed line, to be kept as a trial's observations."""

import ast
import json
import re
from collections.abc import Iterator
from typing import Any

from .measurement import NUMBER, read_measurement

BARE_NUMBER = re.compile(rf"({NUMBER}) ?%?", re.IGNORECASE)

_PAIR = re.compile(r"(\d*[^\W\d][^:=]{0,79}?)\s*[:=]\s*(\S.*)")
_NEXT_NAME = r"(?=[^\W\d][\w ./'-]{0,79}[:=])"
_END_OF_PAIR = re.compile(  # punctuation, or the space after a one-word value
    rf"(?:[,;|\t]| - ) ?{_NEXT_NAME}|(?P<value>=[^\s=,;|]+|[:=] ?[+.\d-][^\s:=,;|]*) {_NEXT_NAME}"
)
_STAMP = r"\d[\d:.,/TZ-]{7,40}+|\[(?:INFO|[^][\d]{0,20}\d[^][]{0,60})\]"  # but not "[baseline]"
_LOG_PREFIX = re.compile(rf"(?:(?:{_STAMP}|INFO(?::[\w.]+:|\b))[ :|-]*+){{1,6}}(?=[^\W\d])")
_PROGRESS_BAR = re.compile(r".*\d%\|.*\[[\d:]+<[^,\]]*,[^,\]]*,? ?(?P<fields>.*)\]")  # tqdm's


def parse_object(text: str) -> dict[str, Any] | None:
    """The JSON object or Python dict in the text, as in `RESULT {"loss": 0.1} done`."""
    text = text[text.index("{") : text.rfind("}") + 1]
    if not text:
        return None
    try:
        if text.startswith("{'"):  # from print(some_dict), where NaN is a bare word
            data = ast.literal_eval(re.sub(r"(?<=': )(nan|-?inf)(?=[,}])", r"'\1'", text))
        else:
            data = json.loads(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
    return {str(name): value for name, value in data.items()} if isinstance(data, dict) else None


def printed_pairs(line: str) -> Iterator[tuple[str, Any]]:
    """Each `name: value` or `name=value` of a line such as "epoch=3 loss=0.25"."""
    if ":" not in line and "=" not in line:
        return
    line = re.sub("  +", " ", line)
    if bar := _PROGRESS_BAR.fullmatch(line[:2000]):
        line = bar["fields"]
    elif prefix := _LOG_PREFIX.match(line):
        line = line[prefix.end() :]
    parts = _END_OF_PAIR.sub(r"\g<value>\n", line).split("\n")
    pairs = [pair for part in parts if (pair := _PAIR.fullmatch(part.strip()))]
    if not any(BARE_NUMBER.fullmatch(pair[2]) for pair in pairs):
        # With no number among them, it is one sentence: "warning: too hot, see: manual".
        is_bar = "━" in line or "it/s" in line
        pairs = [pair] if not is_bar and (pair := _PAIR.fullmatch(line)) else []
    for name, text in (pair.groups() for pair in pairs):
        number = read_measurement(text) if BARE_NUMBER.fullmatch(text) else None
        yield name, number.value if number else text
