"""Which saved call a call repeats, when the code that makes it runs again.

A call of a `@task`, a tool or a subgraph is known by its name, the data of its arguments,
and which of the equal calls it is. It never gets the result of another.

A call also has a *place*: its coroutine, and its number there. Coroutine 0 is the task's own code,
whose order is fixed. The others, as under `asyncio.gather`, take turns in any order. Places tell
equal calls apart, and show when resumed code has gone another way. A call's slot holds all this:
`p1.2-charge-9f3c…` is call 2 of coroutine 1, to `charge`, with the digest of its arguments.
"""

import re
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import fields, is_dataclass
from enum import Enum
from hashlib import sha256
from itertools import count
from numbers import Number
from types import BuiltinFunctionType, FunctionType
from typing import Any, NamedTuple

from ..kernel.control import ReplayError, warn
from ..run import FullTask

_VALUE_MODULES = {"datetime", "decimal", "fractions", "pathlib", "uuid"}  # text tells their value
_MESSAGE_FIELDS = ("type", "content", "tool_calls", "tool_call_id")  # not `id`, which is random
_MORE_MESSAGE_FIELDS = ("name", "additional_kwargs", "artifact", "status")
_DEEPEST = 30


class Digest:
    """A short `text` that is the same for the same data, in any process.

    Data is plain values, collections, dataclasses, pydantic models, messages without their ids, and
    any object whose class defines `==`, such as an array or a DataFrame. Any other, such as a
    client, is *opaque*: only its class counts, and then the digest is not exact.

    Older journals have digests that do not look `into_objects`.
    """

    def __init__(self, values: Sequence[Any], into_objects: bool = True) -> None:
        self.is_exact, self._into_objects = True, into_objects
        # The digest of each container so far, by id. It is kept too, so its id is not used again.
        self._seen: dict[int, tuple[str, Any]] = {}
        self.text = self._digest(values, 0)[:16]

    def _digest(self, value: Any, depth: int) -> str:
        """A simple value as text, and any other as a hash of its items. Each is read once."""
        if type(value).__module__.partition(".")[0] in _VALUE_MODULES:
            return str(value)
        if isinstance(value, int) and not isinstance(value, Enum):
            return hex(value)  # `repr` refuses a very long one
        if value is None or isinstance(value, str | bytes | bytearray | range | Number | Enum):
            return repr(value)
        if depth > _DEEPEST:
            self.is_exact = False
            return "..."
        if id(value) not in self._seen:
            self._seen[id(value)] = "...", value  # for a value that contains itself
            kind, items = self._take_apart(value)
            digests = [self._digest(item, depth + 1) for item in items]
            text = ascii((kind, sorted(digests) if kind == "unordered" else digests))
            self._seen[id(value)] = sha256(text.encode()).hexdigest(), value
        return self._seen[id(value)][0]

    def _take_apart(self, value: Any) -> tuple[str, list[Any]]:
        """A value's kind, and the data in it."""
        kind: Any = type(value)
        if isinstance(value, list | tuple | deque):
            return "ordered", list(value)
        if isinstance(value, Mapping | Set):
            return "unordered", list(value.items() if isinstance(value, Mapping) else value)
        if self._into_objects and isinstance(value, type | FunctionType | BuiltinFunctionType):
            has_namesakes = "<" in value.__qualname__ or getattr(value, "__closure__", None)
            self.is_exact &= not has_namesakes
            return kind.__name__, [value.__qualname__]
        names: Iterable[str] = getattr(kind, "model_fields", ())
        if self._into_objects and hasattr(kind, "model_extra"):
            names = [*names, "model_extra"]
        if is_dataclass(value):
            names = [field.name for field in fields(value)]
        if any(base.__name__ == "BaseMessage" for base in kind.__mro__):  # ours or LangChain's
            names = _MESSAGE_FIELDS + (_MORE_MESSAGE_FIELDS if self._into_objects else ())
        if names:
            return kind.__name__, [getattr(value, name, None) for name in names]
        if self._into_objects and hasattr(kind, "axes") and hasattr(kind, "to_numpy"):  # pandas
            columns = [each for _, each in value.items()] if value.ndim > 1 else [value.to_numpy()]
            return kind.__name__, [*columns, *(axis.to_numpy() for axis in value.axes)]
        if self._into_objects and kind.__eq__ is not object.__eq__:
            with suppress(Exception):  # what `copy` would rebuild it from, if it can be copied
                return kind.__name__, list(value.__reduce_ex__(4)[1:3])
        self.is_exact = False
        return kind.__name__, []


_SLOT = re.compile(r"p(\d+)\.(\d+)-(\w+)-([0-9a-f]{16})")
_NO_ARGUMENTS = Digest([(), {}]).text
HOW_TO_REPEAT = (
    "Read the clock, randomness and outside data inside a @task, so that the calls stay the same. "
    "To accept the new call, go on with invoke(None, config)."
)


class CallId(NamedTuple):
    """A call's place, and what it is known by."""

    coroutine: int
    number: int
    name: str
    digest: str

    @property
    def slot(self) -> str:
        return f"p{self.coroutine}.{self.number}-{self.name}-{self.digest}"


class CallMatcher:
    """Gives each call of one attempt its slot: that of the call which it repeats, or a new one."""

    def __init__(self, task: FullTask, saved: Mapping[str, bool], first: int) -> None:
        """`saved` has each earlier slot, and whether its call got anything done.

        The task's own code numbers its calls from `first`.
        """
        self._task = task
        self._by_place: dict[tuple[int, int], set[CallId]] = defaultdict(set)
        self._by_arguments: dict[tuple[str, str], set[CallId]] = defaultdict(set)
        self._expected: set[CallId] = set()  # those with work done, until they are repeated
        for slot, has_progress in saved.items():
            if found := _SLOT.match(slot):
                call = CallId(int(found[1]), int(found[2]), found[3], found[4])
                self._by_place[call[:2]].add(call)
                self._by_arguments[call[2:]].add(call)
                if has_progress:
                    self._expected.add(call)
        self._made: set[CallId] = set()  # in this attempt
        self._new_names: set[str] = set()  # of the calls that repeat none
        self._callers: dict[tuple[str, str], set[Hashable]] = defaultdict(set)  # if opaque
        self._next_place: dict[Hashable, tuple[int, int]] = {None: (0, first)}  # by caller
        self._new_coroutines = count(1 + max((each for each, _ in self._by_place), default=0))

    def slot_for(self, caller: Hashable, name: str, arguments: Any, older: tuple[str, Any]) -> str:
        """`caller` is a coroutine or thread, or None for the task's own code.

        `older` is the name and the arguments by which an older journal knows this call.
        """
        place = self._next_place.get(caller) or (next(self._new_coroutines), 0)
        digest = Digest(arguments)
        call = CallId(*place, _as_word(name), digest.text)
        equal = self._by_arguments.get(call[2:], set())
        if self._by_arguments and not equal:
            digest = Digest(older[1], into_objects=False)
            equal = self._by_arguments.get((_as_word(older[0]), digest.text), set())
        if equal and not digest.is_exact:
            equal = self._settled_by_order(call, caller, equal)

        if repeated := self._repeated_by(call, equal):
            call = repeated
        else:
            self._check_place(call)
            self._new_names.add(call.name)
            if call in self._made or call in self._by_place.get(place, ()):
                call = call._replace(coroutine=next(self._new_coroutines))
        self._made.add(call)
        self._expected.discard(call)
        # A coroutine goes on from the call that it repeats. The task's own code just counts.
        coroutine, number = place if caller is None else call[:2]
        self._next_place[caller] = coroutine, number + 1
        return call.slot

    def _repeated_by(self, call: CallId, equal: set[CallId]) -> CallId | None:
        """Of the equal calls, the one in the same place, or else the first that is left."""
        in_place = self._by_place.get(call[:2], set())
        left = (equal & in_place) - self._made or equal - self._made
        if not call.coroutine and not in_place:  # it was cut off, and later calls keep their own
            left = {each for each in left if each.coroutine or each.number < call.number}
        if call.coroutine and call.digest == _NO_ARGUMENTS:  # only what it follows tells it apart
            left = {each for each in left if each in in_place or each.number == call.number == 0}
        return min(left, default=None)

    def _settled_by_order(self, call: CallId, caller: Hashable, equal: set[CallId]) -> set[CallId]:
        """Calls with opaque arguments may only look equal. Order tells, if one caller made all."""
        task, callers = self._task, self._callers[call[2:]]
        problem = f"The concurrent calls of {call.name!r} in {task.name!r} cannot be told apart"
        if task.earlier and problem in (task.earlier.error or ""):
            return set()  # the user has been told, and has chosen to go on
        callers.add(caller)
        if len(callers) == len({each.coroutine for each in equal}) == 1:
            return {each for each in equal if each.number == call.number or len(equal) == 1}
        raise ReplayError(
            f"{problem}, because an object in their arguments counts only by its class. Also pass "
            "what identifies each, such as an id. To run them all again, use invoke(None, config)."
        )

    def _check_place(self, call: CallId) -> None:
        """Refuse a new call that the task's own code makes in the place of a saved one."""
        in_place = self._by_place.get(call[:2], set())
        if call.coroutine or self._task.is_retry or in_place & self._made:
            return
        if replaced := in_place & self._expected:
            raise ReplayError(self._difference(call.name, min(replaced).name))

    def check_coroutines(self, has_paused: bool) -> None:
        """The same for coroutines. They keep no order, so it shows only when the task has ended."""
        left = [each for each in self._expected if each.coroutine and each.name in self._new_names]
        if left and not self._task.is_retry:
            difference = self._difference(left[0].name, left[0].name)
            if not has_paused:
                raise ReplayError(difference)
            warn(f"Unless a coroutine is only late: {difference}")

    def _difference(self, new: str, saved: str) -> str:
        how = " with other arguments" if new == saved else ""
        return (
            f"On resuming, {self._task.name!r} called {new!r}{how} in the place of its saved call "
            f"of {saved!r}. {HOW_TO_REPEAT}"
        )


def _as_word(name: str) -> str:
    return re.sub(r"\W", "_", name) or "_"
