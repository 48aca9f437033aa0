"""Find a saved thread, and say in a few words how it stands and what each step did.

The report and `steploop history` both start here. Nothing is locked or changed.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from ....engine import BaseCheckpointSaver, JsonFileSaver, PostgresSaver, SqliteSaver
from ....engine.extras.reader import JournalReader, Step, as_text, is_journal
from ....engine.messages import MESSAGE_TYPES
from ....tools.errors import InputError
from ...campaign.phrases import shorten

SQLITE_START = b"SQLite format 3\0"
MOST_NAMES = 20  # of threads, in an error
ADVICE = (
    "Give a campaign's folder, a JsonFileSaver's folder or journal, a SqliteSaver's file, "
    "or a postgresql:// address."
)
SIGNS = {"set": "=", "add": "+", "keep": "keeps", "drop": "-", "wrote": "<-"}
SELF_EVIDENT = ("type", "content", "action", "reason")  # of a message or a decision
MOST_ITEMS, MOST_CHARACTERS = 10, 200  # of a value in a gist
BOOKKEEPING = ("id", "tool_call_id", "response_metadata", "usage_metadata")  # of a message


def open_thread(source: Path | str, thread_id: str | None) -> JournalReader:
    """The thread of that id, or else the only one. Text is a PostgreSQL connection string."""
    place = source if isinstance(source, Path) else "PostgreSQL"  # the string may hold a password
    with _saver_at(source) as saver:
        ids = saver.list_threads()
        if not ids:
            raise InputError(f"{place}: there is no thread here. {ADVICE}")
        if thread_id is None and len(ids) == 1:
            thread_id = ids[0]
        if thread_id is None or thread_id not in ids:
            problem = "are several threads" if thread_id is None else f"is no thread {thread_id!r}"
            more = f" and {len(ids) - MOST_NAMES} more" if len(ids) > MOST_NAMES else ""
            names = ", ".join(map(repr, ids[:MOST_NAMES])) + more
            raise InputError(f"{place}: there {problem}. Give --thread one of {names}.")
        return JournalReader(saver, thread_id)


def holds_threads(path: Path) -> bool:
    """Whether this is a journal or an SQLite database."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(SQLITE_START)) == SQLITE_START or is_journal(path)


@contextmanager
def _saver_at(source: Path | str) -> Iterator[BaseCheckpointSaver]:
    if isinstance(source, str):
        try:
            saver = PostgresSaver(source)
        except (ValueError, ImportError) as error:
            raise InputError(str(error)) from None
        with saver:
            yield saver
    elif source.is_dir():
        yield JsonFileSaver(source)
    elif not holds_threads(source):
        problem = "this is not a journal" if source.exists() else "there is no such file or folder"
        raise InputError(f"{source}: {problem}. {ADVICE}")
    elif is_journal(source):
        yield _OneJournal(source)
    else:
        with closing(sqlite3.connect(f"{source.resolve().as_uri()}?mode=ro", uri=True)) as database:
            try:
                columns = database.execute("PRAGMA table_info(steploop_records)").fetchall()
            except sqlite3.DatabaseError as error:
                raise InputError(f"{source}: SQLite cannot read it: {error}.") from None
            if not columns:
                raise InputError(f"{source}: this database holds no threads. {ADVICE}")
            yield SqliteSaver(database)


class _OneJournal(JsonFileSaver):
    """A journal under any name, such as a copy that someone sent."""

    def __init__(self, path: Path) -> None:
        super().__init__(path.parent)
        self._path = path

    def place(self, name: str) -> str:
        return str(self._path)

    def first_lines(self) -> Iterator[bytes]:
        with self._path.open("rb") as file:
            yield file.readline()


def standing(thread: JournalReader, steps: list[Step]) -> tuple[str, str]:
    """How a thread stands, as a word and a sentence.

    A journal cannot tell a run that goes on from one that was killed: both are "Not ended".
    """
    if thread.head is None:
        return "Not ended", "No step has been saved yet."
    if not (due := thread.due()):
        return "Ended", "Nothing is left to run."
    ids = thread.open_attempts()
    attempts = [step for step in steps if step.id in ids]
    answered = {question for step in steps for question in step.answers}
    for step in reversed(attempts):
        if step.error:
            return "Failed", shorten(f"{step.name}: {step.error}", 200)
        if waiting := [value for key, value in step.questions.items() if key not in answered]:
            return "Paused", shorten(f"{step.name} asks: {as_text(waiting[0])}", 200)
    return "Not ended", shorten(f"Next: {', '.join(dict.fromkeys(due))}", 200)


def remarks_on(step: Step) -> list[str]:
    """Whatever sets a step apart from an ordinary step."""
    remarks = [step.kind] if step.kind != "node" and step.node is not None else []
    remarks += [step.status] if step.status != "done" else []
    remarks += [f"retried {step.retries}×"] if step.retries else []
    return [*remarks, "superseded"] if step.superseded else remarks


def gist_of(step: Step) -> str:
    """What a step did, on one line."""
    if step.kind == "fork":
        return f"back to checkpoint {step.parent}"
    parts = [f"asks {_sketch(value)}" for value in step.questions.values()]
    parts += [f"answers {_sketch(value)}" for value in step.answers.values()]
    # A line has little room, and what was appended, such as a message, tells the most.
    changes = sorted(step.changes, key=lambda change: change.how != "add")
    parts += [f"{key} {SIGNS[how]} {_sketch(value)}" for key, how, value in changes]
    return step.error or "; ".join(parts)


def _sketch(value: Any) -> str:
    """A value at a glance: no quotes, and no keys where the text speaks for itself."""
    if isinstance(value, dict):
        is_message = value.get("type") in tuple(MESSAGE_TYPES)
        keys = [key for key in value if not (is_message and key in BOOKKEEPING)]
        words = (f"{key}=" * (key not in SELF_EVIDENT) + _sketch(value[key]) for key in keys)
        return f"{{{_first_few(words, len(keys))}}}"
    if isinstance(value, list):
        return f"[{_first_few(map(_sketch, value), len(value))}]"
    text = f"{value:.6g}" if isinstance(value, float) else as_text(value) or '""'
    return text[:MOST_CHARACTERS] + "…" * (len(text) > MOST_CHARACTERS)


def _first_few(words: Iterator[str], count: int) -> str:
    return ", ".join(islice(words, MOST_ITEMS)) + ", …" * (count > MOST_ITEMS)
