"""FIND and READ: how the model sees a project that is too large to show whole.

The state holds what was asked for, and never the answer. Each call looks it up in the version that
is to be edited, so a passage stays current as edits land.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import groupby

from ...engine.llm import count_tokens
from ...engine.llm.tokens import clip_tokens
from ...tools.errors import InputError
from .outline import definitions, outline
from .reply import paths_meant, split_lines
from .state import CodeTrial, Files, Lookups, Passage
from .view import CodeCampaign

MAX_READING_CALLS = 4  # for one idea
MAX_PASSAGES = 20  # that are remembered
MAX_FOUND = 500  # tokens, of the answer to one FIND
MAX_OUTLINE = 1000  # tokens
MAX_WHOLE_FILE = 10_000  # characters; READ of a longer Python file gives its outline
MAX_LINE = 160  # characters of a line that FIND shows

_RANGE = re.compile(r"(?:lines? )?(\d{1,9})(?:\s*[-–:]\s*(\d{1,9}))?")


def reading_so_far(campaign: CodeCampaign) -> Lookups:
    return campaign.state.get("reading") or Lookups(passages=[], calls=0, idea="")


def fenced(heading: str, text: str) -> str:
    """A text verbatim, in a fence that nothing inside it can close."""
    fence = "```"
    while fence in text:
        fence += "`"
    body = text.removeprefix("\ufeff").removesuffix("\n")
    return f"{heading}\n{fence}\n{body}\n{fence}"


def first_lines(lines: list[str], room: int) -> list[str]:
    """As many whole lines as fit in `room` tokens, or else the start of the first one."""
    for at, line in enumerate(lines):
        if (size := count_tokens(line.rstrip("\n") + "\n")) > room:
            return lines[:at] or [clip_tokens(line, room - 2) + "…"]
        room -= size
    return lines


@dataclass(frozen=True)
class Reader:
    """Looks things up in one version and in the context files, and in no other file."""

    campaign: CodeCampaign
    version: CodeTrial
    files: Files
    read_only: Collection[str]

    def heading(self, path: str) -> str:
        return f"{path} (read-only)" if path in self.read_only else path

    def remember(self, requests: list[str]) -> tuple[list[Passage], list[str]]:
        """The passages to show from now on, and what is wrong with any of the requests."""
        asked, problems = [], []
        for request in requests[:MAX_PASSAGES]:
            try:
                asked += self._passages_for(request)
            except InputError as error:
                problems.append(f"{request[:100]}: {error}")
        earlier = [each for each in reading_so_far(self.campaign)["passages"] if each not in asked]
        return [*asked, *earlier][:MAX_PASSAGES], problems

    def show(self, room: int) -> list[str]:
        """The passages that fit in `room` tokens. Those asked for longest ago give way."""
        answers: list[str] = []
        shown: dict[str, set[int]] = {}  # the numbers of each file's lines
        room -= 60  # for the remark on what is left out
        passages = reading_so_far(self.campaign)["passages"]
        remark: list[str] = []
        for passage in passages:
            subject = passage["subject"]
            if room < 100:
                remark = ["There is no room for more. Ask again for what you still need."]
                break
            if passage["kind"] != "lines":
                answers.append(self._answer(passage, room))
                room -= count_tokens(answers[-1]) + 1
            elif subject in self.files:  # another version may have added the file
                lines, known = split_lines(self.files[subject]), shown.setdefault(subject, set())
                wanted = [at for at in self._followed(passage, lines) if at not in known]
                room -= count_tokens(subject) + 20  # the heading and the fence
                fitting = first_lines([lines[at] for at in wanted], room)
                whole = [at for at, line in zip(wanted, fitting, strict=False) if line == lines[at]]
                known.update(whole)
                room -= sum(count_tokens(lines[at]) for at in whole)
                if rest := wanted[len(whole) :]:
                    remark = [f"No room for {subject[-80:]} {rest[0] + 1}-{rest[-1] + 1} or more."]
                    break
        texts = [text for path in sorted(shown) for text in self._stretches(path, shown[path])]
        return [*texts, *reversed(answers), *remark]

    def _passages_for(self, request: str) -> list[Passage]:
        verb, _, subject = request.partition(" ")
        if verb == "FIND":
            is_there = any(subject in text for text in self.files.values())
            subject = subject if is_there else subject.strip("\"'")
            return [Passage(kind="find", subject=subject[:MAX_LINE])]
        subject = subject.partition(" #")[0].strip().removeprefix("./")
        folder = "" if subject == "." else subject.rstrip("/") + "/"
        if any(path.startswith(folder) for path in self.files):
            return [Passage(kind="outline", subject=folder)]
        path, part = self._path_and_part(subject)
        text = self.files[path]
        if not part and len(text) > MAX_WHOLE_FILE and definitions(path, text):
            return [Passage(kind="outline", subject=path)]
        return [
            Passage(kind="lines", subject=path, lines=list(span), trial=self.version["trial"])
            for span in _spans(path, text, part)
        ]

    def _path_and_part(self, subject: str) -> tuple[str, str]:
        """Such as ("src/a.py", "Parser.block"). A path may hold spaces, or lack its folders."""
        for gap in re.finditer(r"[\s:]+|$", subject):
            meant = paths_meant(subject[: gap.start()], self.files)
            if len(meant) > 1:
                raise InputError(f"that could be {' or '.join(meant[:5])}. Give the whole path")
            if meant:
                return meant[0], subject[gap.end() :]
        raise InputError("there is no such file among those that you may read")

    def _followed(self, passage: Passage, lines: list[str]) -> range:
        """Where a passage's lines are now, with whatever edits have put among or beside them."""
        start, end = passage["lines"]
        then = self.campaign.files_of(self.campaign.version(passage["trial"]))
        old = split_lines(then[passage["subject"]]) if passage["subject"] in then else lines
        if old == lines:
            return range(start, min(end, len(lines)))
        places = []
        for change, a, a_end, b, b_end in SequenceMatcher(None, old, lines).get_opcodes():
            if change == "equal" and a < end and start < a_end:
                places += [max(start, a) + b - a, min(end, a_end) + b - a]
            elif change != "equal" and a <= end and start <= a_end:
                places += [b, b_end]
        return range(min(places, default=0), max(places, default=0))

    def _stretches(self, path: str, numbers: set[int]) -> list[str]:
        """A fenced block for each run of lines, so that passages which overlap appear once."""
        lines, blocks = split_lines(self.files[path]), []
        for _, pairs in groupby(enumerate(sorted(numbers)), key=lambda pair: pair[1] - pair[0]):
            run = [at for _, at in pairs]
            heading = f"{self.heading(path)} (lines {run[0] + 1}-{run[-1] + 1} of {len(lines)})"
            blocks.append(fenced(heading, "".join(lines[at] for at in run)))
        return blocks

    def _answer(self, passage: Passage, room: int) -> str:
        subject = passage["subject"]
        if passage["kind"] == "outline":
            files = {path: text for path, text in self.files.items() if path.startswith(subject)}
            heading = f"Outline of {subject or '.'} (READ its parts by name or range):"
            lines = outline(files, min(MAX_OUTLINE, room) - count_tokens(heading) - 20)
            return "\n".join([heading, *lines])
        holders = {path: text for path, text in self.files.items() if subject in text}
        counts = sorted(((text.count(subject), path) for path, text in holders.items()))[::-1]
        found = [line for path, text in holders.items() for line in _hits(path, text, subject)]
        lines = [f"FIND {subject}: {sum(count for count, _ in counts)} matches", *found]
        room = min(MAX_FOUND, room)
        if first_lines(lines, room) != lines:
            most = ", ".join(f"{path} ({count})" for count, path in counts[:5])
            lines[0] += f", too many to show. Most are in {most}"
        return "\n".join(first_lines(lines, room))


def _spans(path: str, text: str, part: str) -> list[tuple[int, int]]:
    """The lines that a READ means by a range, a name, or nothing."""
    length = len(split_lines(text))
    if not part:
        return [(0, length)]
    if numbers := _RANGE.fullmatch(part):
        first, last = max(int(numbers[1]), 1), min(int(numbers[2] or numbers[1]), length)
        if first > last:
            raise InputError(f"give a range within 1-{length}")
        return [(first - 1, last)]
    defined = definitions(path, text)
    spans = []
    for name in part.replace(",", " ").split():
        name = name.strip(".()")
        meant = [each for each in defined if each.name == name]
        meant = meant or [each for each in defined if each.name.endswith(f".{name}")]
        if not meant:
            reason = f"{path} defines no {name}" if defined else f"{path} is read by range"
            raise InputError(f"{reason}. FIND gives the numbers of lines")
        spans += [(each.start, each.end) for each in meant]
    return spans


def _hits(path: str, text: str, wanted: str) -> list[str]:
    """A file's name, and its lines that hold a text, each with the definition around it."""
    defined, hits = definitions(path, text), [path]
    for at, line in enumerate(split_lines(text)):
        if wanted in line and len(hits) < MAX_FOUND // 5:  # more could not be shown
            around = [f" in {each.name}" for each in defined if each.start <= at < each.end]
            hits.append(f" {at + 1}{''.join(around[-1:])}: {line.strip()[:MAX_LINE]}")
    return hits
