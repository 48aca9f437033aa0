"""Pick out the names and values that a command prints, to be kept as a trial's observations."""

import ast
import json
import re
from collections.abc import Iterator
from typing import Any

from .measurement import BARE_NUMBER, read_measurement
from .mentions import without_log_prefix
from .outcome import reported_failure
from .redaction import without_secrets

_MAX_NAMES = 1_000  # a long run may print endless new ones
_MAX_PAIRS_CHARS = 20_000  # a longer line is a dump, unless it is JSON

PAIR = re.compile(r"(\d*[^\W\d][^:=]{0,79}?)\s*[:=]\s*(\S.*)")
_NEXT_NAME = r"(?=[^\W\d][\w ./'-]{0,79}[:=])"
_END_OF_PAIR = re.compile(  # punctuation, or the space after a one-word value
    rf"(?:[,;|\t]| - ) ?{_NEXT_NAME}|(?P<value>=[^\s=,;|]+|[:=] ?[+.\d-][^\s:=,;|]*) {_NEXT_NAME}"
)
_TQDM = re.compile(r".*\d%\|.*\[[\d:]+<[^,\]]*,[^,\]]*,? ?(?P<fields>.*)\]")
_BRACKETED_PAIRS = re.compile(r" ?\(([^()=]*+=(?:[^()]|\([^()]*+\))*+)\)")  # Namespace(lr=0.1, n=3)
_COUNTER = re.compile(r"^\[[^][]*\d[^][]*\] ?")  # as in "[epoch 3] loss=0.25"


class Observations:
    """The last value of each name on one stream. Of lines that repeat, only the last is parsed."""

    def __init__(self) -> None:
        self._unread: dict[str, str] = {}  # by layout
        self._values: dict[str, Any] = {}

    def add(self, line: str, layout: str) -> None:
        self._unread.pop(layout, None)
        self._unread[layout] = line
        if len(self._unread) > _MAX_NAMES or len(line) > _MAX_PAIRS_CHARS:
            self.values()

    def values(self) -> dict[str, Any]:
        lines, self._unread = self._unread.values(), {}
        for line in lines:
            data = parse_object(line)
            # In `loss=0.2 config={...}`, only the numbers before the brace are pairs.
            pairs = _pairs(line.partition("{")[0] + "{}" if data else line)
            kept = {name: value for name, value in pairs if not (data and isinstance(value, str))}
            for name, value in (kept | data).items():
                self._values.pop(name, None)  # so that the order is that of the last reports
                self._values[name] = value
        for name in list(self._values)[:-_MAX_NAMES]:
            if not reported_failure({name: self._values[name]}):
                del self._values[name]
        return self._values


def parse_object(text: str) -> dict[str, Any]:
    """The JSON object or Python dict in the text, as in `RESULT {"loss": 0.1} done`, if any."""
    if "{" not in text:
        return {}
    text = text[text.index("{") : text.rfind("}") + 1]
    try:
        if text.startswith("{'"):  # from print(some_dict), where NaN is a bare word
            data = ast.literal_eval(re.sub(r"(?<=': )(nan|-?inf)(?=[,}])", r"'\1'", text))
        else:
            data = json.loads(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return {}
    return {str(name): value for name, value in data.items()} if isinstance(data, dict) else {}


def _pairs(line: str) -> Iterator[tuple[str, Any]]:
    """Each `name: value` or `name=value` of a line such as "epoch=3 loss=0.25"."""
    if len(line) > _MAX_PAIRS_CHARS or (":" not in line and "=" not in line):
        return
    line = re.sub("  +", " ", without_secrets(line))  # first, as a secret's own "=" would cut it
    bar = _TQDM.fullmatch(line[:2000])
    line = bar["fields"] if bar else _COUNTER.sub("", without_log_prefix(line))
    parts = _END_OF_PAIR.sub(r"\g<value>\n", _BRACKETED_PAIRS.sub(r", \1", line)).split("\n")
    pairs = [pair for part in parts if (pair := PAIR.fullmatch(part.strip()))]
    if not any(BARE_NUMBER.fullmatch(pair[2]) for pair in pairs):
        # With no number among them, it is one sentence: "warning: too hot, see: manual".
        is_bar = "━" in line or "it/s" in line
        pairs = [pair] if not is_bar and (pair := PAIR.fullmatch(line)) else []
    for name, text in (pair.groups() for pair in pairs):
        number = read_measurement(text) if BARE_NUMBER.fullmatch(text) else None
        yield name, number.value if number else text
