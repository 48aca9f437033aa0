"""Which saved call a call repeats, when the code that makes it runs again.

A call of a `@task`, a tool or a subgraph is known by its name, the data of its arguments
(digests.py), and which of the equal calls it is. It never gets the result of another.

A call also has a *place*: its coroutine, and its number there. Coroutine 0 is the task's own code,
whose order is fixed. The others, as under `asyncio.gather`, take turns in any order. Places tell
equal calls apart, and show when resumed code has gone another way. A call's slot holds all this:
`p1.2-charge-9f3c…` is call 2 of coroutine 1, to `charge`, with the digest of its arguments.

A new call in the place of a saved one is an error, as soon as the saved one can no longer come. In
the task's own code that is at once. For a coroutine it is when the attempt ends with none of its
coroutines left running. If one is, the suspicion is saved with the pause, for the next run.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from itertools import count
from typing import NamedTuple

from ..kernel.control import ReplayError, warn
from ..run import FullTask
from .digests import Digest

SLOT = re.compile(r"p(\d+)\.(\d+)-(\w+)-([0-9a-f]{16})")
EXCUSED = ""  # of a missed call: it is from before a retry or an edit, so it need not come again


class Identity(NamedTuple):
    """What a call is known by. If it has no arguments, only its place tells it from its equals."""

    name: str
    digest: Digest
    has_arguments: bool = True

    @property
    def key(self) -> tuple[str, str]:
        return re.sub(r"\W", "_", self.name) or "_", self.digest.text


class CallId(NamedTuple):
    """A call's place, and the key of its identity."""

    coroutine: int
    number: int
    name: str
    digest: str

    @property
    def slot(self) -> str:
        return f"p{self.coroutine}.{self.number}-{self.name}-{self.digest}"


class CallMatcher:
    """Gives each call of one attempt its slot: that of the call which it repeats, or a new one."""

    def __init__(
        self, task: FullTask, saved: Mapping[str, bool], missed: dict[str, str], first: int
    ) -> None:
        """`saved` has each earlier slot, and whether its call got anything done.

        `missed` has those that earlier runs did not repeat, each with the name of the call that
        came in its place, or EXCUSED. The task's own code numbers its calls from `first`.
        """
        self._task, self._missed = task, missed
        self._by_place: dict[tuple[int, int], set[CallId]] = defaultdict(set)
        self._by_identity: dict[tuple[str, str], set[CallId]] = defaultdict(set)
        self._expected: set[CallId] = set()  # those with work done, until they are repeated
        for slot, has_progress in saved.items():
            if found := SLOT.match(slot):
                call = CallId(int(found[1]), int(found[2]), found[3], found[4])
                self._by_place[call[:2]].add(call)
                self._by_identity[call[2:]].add(call)
                if has_progress and missed.get(call.slot) != EXCUSED:
                    self._expected.add(call)
        self._made: set[CallId] = set()  # in this attempt
        self._new_names: set[str] = set()  # of those that repeat none
        self._rival = ""  # the name of the first that may stand for a saved call of any name
        self._callers: dict[tuple[str, str], set[Hashable]] = defaultdict(set)  # if opaque
        self._next_place: dict[Hashable, tuple[int, int]] = {None: (0, first)}  # by caller
        self._new_coroutines = count(1 + max((each for each, _ in self._by_place), default=0))
        self._spare = 0  # the coroutine that the task's own code uses when a slot is taken

    def has_saved(self, identity: Identity) -> bool:
        return identity.key in self._by_identity

    def slot_for(self, caller: Hashable, identities: Iterator[Identity]) -> str:
        """`caller` is a coroutine or thread, or None for the task's own code.

        The first identity is the call's. Any others are those by which older journals know it.
        """
        place = self._next_place.get(caller) or (next(self._new_coroutines), 0)
        identity = next(identities)
        call = CallId(*place, *identity.key)
        if self._by_identity and not self.has_saved(identity):
            identity = next(filter(self.has_saved, identities), identity)
        equal = self._by_identity.get(identity.key, set())
        if len(equal) > 1 or (equal and not identity.digest.is_exact):
            equal = self._settled_by_order(call, caller, equal, identity.digest.is_exact)

        if repeated := self._repeated_by(call, equal, identity.has_arguments):
            call = repeated
        else:
            self._check_place(call)
            self._new_names.add(call.name)
            if call.coroutine and not self._is_past_questions():
                self._rival = self._rival or call.name
            if call in self._made or call in self._by_place.get(place, ()):
                call = call._replace(coroutine=self._another_coroutine(caller))
        self._made.add(call)
        self._expected.discard(call)
        self._missed.pop(call.slot, None)
        # A coroutine goes on from the call that it repeats. The task's own code just counts.
        coroutine, number = place if caller is None else call[:2]
        self._next_place[caller] = coroutine, number + 1
        return call.slot

    def _is_past_questions(self) -> bool:
        """After the last answer new calls are expected, whichever earlier ones were called off."""
        return bool(self._task.asked) and self._task.asked[-1] in self._task.reached

    def _another_coroutine(self, caller: Hashable) -> int:
        if caller is not None:
            return next(self._new_coroutines)
        self._spare = self._spare or next(self._new_coroutines)
        return self._spare

    def _repeated_by(self, call: CallId, equal: set[CallId], has_arguments: bool) -> CallId | None:
        """Of the equal calls, the one in the same place, or else the first that is left."""
        in_place = self._by_place.get(call[:2], set())
        left = (equal & in_place) - self._made or equal - self._made
        if not call.coroutine and not in_place:  # it was cut off, and later calls keep their own
            left = {each for each in left if each.coroutine or each.number < call.number}
        if call.coroutine and not has_arguments:  # only what it follows tells it apart
            left = {each for each in left if each in in_place or each.number == call.number == 0}
        return min(left, default=None)

    def _settled_by_order(
        self, call: CallId, caller: Hashable, equal: set[CallId], is_exact: bool
    ) -> set[CallId]:
        """Calls with opaque arguments may only look equal. Order tells, if one caller made all.

        It does not tell of an excused call, since the code may have gone another way since.
        """
        task, callers = self._task, self._callers[call[2:]]
        problem = f"The calls of {call.name!r} in {task.name!r} cannot be told apart"
        if task.earlier and problem in (task.earlier.error or ""):
            return set()  # the user has been told, and has chosen to go on
        if is_exact:
            return equal
        callers.add(caller)
        equal = {each for each in equal if self._missed.get(each.slot) != EXCUSED}
        if not equal:
            warn(
                f"{call.name!r} runs again after an edit or a retry, as an object in its arguments "
                "or closure counts only by its class. To keep its result, give it only data."
            )
            return equal
        if len(callers) == len({each.coroutine for each in equal}) == 1:
            return {each for each in equal if each.number == call.number or len(equal) == 1}
        raise ReplayError(
            f"{problem}. They are concurrent, and an object in their arguments or closure counts "
            "only by its class. Pass what identifies each, such as an id, or give each task its "
            "own name=…. To run them all again, use invoke(None, config)."
        )

    def _check_place(self, call: CallId) -> None:
        """Refuse a new call that the task's own code makes in the place of a saved one."""
        in_place = self._by_place.get(call[:2], set())
        if call.coroutine or self._task.is_retry or in_place & self._made:
            return
        if replaced := in_place & self._expected:
            raise in_the_place_of(self._task, call.name, min(replaced).name)

    def note_missed(self) -> ReplayError | None:
        """As the attempt ends, bring `missed` up to date. The error holds if no more calls come."""
        error = None
        for saved in sorted(self._expected):
            if self._task.is_retry:
                self._missed[saved.slot] = EXCUSED
            elif saved.coroutine:
                rival = saved.name if saved.name in self._new_names else self._rival
                if rival := self._missed.get(saved.slot) or rival:
                    self._missed[saved.slot] = rival
                    error = error or in_the_place_of(self._task, rival, saved.name)
        return error


def in_the_place_of(task: FullTask, new: str, saved: str) -> ReplayError:
    how = " with other arguments or closure variables" if new == saved else ""
    return ReplayError(
        f"On resuming, {task.name!r} called {new!r}{how} in the place of its saved call of "
        f"{saved!r}. Read the clock, randomness and outside data inside a @task, so that the calls "
        "stay the same, and give tasks that share a name each its own name=…. To accept the new "
        "call, go on with invoke(None, config)."
    )
