"""What a code experiment remembers, beyond what any campaign does. All of it is plain JSON."""

import hashlib
import operator
from typing import Annotated, Literal, NotRequired, TypeAlias, TypedDict

from ...tools.search import Params
from ..campaign.state import CampaignState, Trial

Files: TypeAlias = dict[str, str]  # each editable file's text, by its path in the project
Verdict = Literal["baseline", "kept", "discarded"]


class Confirmation(TypedDict):
    """Fresh runs, in turns, of a version that seems better and of the best one."""

    rival: int  # the best version's trial
    own_scores: list[float]
    rival_scores: list[float]
    seconds: NotRequired[float]  # that those runs took
    won: NotRequired[str]  # why the version is to be kept, if its holdout runs


class CodeTrial(Trial):
    """One version of the files. Its `metrics` are means, and its `params` any tuned constants."""

    idea: str
    parent: int | None  # the trial whose files were edited
    verdict: Verdict | None  # None until it is judged
    files: dict[str, str]  # the digest of each file that is not the baseline's; see `texts`
    approved: bool
    runs: list[dict[str, float]]  # the metrics of each run
    jobs_done: int  # checks and all kinds of run; each has a seed and a log of its own
    abandoned: NotRequired[bool]  # a crash for which the model gave no usable repair
    longest_job: NotRequired[float]  # in seconds; of the baseline only
    rewrites: NotRequired[list[str]]  # of the baseline: the files and folders that it writes
    printed_once: NotRequired[list[str]]  # of the baseline: the metrics that it prints just once
    built: NotRequired[bool]
    checked: NotRequired[bool]
    rechecks: NotRequired[int]  # its check failed once; so many more had yet to pass
    unread: NotRequired[list[str]]  # the files that it changed, and that no build or run opened
    profiled: NotRequired[bool]
    crowded: NotRequired[bool]  # its first run shared the machine with another job
    confirmation: NotRequired[Confirmation]
    why: NotRequired[str]  # the reason for the verdict
    undone: NotRequired[int]  # the trial that a person discarded: this one, or one it is built on
    output_tail: NotRequired[str]  # of a failure, from an earlier release
    holdout: NotRequired[dict[str, float]]  # empty if that command failed
    holdout_error: NotRequired[str]
    diff: NotRequired[str]  # only as an approver sees the trial


class Tuning(TypedDict):
    """A TUNE that is under way."""

    idea: str
    parent: int
    ranges: dict[str, Params]  # as in a spec's [parameters], by "FILE:NAME"
    trials_left: int


class Passage(TypedDict):
    """What one FIND or READ asked to see."""

    kind: Literal["find", "outline", "lines"]
    subject: str  # the text to find, or the path of a file or folder
    lines: NotRequired[list[int]]  # the first, and the one after the last, counted from 0
    trial: NotRequired[int]  # the version in which they were counted


class Lookups(TypedDict):
    """What the model has asked to see of a project that is too large to show whole."""

    passages: list[Passage]  # those of the latest reply come first
    calls: int  # spent on reading since the last trial
    idea: str  # what they were spent for


class CodeState(CampaignState):
    texts: Annotated[dict[str, str], operator.or_]  # by digest, so that each is stored once
    # By the trial's number. They are kept out of the trial, which is stored anew after each run.
    outputs: Annotated[dict[str, str], operator.or_]  # of its first measurement, or its failure
    profiles: Annotated[dict[str, str], operator.or_]
    kept: list[int]  # the baseline, and then each version that beat the one before
    judges: dict[str, str]  # digests of the evaluator's files, as the baseline had them
    inputs: NotRequired[str]  # a digest of the project's other files, to notice a change of data
    outdated: NotRequired[int]  # the scores of the trials up to this one may no longer hold
    inside_project: bool  # whether the campaign's folder lies beside the spec
    tuning: Tuning | None
    reading: NotRequired[Lookups]
    problem: str  # why the last reply came to nothing, for the next call
    wasted_replies: int  # in a row


def digest(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8")).hexdigest()[:20]


def digests(files: Files) -> dict[str, str]:
    return {path: digest(text) for path, text in files.items()}
