"""The words in which people and programs say how a trial went."""

import re
from typing import Literal, TypeAlias

from ..tables.headings import fold
from ..tables.writer import cell_text

Status: TypeAlias = Literal["result", "pending", "failed", "withdrawn", "stopped", "retry"]

DASHES = ("-", "--", "–", "—")

_WORDS: dict[Status, str] = {
    "result": "ok okay result done complete completed finished success successful succeeded valid "
    "measured pass passed 完成 成功",
    "pending": "pending running waiting queued planned scheduled started inprogress notstarted "
    f"todo tbd na n/a #n/a null {' '.join(DASHES)} 待定 进行中",
    "failed": "failed fail failure error errored crash crashed killed timeout timedout oom "
    "outofmemory exception aborted diverged nan 失败",
    "withdrawn": "withdrawn withdraw cancelled canceled abandoned 撤回",
    "stopped": "stopped pruned earlystopped",
    "retry": "retry redo 重做",
}
STATUS_WORDS = {word: status for status, words in _WORDS.items() for word in words.split()}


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


def flag_as_word(key: str, text: str) -> str:
    """A flag as a status word: "false" under `success` is "failed". Any other text is unchanged."""
    flag = {"true": True, "yes": True, "false": False, "no": False}.get(fold(text))
    if flag is None or key not in ("success", "ok", "failed"):
        return text
    return "failed" if flag == (key == "failed") else "ok"
