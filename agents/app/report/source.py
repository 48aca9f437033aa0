"""Find a thread in a folder, a journal file or a database. Nothing is locked or changed."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from ....engine import BaseCheckpointSaver, JsonFileSaver, PostgresSaver, SqliteSaver
from ....engine.checkpoint.reader import JournalReader, is_journal
from ....tools.errors import InputError

SQLITE_START = b"SQLite format 3\0"
MOST_NAMES = 20
ADVICE = (
    "Give a campaign's folder, a JsonFileSaver's folder or journal, a SqliteSaver's file, "
    "or a postgresql:// address."
)


def open_thread(source: Path | str, thread_id: str | None) -> JournalReader:
    """The thread of that id, or else the only one. Text is a PostgreSQL connection string."""
    place = source if isinstance(source, Path) else "PostgreSQL"  # the string may hold a password
    with _saver_at(source) if isinstance(source, Path) else _postgres_at(source) as saver:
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
    return path.is_file() and (is_journal(path) or _is_database(path))


def _postgres_at(address: str) -> BaseCheckpointSaver:
    try:
        return PostgresSaver(address)
    except ValueError as error:
        raise InputError(str(error)) from None


@contextmanager
def _saver_at(path: Path) -> Iterator[BaseCheckpointSaver]:
    if path.is_dir():
        yield JsonFileSaver(path)
    elif not holds_threads(path):
        problem = "this is not a journal" if path.exists() else "there is no such file or folder"
        raise InputError(f"{path}: {problem}. {ADVICE}")
    elif is_journal(path):
        yield _OneJournal(path)
    else:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as database:
            try:
                columns = database.execute("PRAGMA table_info(steploop_records)").fetchall()
            except sqlite3.DatabaseError as error:
                raise InputError(f"{path}: SQLite cannot read it: {error}.") from None
            if not columns:
                raise InputError(f"{path}: this database holds no threads. {ADVICE}")
            yield SqliteSaver(database)


def _is_database(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(SQLITE_START)) == SQLITE_START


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
