"""Reading JSON from a server, which may put anything anywhere."""

import json
import math
import re
from typing import Any

Json = dict[str, Any]
REASONING = "reasoning_content"  # the key in `additional_kwargs`, whatever the server calls it
MEDIA_BLOCKS = ("image_url", "input_audio", "file")  # the types of content that are not text
_MAX_DEPTH = 64  # so that later code, such as the journal's, can recurse freely
_OPENING = re.compile(r"[{\[]")
_INSIDE = re.compile(r'[{}\[\]]|"(?:[^"\\]|\\.)*+"?')  # a bracket, or a string to step over


def as_dict(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)


def from_json(text: str, lenient: bool = False) -> Any:
    """Parse JSON. Deep nesting is a ValueError too, as are NaN and infinity unless `lenient`."""
    try:
        value = (_LENIENT if lenient else _FINITE).decode(text)
        if text.count("{") + text.count("[") <= _MAX_DEPTH or _is_shallow(value):
            return value
    except RecursionError:
        pass
    raise ValueError("it is nested too deeply")


def json_or(text: str, otherwise: Any) -> Any:
    """The value of `text`, if it is JSON."""
    try:
        return from_json(text)
    except ValueError:
        return otherwise


def is_json(text: str) -> bool:
    return json_or(text, NotImplemented) is not NotImplemented


def bracketed(text: str) -> list[str]:
    """The outermost bracketed spans, so that part of a broken object is never taken for a whole."""
    spans, depth, start, position = [], 0, 0, 0
    while match := (_INSIDE if depth else _OPENING).search(text, position):
        position = match.end()
        if match[0] in "{[":
            start = start if depth else match.start()
            depth += 1
        elif match[0] in "}]":
            depth -= 1
            if not depth:
                spans.append(text[start:position])
    return spans


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:20]} is not a finite number")
    return number


def _is_shallow(value: Any) -> bool:
    level = [value]
    for _ in range(_MAX_DEPTH):
        level = [child for item in level for child in as_dict(item).values() or as_list(item)]
    return not level


# Not strict, because models put real line breaks inside strings.
_FINITE = json.JSONDecoder(parse_float=_finite, parse_constant=_finite, strict=False)
_LENIENT = json.JSONDecoder(parse_constant=lambda name: None, strict=False)
