"""Ask which printed number is the metric: list the readings, each with its `pattern`."""

import json
import re
from collections.abc import Iterator
from functools import partial

from .mentions import NUMERAL, Mention, last_match, read_match, without_log_prefix
from .outcome import Shape
from .redaction import masked
from .tracker import Question, ValueReading

MAX_LINE_CHARS = 200  # of a line that is quoted or recorded
_MAX_LINES = 12
_CONTEXT_CHARS = 40  # before the name, of which a pattern takes the words

_WORD_START = re.compile(r"""(?<![^\s(\[{"*:,=|])[^\W\d]""")
_PIECE = re.compile(  # of a line: what changes from trial to trial, a space, a word or a mark
    rf"(?P<varies>{NUMERAL.pattern}|[#=>.]{{3,}}|[━█-▏]+)|\s+|\w+|.", re.IGNORECASE
)


def readings(question: Question) -> list[ValueReading]:
    """The answers that a person can give. Each says how later trials are then read."""
    return [
        ValueReading(line, position, Shape(words=line.shape, picked=position))
        for line in question.lines[-_MAX_LINES:]
        for position, candidate in enumerate(line.candidates)
        if candidate.measurement
    ]


def word_question(question: Question) -> str:
    """The readings as a numbered list."""
    parts = [f"it is unclear which printed number is {question.metric.name}:"]
    for number, reading in enumerate(readings(question), 1):
        value, unit = reading.candidate.measurement or ("", "")
        parts.append(f"  {number}. {value} {unit}".rstrip() + f", in: {quoted(reading.mention)}")
        pattern = _pattern_for(reading, question)
        in_toml = json.dumps(pattern, ensure_ascii=False) if "'" in pattern else f"'{pattern}'"
        advice = "No pattern tells it from the others. Print it in other words."
        parts.append(f"     pattern = {in_toml}" if pattern else f"     {advice}")
    return "\n".join(parts)


def quoted(mention: Mention) -> str:
    """A line under its heading, without its middle if it is long: a bar has its numbers last.

    Only whole words go, so that a secret in the line can still be found and removed.
    """
    line = " ".join(f"{mention.heading} {mention.line}".split())
    if len(line) <= MAX_LINE_CHARS:
        return line
    quarter = MAX_LINE_CHARS // 4
    start, end = line[:quarter].rpartition(" ")[0], line[-3 * quarter :].partition(" ")[2]
    return f"{start} … {end}".strip()


def _pattern_for(reading: ValueReading, question: Question) -> str:
    """A pattern that reads this number, and matches no line of another shape."""
    line, others = reading.mention, [each for each in question.lines if each != reading.mention]
    for text in _ever_longer_patterns(reading, question):
        pattern = re.compile(text.replace(r"\S+\s*", r"\S+\s+"))
        match = last_match(pattern, line.line, line.heading)
        if not match or any(last_match(pattern, each.line, each.heading) for each in others):
            continue
        found = read_match(match, question.metric.unit)
        from_the_end = len(line.line) - reading.candidate.start
        if found.measurement and len(match.string) - found.start - from_the_end in (0, 1):
            return pattern.pattern
    return ""


def _ever_longer_patterns(reading: ValueReading, question: Question) -> Iterator[str]:
    """The words up to the number; then the whole line; then the line under its heading."""
    line, start = masked(reading.mention.line), reading.candidate.start
    general = partial(_any_text_like, settings=question.metric.settings)
    numeral, names = NUMERAL.match(line, start), list(question.metric.whole.finditer(line))
    if not (numeral and names):
        yield r"^([-+\d.e%]+)$"  # a bare number
        return
    name = next((each for each in reversed(names) if each.start() < start), names[0])
    first = min(name.start(), start)
    message = len(line) - len(without_log_prefix(line))
    word = _WORD_START.search(line, max(first - _CONTEXT_CHARS, message), first + 1)
    group = r"\s*(\S+)" + general(line[numeral.end() : name.end()])
    yield rf"\b{general(line[word.start() : start].rstrip())}{group}" if word else group[3:]
    if len(line) <= 5 * MAX_LINE_CHARS:
        whole = f"{general(line[:start].rstrip())}{group}"
        rest = general(line[max(numeral.end(), name.end()) :])
        above = general(masked(reading.mention.heading))
        for before in ("^", f"^{above}\\n"):
            yield from (f"{before}{whole}", f"{before}{whole}{rest}$")


def _any_text_like(text: str, settings: set[str]) -> str:
    """A pattern for a part of a line, which also fits what another trial prints in its place."""
    pattern = ""
    for piece in _PIECE.finditer(text):
        if piece["varies"] or piece[0].casefold() in settings:
            pattern = pattern.removesuffix(" ") + r"\s*\S+"  # numbers are often padded
        else:
            escaped = re.escape(piece[0]) if piece[0] in "\\.^$*+?{}[]|()" else piece[0]
            pattern += r"\s+" if piece[0].isspace() and piece[0] != " " else escaped
    return pattern.replace(r"\s+\s*", r"\s+").replace("+ ", r"+\s+")
