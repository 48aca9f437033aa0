"""Keyframes: records that repeat the whole state, so that a new process need not replay the past.

A keyframe says nothing new, and a reader may ignore it. One is written only when it makes opening
the thread four times cheaper. So opening takes time in proportion to the state, and all keyframes
together add at most a third to the journal. A chat that only grows seldom gets one.
"""

import re

from .recent import RecentIndex
from .records import KEYFRAME_VERSION, Record
from .tail import Tail

MIN_BACKLOG = 16_384  # bytes that are so quick to read that no keyframe is worth its room
_GAIN = 4
_KEYFRAME_START = re.compile(
    rb'\{"id":\d+,"type":"keyframe","version":%d,"head":(\d{1,18}),' % KEYFRAME_VERSION
)


def keyframe(thread: RecentIndex, now: float) -> Record:
    return {
        "type": "keyframe",
        "version": KEYFRAME_VERSION,
        "head": thread.heads[""],
        "at": now,
        "graph": thread.graph,
        "states": {str(head): state for head, state in thread.current_states().items()},
    }


def next_try(backlog: int) -> int:
    """The backlog at which to try a keyframe.

    Only making one tells its size, so we try just once each time that the backlog doubles.
    """
    return MIN_BACKLOG << (backlog // MIN_BACKLOG).bit_length()


def is_worth_writing(thread: RecentIndex, line: bytes) -> bool:
    return _GAIN * len(line) <= thread.backlog


def starting_point(tail: Tail) -> int | None:
    """The id of the line from which this tail is enough to open the thread, if it is enough."""
    for line in reversed(tail.lines):
        if found := _KEYFRAME_START.match(line):
            return int(found[1]) if tail.first <= int(found[1]) < tail.end else None
    return 1 if tail.first == 1 else None
