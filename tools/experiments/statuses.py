"""How people and programs say how a trial went: in a word, or with a flag."""

import re
from collections.abc import Collection, Mapping
from typing import Any, Literal, TypeAlias

from ..tables.delimited import Line, cell_text
from ..tables.headings import fold, name_key
from ..tables.numbers import is_number
from ..tables.reader import Table

Status: TypeAlias = Literal["result", "pending", "failed", "withdrawn", "stopped", "retry"]

DASHES = ("-", "--", "–", "—")
NO_VALUE = ("", "na", "n/a", "#n/a", "nan", "null", *DASHES)

_WORDS: dict[Status, str] = {
    "result": "ok okay result done complete completed finished success successful succeeded valid "
    "measured pass passed keep 完成 成功",
    "pending": "pending running waiting queued planned scheduled started inprogress notstarted "
    f"paused candidate staged dispatched todo tbd na n/a #n/a null {' '.join(DASHES)} 待定 进行中",
    "failed": "failed fail failure error errored crash crashed killed timeout timedout oom "
    "outofmemory exception aborted diverged nan 失败",
    "withdrawn": "withdrawn withdraw cancelled canceled abandoned stale discard excluded 撤回",
    "stopped": "stopped pruned earlystopped",
    "retry": "retry redo 重做",
}
STATUS_WORDS = {word: status for status, words in _WORDS.items() for word in words.split()}

# Flags, by `name_key`: the value with which each says that a trial failed.
_FAILS_IF = dict.fromkeys(("success", "successful", "succeeded", "ok", "converged", "valid"), False)
_FAILS_IF |= dict.fromkeys(("feasible", "correct", "passed"), False)
_FAILS_IF |= dict.fromkeys(("failed", "crashed", "diverged", "oom", "timedout", "timeout"), True)
_MAY_COUNT = ("correct", "passed", "timeout")  # so here 0 and 1 say nothing
_EXIT_CODES = ("exitcode", "returncode", "exitstatus")
_NO_ERROR = (*NO_VALUE, "none", "no", "false", "ok", "noerror", "inf", "-inf")
_FLAGS = dict.fromkeys(("true", "yes", "y", "on", "1", "1.0", "x", "是"), True)
_FLAGS |= dict.fromkeys(("false", "no", "n", "off", "0", "0.0", "否"), False)
_EXCLUDES = dict.fromkeys(("exclude", "excluded", "outlier", "omit", "invalid"), True)
_EXCLUDES["include"] = False
# These may mean something else, so they count only over a column with a yes or no and no number.
_MAY_EXCLUDE = dict.fromkeys(("skip", "skipped", "ignore", "ignored", "drop", "discard"), True)
_MAY_EXCLUDE |= dict.fromkeys(("use", "included", "keep"), False)
_STATUS_HEADING = re.compile(r"(trial|run|job)?(status|state)|状态")
_MAYBE_STATUS_HEADING = re.compile(r".*(status|state)|状态|outcome|result|success|ok|failed")


def status_of(text: str) -> Status | None:
    """The status that a text such as "PENDING" or "failed: it would not dissolve" stands for.

    An empty text is pending. A number, or a word that we do not know, has no status.
    """
    if not text:
        return "pending"
    if text[0].isdigit():
        return None
    word = re.split(r"[:(：（]| [-–—] ", cell_text(text))[0] or text
    word = word.removeprefix("TrialState.")  # how Optuna prints one
    return STATUS_WORDS.get(fold(re.sub(r"(?<=[^\W\d])[_-]|[.!]$", "", word)))


def as_flag(text: str) -> bool | None:
    """True for "yes" or "1", False for "no" or "0", and None for what is neither."""
    return _FLAGS.get(fold(text))


def disowning_entry(entries: Mapping[str, Any]) -> str:
    """The entry with which a result says that it failed, such as "exit_code: 137", or ""."""
    for name, value in entries.items():
        key, text = _flag_key(str(name)), fold(str(value))
        is_numeric = bool(re.match(r"[-+±<~.]*\d", text))
        if key in _FAILS_IF:
            fails = as_flag(text) is _FAILS_IF[key] and not (is_numeric and key in _MAY_COUNT)
        elif key in _EXIT_CODES:
            fails = is_numeric and as_flag(text) is not False
        else:
            fails = key == "error" and not is_numeric and text not in _NO_ERROR
        if fails:
            return f"{name}: {value}"
    return ""


def _flag_key(name: str) -> str:
    """A key that is equal for "valid", "is_valid", "Valid?" and "Valid (y/n)"."""
    return name_key(re.sub(r"(?i)^is[ _]|\?|\(y(es)?/no?\)", "", name))


class StatusColumns:
    """The columns of a table that say how each trial went, in words or with flags.

    The `taken` columns are the spec's, so they are about something else.
    """

    def __init__(self, table: Table, taken: Collection[int]) -> None:
        self.table = table
        keys = {i: _flag_key(heading) for i, heading in enumerate(table.headings) if i not in taken}
        self.worded = [i for i, key in keys.items() if _holds_statuses(key, table, i)]
        self._excludes = {i: _EXCLUDES[key] for i, key in keys.items() if key in _EXCLUDES}
        for index, key in keys.items():
            if key in _MAY_EXCLUDE and _holds_flags(table.column(index)):
                self._excludes[index] = _MAY_EXCLUDE[key]
        self._failures = [i for i, key in keys.items() if _reports_failures(key, table, i)]
        self.indexes = {*self.worded, *self._excludes, *self._failures}

    def stated(self, line: Line) -> tuple[Status | None, str]:
        """What the columns of words say, if anything, and its text. Bad news comes first."""
        stated: tuple[Status | None, str] = None, ""
        for index in self.worded:
            if fold(cell := line.cells[index]) in NO_VALUE:
                continue
            if not (status := status_of(cell)):
                fix = "Write done, failed, pending, stopped, retry or withdrawn"
                if not any(map(status_of, filter(None, self.table.column(index)))):
                    fix += "; or, if the column does not say how a trial went, list it in `ignore`"
                problem = f"{cell[:60]!r} is not a status that we know"
                raise self.table.error(line, index, f"{problem}. {fix}")
            stated = status, cell
            if status != "result":
                break
        return stated

    def flagged(self, line: Line) -> tuple[Status | None, str]:
        """Whether a flag takes the row back or fails it, and the entry that does so."""
        for index, excluding in self._excludes.items():
            flag = as_flag(cell := line.cells[index])
            if flag is None and fold(cell) not in NO_VALUE:
                raise self.table.error(line, index, f"{cell[:60]!r} is unclear. Write yes or no")
            if flag is excluding:
                return "withdrawn", f"{self.table.headings[index]}: {cell}"
        entries = {self.table.headings[index]: line.cells[index] for index in self._failures}
        # Whoever corrects a status in our own list of trials leaves the old message beside it.
        if "trial" in self.table.headings and self.stated(line)[0]:
            entries.pop("error", None)
        entry = disowning_entry(entries)
        return "failed" if entry else None, entry


def _holds_flags(cells: Collection[str]) -> bool:
    others = [cell for cell in cells if as_flag(cell) is None]
    return len(others) < len(cells) and not any(map(is_number, others))


def _reports_failures(key: str, table: Table, index: int) -> bool:
    """Whether the column holds flags, exit codes or messages. A `success` of 0.8 is a rate."""
    if key not in (*_FAILS_IF, *_EXIT_CODES, "error"):
        return False
    others = {cell for cell in table.column(index) if as_flag(cell) is None}
    return not any(map(is_number, others)) or any(disowning_entry({key: cell}) for cell in others)


def _holds_statuses(key: str, table: Table, index: int) -> bool:
    """Whether the column says in words how each trial went. A `state` of "solid" does not.

    An `exit_status` or an `outcome` does only where it says that a row is no result.
    """
    cells = set(table.column(index)) if _MAYBE_STATUS_HEADING.fullmatch(key) else ()
    statuses = {status_of(cell) for cell in cells if fold(cell) not in NO_VALUE} - {None}
    return bool(statuses if _STATUS_HEADING.fullmatch(key) else statuses - {"result"})
