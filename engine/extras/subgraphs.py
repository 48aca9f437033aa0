"""Graphs inside graphs: a graph that a node calls, and a graph that is itself a node.

Either way the inner graph gets a Run of its own and goes through the same loop. It writes into its
parent's journal, under a namespace, so that one lock and one resume cover them both.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

from ..context import note_progress
from ..hints import OWN_KEY, has_fields
from ..kernel.control import START, Command, Overwrite, Write, merge
from ..kernel.driver import Driver, run_blocking
from ..kernel.journal import Saver
from ..kernel.run import Position, Tasks, Watcher, restore_state, restore_step
from ..kernel.state import Values, pairs, pick
from ..messages import add_messages, messages_in
from ..run import FullBlueprint, FullRecorder, FullRun, FullTask
from .digests import Digest
from .history import earlier_calls, results_of
from .index import inside, path_of
from .matching import in_the_place_of
from .nesting import label_of, was_written_by
from .subtasks import calls_of, known_by


class SubgraphRun(FullRun):
    """The run of a graph that a node has called. Its parent's run holds the thread."""

    goes_on: bool = False  # it repeats a call that an earlier run made, and takes that one up
    is_in_order: bool = True  # the task's own code called it, and not a coroutine or thread

    async def open_thread(self, input: Any) -> Position | None:
        """Start where the call that it repeats stopped, or from its memory, or else afresh."""
        assert self.recorder and self.parent
        thread, outer = self.recorder.journal.thread, self.parent.run.blueprint
        if self.remembers and self.lifetime.memories.setdefault(self._memory, self) is not self:
            raise RuntimeError(
                f"{self.parent.name!r} calls a graph with checkpointer=True twice at once, so one "
                "call would be forgotten. Call it once at a time, or leave checkpointer out."
            )

        def is_ours(checkpoint: int) -> bool:  # the node may have called another graph last time
            return was_written_by(thread, checkpoint, self.blueprint, outer)

        if self.goes_on and (head := thread.heads.get(self.namespace)) and is_ours(head):
            return restore_step(self, head)
        earlier = earlier_calls(thread, self.namespace, self.is_in_order) if self.remembers else ()
        last = next(filter(is_ours, earlier), None)
        return restore_state(self, last) if last else None

    @property
    def _memory(self) -> tuple[str, Any]:
        """What it remembers under. All the Sends to a node share this, and so do its tool calls."""
        return path_of(self.namespace), self.recorder and self.recorder.stamp.get("graph")

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if self.remembers and self.lifetime.memories.get(self._memory) is self:
            del self.lifetime.memories[self._memory]
        super().__exit__(kind, error, traceback)

    def before_step(self, position: Position, steps_left: int) -> None:
        note_progress()  # for the idle timeouts of the nodes around it
        super().before_step(position, steps_left)


def as_subgraph(
    run: FullRun,
    caller: FullTask,
    checkpointer: Saver | bool | None,
    configs: Sequence[Mapping[str, Any] | None],
) -> FullRun:
    """The run inside its caller's, from which it takes whatever it does not set itself."""
    outer, calls = caller.run, calls_of(caller)
    run = SubgraphRun(**vars(run))
    run.parent, run.lifetime, run.remembers = caller, outer.lifetime, checkpointer is True
    run.config = merge(caller.config, *(each for each in configs if each is not caller.config))
    run.context = outer.context if run.context is None else run.context
    run.store = outer.store if run.store is None else run.store
    run.is_narrated = run.is_narrated or outer.is_narrated
    with calls.lock:
        namespace = _namespace_of(caller, calls.next_number())
        if outer.recorder and checkpointer is not False:
            label = label_of(run.blueprint, outer.blueprint, caller.name)
            run.is_in_order = calls.caller() is None
            if run.remembers:
                _check_memory_is_clear(caller, label, run.is_in_order)
            namespace, slot, goes_on = _match(run, caller, label, namespace)
            codec = outer.recorder.codec.including(run.blueprint.codec.classes)
            stamp = {"ns": namespace, "graph": label, "digest": slot, "forgets": not run.remembers}
            run.recorder = FullRecorder(outer.recorder.journal, run.blueprint.state, codec, stamp)
            run.goes_on = goes_on and namespace not in calls.entered
            calls.entered.add(namespace)  # a retry starts it afresh, or it would end as before
        calls.namespaces.add(namespace)
    run.namespace = namespace
    return run


def _check_memory_is_clear(caller: FullTask, label: str, is_in_order: bool) -> None:
    """Each call of a graph that remembers has its own memory, and only their order tells which."""
    orders = calls_of(caller).remembering.setdefault(label, [])
    orders.append(is_in_order)
    if len(orders) > 1 and not all(orders):
        raise RuntimeError(
            f"{caller.name!r} calls a graph with checkpointer=True more than once, from coroutines "
            "or threads, so their memories could be swapped. Make the calls in turn in the node "
            "itself, or compile a graph with its own name=… for each."
        )


def _namespace_of(caller: FullTask, number: int) -> str:
    """The namespace of a task's first call, second call and so on."""
    first = inside(caller.run.namespace, caller.run.id_of(caller.position, caller))
    return f"{first}+{number}" if number else first


def _match(run: FullRun, caller: FullTask, label: str, by_order: str) -> tuple[str, str, bool]:
    """A call's namespace and slot (matching.py), and whether it repeats a saved call."""
    calls, outer, first = calls_of(caller), caller.run, _namespace_of(caller, 0)
    if by_order == first and outer.blueprint.subgraphs.get(caller.name) is run.blueprint:
        return first, "", True  # the graph is the node itself, so there is no other call
    assert outer.recorder
    thread = outer.recorder.journal.thread
    starts = {
        record["ns"]: record
        for record in calls.subgraph_records()
        if record["source"] in ("input", "fork") and f"{record['ns']}+".startswith(f"{first}+")
    }
    saved = {
        namespace: record.get("digest", "")
        for namespace, record in starts.items()
        if namespace not in calls.namespaces
        and was_written_by(thread, record["id"], run.blueprint, outer.blueprint)
    }
    if label not in calls.matchers:
        slots = {slot: True for namespace, slot in saved.items() if namespace not in calls.entered}
        calls.add_matcher(label, slots)
    identities = known_by("subgraph", _saved_part(run.input, run.blueprint, outer.blueprint))
    slot = calls.matchers[label].slot_for(calls.caller(), identities)

    # An older journal has a bare digest for a coroutine's call, and for any other only its order.
    older = saved and Digest([((label, run.input),), {}], into_objects=False).text
    for namespace, saved_slot in saved.items():
        if saved_slot in (slot, older) or (namespace == by_order and not saved_slot):
            return namespace, slot, True
    # The matcher knows this graph's calls alone, so it cannot see one in the place of another's.
    replaced = {} if by_order in {*saved, *calls.namespaces} else starts.get(by_order, {})
    are_in_order = all(each.startswith("p0.") for each in (slot, replaced.get("digest", "")))
    if are_in_order and not caller.is_retry:
        raise in_the_place_of(caller, label, replaced.get("graph", ""))
    # A graph that remembers finds its earlier calls by their order, so it takes that place.
    kept = set() if run.remembers else starts.keys() - calls.entered
    while by_order in calls.namespaces or by_order in kept:
        by_order += "+1"
    return by_order, slot, False


def _saved_part(input: Any, inner: FullBlueprint, outer: FullBlueprint) -> Any:
    """The input without the keys that the graph drops, and those that no resumed run has."""
    if inner.state.is_root or isinstance(input, Command):
        return input
    if not (isinstance(input, Mapping) or has_fields(type(input))):
        return input
    wanted = inner.input.keys.keys() - inner.state.scratch - outer.state.scratch
    return {name: value for name, value in pairs(input, "The input") if name in wanted}


class SubgraphNode:
    """A compiled graph as a node. It returns what its own nodes wrote, and not the whole state."""

    def __init__(self, name: str, new_run: Callable[[Driver, Any], FullRun]) -> None:
        self.name = name
        self._new_run = new_run

    def invoke(self, state: Any) -> Any:
        return run_blocking(self._run(Driver(), state))

    async def ainvoke(self, state: Any) -> Any:
        from .async_driver import AsyncDriver

        driver = AsyncDriver()
        return await driver.run(self._run(driver, state))

    async def _run(self, driver: Driver, state: Any) -> Any:
        run, collector = self._new_run(driver, state), _WriteCollector()
        assert run.parent
        inner, outer = run.blueprint, run.parent.run.blueprint
        own = {name for name, key in inner.output.keys.items() if OWN_KEY in key.marks}
        namesakes = set() if own.issubset(outer.state.keys) else own.intersection(outer.state.keys)
        if namesakes:
            state = {key: value for key, value in pairs(state, "The input") if key not in namesakes}
        await run.replace(watchers=[*run.watchers, collector], input=state).loop()

        if inner.state.is_root != outer.state.is_root:  # they share no keys: hand over the output
            output, values = inner.output, collector.values
            return output.view(values) if output.is_root else pick(values, output.keys)
        return [
            Command(update=value if outer.state.is_root else {key: value})
            for key, value in _writes_for_parent(inner, outer, collector)
            if key not in namesakes
        ] or None


class _WriteCollector(Watcher[FullRun]):
    """Keeps what a subgraph's nodes have written since its input, and its latest state."""

    def __init__(self) -> None:
        self.writes: list[Write] = []
        self.values: Values = {}

    async def run_begins(self, run: FullRun, position: Position) -> None:
        self.values = position.values
        if not (position.resumed and run.recorder):
            return
        thread = run.recorder.journal.thread  # it holds the steps from before the pause
        for record in thread.lineage(position.checkpoint):
            if record["source"] == "input":
                break
            self.writes[:0] = _node_writes(results_of(thread, record["id"], run.recorder.codec))
        if run.audience:
            run.audience.streamed_ids.update(m.id for _, v in self.writes for m in messages_in(v))

    async def step_ends(
        self, run: FullRun, position: Position, tasks: Tasks, after: Position
    ) -> None:
        self.writes += _node_writes(tasks)
        self.values = after.values


def _node_writes(tasks: Tasks) -> list[Write]:
    return [write for task in tasks if task.name != START for write in task.writes]


def _writes_for_parent(
    inner: FullBlueprint, outer: FullBlueprint, done: _WriteCollector
) -> list[Write]:
    """For a key with a reducer on both sides, the writes. For any other, its last value."""
    written: dict[str, list[Any]] = {}
    for key, value in done.writes:
        if key in outer.state.keys and key in inner.output.keys:
            written.setdefault(key, []).append(value)
    writes: list[Write] = []
    for key, values in written.items():
        reducer = outer.state.keys[key].reducer
        if reducer and inner.state.keys[key].reducer:
            writes += [(key, value) for value in _combine(reducer, values, done.values[key])]
        else:
            writes.append((key, done.values[key]))
    return writes


def _combine(reducer: Any, values: list[Any], final: Any) -> list[Any]:
    """Several steps' writes to one key, as few writes as have the same effect."""
    if any(isinstance(value, Overwrite) for value in values):
        return [Overwrite(final)]
    kinds = set(map(type, values))
    if reducer in (operator.add, add_messages) and kinds == {list}:
        return [[item for value in values for item in value]]
    if (
        reducer in (operator.add, operator.concat, operator.or_)
        and len(kinds) == 1
        and kinds <= {int, str, tuple, dict, set}
    ):
        return [reduce(reducer, values)]  # for these types, the grouping makes no difference
    return values
