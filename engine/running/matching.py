"""Which call of an earlier attempt a call of a `@task` repeats.

Order alone cannot tell. Under `asyncio.gather`, chains of calls take turns as their tasks end, and
on resuming the saved ones end at once. So a call's slot says where it stands and what it was given:
`p1.2-charge-9f3c…` is call 2 of chain 1, to the task `charge`, with a digest of the arguments.
"""

import re
from collections.abc import Hashable, Iterable, Mapping
from itertools import count
from typing import NamedTuple

from ..errors import warn
from .digests import NO_ARGUMENTS

_SLOT = re.compile(r"p(\d+)\.(\d+)-(\w+)-([0-9a-f]{16})")
_SLOT_BY_ORDER = re.compile(r"p\d+-\w+?(?=$|p\d+[-.])")  # of a journal that has no digests
_SPARE_CHAINS = 1_000_000  # numbers from here on go to chains whose own number is in use


class Signature(NamedTuple):
    """What tells one call from another."""

    chain: int  # 0 is the caller's own code, and each asyncio task that it starts is another
    number: int  # of the call within its chain
    title: str
    digest: str

    @property
    def slot(self) -> str:
        return f"p{self.chain}.{self.number}-{self.title}-{self.digest}"


class CallMatcher:
    """Gives each call of one attempt its slot: that of the call which it repeats, or a new one."""

    def __init__(self, earlier: Mapping[str, str]) -> None:
        """`earlier` has the status of each slot that earlier attempts have left."""
        self._by_place: dict[tuple[int, int], list[Signature]] = {}
        self._by_arguments: dict[tuple[str, str], list[Signature]] = {}
        self._by_order: set[str] = set()
        self._with_progress: set[Signature] = set()  # calls that finished, asked or made others
        for slot, status in earlier.items():  # a call that was cut off shows only in those it made
            if found := _SLOT.match(slot):
                call = Signature(int(found[1]), int(found[2]), found[3], found[4])
                self._by_place.setdefault((call.chain, call.number), []).append(call)
                self._by_arguments.setdefault((call.title, call.digest), []).append(call)
                if status != "failed" or found[0] != slot:
                    self._with_progress.add(call)
            elif found := _SLOT_BY_ORDER.match(slot):
                self._by_order.add(found[0])
        self._last: dict[Hashable, Signature] = {}  # the latest call of each chain
        self._taken: set[Signature] = set()  # the calls of this attempt
        self._guessed: set[tuple[str, str]] = set()  # the arguments of calls taken by place alone
        self._chains = count(1)
        self._unused_chains = count(max([_SPARE_CHAINS, *(n + 1 for n, _ in self._by_place)]))

    def slot_for(self, chain: Hashable | None, order: int, title: str, digest: str) -> str:
        """`chain` is None for the caller's own code. `order` counts the calls of all chains."""
        title = re.sub(r"\W", "_", title)
        if (by_order := f"p{order}-{title}") in self._by_order:
            return by_order
        if last := self._last.get(chain):
            call = Signature(last.chain, last.number + 1, title, digest)
        else:
            call = Signature(0 if chain is None else next(self._chains), 0, title, digest)
        as_made = call
        if repeated := self._repeated_by(call):
            call = repeated
        elif call in self._taken or (call.chain and (call.chain, call.number) in self._by_place):
            call = call._replace(chain=next(self._unused_chains))  # its place is another call's
        self._taken.add(call)
        # A chain goes on from the call that it repeats. The caller's own code just counts.
        self._last[chain] = as_made if chain is None else call
        return call.slot

    def _repeated_by(self, call: Signature) -> Signature | None:
        """The earlier call with the same arguments, or else perhaps the one in the same place."""
        in_place = self._by_place.get((call.chain, call.number), [])
        if call in in_place and call not in self._taken:
            return call
        # Calls with no arguments are all alike, so only their place tells them apart.
        if (in_place or call.chain) and call.digest != NO_ARGUMENTS:
            alike = self._by_arguments.get((call.title, call.digest), [])
            if same := self._first_free(alike):
                return same
        if (call.title, call.digest) in self._guessed:
            raise RuntimeError(
                f"The calls of the task {call.title!r} come in another order than before, so their "
                "saved results cannot be told apart. Make the calls in a fixed order, or move "
                "each chain of calls into a task of its own."
            )
        other = self._first_free(each for each in in_place if each.title == call.title)
        if other is None or other not in self._with_progress:
            return None
        is_new = call.chain > 0  # only the caller's own code keeps its order for certain
        warn(
            f"The task {call.title!r} has other arguments than before, and "
            f"{'runs as a new call' if is_new else 'takes over the earlier call'}. "
            "Put randomness and the clock in tasks, so that they stay the same."
        )
        if is_new:
            return None
        self._guessed.add((other.title, other.digest))
        return other

    def _first_free(self, calls: Iterable[Signature]) -> Signature | None:
        return min((call for call in calls if call not in self._taken), default=None)
